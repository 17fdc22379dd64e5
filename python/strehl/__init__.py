"""A real-time controller for adaptive optics.

`Controller` steps the real engine with NumPy arrays, `connect` operates a running
loop, and `open_recording` reads what one has recorded.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ._error import Error
from ._native import VERSION, set_package_folders

# pip puts NVRTC where the system's loader does not look.
set_package_folders(
    [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
)

__version__ = VERSION
__all__ = [
    "Capture",
    "Controller",
    "Error",
    "Event",
    "Gap",
    "LazyArray",
    "Loop",
    "Recording",
    "Snapshot",
    "StageInput",
    "Trip",
    "connect",
    "open_recording",
]

if TYPE_CHECKING:
    from ._controller import Controller, Trip
    from ._lazy import LazyArray
    from ._loop import Capture, Loop, Snapshot, connect
    from ._recording import Event, Gap, Recording, open_recording
    from ._stage import StageInput
else:
    # The command must not load NumPy, whose threads would run on the loop's core.
    def __getattr__(name):
        for module in ["._controller", "._lazy", "._loop", "._recording", "._stage"]:
            if name in __all__ and hasattr(
                found := import_module(module, __name__), name
            ):
                return globals().setdefault(name, getattr(found, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
