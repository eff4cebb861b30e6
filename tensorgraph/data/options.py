"""Options of a pipeline. Nearly all are hints: results always come in a fixed order, and nothing needs tuning."""

import enum
from typing import Any, ClassVar, Self


class AutoShardPolicy(enum.IntEnum):
    """With OFF, workers do not divide a dataset: each uses all of it. The other policies are hints."""

    OFF, AUTO, FILE, DATA, HINT = -1, 0, 1, 2, 3


class Settings:
    """Named values that are None until set. A misspelt name is an error."""

    _names: ClassVar[str] = ""

    def __init__(self) -> None:
        vars(self).update(dict.fromkeys(self._names.split()))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no option `{name}`. It has {list(vars(self))}.")
        vars(self)[name] = value

    def merge(self, options: Self) -> Self:
        """New options, with what either has set. The argument wins."""
        merged = type(self)()
        for name, mine in vars(self).items():
            theirs = vars(options)[name]
            both = mine.merge(theirs) if isinstance(mine, Settings) else mine if theirs is None else theirs
            setattr(merged, name, both)
        return merged

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


class ThreadingOptions(Settings):
    """Hints about the threads of a pipeline."""

    _names = "max_intra_op_parallelism private_threadpool_size"


class AutotuneOptions(Settings):
    _names = "enabled autotune_algorithm cpu_budget ram_budget initial_parallelism min_parallelism"


class DistributeOptions(Settings):
    _names = "auto_shard_policy num_devices"


class OptimizationOptions(Settings):
    _names = (
        "apply_default_optimizations filter_fusion filter_parallelization inject_prefetch "
        "map_and_filter_fusion map_fusion map_parallelization noop_elimination parallel_batch "
        "map_and_batch_fusion seq_interleave_prefetch shuffle_and_repeat_fusion"
    )


class Options(Settings):
    """What `Dataset.with_options` takes."""

    _names = (
        "dataset_name deterministic experimental_deterministic experimental_external_state_policy "
        "experimental_slack experimental_symbolic_checkpoint experimental_warm_start"
    )

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(
            autotune=AutotuneOptions(),
            experimental_distribute=DistributeOptions(),
            experimental_optimization=OptimizationOptions(),
            threading=ThreadingOptions(),
        )
