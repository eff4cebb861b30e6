"""`tf.train.experimental`: how a checkpoint is divided into data files."""

from dataclasses import dataclass

from tensorgraph.graph.absent import absent


class ShardByTaskPolicy:
    """One data file for each process, so one in all."""

    max_shard_size = None


@dataclass
class MaxShardSizePolicy:
    """Data files of at most this many bytes. A larger tensor of numbers is stored in slices."""

    max_shard_size: int

    def __post_init__(self) -> None:
        if self.max_shard_size < 1:
            raise ValueError(f"max_shard_size must be positive, but it is {self.max_shard_size}.")
        self.max_shard_size = int(self.max_shard_size)


__all__ = ["MaxShardSizePolicy", "ShardByTaskPolicy"]
__getattr__ = absent("tensorgraph.train.experimental")
