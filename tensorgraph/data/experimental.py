"""The names that TensorFlow keeps under `data.experimental`."""

from collections.abc import Callable
from typing import Any

from tensorgraph.data.arguments import AUTOTUNE
from tensorgraph.data.combining import Counted
from tensorgraph.data.dataset import Dataset
from tensorgraph.data.iterator import Optional
from tensorgraph.data.options import AutoShardPolicy
from tensorgraph.data.stages import INFINITE as INFINITE_CARDINALITY
from tensorgraph.data.stages import UNKNOWN as UNKNOWN_CARDINALITY
from tensorgraph.graph.absent import absent

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "AutoShardPolicy",
    "Counter",
    "Optional",
    "assert_cardinality",
    "cardinality",
    "choose_from_datasets",
    "get_single_element",
    "ignore_errors",
    "sample_from_datasets",
]

Counter, cardinality, get_single_element = Dataset.counter, Dataset.cardinality, Dataset.get_single_element
sample_from_datasets = Dataset.sample_from_datasets


def choose_from_datasets(datasets: Any, choice_dataset: Dataset, stop_on_empty_dataset: bool = False) -> Dataset:
    """`Dataset.choose_from_datasets`, which here goes on past an empty dataset by default."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def assert_cardinality(expected_cardinality: Any) -> Callable[[Dataset], Dataset]:
    """For `Dataset.apply`: gives a dataset a length, which is checked as it is read."""
    return lambda dataset: dataset._then(lambda stage, count: Counted(stage, int(count)), expected_cardinality)


def ignore_errors(log_warning: bool = False) -> Callable[[Dataset], Dataset]:
    """For `Dataset.apply`: drops the elements whose computation fails."""
    return lambda dataset: dataset.ignore_errors(log_warning)


__getattr__ = absent(__name__)
