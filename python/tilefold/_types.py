"""The types of arguments, for annotations."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar


class AnyArray(Protocol):
    """An array of NumPy, PyTorch, CuPy or Dask, without importing any of them."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...


Array = TypeVar("Array", bound=AnyArray)

Shape: TypeAlias = Sequence[int]
Extents: TypeAlias = int | Sequence[int]
OutputSize: TypeAlias = int | Sequence[int | None]
Factors: TypeAlias = float | Sequence[float]
Padding: TypeAlias = int | Literal["same"] | Sequence[int | Sequence[int]]
Layout: TypeAlias = Literal["channels_first", "channels_last"]
Figure: TypeAlias = bool | int | float | str | None
