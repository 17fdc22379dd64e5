"""A Python function as a stage of a running loop."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._error import Error
from ._settings import Floats


@dataclass(eq=False, slots=True)
class StageInput:
    """One frame, as views of memory that the loop shares.

    The next frame overwrites them, so copy whatever is to be kept.
    """

    frame_id: int
    slopes: Floats
    last: Floats
    """The last command that the mirror was sent."""
    built_in: Floats
    """The built-in law's command for this frame."""
    pixels: NDArray[Any]
    """The raw frame. It is empty unless the stage has asked for it."""


StageFunction = Callable[[StageInput], ArrayLike | None]


def serve(port: _native.StagePort, function: StageFunction, frames: int | None) -> None:
    """Answers so many frames, or all until the loop ends."""
    memory = mmap.mmap(port.descriptor, 0)
    slopes, last, built_in, answer, pixels = (
        np.ndarray(shape, dtype, memory, offset) for shape, dtype, offset in port.arrays
    )
    # The views are writable, as PyTorch wants them. The loop never reads them back.
    shown = StageInput(0, slopes, last, built_in, pixels)
    answered, has_answer = 0, False
    while True:
        try:
            frame_id = port.next_frame(has_answer)
        except EOFError:
            return
        if frames is not None and answered >= frames:
            return
        has_answer = frame_id is not None
        if frame_id is None:
            continue
        shown.frame_id = frame_id
        result = function(shown)
        command = built_in if result is None else np.asarray(result)
        # NumPy would spread one number over every actuator, and read text as numbers.
        if command.shape != answer.shape or command.dtype.kind not in "fiu":
            raise Error(
                f"the stage returned {command.dtype} of shape {command.shape},"
                f" but this mirror needs {answer.size} real numbers"
            )
        answer[:] = command
        answered += 1
