import json
import os
import signal
import subprocess
import sys
from importlib import metadata, resources

import pytest
import strehl
from conftest import COMMAND, RUN, command, result, started


def test_the_package_is_typed_and_has_the_version_of_its_command():
    assert resources.files("strehl").joinpath("py.typed").is_file()
    assert strehl.__version__ == metadata.version("strehl")
    assert command("--version").stdout == f"strehl {strehl.__version__}\n"
    assert all(getattr(strehl, name).__doc__ for name in strehl.__all__)
    assert not hasattr(strehl, "Controls")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (f"{RUN} --frames 5", 0),
        (f"{RUN} --frames 500 --set sim.fault=lost-light --set sim.fault_frame=5", 1),
        ("run --config missing.toml", 2),
        ("run --no-such-flag", 2),
    ],
)
def test_the_exit_status_is_the_binarys(line, status):
    done = command(line)
    assert done.returncode == status
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_parks_the_mirror(process, loop, number):
    loop.capture(5)
    process.send_signal(number)
    output, _ = process.communicate()
    assert process.returncode == 0
    assert json.loads(output)["parked"]


def test_ctrl_c_ends_a_command_that_has_nothing_to_park():
    os.mkfifo("rig.toml")
    # Opening the pipe returns once the command is reading its rig from it.
    with started("run --config rig.toml") as process, open("rig.toml", "w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


def test_the_command_does_not_load_numpy():
    arguments = [sys.executable, "-X", "importtime", COMMAND, "--version"]
    imports = subprocess.run(
        arguments, capture_output=True, text=True, check=True
    ).stderr
    assert "strehl._native" in imports
    assert "numpy" not in imports


def test_pips_nvrtc_is_found_without_a_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    findings = {each["name"]: each for each in result("doctor")["findings"]}
    assert findings["nvrtc"]["status"] == "ok", findings["nvrtc"]
    assert "for compute capability" in findings["nvrtc"]["found"]


def test_no_file_takes_the_place_of_a_closed_stream():
    arguments = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", COMMAND, *RUN.split()]
    with subprocess.Popen(arguments) as process:
        try:
            strehl.connect(process.pid, wait_s=120)
            streams = [
                os.readlink(f"/proc/{process.pid}/fd/{number}") for number in range(3)
            ]
        finally:
            process.kill()
    assert streams == [os.devnull] * 3
