"""Values that differ from replica to replica."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any, Self

from tensorgraph.graph import nest


class ReduceOp(enum.Enum):
    """How the values of the replicas are combined. Its name in a string does as well."""

    SUM = "SUM"
    MEAN = "MEAN"

    @classmethod
    def _missing_(cls, value: Any) -> Any:
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None


class DistributedValues:
    """Has one of `values` for each replica of this process."""

    values: tuple[Any, ...]


class PerReplica(DistributedValues):
    """What `run` takes and returns for a value that differs between replicas. Functions take it like a tuple."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, self.values

    @classmethod
    def __tf_unflatten__(cls, metadata: None, components: tuple[Any, ...]) -> Self:
        return cls(components)

    def __repr__(self) -> str:
        return "PerReplica:{\n" + ",\n".join(f"  {k}: {value}" for k, value in enumerate(self.values)) + "\n}"


def select(structure: Any, index: int) -> Any:
    """The structure as one replica sees it. What holds no PerReplica is passed as it is, not copied."""
    if isinstance(structure, PerReplica):
        return structure.values[index]
    if not nest.is_nested(structure) or not _holds_parts(structure):
        return structure
    parts, tree = nest.children(structure)
    return tree.build(select(part, index) for part in parts)


def _holds_parts(structure: Any) -> bool:
    if not nest.is_nested(structure):
        return isinstance(structure, PerReplica)
    return any(map(_holds_parts, structure.values() if hasattr(structure, "values") else structure))


def regroup(structures: Sequence[Any]) -> Any:
    """One structure for those of the replicas, with a PerReplica wherever their leaves are not one object."""
    if all(structure is structures[0] for structure in structures):
        return structures[0]
    if not nest.is_nested(structures[0]):
        return PerReplica(structures)
    parts, trees = zip(*map(nest.children, structures))
    if len(set(trees)) > 1:
        raise ValueError(f"The replicas give different structures: {', '.join(map(str, trees))}.")
    return trees[0].build(map(regroup, zip(*parts)))
