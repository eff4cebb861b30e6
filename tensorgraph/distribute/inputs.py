"""Datasets whose elements have a part for each replica, and which end at the same step on every worker."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.data.dataset import Dataset
from tensorgraph.data.iterator import Cursor, Iterator
from tensorgraph.data.options import AutoShardPolicy
from tensorgraph.data.snapshot import seeds_of
from tensorgraph.data.stages import INFINITE, UNKNOWN, Element, Stage, State
from tensorgraph.data.structure import OBJECT, Structure
from tensorgraph.distribute.options import InputContext, InputReplicationMode
from tensorgraph.distribute.values import PerReplica
from tensorgraph.graph import spec
from tensorgraph.graph.context import state
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor, Handle
from tensorgraph.primitives.views import zeros


class DistributedIterator(Iterator):
    """Gives the elements of a DistributedDataset."""

    def initialize(self) -> None:
        """Starts again from the first element."""
        cursor: Cursor = self._handle._array
        with cursor.lock:
            cursor.at = cursor.stage.start()

    reinitialize = initialize

    def _saved_values(self) -> Mapping[str, np.ndarray]:
        if self._handle._array.stage.is_own:
            raise ValueError("Each worker has its own position in this dataset, but a checkpoint has only the chief's.")
        return super()._saved_values()


class DistributedDataset(Dataset):
    """What a strategy makes of a dataset. Pass its elements to `strategy.run`, or all of it to `fit`."""

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator._wrap(super().__iter__()._handle, self._structure)

    @property
    def _order(self) -> list[Any]:
        """What decides the shuffles of its next pass."""
        return _order_of(self)

    @_order.setter
    def _order(self, order: Sequence[Any]) -> None:
        _set_order(self, order, same_seeds=not self._handle._array.is_own)

    def _then(self, *args: Any, **kwargs: Any) -> Dataset:
        raise TypeError(
            "A distributed dataset can only be iterated over. Transform the dataset before distributing it."
        )


@dataclass(eq=False)
class Parts(Stage):
    """Cuts each batch into `count` parts, and passes on those in `kept`. The last parts may be short, or empty."""

    source: Stage
    count: int
    kept: Sequence[int]

    def start(self) -> State:
        return State(source=self.source.start(), parts=[])

    def next(self, at: State) -> Element | None:
        if not at.parts and (batch := self.source.next(at.source)) is not None:
            at.parts = [[EagerTensor(x._array[self._rows(len(x), k)], x.dtype) for x in batch] for k in self.kept]
        return at.parts.pop(0) if at.parts else None

    def _rows(self, total: int, k: int) -> slice:
        size = -(-total // self.count)
        return slice(k * size, (k + 1) * size)

    def cardinality(self) -> int:
        total = self.source.cardinality()
        return total if total < 0 else total * len(self.kept)


@dataclass(eq=False)
class Steps(Stage):
    """Takes an element for each replica here. Until all replicas have run out, those that have get an empty batch."""

    sources: tuple[Stage, ...]  # One that they share, or one each.
    replicas: int
    specs: Sequence[Spec]
    workers: Any  # None if there is no need to ask them.
    steps: int
    is_own: bool  # Other workers read other data.

    def start(self) -> State:
        return State(sources=[source.start() for source in self.sources], left=self.steps)

    def next(self, at: State) -> Element | None:
        if at.left == 0:
            return None
        turns = [k % len(self.sources) for k in range(self.replicas)]
        parts = [self.sources[k].next(at.sources[k]) for k in turns]
        going = self.steps != UNKNOWN or any(part is not None for part in parts)
        if self.workers is not None:
            going = self.workers.sum(np.array([int(going)]), "read a batch")[0] > 0
        at.left, at._like = at.left - 1 if going else 0, next(filter(None, parts), at._like)
        columns = zip(*[part or self._empty(at._like) for part in parts])
        return [x for column in columns for x in column] if going else None

    def _empty(self, like: Element | None) -> Element:
        shapes = [x.dims for x in like] if like else [[n or 0 for n in s.shape] if s.dims else () for s in self.specs]
        return [zeros([0, *shape[1:]] if shape else [], s.dtype) for shape, s in zip(shapes, self.specs)]

    def cardinality(self) -> int:
        return self.steps


def _in_steps(strategy: Any, datasets: Sequence[Dataset], is_own: bool) -> DistributedDataset:
    """From datasets of one replica's batches."""
    workers, replicas, structure = strategy._workers, len(strategy._numbers), datasets[0]._structure
    each = replicas // len(datasets)  # The replicas that one dataset serves.
    counts = [int(dataset.cardinality().numpy()) for dataset in datasets]
    if workers is not None:
        counts = [count for theirs in workers.share(counts, "distribute a dataset") for count in theirs]
    known = UNKNOWN not in counts
    steps = INFINITE if INFINITE in counts else -(-max(counts) // each) if known else UNKNOWN
    full = known and len(set(counts)) == 1 and (steps == INFINITE or counts[0] % each == 0)
    specs = structure.specs
    if not full and strategy.num_replicas_in_sync > 1:
        specs = tuple(Spec(s.dtype, (spec.UNKNOWN, *s.dims[1:])) if s.dims else s for s in specs)
    sources = tuple(dataset._handle._array for dataset in datasets)
    stage = Steps(
        sources, replicas, specs, workers if steps == UNKNOWN else None, steps, is_own and workers is not None
    )
    leaves = [TensorSpec(s.shape, s.dtype) for s in specs]
    element = structure.tree.build(PerReplica([leaf] * replicas) if replicas > 1 else leaf for leaf in leaves)
    return DistributedDataset._wrap(Handle(stage, OBJECT), Structure.declared(element))


def _order_of(dataset: Dataset) -> list[Any]:
    return [(seeds.pair, seeds.passes) for seeds in seeds_of(dataset._handle._array)]


def _set_order(dataset: Dataset, order: Sequence[Any], same_seeds: bool = True) -> None:
    for seeds, (pair, passes) in zip(seeds_of(dataset._handle._array), order):
        seeds.pair, seeds.passes = pair if same_seeds else seeds.pair, passes


def can_read_alike(workers: Any, dataset: Dataset) -> bool:
    """Gives every worker the chief's order, even without a seed, so that their parts of a batch do not overlap.

    False if the datasets plainly differ.
    """
    if _is_sharded_by_hand(dataset):
        return False
    mine = int(dataset.cardinality().numpy()), _order_of(dataset)
    counts, orders = zip(*workers.share(mine, "distribute a dataset"))
    _set_order(dataset, orders[0])
    return len(set(counts)) == 1


def _checked(dataset: Any) -> Dataset:
    if not isinstance(dataset, Dataset) or isinstance(dataset, DistributedDataset):
        raise TypeError(f"Only a tf.data.Dataset that is not distributed yet can be distributed, not {dataset!r}.")
    if state.builder is not None:
        raise RuntimeError("A dataset cannot be distributed inside a tf.function. Do that first, and pass it in.")
    return dataset


def _is_sharded_by_hand(dataset: Dataset) -> bool:
    options: Any = dataset.options()
    return options.experimental_distribute.auto_shard_policy == AutoShardPolicy.OFF


def from_global_batches(strategy: Any, dataset: Dataset) -> DistributedDataset:
    count, own = strategy.num_replicas_in_sync, _is_sharded_by_hand(_checked(dataset))
    if count == 1:
        return _in_steps(strategy, [dataset], False)
    if any(s.dims == () or s.dtype.kind == "h" for s in dataset._structure.specs):
        raise ValueError(f"Elements of {dataset.element_spec} cannot be divided among replicas. Call batch first.")
    alike = strategy._workers is None or can_read_alike(strategy._workers, dataset)

    def of_part(sizes: Any) -> Any:
        return sizes[0] // count if isinstance(sizes[0], int) and sizes[0] % count == 0 else spec.UNKNOWN, *sizes[1:]

    cut = functools.partial(Parts, count=count, kept=range(count) if own else strategy._numbers)
    return _in_steps(strategy, [dataset._then(cut, gives=dataset._structure.reshaped(of_part))], not alike)


def from_function(strategy: Any, make: Callable[..., Dataset], mode: InputReplicationMode) -> DistributedDataset:
    total, here = strategy.num_replicas_in_sync, strategy._numbers
    if InputReplicationMode(mode) is InputReplicationMode.PER_REPLICA:
        contexts = [InputContext(total, number, total) for number in here]
    else:
        contexts = [InputContext(total // len(here), here[0] // len(here), total)]
    takes_context = bool(inspect.signature(make).parameters)
    return _in_steps(strategy, [_checked(make(*[context] * takes_context)) for context in contexts], True)
