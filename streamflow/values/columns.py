"""What the columnar values share: read-only arrays of one length, compared and pickled by content."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from streamflow.core.errors import OptionError

Rows = int | slice | Sequence[int] | Sequence[bool] | NDArray[Any]
"""Picks rows: a number, a slice, a list of numbers or a mask."""


def column(name: str, values: ArrayLike, dtype: DTypeLike, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """A read-only copy of `values`, which must have `shape`. None stands for any length."""
    try:
        array: NDArray[Any] = np.array(values, dtype)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} must be numbers, as many in each row: {error}") from error
    if array.shape == (0,) and not shape[0]:
        array = array.reshape([size or 0 for size in shape])
    if array.ndim != len(shape) or any(
        a != b for a, b in zip(array.shape, shape, strict=True) if b is not None
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise OptionError(f"{name} must have the shape ({wanted}), not {array.shape}.")
    array.setflags(write=False)
    return array


def text_column(name: str, values: Iterable[object], length: int | None) -> NDArray[np.object_]:
    """A read-only array of plain strings, so that `labels == "person"` is a mask."""
    if isinstance(values, str):
        raise OptionError(f"{name} must be a list, with one for each row: [{values!r}].")
    return column(name, [str(value) for value in values], object, (length,))


def row_index(rows: Rows) -> slice | NDArray[Any]:
    """`rows` as an index that keeps the first axis."""
    if isinstance(rows, slice):
        return rows
    index = np.atleast_1d(rows)
    return index if index.size else index.astype(np.intp)


def rounded(values: NDArray[Any], digits: int) -> Any:
    """Nested lists of floats that print short."""
    return values.astype(np.float64).round(digits).tolist()


class Columns:
    """A value whose `__slots__` are the arguments of its `__init__`, in order."""

    __slots__: ClassVar[tuple[str, ...]] = ()

    def replace(self, **columns: Any) -> Self:
        """A copy with other values for the named columns."""
        return type(self)(**{name: getattr(self, name) for name in self.__slots__} | columns)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in self.__slots__)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), tuple(getattr(self, name) for name in self.__slots__)
