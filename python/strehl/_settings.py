"""Python's values as the library's, and NumPy's arrays as files for it to read."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._error import Error

File: TypeAlias = str | os.PathLike[str]
Value: TypeAlias = ArrayLike | File | Sequence[Mapping[str, Any]] | None
Floats: TypeAlias = NDArray[np.float32]

# What a rig says of its matrix's file does not hold for an array that replaces it.
PLAIN_MATRIX = {
    "control.transpose": False,
    "control.slope_order": None,
    "control.slope_mask": None,
}


def real_array(values: object, subject: str) -> NDArray[Any]:
    """Refuse whatever is not an array of real numbers. Masked values become NaN."""
    try:
        array = np.asarray(values)
    except ValueError as cause:
        raise Error(f"{subject} is not an array: {cause}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"{subject} holds {array.dtype.name}, but must hold real numbers")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, array)
    return array


def plain_value(key: str, value: object) -> object:
    """The value in Python's plain types. An empty string unsets its key."""
    match value:
        case np.generic() | np.ndarray() if value.dtype.kind in "biufU":
            return (value.astype(float) if value.dtype.kind == "f" else value).tolist()
        case None:
            return ""
        case os.PathLike():
            return os.path.abspath(value)
        case bool() | str() | int() | float():
            return value
        case Mapping():
            return {str(name): plain_value(key, item) for name, item in value.items()}
        case list() | tuple() | range():
            return [plain_value(key, item) for item in value]
    raise Error(f"{key} cannot be a {type(value).__name__}")


def value_of(key: str, rig: str) -> Any:
    """A key's value in the JSON of a rig."""
    value = json.loads(rig)
    for name in key.split("."):
        if name not in value:
            raise Error(f"the rig has no {key}")
        value = value[name]
    return value


def real_number(value: Any, subject: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise Error(f"{subject} is {value!r}, but must be a number") from None


class Scratch:
    """A private folder for the length of one request. No error names it."""

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._files: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._folder:
            self._folder.cleanup()
        if isinstance(error, Error):
            for file in self._files:
                error.message = error.message.replace(f" ({file})", "").replace(
                    file, "the array"
                )
            error.args = (error.message, error.help)

    def path(self, name: str) -> Path:
        self._folder = self._folder or TemporaryDirectory(prefix="strehl-")
        return Path(self._folder.name, name).absolute()

    def file(self, subject: str, values: object) -> str:
        """The file that `values` names, or else one that holds them."""
        if isinstance(values, str | os.PathLike):
            return os.path.abspath(values)
        array = real_array(values, subject)
        file = str(self.path(f"{len(self._files)}.npy"))
        np.save(file, array if array.dtype == np.float32 else array.astype(np.float64))
        self._files.append(file)
        return file

    def settings(self, *tables: Mapping[str, Value]) -> list[tuple[str, object]]:
        """Each key with its plain value. Of two values for one key, the later counts."""
        values: dict[str, object] = {}
        for name, value in (pair for table in tables for pair in table.items()):
            key, takes_file = _native.look_up(name)
            values[key] = value
            if takes_file and (isinstance(value, list | tuple) or np.ndim(value) > 0):  # type: ignore[arg-type]
                values[key] = self.file(key, value)
                if key == "control.matrix":
                    values = {**PLAIN_MATRIX, **values}
        return [(key, plain_value(key, value)) for key, value in values.items()]
