"""The small records that strategies take, and give to users' functions."""

import enum
from dataclasses import dataclass
from typing import Any


@dataclass
class ValueContext:
    """Tells the function of `experimental_distribute_values_from_function` whose value it is making."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


@dataclass
class InputContext:
    """Tells the function of `distribute_datasets_from_function` which of the workers' pipelines it is making."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """The size divided by the number of replicas, which must leave no remainder."""
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(
                f"A batch of {global_batch_size} does not divide among {self.num_replicas_in_sync} replicas."
            )
        return global_batch_size // self.num_replicas_in_sync


class InputReplicationMode(enum.Enum):
    """Whether there is an input pipeline for each worker, or for each replica."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


@dataclass
class InputOptions:
    """All but the replication mode are hints."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


class CommunicationImplementation(enum.Enum):
    """A hint. MPI chooses its own way."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclass
class CommunicationOptions:
    """Hints. There is no timeout, since a worker that fails ends the job."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO


class CrossDeviceOps:
    """A hint for MirroredStrategy, which always adds on its first device."""

    def __init__(self, *hints: Any, **more_hints: Any) -> None:
        pass
