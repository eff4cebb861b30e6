"""Strategies: the same training step on one device, on several, or on several machines."""

from typing import Any

from tensorgraph.distribute import experimental
from tensorgraph.distribute.extended import StrategyExtended
from tensorgraph.distribute.mirrored import MirroredStrategy, MultiWorkerMirroredStrategy
from tensorgraph.distribute.options import CrossDeviceOps, InputContext, InputOptions, InputReplicationMode
from tensorgraph.distribute.replicas import ReplicaContext
from tensorgraph.distribute.strategy import (
    OneDeviceStrategy,
    Strategy,
    _inputs,
    experimental_set_strategy,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)
from tensorgraph.distribute.values import DistributedValues, ReduceOp
from tensorgraph.eager.replicas import is_chief, saving
from tensorgraph.graph.absent import absent

__all__ = [
    "CrossDeviceOps", "DistributedDataset", "DistributedIterator", "DistributedValues", "HierarchicalCopyAllReduce",
    "InputContext", "InputOptions", "InputReplicationMode", "MirroredStrategy", "MultiWorkerMirroredStrategy",
    "NcclAllReduce", "OneDeviceStrategy", "ReduceOp", "ReductionToOneDevice", "ReplicaContext", "Strategy",
    "StrategyExtended", "experimental", "experimental_set_strategy", "get_replica_context", "get_strategy",
    "has_strategy", "in_cross_replica_context", "is_chief", "saving",
]  # fmt: skip
HierarchicalCopyAllReduce = NcclAllReduce = ReductionToOneDevice = CrossDeviceOps


def __getattr__(name: str) -> Any:
    return getattr(_inputs(), name) if name in __all__ else absent(__name__)(name)
