import pickle
import socket
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import strehl
from astropy.io import fits
from conftest import DATA, SMALL, message, refusal, result
from numpy.testing import assert_allclose, assert_array_equal

RIG = DATA / "sh16/rig.toml"
FRAMES = fits.getdata(DATA / "sh16/frames.fits")
SLOPES = fits.getdata(DATA / "sh16/expected_slopes.fits")
MATRIX = fits.getdata(DATA / "sh16/control_matrix.fits")


def run(controller, frames):
    """Slopes and commands."""
    steps = [(controller.step(frame), controller.slopes) for frame in frames]
    return np.array([slopes for _, slopes in steps]), np.array(
        [sent for sent, _ in steps]
    )


def bits(array):
    return array.astype(np.float32).tobytes()


def from_arrays(case):
    rig = tomllib.loads((DATA / case / "rig.toml").read_text())
    keys = {key: value for table in rig.values() for key, value in table.items()}
    for key, value in keys.items():
        if str(value).endswith(".fits"):
            keys[key] = fits.getdata(DATA / case / value)
    return strehl.Controller(**keys)


@pytest.mark.parametrize("case", ["sh16", "pyr"])
def test_outside_frames_give_their_commands_and_the_bits_of_a_replay(case):
    folder = DATA / case
    Path("case").symlink_to(folder)
    result("replay case/frames.fits --config case/rig.toml --out replayed")
    for controller in [strehl.Controller(folder / "rig.toml"), from_arrays(case)]:
        ours = run(controller, fits.getdata(folder / "frames.fits"))
        for name, values, tolerance in zip(["slopes", "commands"], ours, [2e-5, 1e-5]):
            expected = fits.getdata(folder / f"expected_{name}.fits")
            assert_allclose(values, expected, rtol=0, atol=tolerance)
            assert bits(values) == bits(fits.getdata(f"replayed/{name}.fits"))


def test_a_preset_is_calibrated_as_the_command_calibrates_it():
    settings = " ".join(f"--set {key}={value}" for key, value in SMALL.items())
    result(f"run --preset lab --lockstep --frames 20 --record night {settings}")
    recording = strehl.open_recording("night")
    controller = strehl.Controller(preset="lab", settings=SMALL)
    assert bits(run(controller, recording.frames)[1]) == bits(recording.commands[:])
    assert controller.frames == 20
    for key in ["matrix", "dark", "subapertures", "gain"]:
        assert_array_equal(controller.get(key), recording.get(key))


def test_a_sensor_of_raw_pixels_has_a_slope_for_each():
    mask = np.array([[True, False, True], [False, True, True]])
    controller = strehl.Controller(
        frame_shape=mask.shape, kind="pixels", mask=mask, matrix=np.eye(4), gain=1
    )
    assert_allclose(
        controller.step([[1, 9, 2], [9, 2, 3]]), [-1 / 8, -2 / 8, -2 / 8, -3 / 8]
    )
    assert "is not kept" in message(controller.get, "mask")


def test_the_devices_of_a_rig_are_left_alone():
    with socket.socket(type=socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{device.getsockname()[1]}"
        settings = {
            "camera.driver": "udp",
            "camera.listen": address,
            "mirror.driver": "udp",
            "mirror.address": address,
        }
        assert strehl.Controller(RIG, settings=settings).step(FRAMES[0]).any()
        with pytest.raises(BlockingIOError):
            device.recv(1, socket.MSG_DONTWAIT)


def test_any_real_type_and_any_strides_give_the_same_bits():
    frame = FRAMES[3]
    unaligned = np.frombuffer(b"\0" + bits(frame), np.float32, offset=1).reshape(
        frame.shape
    )
    forms = [
        frame.astype(">f8"),
        frame.astype(np.int64),
        np.asfortranarray(frame),
        np.repeat(frame, 2, axis=1)[:, ::2],
        frame[::-1].copy()[::-1],
        unaligned,
        frame.tolist(),
    ]
    controller = strehl.Controller(RIG, leak=0)
    expected = bits(controller.step(frame))
    assert all(bits(controller.step(form)) == expected for form in forms)
    controller.set(matrix=np.asfortranarray(MATRIX))
    assert bits(controller.step(frame)) == expected


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (FRAMES[0].ravel(), "the frame is 16384, but this rig needs 128 x 128"),
        (FRAMES[0].reshape(64, 256), "is 64 x 256"),
        (FRAMES, "is 50 x 128 x 128"),
        (FRAMES[0] + 0j, "holds complex128"),
        (None, "holds object"),
        ([[1], [2, 3]], "is not an array"),
    ],
)
def test_a_bad_frame_is_refused_and_not_counted(frame, words):
    controller = strehl.Controller(RIG)
    assert words in message(controller.step, frame)
    assert controller.frames == 0


def test_nan_and_masked_pixels_are_no_light_and_no_frame_makes_a_command_infinite():
    controller = strehl.Controller(RIG, leak=0)
    lost = np.random.default_rng(1).random(FRAMES[0].shape) < 0.1
    expected = controller.step(np.where(lost, 0, FRAMES[0]))
    assert_array_equal(controller.step(np.where(lost, np.nan, FRAMES[0])), expected)
    assert_array_equal(controller.step(np.ma.array(FRAMES[0], mask=lost)), expected)
    for value in [np.nan, np.inf, -np.inf, 1e300]:
        assert not controller.step(np.full(lost.shape, value)).any()


def test_changes_act_from_the_next_step():
    controller = strehl.Controller(RIG)
    before = controller.step(FRAMES[0])
    offset = np.linspace(-0.1, 0.1, 408)
    reference = controller.get("reference") + 0.05
    assert controller.set(gain=0.1, leak=0.5, offset=offset, reference=reference) == 1
    controller.set({"control.matrix": -2 * MATRIX})
    after, slopes = controller.step(FRAMES[1]), SLOPES[1] - offset - 0.05
    assert_allclose(controller.slopes, slopes, atol=2e-5)
    assert_allclose(after, 0.5 * before + 0.2 * MATRIX @ slopes, atol=1e-5)
    controller.set(offset=None)
    assert not controller.get("offset").any()
    assert controller.get("gain") == 0.1


def test_an_array_is_not_read_in_the_layout_of_the_file_that_it_replaces():
    fits.writeto("turned.fits", MATRIX.T)
    controller = strehl.Controller(RIG, matrix=Path("turned.fits"), transpose=True)
    controller.set(matrix=2 * controller.get("matrix"))
    assert_array_equal(controller.get("matrix"), 2 * MATRIX)
    controller.set(transpose=True, matrix=3 * MATRIX.T)
    assert_array_equal(controller.get("matrix"), 3 * MATRIX)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"matrix": MATRIX.T}, "control.matrix is 408 x 228"),
        ({"offset": np.zeros(407)}, "sensor.offset is 407, but this rig needs 408"),
        ({"offset": [np.nan] * 408}, "sensor.offset: the value at [0] is NaN"),
        ({"offset": np.zeros(408, complex)}, "sensor.offset holds complex128"),
        ({"leak": float("nan")}, "control.leak is nan"),
        ({"leak": object()}, "control.leak cannot be"),
        ({"gian": 1}, "the nearest known key is control.gain"),
        ({"subapertures": [[0, 0, 4, 4]]}, "can only move its sites together"),
        ({"max": 1e-9}, "present shape breaks the new limits"),
    ],
)
def test_a_refused_change_changes_nothing(keys, words):
    controller, untouched = strehl.Controller(RIG), strehl.Controller(RIG)
    controller.step(FRAMES[0]), untouched.step(FRAMES[0])
    assert words in message(controller.set, gain=0.1, **keys)
    assert bits(controller.step(FRAMES[1])) == bits(untouched.step(FRAMES[1]))


def test_errors_are_the_commands():
    Path("case").symlink_to(DATA / "sh16")
    replay = "replay case/frames.fits --out replayed --config"
    assert message(strehl.Controller, "missing.toml") == refusal(
        f"{replay} missing.toml"
    )
    for key, value in [("control.leak", 2), ("control.gian", 1), ("mirror.min", 3)]:
        ours = message(strehl.Controller, "case/rig.toml", settings={key: value})
        assert ours == refusal(f"{replay} case/rig.toml --set {key}={value}")
    assert "the presets are lab" in message(strehl.Controller, preset="lba")
    assert "not from both" in message(strehl.Controller, RIG, preset="lab")
    copy = pickle.loads(pickle.dumps(strehl.Error("what", "how")))
    assert (copy.message, copy.help, str(copy)) == ("what", "how", "what\n  help: how")


def test_assigning_a_key_as_an_attribute_fails():
    with pytest.raises(AttributeError):
        strehl.Controller(RIG).gain = 0.1


def test_a_reset_starts_the_same_run_again():
    controller = strehl.Controller(RIG)
    first = run(controller, FRAMES[:5])[1]
    controller.reset()
    assert bits(run(controller, FRAMES[:5])[1]) == bits(first)


def test_the_guard_limits_and_a_trip_stands_until_a_reset():
    slaves = [{"actuator": 3, "masters": [4, 5]}]
    keys = {"min": -0.001, "max": 0.001, "dead": np.array([7]), "slaves": slaves}
    controller = strehl.Controller(RIG, settings={"trip.saturated_frames": 5}, **keys)
    commands = run(controller, FRAMES[:8])[1]
    assert abs(commands).max() == np.float32(0.001)
    assert not commands[:, 7].any() and not commands[5:].any()
    assert (controller.state, controller.trip) == (
        "parked",
        strehl.Trip("saturation", 4),
    )
    assert message(controller.close_loop) == "the loop has tripped: reset it first"
    controller.reset()
    assert (controller.state, controller.trip) == ("open", None)


def test_an_open_loop_sends_pokes_and_shapes():
    controller = strehl.Controller(RIG)
    controller.flatten()
    controller.poke(np.int64(17), np.float32(-0.25))
    assert_array_equal(controller.step(FRAMES[0]), -0.25 * np.eye(228)[17])
    shapes = 0.5 * np.eye(228)[:2]
    controller.play(shapes, repeat=True)
    assert_array_equal(run(controller, FRAMES[:4])[1], [*shapes, *shapes])
    controller.stop_playing()
    assert not controller.step(FRAMES[0]).any()
    for actuator, amplitude in [(228, 0.1), (-1, 0.1), (0, 2), (0, 1e300), (0, np.nan)]:
        assert message(controller.poke, actuator, amplitude)


def test_threads_take_whole_turns():
    shared, alone = strehl.Controller(RIG), strehl.Controller(RIG)
    with ThreadPoolExecutor(4) as pool:
        commands = list(pool.map(shared.step, [FRAMES[0]] * 200))
    assert sorted(map(bits, commands)) == sorted(
        map(bits, run(alone, [FRAMES[0]] * 200)[1])
    )


def test_an_error_has_a_kind():
    controller = strehl.Controller(RIG)
    controller.park()
    for kind, fail in [
        ("io", lambda: strehl.Controller("missing.toml")),
        ("input", lambda: controller.set(leak=2)),
        ("input", lambda: controller.poke(-1, 0.1)),
        ("refused", controller.close_loop),
        ("no-loop", lambda: strehl.connect(1)),
    ]:
        with pytest.raises(strehl.Error) as caught:
            fail()
        assert pickle.loads(pickle.dumps(caught.value)).kind == kind


def test_a_rig_with_several_cameras_takes_a_frame_for_each():
    rig = Path(__file__).parents[2] / "tests/data/field.toml"
    controller = strehl.Controller(rig)
    frames = {name: np.zeros((64, 64)) for name in ["east", "north", "south"]}
    assert controller.step(frames).shape == (69 + 97,)
    assert controller.get("control.leak") == 0.6
    assert controller.get("sensors.north.reference").shape == (104,)
    assert controller.get("cameras.north.threshold") == 10
    with pytest.raises(strehl.Error, match="east, north, south"):
        controller.step(frames["east"])
