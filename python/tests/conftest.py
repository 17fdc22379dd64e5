"""Runs the installed command, with a runtime folder of its own."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import strehl

# A job that a shell starts in the background ignores Ctrl-C, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)

DATA = Path(__file__).parents[2] / "tests/data"
COMMAND = Path(sys.executable).with_name("strehl")
# The bench of the stored recording: 24 x 24 pixels, 24 slopes and 21 actuators.
SMALL = {
    "sim.diameter_m": 1,
    "sim.frame_px": 24,
    "sim.windows_across": 4,
    "sim.windows": 12,
    "sim.actuators_across": 5,
    "sim.actuators": 21,
    "loop.rate_hz": 500,
    "loop.engine": "cpu",
}
RUN = "run --preset lab --lockstep " + " ".join(
    f"--set {k}={v}" for k, v in SMALL.items()
)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("STREHL_RUNTIME_DIR", str(tmp_path / "runtime"))
    monkeypatch.chdir(tmp_path)


def command(line):
    return subprocess.run(
        [COMMAND, *line.split()], capture_output=True, text=True, check=False
    )


def result(line):
    done = command(f"{line} --json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(line):
    """What the command says after `error:`."""
    done = command(line)
    assert done.returncode == 2
    return done.stderr.partition("error: ")[2].rstrip()


def message(call, *arguments, **keys):
    with pytest.raises(strehl.Error) as caught:
        call(*arguments, **keys)
    return str(caught.value)


@contextmanager
def started(line):
    arguments = [COMMAND, *line.split()]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def process():
    with started(f"{RUN} --json") as process:
        yield process


@pytest.fixture
def loop(process):
    return strehl.connect(process.pid, wait_s=120)
