"""Initializers: objects that make the first value of a variable from its shape and dtype."""

import dataclasses
from typing import Any, Self

from tensorgraph.graph.dtypes import float32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import creation


@dataclasses.dataclass(eq=False)
class Initializer:
    def get_config(self) -> dict[str, Any]:
        """The arguments that it was made with."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """An initializer like the one whose `get_config` gave this."""
        return cls(**config)


class zeros_initializer(Initializer):
    """Makes zeros."""

    def __call__(self, shape: Any, dtype: Any = float32) -> Tensor:
        return creation.zeros(shape, dtype)


class ones_initializer(Initializer):
    """Makes ones."""

    def __call__(self, shape: Any, dtype: Any = float32) -> Tensor:
        return creation.ones(shape, dtype)


@dataclasses.dataclass(eq=False)
class constant_initializer(Initializer):
    """Repeats a scalar, or reshapes a list or an array."""

    value: Any = 0
    support_partition: dataclasses.InitVar[bool] = False  # Variables are never partitioned.

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return creation.constant(self.value, dtype, shape)


@dataclasses.dataclass(eq=False)
class random_normal_initializer(Initializer):
    """Draws from a normal distribution."""

    mean: Any = 0.0
    stddev: Any = 0.05
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = float32) -> Tensor:
        return _draw("normal", self.seed, shape, self.mean, self.stddev, dtype)


@dataclasses.dataclass(eq=False)
class random_uniform_initializer(Initializer):
    """Draws evenly from [minval, maxval)."""

    minval: Any = -0.05
    maxval: Any = 0.05
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = float32) -> Tensor:
        return _draw("uniform", self.seed, shape, self.minval, self.maxval, dtype)


def _draw(distribution: str, seed: int | None, shape: Any, *args: Any) -> Tensor:
    """With a seed, every call gives the same numbers."""
    from tensorgraph.ops.random import stateful, stateless  # Kept out of `import tensorgraph`.

    if seed is None:
        return getattr(stateful, distribution)(shape, *args)
    return getattr(stateless, f"stateless_{distribution}")(shape, [seed, 0], *args)
