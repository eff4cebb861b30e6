"""TensorShape and TensorSpec, as users see them. Inside the package a type is a `Spec`."""

import math
import operator
from collections.abc import Iterator
from typing import Any

from tensorgraph.graph.dtypes import DType, as_dtype, float32


class TensorShape:
    """A shape whose rank and sizes may each be unknown (None)."""

    __slots__ = ("_dims",)
    _dims: tuple[int | None, ...] | None

    def __init__(self, dims: Any) -> None:
        if dims is None or isinstance(dims, TensorShape):
            self._dims = None if dims is None else dims._dims
            return
        try:
            dims = iter(dims)
        except TypeError:
            dims = [dims]
        self._dims = tuple(None if size is None else operator.index(size) for size in dims)
        if any(size is not None and size < 0 for size in self._dims):
            raise ValueError(f"Sizes must not be negative, but the shape is {self._dims}.")

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[int | None] | None:
        return None if self._dims is None else list(self._dims)

    def as_list(self) -> list[Any]:
        if self._dims is None:
            raise ValueError("This shape has an unknown rank, so it has no list of sizes.")
        return list(self._dims)

    def is_fully_defined(self) -> bool:
        return self._dims is not None and None not in self._dims

    def num_elements(self) -> int | None:
        return math.prod(self.as_list()) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        mine, theirs = self._dims, TensorShape(other)._dims
        if mine is None or theirs is None:
            return True
        return len(mine) == len(theirs) and all(a == b or None in (a, b) for a, b in zip(mine, theirs))

    def is_subtype_of(self, other: Any) -> bool:
        return self.most_specific_compatible_shape(other) == TensorShape(other)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are incompatible.")

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined.")

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def assert_same_rank(self, other: Any) -> None:
        if (rank := TensorShape(other).rank) is not None:
            self.with_rank(rank)

    def merge_with(self, other: Any) -> "TensorShape":
        """All that either shape knows."""
        self.assert_is_compatible_with(other := TensorShape(other))
        if self._dims is None or other._dims is None:
            return other if self._dims is None else self
        return TensorShape(b if a is None else a for a, b in zip(self._dims, other._dims))

    def most_specific_compatible_shape(self, other: Any) -> "TensorShape":
        """All that the shapes have in common."""
        if self._dims is None or self.rank != (other := TensorShape(other)).rank:
            return TensorShape(None)
        return TensorShape(a if a == b else None for a, b in zip(self._dims, other))

    def with_rank(self, rank: int) -> "TensorShape":
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        if self._dims is not None and len(self._dims) < rank:
            raise ValueError(f"Shape {self} must have a rank of at least {rank}.")
        return self

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        if self._dims is not None and len(self._dims) > rank:
            raise ValueError(f"Shape {self} must have a rank of at most {rank}.")
        return self

    def concatenate(self, other: Any) -> "TensorShape":
        theirs = TensorShape(other)._dims
        return TensorShape(None if self._dims is None or theirs is None else self._dims + theirs)

    __add__ = concatenate

    def __radd__(self, other: Any) -> "TensorShape":
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return TensorShape(None if self._dims is None else self._dims[key])
        return None if self._dims is None else self._dims[key]

    def __len__(self) -> int:
        return len(self.as_list())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_list())

    def __bool__(self) -> bool:
        return self._dims is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == TensorShape(other)._dims
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __repr__(self) -> str:
        return f"TensorShape({self.dims})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)


class TensorSpec:
    """Describes the tensors that a function takes or a dataset yields."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, shape: Any, dtype: Any = float32, name: str | None = None) -> None:
        self.shape = TensorShape(shape)
        self.dtype: DType = as_dtype(dtype)
        self.name = name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> "TensorSpec":
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: "TensorSpec", name: str | None = None) -> "TensorSpec":
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return self.dtype == spec_or_tensor.dtype and self.shape.is_compatible_with(spec_or_tensor.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return NotImplemented
        return (self.shape, self.dtype, self.name) == (other.shape, other.dtype, other.name)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"
