"""The changes that a running loop and a stepped one both take."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from ._error import Error
from ._settings import File, Scratch, Value

State: TypeAlias = Literal["open", "closed", "held", "tripped", "parked"]

# Each at the number that captures and recordings give it.
STATES = np.array(get_args(State))


class Controls(ABC):
    """A change is applied whole between two frames, and returns the first frame that
    it applies to. One that is refused raises `Error`, and changes nothing.
    """

    # So that `loop.gain = 0.3` fails, rather than doing nothing.
    __slots__ = ("__weakref__",)

    @abstractmethod
    def _ask(self, *words: str) -> dict[str, Any]:
        """The answer to `strehl ctl --json WORDS`."""

    def _change(self, *words: str) -> int:
        answer = self._ask(*words)
        if "warning" in answer:
            warnings.warn(answer["warning"], stacklevel=3)
        return int(answer["frame"])

    @property
    def state(self) -> State:
        """The loop's state just now."""
        state: State = self._ask("status")["state"]
        return state

    def open_loop(self) -> int:
        """Freeze the integrator, and go on measuring."""
        return self._change("open")

    def close_loop(self) -> int:
        """Let the integrator drive the mirror."""
        return self._change("close")

    def hold(self) -> int:
        """Keep the mirror exactly where it is."""
        return self._change("hold")

    def flatten(self) -> int:
        """Open the loop, and ramp to the flat."""
        return self._change("flatten")

    def reset(self) -> int:
        """Clear a trip, the integrator and any disturbance. A closed loop stays closed."""
        return self._change("reset")

    def park(self) -> int:
        """Ramp to the safe shape, and stay there."""
        return self._change("park")

    def set(self, settings: Mapping[str, Value] | None = None, /, **keys: Value) -> int:
        """Change keys of the rig, all in the same frame.

        `set(gain=0.3, matrix=array)` is `set({"control.gain": 0.3, "control.matrix": array})`.
        Where a key takes a file, it takes an array too. `None` unsets a key.
        """
        with Scratch() as scratch:
            words = scratch.settings(settings or {}, keys)
            if not words:
                raise Error("there is nothing to set")
            return self._change("set", *words)

    def poke(self, actuator: int, amplitude: float) -> int:
        """Push one actuator, in place of any other disturbance. Zero ends the poke."""
        return self._change("poke", "--", str(actuator), str(amplitude))

    def play(self, shapes: ArrayLike | File, *, repeat: bool = False) -> int:
        """Add `[frames, actuators]` to the command, one shape in each frame."""
        with Scratch() as scratch:
            file = scratch.file("the disturbance", shapes)
            return self._change("play", file, *(["--repeat"] if repeat else []))

    def stop_playing(self) -> int:
        """Ramp the present disturbance away."""
        return self._change("play", "--stop")
