"""The changes that a running loop and a stepped one both take."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from ._error import Error
from ._native import Request
from ._settings import File, Scratch, Value, real_number

State: TypeAlias = Literal["open", "closed", "held", "tripped", "parked"]
Amounts: TypeAlias = (
    Mapping[int, float] | Mapping[str, float] | Mapping[int | str, float]
)

# Each at the number that captures and recordings give it.
STATES = np.array(get_args(State))


def mode_request(
    scratch: Scratch,
    amounts: Amounts,
    modes: ArrayLike | File | None,
    raw: bool,
    add: bool | None,
) -> Request:
    pairs = [
        (str(mode), real_number(amount, f"the amount of mode {mode}"))
        for mode, amount in amounts.items()
    ]
    file = None if modes is None else scratch.file("the modes", modes)
    return Request.modes(pairs, file, bool(raw), add)


class Controls(ABC):
    """A change is applied whole between two frames, and returns the first frame that
    it applies to. One that is refused raises `Error`, and changes nothing.
    """

    # So that `loop.gain = 0.3` fails, rather than doing nothing.
    __slots__ = ("__weakref__",)

    @abstractmethod
    def _request(self, request: Request) -> dict[str, Any]:
        """Make the change, and return what `strehl ctl --json` would print."""

    def _change(self, request: Request) -> int:
        answer = self._request(request)
        if "warning" in answer:
            warnings.warn(answer["warning"], stacklevel=3)
        return int(answer["frame"])

    @property
    @abstractmethod
    def state(self) -> State:
        """The loop's state just now."""

    def open_loop(self) -> int:
        """Freeze the integrator, and go on measuring."""
        return self._change(Request.OPEN)

    def close_loop(self) -> int:
        """Let the integrator drive the mirror."""
        return self._change(Request.CLOSE)

    def hold(self) -> int:
        """Keep the mirror exactly where it is."""
        return self._change(Request.HOLD)

    def flatten(self) -> int:
        """Open the loop, and ramp to the flat."""
        return self._change(Request.FLATTEN)

    def reset(self) -> int:
        """Clear a trip, the integrator and any disturbance. A closed loop stays closed."""
        return self._change(Request.RESET)

    def park(self) -> int:
        """Ramp to the safe shape, and stay there."""
        return self._change(Request.PARK)

    def set(self, settings: Mapping[str, Value] | None = None, /, **keys: Value) -> int:
        """Change keys of the rig, all in the same frame.

        `set(gain=0.3, matrix=array)` is `set({"control.gain": 0.3, "control.matrix": array})`.
        Where a key takes a file, it takes an array too. `None` unsets a key.
        """
        with Scratch() as scratch:
            return self._change(Request.set(scratch.settings(settings or {}, keys)))

    def poke(self, actuator: int, amplitude: float) -> int:
        """Push one actuator, in place of any other disturbance. Zero ends the poke."""
        if not (str(actuator).isdecimal() and int(actuator) < 2**63):
            raise Error(f"the actuator is {actuator!r}, but must be a number from 0")
        size = real_number(amplitude, "the amplitude")
        return self._change(Request.poke(int(actuator), size))

    def play(self, shapes: ArrayLike | File, *, repeat: bool = False) -> int:
        """Add `[frames, actuators]` to the command, one shape in each frame."""
        with Scratch() as scratch:
            file = scratch.file("the disturbance", shapes)
            return self._change(Request.play(file, bool(repeat)))

    def stop_playing(self) -> int:
        """Ramp the present disturbance away."""
        return self._change(Request.STOP_PLAYING)

    def adopt_flat(self, seconds: float = 1) -> int:
        """Make the mirror's mean shape over this time its flat, without moving it.

        A `Controller` takes its present shape.
        """
        if not 0 <= (over := real_number(seconds, "seconds")) < 1e9:
            raise Error(f"seconds is {seconds!r}, but must be zero or more")
        return self._change(Request.adopt_flat(timedelta(seconds=over)))

    def renew_scene(self) -> int:
        """Take a correlating sensor's scene anew, without moving the image.

        A `Controller` takes it from its last frame.
        """
        return self._change(Request.renew_scene())

    def move_sites(self, dx: float, dy: float) -> int:
        """Move the windows or the pupils after an image that has moved, in pixels."""
        shift_px = real_number(dx, "dx"), real_number(dy, "dy")
        return self._change(Request.move_sites(shift_px))

    def offset_modes(
        self,
        amounts: Amounts,
        *,
        modes: ArrayLike | File | None = None,
        raw: bool = False,
        add: bool = False,
    ) -> int:
        """Have the closed loop hold modes on the mirror: `{"focus": 40, 11: -10}`.

        The modes are Zernike's, by Noll's numbers or by name, or else the rows of `modes`.
        An amount is the wavefront's rms in nm or, with `raw`, in the mirror's units.
        It replaces `sensor.offset`, unless `add` is true.
        """
        with Scratch() as scratch:
            return self._change(mode_request(scratch, amounts, modes, raw, bool(add)))

    def poke_modes(
        self,
        amounts: Amounts,
        *,
        modes: ArrayLike | File | None = None,
        raw: bool = False,
    ) -> int:
        """Push the mirror into modes, which are given as for `offset_modes`."""
        with Scratch() as scratch:
            return self._change(mode_request(scratch, amounts, modes, raw, None))
