"""The real engine and guard, stepped from Python."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._controls import Controls, State
from ._error import Error
from ._settings import File, Floats, Scratch, Value, real_array, value_of


@dataclass(frozen=True)
class Trip:
    """Why a loop tripped, as in `lost-light`, and at which frame."""

    reason: str
    frame: int


def shape_text(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "one number"


class Controller(Controls):
    """The controller of `strehl run`, taking one frame at each `step`.

    It opens no device, whatever the rig names. It starts closed and at rest. Limits
    apply, and trips only if the rig sets them. Threads that share one take turns.
    """

    __slots__ = ("_cameras", "_native")

    def __init__(
        self,
        config: File | None = None,
        *,
        preset: str | None = None,
        frame_shape: tuple[int, int] | None = None,
        engine: Literal["auto", "cpu", "gpu"] | None = None,
        settings: Mapping[str, Value] | None = None,
        **keys: Value,
    ) -> None:
        """Make it from a rig's file, a preset, or keys alone.

        `settings` and `keys` are as for `set`, but take any key of the rig.
        `frame_shape` is `(height, width)`, for a rig that does not tell it.
        """
        if config is not None and preset is not None:
            raise Error("a rig comes from a file or a preset, not from both")
        named: dict[str, Value] = {"loop.engine": engine} if engine else {}
        if frame_shape is not None:
            named["camera.height"], named["camera.width"] = frame_shape
        with Scratch() as scratch:
            values = scratch.settings(settings or {}, named, keys)
            self._native = _native.Controller(config, preset, values)
        self._cameras = dict(self._native.cameras())

    def __repr__(self) -> str:
        sizes = f"{self.slopes.size} slopes x {self.command.size} actuators"
        return f"<strehl.Controller: {sizes}, {self.state} after {self.frames} frames>"

    def _request(self, request: _native.Request) -> dict[str, Any]:
        return dict(json.loads(self._native.request(request)))

    def step(self, frame: ArrayLike | Mapping[str, ArrayLike]) -> Floats:
        """Take raw pixels, `[height, width]`, and return the command for the mirror.

        A rig with several cameras takes a mapping from each one's name to its frame.
        """
        if not isinstance(frame, Mapping) and len(self._cameras) == 1:
            frame = dict.fromkeys(self._cameras, frame)
        if not isinstance(frame, Mapping) or set(frame) != set(self._cameras):
            names = ", ".join(self._cameras)
            raise Error(f"this rig needs a frame for each of its cameras: {names}")
        frames = []
        for name, needed in self._cameras.items():
            subject = "the frame" if len(frame) == 1 else f"the frame of {name}"
            pixels = real_array(frame[name], subject)
            if pixels.shape != needed:
                raise Error(
                    f"{subject} is {shape_text(pixels.shape)}, but this rig needs {shape_text(needed)}",
                    "a frame is [height, width]",
                )
            with np.errstate(over="ignore"):
                frames.append(pixels.astype(np.float32, copy=False).tobytes())
        return np.ndarray(*self._native.step(frames))

    def get(self, key: str) -> Any:
        """A key's value in force. For an array that is a copy, whatever its source was."""
        key, takes_file = _native.look_up(key)
        if parts := self._native.array(key):
            return np.ndarray(*parts)
        value = value_of(key, self._native.rig())
        if takes_file and isinstance(value, str):
            raise Error(f"{key} was used when the rig was loaded, and is not kept")
        return value

    @property
    def state(self) -> State:
        """The controller's state just now."""
        return cast(State, self._native.state())

    @property
    def frame_shape(self) -> tuple[int, int]:
        """`(height, width)`, of the first camera if there are several."""
        return next(iter(self._cameras.values()))

    @property
    def slopes(self) -> Floats:
        """Of the last frame: all x, then all y, less the reference and the offset."""
        return np.ndarray(*self._native.slopes())

    @property
    def flux(self) -> Floats:
        """Of the last frame: each site's sum of calibrated pixels."""
        return np.ndarray(*self._native.flux())

    @property
    def command(self) -> Floats:
        """The mirror's shape: what the last step returned."""
        return np.ndarray(*self._native.command())

    @property
    def frames(self) -> int:
        """How many frames it has taken."""
        return self._native.frames()

    @property
    def engine(self) -> str:
        """`cpu` or `gpu`."""
        return self._native.engine()

    @property
    def trip(self) -> Trip | None:
        """The trip that stands, until a `reset`."""
        trip = json.loads(self._native.trip())
        return Trip(trip["reason"], trip["frame"]) if trip else None
