"""Dataset: each method works out the type of the new elements, and says which stage makes them."""

import bisect
import builtins
import functools
import math
import operator
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tensorgraph.data import arguments, caching, combining, grouping, mapping, ordering
from tensorgraph.data.arguments import AUTOTUNE, known, tuned
from tensorgraph.data.functions import Traced, trace, trace_fold, trace_scalar
from tensorgraph.data.iterator import Cursor, Iterator, NumpyIterator
from tensorgraph.data.options import Options
from tensorgraph.data.sources import Column, Progression, Rows
from tensorgraph.data.stages import INFINITE, UNKNOWN, Apply, Element, Listed, Stage, positive
from tensorgraph.data.structure import OBJECT, Opaque, OpaqueSpec, Structure, new_object, on_host
from tensorgraph.data.workers import ParallelMap, Prefetch
from tensorgraph.eager.tracking import Trackable
from tensorgraph.graph import nest
from tensorgraph.graph.basics import require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import as_number, convert
from tensorgraph.graph.dtypes import as_dtype, int64, string
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor
from tensorgraph.ops.files import as_path, matching_files

_AUTO_PREFETCH = 4


def scalars(dtype: Any) -> Structure:
    return Structure(nest.LEAF, (Spec(as_dtype(dtype)),))


def _int64(number: int) -> Tensor:
    return EagerTensor(np.array(number, np.int64), int64)


def _source(structure: Structure, make: Callable[..., Stage], *operands: Any) -> "Dataset":
    return Dataset._wrap(new_object("Dataset", make, *operands), structure)


def _handles(datasets: Sequence[Any]) -> list[Tensor]:
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError(f"Expected one or more datasets, but got {datasets!r}.")
    return [dataset._handle for dataset in datasets]


def _common(datasets: Sequence["Dataset"]) -> Structure:
    structures = [dataset._structure for dataset in datasets]
    return functools.reduce(lambda a, b: a.join(b, "The datasets"), structures)


class Dataset(Opaque, Trackable):
    """A sequence of tensors, or of tuples and dicts of them. It can be iterated many times."""

    _options = Options()
    _reshuffles = False  # Each pass has another order.
    _cuts: frozenset[tuple[str, Any]] = frozenset()  # The ways in which it was split, and the parts taken.

    def __init__(self) -> None:
        raise TypeError("Make a Dataset with one of its static methods, such as from_tensor_slices.")

    def _then(self, make: Callable[..., Stage], *operands: Any, gives: Structure | None = None) -> "Dataset":
        """The dataset of `make(stage, *operands)`, which is called once the operands have values."""
        made = _source(gives or self._structure, lambda h, *xs: make(h._array, *xs), self._handle, *operands)
        made._options, made._reshuffles = self._options, self._reshuffles
        return made

    def _made_of(self, parts: Sequence["Dataset"]) -> "Dataset":
        """For a new dataset that has several sources: it takes after all of them."""
        self._options = functools.reduce(Options.merge, (part._options for part in parts))
        self._reshuffles = any(part._reshuffles for part in parts)
        return self

    def _reorder(self, make: Callable[..., Stage], *operands: Any) -> "Dataset":
        return self._then(lambda stage, *xs: stage.reordered(lambda order: make(order, *xs)), *operands)

    # Sources.

    @staticmethod
    def from_tensors(tensors: Any, name: Any = None) -> "Dataset":
        """A dataset of this one element."""
        flat, structure = Structure.of(tensors)
        return _source(structure, lambda element: Listed([element]), flat)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: Any = None) -> "Dataset":
        """An element for each row of the tensors."""
        if isinstance(tensors, list) and tensors and isinstance(tensors[0], Dataset):
            handles, inner = _handles(tensors), _common(tensors)
            nested = Structure.declared(DatasetSpec(inner.element_spec))
            return _source(nested, lambda handles: Listed([[handle] for handle in handles]), handles)
        flat, structure = Structure.of(tensors)
        if not flat:
            raise ValueError("from_tensor_slices needs at least one tensor.")
        grouping.row_count([x.dims for x in flat])

        def make(columns: list[Tensor]) -> Stage:
            return Rows.first(grouping.row_count([x.dims for x in columns]), list(map(Column, columns)))

        return _source(structure.reshaped(lambda sizes: sizes[1:]), make, flat)

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: Any = None,
    ) -> "Dataset":
        """What `generator(*args)` yields. It is called for each pass, and gets its arguments as arrays."""
        if not callable(generator):
            raise TypeError(f"`generator` must be a function that returns an iterable, not {generator!r}.")
        structure = arguments.generator_structure(output_signature, output_types, output_shapes)
        tensors = [] if args is None else list(map(convert, args))
        return _source(structure, lambda values: arguments.generated(generator, values, structure), tensors)

    @staticmethod
    def range(*args: Any, output_type: Any = int64, name: Any = None) -> "Dataset":
        """The numbers of Python's `range`."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes 1 to 3 arguments, but got {len(args)}.")

        def make(*bounds: Any) -> Stage:
            if len(bounds) == 3 and int(bounds[2]) == 0:
                raise OperandError("The step of a range must not be zero.")
            numbers = builtins.range(*map(operator.index, bounds))
            column = Progression(numbers.start, numbers.step, as_dtype(output_type))
            return Rows.first(len(numbers[: sys.maxsize]), [column])

        return _source(scalars(output_type), make, *args)

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = int64, name: Any = None) -> "Dataset":
        """Counts for ever."""

        def make(start: Any, step: Any) -> Stage:
            column = Progression(np.asarray(start).item(), np.asarray(step).item(), as_dtype(dtype))
            return Rows.first(sys.maxsize, [column])

        return _source(scalars(dtype), make, start, step).repeat()

    @staticmethod
    def random(seed: Any = None, rerandomize_each_iteration: Any = None, name: Any = None) -> "Dataset":
        """Endless random integers below 2**32."""

        def make(seed: Any) -> Stage:
            seeds = arguments.seeds(seed, bool(rerandomize_each_iteration))
            return Rows(ordering.RandomWords(seeds), [Progression(0, 1, int64)])

        return _source(scalars(int64), make, arguments.seed_source(seed))

    @staticmethod
    def list_files(file_pattern: Any, shuffle: Any = None, seed: Any = None, name: Any = None) -> "Dataset":
        """The names that match one or more glob patterns, shuffled unless `shuffle` is false."""

        def make(pattern: Tensor) -> Stage:
            names = matching_files(pattern)
            if not len(names):
                raise OperandError(f"No files matched the pattern {pattern._array.tolist()!r}.")
            return Rows.first(len(names), [Column(names)])

        files = _source(scalars(string), make, as_path(file_pattern))
        return files.shuffle(UNKNOWN, seed) if shuffle is None or shuffle else files

    # Several datasets in one.

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: Any = None) -> "Dataset":
        """Takes an element from each dataset of a structure, until the shortest ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("Give the datasets either by position or as `datasets`.")
        given = datasets if not args else args[0] if len(args) == 1 else args
        if isinstance(given, list):
            raise TypeError("zip takes a tuple or a dict of datasets, not a list.")
        parts, tree = nest.split(given)
        handles = _handles(parts)
        structure = Structure.declared(tree.build(part.element_spec for part in parts))
        made = _source(structure, lambda handles: combining.zipped([h._array for h in handles]), handles)
        return made._made_of(parts)

    def concatenate(self, dataset: "Dataset", name: Any = None) -> "Dataset":
        """These elements, and then those of `dataset`."""
        [other], both = _handles([dataset]), _common([self, dataset])
        made = self._then(lambda stage, h: combining.Concatenate(stage, h._array), other, gives=both)
        return made._made_of([self, dataset])

    def enumerate(self, start: Any = 0, name: Any = None) -> "Dataset":
        """Pairs of a count and an element."""

        def make(stage: Stage, start: Any) -> Stage:
            count = Rows.first(sys.maxsize, [Progression(int(start), 1, int64)])
            endless = stage.cardinality() == INFINITE
            return combining.zipped([ordering.Repeat(count, -1) if endless else count, stage])

        pairs = Structure.declared((scalars(int64).element_spec, self.element_spec))
        return self._then(make, start, gives=pairs)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence["Dataset"], choice_dataset: "Dataset", stop_on_empty_dataset: bool = True
    ) -> "Dataset":
        """The next element of the dataset whose index `choice_dataset` gives."""
        handles, _ = _handles(datasets), _handles([choice_dataset])
        if choice_dataset._structure != scalars(int64):
            raise TypeError(f"The choices must be int64 scalars, not {choice_dataset.element_spec}.")

        def make(choices: Stage, handles: list[Tensor]) -> Stage:
            return combining.Choose(choices, tuple(h._array for h in handles), stop_on_empty_dataset)

        return choice_dataset._then(make, handles, gives=_common(datasets))._made_of([choice_dataset, *datasets])

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence["Dataset"],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: Any = None,
    ) -> "Dataset":
        """Draws each element from a dataset picked at random. `weights` is a vector, or a dataset of them."""
        if not isinstance(weights, Dataset):
            weights = [1.0] * len(datasets) if weights is None else list(weights)
            if len(weights) != len(datasets):
                raise ValueError(f"There are {len(weights)} weights for {len(datasets)} datasets.")
            drawn = [k for k, weight in builtins.enumerate(weights) if known(weight) != 0]
            datasets = [datasets[k] for k in drawn]
            weights = Dataset.from_tensors([weights[k] for k in drawn]).repeat()
        pairs = Dataset.zip(Dataset.random(seed, rerandomize_each_iteration), weights)
        choices = pairs._then(lambda stage: Apply(stage, arguments.weighted_choice), gives=scalars(int64))
        return Dataset.choose_from_datasets(datasets, choices, stop_on_empty_dataset)

    # Picking and ordering.

    def take(self, count: Any, name: Any = None) -> "Dataset":
        """The first `count` elements, or all of them for -1."""
        self._note_cut("prefix", "take")
        return self._reorder(lambda stage, n: stage if n < 0 else ordering.Take(stage, operator.index(n)), count)

    def skip(self, count: Any, name: Any = None) -> "Dataset":
        """All but the first `count` elements, or none of them for -1."""
        self._note_cut("prefix", "skip")

        def make(stage: Stage, count: Any) -> Stage:
            return ordering.Take(stage, 0) if count < 0 else ordering.Stride(stage, operator.index(count))

        return self._reorder(make, count)

    def _note_cut(self, method: str, part: Any) -> None:
        if self._reshuffles and any(cut[0] == method and cut[1] != part for cut in self._cuts):
            warnings.warn(
                "This dataset is shuffled anew for each pass, so the parts that take(), skip() or shard() "
                "make will overlap. To split it, shuffle with reshuffle_each_iteration=False.",
                stacklevel=3,
            )
        self._cuts |= {(method, part)}

    def shard(self, num_shards: Any, index: Any, name: Any = None) -> "Dataset":
        """The element at `index`, and every `num_shards`th after it."""
        if type(index) is int:
            self._note_cut("shard", index)

        def make(stage: Stage, count: Any, index: Any) -> Stage:
            if not 0 <= int(index) < positive(count, "num_shards"):
                raise OperandError(f"There is no shard {int(index)} among {int(count)}.")
            return ordering.Stride(stage, int(index), int(count))

        return self._reorder(make, num_shards, index)

    def repeat(self, count: Any = None, name: Any = None) -> "Dataset":
        """`count` passes, or endless ones for None or -1."""
        return self._reorder(lambda stage, n: ordering.Repeat(stage, -1 if n is None else operator.index(n)), count)

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: Any = True, name: Any = None
    ) -> "Dataset":
        """Draws each element at random from the next `buffer_size`; from all for UNKNOWN_CARDINALITY."""
        vary = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)

        def make(stage: Stage, size: Any, seed: Any) -> Stage:
            size = sys.maxsize if int(size) == UNKNOWN else positive(size, "buffer_size")
            return ordering.Shuffle(stage, size, arguments.seeds(seed, vary))

        made = self._reorder(make, buffer_size, arguments.seed_source(seed))
        made._reshuffles |= vary
        return made

    def filter(self, predicate: Callable[..., Any], name: Any = None) -> "Dataset":
        """The elements for which `predicate` is true."""
        return self._then(mapping.Filter, trace_scalar(predicate, self._structure, "b", "`predicate`"))

    def take_while(self, predicate: Callable[..., Any], name: Any = None) -> "Dataset":
        """The elements before the first for which `predicate` is false."""
        return self._then(mapping.TakeWhile, trace_scalar(predicate, self._structure, "b", "`predicate`"))

    def unique(self, name: Any = None) -> "Dataset":
        """The first of each set of equal elements."""
        if self._structure.tree is not nest.LEAF or self._structure.specs[0].dtype.kind not in "is":
            raise TypeError(f"unique takes single integer or string tensors, not {self.element_spec}.")
        return self._then(combining.Unique)

    def ignore_errors(self, log_warning: bool = False, name: Any = None) -> "Dataset":
        """Drops the elements whose computation fails."""
        return self._then(combining.IgnoreErrors, log_warning)

    # Functions of elements.

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        synchronous: Any = None,
        use_unbounded_threadpool: bool = False,
        name: Any = None,
    ) -> "Dataset":
        """`map_func` of each element. It is traced once, and a tuple is passed to it as several arguments."""
        function, results = trace(map_func, self._structure)

        def make(stage: Stage, function: Traced, calls: Any) -> Stage:
            threads = 1 if calls is None else tuned(calls, "num_parallel_calls")
            if calls is not None and function.program.worth_threads:
                return ParallelMap(stage, function, threads)
            return mapping.Map(stage, function)

        return self._then(make, function, num_parallel_calls, gives=results)

    def flat_map(self, map_func: Callable[..., Any], name: Any = None) -> "Dataset":
        """The elements of the datasets that `map_func` returns, one dataset after another."""
        return self.interleave(map_func, 1)

    def interleave(
        self,
        map_func: Callable[..., Any],
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        name: Any = None,
    ) -> "Dataset":
        """`block_length` elements in turn from `cycle_length` of the datasets that `map_func` makes."""
        function, results = trace(map_func, self._structure)
        if not isinstance(spec := results.element_spec, DatasetSpec):
            raise TypeError(f"The function must return a Dataset, but returns {spec}.")

        def make(stage: Stage, function: Traced, cycle: Any, block: Any) -> Stage:
            lengths = tuned(cycle, "cycle_length"), 1 if block is None else positive(block, "block_length")
            return mapping.Interleave(stage, lambda element: function(element)[0]._array, *lengths)

        return self._then(make, function, cycle_length, block_length, gives=Structure.declared(spec.element_spec))

    def scan(self, initial_state: Any, scan_func: Callable[..., Any], name: Any = None) -> "Dataset":
        """The outputs of `state, output = scan_func(state, element)`."""
        initial, structure = Structure.of(initial_state)
        step, _, outputs = trace_fold(scan_func, structure, self._structure, lambda pair: pair)
        return self._then(mapping.Scan, initial, step, gives=outputs)

    def reduce(self, initial_state: Any, reduce_func: Callable[..., Any], name: Any = None) -> Any:
        """The last of `state = reduce_func(state, element)`."""
        initial, structure = Structure.of(initial_state)
        step, structure, _ = trace_fold(reduce_func, structure, self._structure, lambda new: (new, ()))

        def run(handle: Tensor, carried: Sequence[Tensor], step: Traced) -> Sequence[Tensor]:
            for element in handle._array.elements():
                carried = step([*carried, *element])
            return carried

        return structure.tree.build(on_host("Dataset.reduce", run, structure.specs, self._handle, initial, step))

    def apply(self, transformation_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """`transformation_func` of the whole dataset."""
        _handles([result := transformation_func(self)])
        return result

    # Batches and windows.

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        name: Any = None,
    ) -> "Dataset":
        """Stacks `batch_size` elements at a time. The last batch may be smaller, unless it is dropped."""
        count = arguments.batch_size_of(batch_size, drop_remainder)

        def make(stage: Stage, size: Any, drop: Any) -> Stage:
            return grouping.batch(stage, lambda s: grouping.Chunks(s, positive(size, "batch_size"), bool(drop)))

        batches = self._structure.reshaped(lambda sizes: (count, *sizes))
        return self._then(make, batch_size, drop_remainder, gives=batches)

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Any = None,
    ) -> "Dataset":
        """Batches of elements padded to `padded_shapes`, in which None is the longest of the batch."""
        shapes, fills = arguments.padding(self._structure, padded_shapes, padding_values)

        def make(stage: Stage, size: Any, drop: Any, shapes: Any, fills: Any) -> Stage:
            sizes = [list(map(int, shape)) for shape in shapes]
            chunks = grouping.Chunks(stage, positive(size, "batch_size"), bool(drop))
            return Apply(chunks, lambda items: grouping.pad(items, sizes, fills))

        batches = arguments.padded(self._structure, arguments.batch_size_of(batch_size, drop_remainder), shapes)
        return self._then(make, batch_size, drop_remainder, shapes, fills, gives=batches)

    def unbatch(self, name: Any = None) -> "Dataset":
        """An element for each row of each element."""
        size = grouping.row_count([spec.dims for spec in self._structure.specs])
        return self._then(grouping.Unbatch, size, gives=self._structure.reshaped(lambda sizes: sizes[1:]))

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: Any = None) -> "Dataset":
        """The same rows in batches of another size."""
        if convert(batch_size).dims:
            raise NotImplementedError("rebatch takes one batch size, not a list of them.")
        rows, size = grouping.row_count([spec.dims for spec in self._structure.specs]), known(batch_size)
        is_even = rows and size and rows % size == 0  # Then nothing remains, and the size is known.
        return self.unbatch().batch(batch_size, True if is_even else drop_remainder)

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: Any = None
    ) -> "Dataset":
        """Windows of `size` elements that are `stride` apart, as a dataset for each tensor."""

        def make(stage: Stage, size: Any, shift: Any, stride: Any, drop: Any) -> Stage:
            span = (positive(size, "size") - 1) * positive(stride, "stride") + 1
            return grouping.Windows(stage, span, positive(shift, "shift"), int(stride), bool(drop))

        leaves, tree = nest.split(self.element_spec)
        windows = Structure.declared(tree.build(map(DatasetSpec, leaves)))
        return self._then(make, size, size if shift is None else shift, stride, drop_remainder, gives=windows)

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[..., Any],
        window_size: Any = None,
        window_size_func: Any = None,
        name: Any = None,
    ) -> "Dataset":
        """The elements of `reduce_func(key, window)`, for windows of elements that have the same key."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Give either window_size or window_size_func.")
        key = trace_scalar(key_func, self._structure, "i", "`key_func`")
        size = trace_scalar(window_size_func or (lambda _: window_size), scalars(int64), "i", "The window size")

        def make(stage: Stage, key: Traced, size: Traced) -> Stage:
            groups = grouping.Groups(stage, lambda x: int(key(x)[0]), lambda k: int(size([_int64(k)])[0]))
            return Apply(groups, lambda pair: [_int64(pair[0]), Handle(Listed(pair[1]), OBJECT)])

        pairs = Structure.declared((scalars(int64).element_spec, DatasetSpec(self.element_spec)))
        return self._then(make, key, size, gives=pairs).flat_map(reduce_func)

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: Any = None,
    ) -> "Dataset":
        """Padded batches of elements whose lengths lie between the same two boundaries."""
        limits, counts = list(map(int, bucket_boundaries)), list(map(int, bucket_batch_sizes))
        if len(counts) != len(limits) + 1:
            raise ValueError(f"{len(limits)} boundaries need {len(limits) + 1} batch sizes, not {len(counts)}.")
        length = trace_scalar(element_length_func, self._structure, "i", "`element_length_func`")
        shapes, fills = arguments.padding(self._structure, padded_shapes, padding_values)

        def make(stage: Stage, length: Traced, shapes: Any, fills: Any) -> Stage:
            def join(bucket: int, items: list[Element]) -> Element:
                if no_padding:
                    return grouping.stack(items)
                if pad_to_bucket_boundary and bucket == len(limits):
                    raise OperandError(f"With pad_to_bucket_boundary, lengths must be below {limits[-1]}.")
                free = limits[bucket] - 1 if pad_to_bucket_boundary else -1
                return grouping.pad(items, [[free if n < 0 else int(n) for n in s] for s in shapes], fills)

            def bucket(element: Element) -> int:
                return bisect.bisect(limits, int(length(element)[0]))

            groups = grouping.Groups(stage, bucket, counts.__getitem__, drop_remainder)
            return Apply(groups, lambda pair: join(*pair))

        batches = arguments.padded(self._structure, arguments.batch_size_of(None, False), shapes)
        return self._then(make, length, shapes, fills, gives=batches)

    def ragged_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported: use `padded_batch`."""
        raise NotImplementedError("tensorgraph has no ragged or sparse tensors; use padded_batch.")

    sparse_batch = ragged_batch

    # Speed.

    def cache(self, filename: Any = "", name: Any = None) -> "Dataset":
        """Keeps the elements of the first whole pass: in memory, or in a file whose name starts so."""
        specs = self._structure.specs

        def make(stage: Stage, filename: Tensor) -> Stage:
            if prefix := os.fsdecode(filename._array.item()):
                return caching.in_file(stage, prefix, specs)
            return caching.in_memory(stage, sum(math.prod(s.dims) * s.dtype.size for s in specs if is_static(s.dims)))

        made = self._then(make, as_path(filename))
        made._reshuffles = False
        return made

    def prefetch(self, buffer_size: Any, name: Any = None) -> "Dataset":
        """Prepares up to `buffer_size` elements ahead, in another thread."""

        def make(stage: Stage, size: Any) -> Stage:
            if size is None or int(size) == AUTOTUNE:
                return Prefetch(stage, _AUTO_PREFETCH)
            return stage if int(size) == 0 else Prefetch(stage, positive(size, "buffer_size"))

        return self._then(make, buffer_size)

    def options(self) -> Options:
        """The options that were set on this dataset and on those it is made from."""
        return self._options.merge(Options())

    def with_options(self, options: Options, name: Any = None) -> "Dataset":
        """The same elements, with these options set."""
        made = self._then(lambda stage: stage)
        made._options = self._options.merge(options)
        return made

    # Reading.

    def __iter__(self) -> Iterator:
        return Iterator._wrap(new_object("iter", lambda h: Cursor(h._array), self._handle), self._structure)

    _symbolic_iterator = __iter__

    def as_numpy_iterator(self) -> NumpyIterator:
        """An iterator whose elements hold NumPy arrays."""
        if state.builder is not None:
            raise RuntimeError("as_numpy_iterator needs values, so it cannot be used while tracing.")
        return NumpyIterator._wrap(iter(self)._handle, self._structure.reshaped(tuple))

    def get_single_element(self, name: Any = None) -> Any:
        """The element of a dataset that has exactly one."""

        def run(handle: Tensor) -> Element:
            elements = handle._array.read_all(handle._array.start(), 2)
            if len(elements) != 1:
                raise OperandError(f"The dataset has {'more than one element' if elements else 'no element'}.")
            return elements[0]

        return self._structure.tree.build(on_host("get_single_element", run, self._structure.specs, self._handle))

    def cardinality(self) -> Tensor:
        """The number of elements, or INFINITE_CARDINALITY, or UNKNOWN_CARDINALITY."""
        return on_host("cardinality", lambda h: [_int64(h._array.cardinality())], [Spec(int64)], self._handle)[0]

    def __len__(self) -> int:
        if not isinstance(self._handle, Handle):
            raise TypeError("The length of this dataset is known only at run time; use its cardinality().")
        count = self._handle._array.cardinality()
        if count < 0:
            raise TypeError("The dataset is infinite." if count == INFINITE else "The dataset length is unknown.")
        return count

    def _traced_length(self) -> Any:
        if isinstance(self._handle, Handle):
            return len(self)
        count = self.cardinality()
        require(count >= 0, "The dataset is infinite, or its length is unknown.")
        return as_number(count)

    def __deepcopy__(self, memo: Any) -> "Dataset":
        return self

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec!r}>"


class DatasetSpec(OpaqueSpec, of=Dataset):
    """The type of a dataset."""
