"""A recording's arrays, events and gaps."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._controls import STATES
from ._lazy import LazyArray
from ._settings import File, value_of

# The columns of times.fits.
TICK, FRAME, SKIPPED, FATE, STATE, PUBLISHED_NS, SENT_NS = range(7)


@dataclass(frozen=True)
class Event:
    """A `switch`, `set`, `disturb`, `trip`, `discarded` or `gap`, and its turn."""

    tick: int
    frame: int
    kind: str
    details: dict[str, Any]
    """The rest of its line in `events.jsonl`, such as `{"reason": "lost-light"}`."""


@dataclass(frozen=True)
class Gap:
    """Turns that the loop took, but that the recorder had no room for."""

    first_tick: int
    ticks: int
    first_frame: int
    last_frame: int


class Recording:
    """A recording, as long as it was when opened. Each array has a row for each turn.

    It holds no file open, and threads can share it.
    """

    def __init__(self, folder: File) -> None:
        self.folder = Path(folder).absolute()
        self._native = _native.Recording(self.folder)
        self.manifest: dict[str, Any] = json.loads(self._native.manifest())
        self.gaps = [Gap(**gap) for gap in self.manifest["gaps"]]
        self.slopes = LazyArray(self._native, "slopes")
        self.flux = LazyArray(self._native, "flux")
        self.commands = LazyArray(self._native, "commands")
        self.times = LazyArray(self._native, "times")
        sensors, mirrors = self._native.parts()
        self.sensors = {name: slice(*columns) for name, columns in sensors}
        """Each sensor's part of a row of `slopes`. A rig that names none has `sensor`."""
        self.mirrors = {name: slice(*rows) for name, rows in mirrors}
        """Each mirror's part of a row of `commands`. A rig that names none has `mirror`."""

    def __repr__(self) -> str:
        return f"<strehl.Recording: {self.folder}, {len(self)} turns, {len(self.gaps)} gaps>"

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def frames(self) -> LazyArray:
        """Raw pixels. It raises `Error` if they were left out."""
        return LazyArray(self._native, "frames")

    def frames_of(self, camera: str) -> LazyArray:
        """The raw pixels of one of several cameras. `frames` has the first one's."""
        return LazyArray(self._native, self._native.frames_name(camera))

    @cached_property
    def modes(self) -> LazyArray:
        """`[turns, 2, modes]`: what the sensor saw of each mode, and what the mirror had.

        It raises `Error` unless the recording was made with `record.modes`.
        """
        return LazyArray(self._native, "modes")

    @cached_property
    def events(self) -> list[Event]:
        """All that happened besides frames, in the order of its turns."""
        return [
            Event(line.pop("tick"), line.pop("frame"), line.pop("kind"), line)
            for line in json.loads(self._native.events())
        ]

    @cached_property
    def ticks(self) -> NDArray[np.int64]:
        """Each turn's number. They jump at a gap."""
        return np.asarray(self.times[:, TICK])

    @cached_property
    def ids(self) -> NDArray[np.int64]:
        """The camera's id of each turn's frame or, without one, of the last."""
        return np.asarray(self.times[:, FRAME])

    @cached_property
    def measured(self) -> NDArray[np.bool_]:
        """Whether a frame was measured. If not, the pixels, slopes and flux are zero."""
        return np.asarray(self.times[:, FATE] == 0)

    @cached_property
    def states(self) -> NDArray[np.str_]:
        """The state that each turn began in."""
        return np.asarray(STATES[self.times[:, STATE]])

    @cached_property
    def latency_us(self) -> NDArray[np.float64]:
        """From each frame to its command, or NaN in a turn that lacks either."""
        published, sent = self.times[:, [PUBLISHED_NS, SENT_NS]].T
        return np.where(self.measured & (sent >= 0), (sent - published) / 1e3, np.nan)

    def get(self, key: str, row: int | None = None) -> Any:
        """A key's value as the recording began, or in the turn at `row`. An array is read."""
        key, takes_file = _native.look_up(key)
        name, value = key.rpartition(".")[2], value_of(key, self._native.rig())
        if row is not None:
            tick = self.times[row, TICK]
            for event in self.events:
                if event.kind == "set" and event.tick <= tick:
                    value = event.details["values"].get(key, value)
        if takes_file and value and isinstance(value, str):
            array: NDArray[Any] = np.ndarray(*_native.read_array(self.folder / value))
            return (
                array.astype(np.int32) if name in ["subapertures", "pupils"] else array
            )
        return None if value == "" else value

    def check(self) -> None:
        """Read every finished file, and raise `Error` if one fails its checksum."""
        self._native.check()


def open_recording(folder: File) -> Recording:
    """Open a recording, finished or not. Its arrays are read only when they are indexed."""
    return Recording(folder)
