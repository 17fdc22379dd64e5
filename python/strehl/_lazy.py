"""One of a recording's arrays, across its segments."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native

# The most that is read at once. Between two pieces, Ctrl-C has its turn.
PIECE_BYTES = 8 << 20


class LazyArray:
    """An array on disk, with a row for each turn of the loop.

    It is indexed as a NumPy array is, reads only the rows that the index names, and
    gives a NumPy array.
    """

    def __init__(self, recording: _native.Recording, name: str) -> None:
        self._recording, self._name = recording, name
        self._starts = np.cumsum([0, *recording.lengths()])
        (_, *row_shape), dtype, _ = recording.read(name, 0, [])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *row_shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.ndim = len(self.shape)
        self._piece = max(
            1, PIECE_BYTES // (math.prod(row_shape) * self.dtype.itemsize)
        )

    def __repr__(self) -> str:
        return f"<strehl.LazyArray: {self._name}, {self.shape} of {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for start in range(0, len(self), self._piece):
            yield from self[start : start + self._piece]

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a recording cannot be read without a copy")
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is ...:
            # It stands for the rows, unless the other indices reach them.
            axes = sum(axes_taken(item) for item in rest)
            first, *rest = rest if axes >= self.ndim else (slice(None), ..., *rest)
        if isinstance(first, slice):
            rows = np.arange(*first.indices(len(self)))
            # An axis of a fancy index comes first only if something stands between two of them.
            rows_lead = not any(item is None or item is ... for item in rest)
        else:
            rows, rows_lead = self._rows(first), False

        if rows_lead or all(is_basic(item) for item in rest):
            read = self._read(rows.ravel(), rest)
            return read.reshape(rows.shape + read.shape[1:])[()]
        places = np.arange(rows.size).reshape(rows.shape)
        whole_rows = self._read(rows.ravel(), [])
        return whole_rows[slice(None) if isinstance(first, slice) else places, *rest]

    def _rows(self, index: Any) -> NDArray[np.int64]:
        rows = np.asarray(index)
        if rows.dtype == bool:
            if rows.shape != (len(self),):
                raise IndexError(
                    f"a mask of shape {rows.shape} does not fit {len(self)} rows"
                )
            return np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu":
            raise IndexError(
                "rows are chosen by a whole number, a slice, a list or a mask"
            )
        outside = rows[(rows < -len(self)) | (rows >= len(self))]
        if outside.size:
            raise IndexError(
                f"there is no row {outside[0]}: the recording has {len(self)}"
            )
        rows = rows.astype(np.int64)
        return np.where(rows < 0, rows + len(self), rows)

    def _read(self, rows: NDArray[np.int64], within: list[Any]) -> NDArray[Any]:
        """These rows, of which no more than the part `within` each is kept."""
        part = (slice(None), *within)
        part_shape = np.empty((0, *self.shape[1:]), self.dtype)[part].shape[1:]
        result = np.empty((len(rows), *part_shape), self.dtype)
        for start in range(0, len(rows), self._piece):
            piece = rows[start : start + self._piece]
            segments = np.searchsorted(self._starts, piece, side="right") - 1
            for segment in np.unique(segments):
                here = np.flatnonzero(segments == segment)
                local = (piece[here] - self._starts[segment]).tolist()
                parts = self._recording.read(self._name, int(segment), local)
                result[start + here] = np.ndarray(*parts)[part]
        return result


def is_basic(index: object) -> bool:
    return (
        index is None
        or index is ...
        or type(index) is int
        or isinstance(index, np.integer | slice)
    )


def axes_taken(index: Any) -> int:
    if index is None or index is ...:
        return 0
    return np.ndim(index) if np.asarray(index).dtype == bool else 1
