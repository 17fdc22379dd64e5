import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import strehl
from astropy.io import fits
from conftest import RUN, message, refusal, result, started
from numpy.testing import assert_array_equal


@contextmanager
def interrupted():
    """Ctrl-C comes from another Python thread, which can run only if the GIL is released."""
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def test_no_loop_and_several_loops_are_errors_in_the_commands_words():
    assert message(strehl.connect) == refusal("ctl status")
    with started(RUN) as first, started(RUN) as second:
        for process in [first, second]:
            assert strehl.connect(process.pid, wait_s=120).pid == process.pid
        assert message(strehl.connect) == refusal("ctl status")


def test_each_switch_reaches_its_state(loop):
    switches = [
        (loop.open_loop, "open"),
        (loop.close_loop, "closed"),
        (loop.hold, "held"),
        (loop.flatten, "open"),
        (loop.park, "parked"),
        (loop.reset, "open"),
    ]
    for switch, state in switches:
        frame = switch()
        capture = loop.capture(2)
        assert capture.ids[0] >= frame
        assert [loop.state, *capture.states] == [state] * 3
    assert loop.status().keys() == result("ctl status").keys()
    assert loop.console_link() == result("ctl console")["link"]


def test_a_capture_and_a_snapshot_are_rows_of_the_recording(loop):
    loop.record("night")
    capture, snapshot = loop.capture(50, frames=True), loop.snapshot("now")
    written = loop.stop_recording()["written"]
    recording = strehl.open_recording("night")
    assert len(recording) == written
    assert_array_equal(np.diff(capture.ids), [1] * 49)
    assert (np.diff(capture.times_ns) > 0).all()
    rows = np.searchsorted(recording.ids, capture.ids)
    for name in ["frames", "slopes", "commands"]:
        assert_array_equal(
            getattr(capture, name), getattr(recording, name)[rows], strict=True
        )
    row = np.searchsorted(recording.ids, snapshot.id)
    assert_array_equal(snapshot.frame, recording.frames[row], strict=True)
    assert_array_equal(snapshot.flux, recording.flux[row])
    assert_array_equal(snapshot.command, fits.getdata("now/command.fits"))
    assert loop.snapshot().slopes.shape == (24,)
    assert loop.capture(3, slopes=False).slopes.shape == (0, 24)


def test_arrays_and_files_are_in_force_from_the_frame_that_is_returned(loop):
    loop.record("night", pixels=False)
    offset, matrix = np.linspace(0, 0.1, 24, dtype=np.float32), np.zeros((21, 24))
    fits.writeto("flat.fits", np.full(21, 0.125))
    loop.capture(1)
    frame = loop.set(offset=offset, matrix=matrix, flat="flat.fits", leak=0)
    assert (loop.capture(3).commands == 0.125).all()
    loop.stop_recording()
    recording = strehl.open_recording("night")
    row = np.searchsorted(recording.ids, frame)
    assert_array_equal(recording.get("offset", row), offset)
    assert not recording.get("offset", row - 1).any()
    assert "without pixels" in message(lambda: recording.frames)
    assert result("replay night --verify")["verified"]


def test_pokes_and_shapes_reach_the_mirror(loop):
    loop.flatten()
    loop.poke(3, -0.25)
    assert_array_equal(loop.capture(1).commands[0], -0.25 * np.eye(21)[3])
    loop.play(0.5 * np.eye(21)[:3], repeat=True)
    assert_array_equal(np.diff(loop.capture(7).commands.argmax(axis=1)) % 3, [1] * 6)
    loop.stop_playing()
    assert not loop.capture(1).commands.any()


def test_refusals_are_the_commands(loop):
    assert message(loop.set, leak=2) == refusal("ctl set leak=2")
    assert message(loop.set, matrix="none.fits") == refusal("ctl load matrix none.fits")
    assert message(loop.poke, 21, 0.1) == refusal("ctl poke 21 0.1")
    assert message(loop.poke, 0, np.inf) == refusal("ctl poke 0 inf")
    assert message(loop.stop_recording) == refusal("ctl record --stop")
    assert (
        message(loop.set, offset=[1, 2]) == "sensor.offset is 2, but this rig needs 24"
    )
    assert "1 GiB at most" in message(loop.capture, 10**12)
    assert "1 or more" in message(loop.capture, -1)


def test_stop_waits_for_the_end(process, loop):
    loop.stop()
    assert "no loop of yours" in message(strehl.connect)
    assert process.wait(60) == 0
    assert "does not answer" in message(loop.status)
    assert "does not answer" in message(loop.capture, 1)


def test_ctrl_c_ends_a_capture_and_the_next_does_not_wait_for_it(loop):
    with interrupted():
        loop.capture(50_000_000, slopes=False, commands=False)
    assert len(loop.capture(2).ids) == 2


def test_ctrl_c_ends_the_wait_for_a_loop_that_does_not_answer(process, loop):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    with interrupted():
        loop.status()


def test_ctrl_c_ends_the_making_of_a_controller():
    os.mkfifo("rig.toml")
    with interrupted():
        strehl.Controller("rig.toml")
    os.close(os.open("rig.toml", os.O_RDWR))


def test_a_loop_that_dies_ends_a_capture_in_another_thread(process, loop):
    with ThreadPoolExecutor() as pool:
        capture = pool.submit(loop.capture, 50_000_000, slopes=False, commands=False)
        loop.open_loop()
        process.kill()
        assert "does not answer" in message(capture.result)


def test_a_nights_work_is_one_call_each(tmp_path):
    (tmp_path / "rig.toml").write_text(
        "camera.driver = 'sim'\nloop.engine = 'cpu'\n[sim]\ndiameter_m = 2.0\n"
        "windows_across = 8\nwindows = 52\nactuators_across = 9\nactuators = 68\n"
        "frame_px = 76\nlenslet_pitch_px = 8\nspots = 'gaussian'\n"
    )
    with started("run --config rig.toml --lockstep") as process:
        loop = strehl.connect(process.pid, wait_s=120)
        assert "no unsaved values" in message(loop.restore)
        assert "not a mode" in message(loop.offset_modes, {"piston": 1})
        loop.offset_modes({"focus": 30, 5: -10})
        loop.offset_modes({0: 0.01}, modes=np.eye(68)[30:32], raw=True, add=True)
        loop.poke_modes({"tip": 20})
        assert loop.status()["disturbed"]
        loop.reset()
        loop.move_sites(1, 0)
        loop.adopt_flat(0.01)
        keys = ["mirror.flat", "mirror.safe", "sensor.offset", "sensor.subapertures"]
        assert sorted(loop.save()["keys"]) == keys
        dark = loop.calibrate("dark")
        assert (dark["verdict"], dark["revision"]) == ("good", 3)
        assert loop.state == "closed"
