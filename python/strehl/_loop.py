"""A running loop, operated through its control API."""

import http.client
import json
import operator
import os
import time
import warnings
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._controls import STATES, Controls, State
from ._error import Error
from ._settings import File, Floats, Scratch, real_number
from ._stage import StageFunction, serve

CAPTURE_VERSION = 1


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One frame, and what the loop made of it."""

    id: int
    state: State
    frame: NDArray[Any]
    slopes: Floats
    flux: Floats
    command: Floats


@dataclass(frozen=True, eq=False)
class Capture:
    """Consecutive frames, a row for each. An array that was not asked for has no rows."""

    ids: NDArray[np.int64]
    """The camera's ids. They jump only where the loop itself skipped a frame."""
    times_ns: NDArray[np.int64]
    """When each frame came, by the clock of `time.monotonic_ns`."""
    states: NDArray[np.str_]
    frames: NDArray[Any]
    slopes: Floats
    commands: Floats


class Loop(Controls):
    """A running `strehl run`. It holds no connection, and threads can share it."""

    __slots__ = ("_native",)

    def __init__(self, pid: int | None = None) -> None:
        self._native = _native.Loop(pid)

    def __repr__(self) -> str:
        return f"<strehl.Loop: process {self.pid}>"

    def _request(self, request: _native.Request) -> dict[str, Any]:
        return dict(json.loads(self._native.request(request)))

    @property
    def state(self) -> State:
        """The loop's state just now."""
        state: State = self.status()["state"]
        return state

    @property
    def pid(self) -> int:
        """The loop's process."""
        return self._native.address()[0]

    def status(self) -> dict[str, Any]:
        """What `strehl ctl status --json` prints: the state, counts, latency and more."""
        return dict(json.loads(self._native.status()))

    def console_link(self) -> str:
        """The address of the loop's console, with its token."""
        return self._native.console_link()

    def snapshot(self, out: File | None = None) -> Snapshot:
        """The next frame, with its slopes, flux and command. `out` keeps them as files."""
        with Scratch() as scratch:
            folder = scratch.path("snapshot") if out is None else Path(out).absolute()
            answer = json.loads(self._native.snapshot(folder))
            arrays: dict[str, NDArray[Any]] = {
                name: np.ndarray(*_native.read_array(folder / f"{name}.fits"))
                for name in ["frame", "slopes", "flux", "command"]
            }
        return Snapshot(answer["frame"], answer["state"], **arrays)

    def capture(
        self,
        count: int,
        *,
        frames: bool = False,
        slopes: bool = True,
        commands: bool = True,
    ) -> Capture:
        """The next `count` frames that the loop measures, with none left out."""
        if (count := operator.index(count)) < 1:
            raise Error("a capture needs a count of 1 or more")
        wanted = {
            "frames": bool(frames),
            "slopes": bool(slopes),
            "commands": bool(commands),
        }
        header, body = self._download("capture", {"count": count, **wanted})
        if (version := header["version"]) != CAPTURE_VERSION:
            raise Error(f"the capture has version {version}, not {CAPTURE_VERSION}")
        arrays: dict[str, NDArray[Any]] = {
            array["name"]: np.ndarray(
                array["shape"], array["type"], body, array["offset"]
            )
            for array in header["arrays"]
        }
        return Capture(
            ids=arrays["ids"].astype(np.int64),
            times_ns=arrays["times_ns"].astype(np.int64),
            states=STATES[arrays["states"]],
            frames=arrays["frames"],
            slopes=arrays["slopes"],
            commands=arrays["commands"],
        )

    def _download(self, route: str, request: object) -> tuple[Any, bytearray]:
        """A binary answer's line of JSON, and the rest.

        The socket is Python's, so that Ctrl-C closes it and the loop gives the work up.
        """
        pid, url, token = self._native.address()
        headers = {"Authorization": f"Bearer {token}"}
        try:
            with closing(
                http.client.HTTPConnection(url.removeprefix("http://"))
            ) as connection:
                connection.request("POST", f"/v1/{route}", json.dumps(request), headers)
                with connection.getresponse() as response:
                    header = json.loads(response.readline())
                    if response.status != http.client.OK:
                        raise Error(
                            header["error"], header["help"], header.get("kind", "input")
                        )
                    body = bytearray(response.length or 0)
                    if response.readinto(body) < len(body):
                        raise ConnectionError("its answer is cut short")
                    return header, body
        except (
            ConnectionError,
            http.client.HTTPException,
            json.JSONDecodeError,
        ) as cause:
            raise Error(
                f"the loop (process {pid}) does not answer: {cause}", kind="no-loop"
            ) from None

    def record(
        self, out: File, *, pixels: bool = True, last_seconds: float | None = None
    ) -> int:
        """Start a recording in a new folder, and return its first frame.

        The pixels are left out if either `pixels` or the rig says so.
        With `last_seconds` only so much is kept, in memory, and written on a trip.
        """
        if last_seconds is not None:
            last_seconds = real_number(last_seconds, "last_seconds")
        folder, with_pixels = os.path.abspath(out), None if pixels else False
        return self._change(_native.Request.record(folder, with_pixels, last_seconds))

    def stop_recording(self) -> dict[str, Any]:
        """End the recording. Returns its `folder`, and the turns `written` and `dropped`."""
        return dict(self._request(_native.Request.STOP_RECORDING)["recording"])

    def save(self) -> dict[str, Any]:
        """Keep the live values in the calibration folder, for the next run.

        Returns the `folder`, its `revision`, and the `keys` that were kept.
        """
        answer = self._request(_native.Request.SAVE)
        if "warning" in answer:
            warnings.warn(answer["warning"], stacklevel=2)
        return dict(answer["saved"])

    def restore(self, folder: File | None = None) -> int:
        """Take up the live values that an earlier run did not save."""
        named = None if folder is None else os.path.abspath(folder)
        return self._change(_native.Request.restore(named))

    def calibrate(self, step: str) -> dict[str, Any]:
        """Take a step such as `"dark"` or `"check"` through the loop, with the light as it is.

        Returns what `strehl calibrate STEP --json` prints. A bad `verdict` is no error.
        """
        return dict(self._download("calibrate", {"step": step})[0])

    def run_stage(
        self,
        function: StageFunction,
        *,
        frames: int | None = None,
        after_send: bool = False,
        budget_us: float | None = None,
        pixels: bool = False,
        most_misses: int = 200,
    ) -> None:
        """Make the loop's commands with `function`, for so many `frames` or until the loop ends.

        It gets a `StageInput`, and returns a command, or `None` for the built-in law's. Whenever it is
        late, raises or ends, the built-in law carries on. This thread spins meanwhile.
        """
        if budget_us is not None:
            budget_us = real_number(budget_us, "budget_us")
        if not 0 < operator.index(most_misses) < 2**32:
            raise Error(f"most_misses is {most_misses}, but must be 1 at least")
        name = str(getattr(function, "__name__", type(function).__name__))
        port = self._native.attach(
            name, bool(after_send), budget_us, bool(pixels), most_misses
        )
        with closing(port):
            serve(port, function, frames)

    def stop(self) -> None:
        """Park the mirror, and wait until the loop has ended."""
        self._native.stop()


def connect(pid: int | None = None, *, wait_s: float = 0) -> Loop:
    """Find your one running loop, or the one of process `pid`.

    `wait_s` is how long to go on looking for a loop that is still starting.
    """
    limit = time.monotonic() + wait_s
    while True:
        try:
            return Loop(pid)
        except Error:
            if not time.monotonic() < limit:
                raise
        time.sleep(0.02)
