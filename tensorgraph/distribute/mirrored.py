"""The strategies that keep a copy of every variable in each replica."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.distribute.strategy import Strategy
from tensorgraph.eager.devices import full_name, list_logical_devices


class MirroredStrategy(Strategy):
    """A replica on each of some devices of this process: by default every GPU, or else the CPU."""

    def __init__(self, devices: Sequence[Any] | None = None, cross_device_ops: Any = None) -> None:
        names = [*(devices or list_logical_devices("GPU") or ["CPU:0"])]
        if len(set(map(full_name, names))) < len(names):
            raise ValueError(f"Each replica needs a device of its own, but the devices are {names}.")
        super().__init__(names)


@dataclass
class ClusterResolver:
    """Which of the workers this process is."""

    hosts: Sequence[str]
    task_id: int = 0
    task_type: str = "worker"

    def cluster_spec(self) -> "ClusterResolver":
        """Its `as_dict()` and `num_tasks("worker")` say who the workers are."""
        return self

    def as_dict(self) -> dict[str, list[str]]:
        return {self.task_type: list(self.hosts)}

    def num_tasks(self, job_name: str) -> int:
        return len(self.as_dict()[job_name])


class MultiWorkerMirroredStrategy(Strategy):
    """A replica in each process that `mpiexec`, or a cluster's scheduler, has started. Alone, it has one.

    MPI says who the workers are, so there is no `cluster_resolver` to give. `communication_options` are hints.
    """

    def __init__(self, cluster_resolver: None = None, communication_options: Any = None) -> None:
        from tensorgraph.distribute.workers import joined  # It starts MPI.

        if cluster_resolver is not None:
            raise NotImplementedError("MPI says who the workers are. Leave cluster_resolver out, and use mpiexec.")
        super().__init__([None], workers := joined())
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if (listed := len([*cluster.get("chief", ()), *cluster.get("worker", ())])) > 1 and workers is None:
            raise RuntimeError(
                f"TF_CONFIG lists {listed} workers, but this process is alone. Workers meet through MPI: start "
                f"them with `mpiexec -n {listed} python your_program.py`, and leave TF_CONFIG unset."
            )
        self.cluster_resolver = (
            ClusterResolver(workers.hosts, workers.rank) if workers else ClusterResolver(["localhost"])
        )
