"""map_fn, scan and the folds: loops over the first axis of a structure of tensors."""

from collections.abc import Callable
from typing import Any

from tensorgraph.function.control_flow import without_gradients
from tensorgraph.function.staging import stage_loop
from tensorgraph.function.tensor_array import row_count, stacked
from tensorgraph.function.trace import converted
from tensorgraph.graph import nest
from tensorgraph.graph.basics import require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, int64
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import slicing
from tensorgraph.primitives.lists import ListSet, empty_list
from tensorgraph.primitives.stacking import ListStack


class _Rows:
    def __init__(self, elems: Any) -> None:
        leaves, self.tree = nest.split(elems)
        if not leaves:
            raise ValueError("elems must hold at least one tensor.")
        self.tensors = list(map(convert, leaves))
        counts = list(map(row_count, self.tensors))
        self.count = next((count for count in counts if isinstance(count, int)), counts[0])
        for count in counts:
            if count is not self.count:
                require(count == self.count, "The tensors of elems have {} and {} rows.", self.count, count)

    def __getitem__(self, index: Any) -> Any:
        return self.tree.build(slicing.row(x, index) for x in self.tensors)

    def fold(self, step: Callable[[Any, Any], Any], value: Any, reverse: bool = False, skip: int = 0) -> Any:
        """Does `value = step(position, value)` for the rows but the first `skip`."""
        steps = self.count - skip

        def position(index: Any) -> Any:
            return steps - 1 - index if reverse else index + skip

        if state.builder is None:
            for index in range(steps):
                value = step(position(index), value)
            return value

        def body(index: Tensor, values: list[Any]) -> tuple[Any, list[Any]]:
            return index + 1 < steps, [step(position(index), values[0])]

        return stage_loop(convert(steps, int64) > 0, [value], body, ["The accumulator"])[0]

    def first(self, initializer: Any, reverse: bool) -> Any:
        if initializer is not None:
            return nest.map_structure(convert, initializer, expand_composites=True)
        require(self.count > 0, "Without an initializer, elems must have at least one row.")
        return self[self.count - 1 if reverse else 0]


class _Collector:
    """Stacks one result for each row. A trace carries a list for each leaf; eagerly a dict will do."""

    def __init__(self, specs: list[Spec]) -> None:
        self.specs = specs

    def start(self) -> list[Any]:
        return [{} if state.builder is None else empty_list(spec) for spec in self.specs]

    def add(self, columns: list[Any], index: Any, leaves: list[Any]) -> list[Any]:
        tensors = [convert(leaf, spec.dtype) for leaf, spec in zip(leaves, self.specs)]
        if state.builder is not None:
            return [ListSet()(column, x, index) for column, x in zip(columns, tensors)]
        for column, x in zip(columns, tensors):
            column[index] = x
        return columns

    def finish(self, columns: list[Any], count: Any) -> list[Tensor]:
        if state.builder is not None:
            return [stacked(column, count) for column in columns]
        if not count:
            return [ListStack()(empty_list(spec), 0) for spec in self.specs]
        return [slicing.stack([column[k] for k in range(count)]) for column in columns]


def _leaves_like(result: Any, tree: nest.Tree, what: str) -> list[Any]:
    leaves, found = nest.split(result)
    if not tree.matches(found):
        raise ValueError(f"fn returns the structure {found}, but {what} has the structure {tree}.")
    return leaves


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Stacks `fn(row)` for the rows of `elems`.

    If the results differ from the rows in structure or dtype, `fn_output_signature` gives theirs.
    """
    fn, rows = converted(fn), _Rows(elems)
    declared = dtype if fn_output_signature is None else fn_output_signature
    what = "elems (give an fn_output_signature)" if declared is None else "fn_output_signature"
    kinds, tree = ([x.dtype for x in rows.tensors], rows.tree) if declared is None else nest.split(declared)
    results = _Collector(
        [Spec(x.dtype, dims_of(x.shape)) if isinstance(x, TensorSpec) else Spec(as_dtype(x), None) for x in kinds]
    )

    def step(index: Any, columns: list[Any]) -> list[Any]:
        leaves = _leaves_like(fn(rows[index]), tree, what)
        for leaf, spec in zip(leaves, results.specs):
            if isinstance(leaf, Tensor) and not TensorSpec(spec.shape, spec.dtype).is_compatible_with(leaf):
                raise OperandError(f"fn returns a {leaf.spec}, but {what} says {spec}.")
        return results.add(columns, index, leaves)

    mapped = tree.build(results.finish(rows.fold(step, results.start()), rows.count))
    return mapped if back_prop else without_gradients(mapped)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Stacks each `accumulator = fn(accumulator, row)`, which starts as `initializer` or the first row."""
    fn, rows = converted(fn), _Rows(elems)
    leaves, tree = nest.split(rows.first(initializer, reverse))
    results = _Collector([leaf.spec for leaf in leaves])
    columns, skip = results.start(), int(initializer is None)
    if skip:
        columns = results.add(columns, rows.count - 1 if reverse else 0, leaves)

    def step(index: Any, carried: Any) -> Any:
        found = _leaves_like(fn(tree.build(carried[0]), rows[index]), tree, "the accumulator")
        found = [convert(leaf, spec.dtype) for leaf, spec in zip(found, results.specs)]
        return found, results.add(carried[1], index, found)

    steps = tree.build(results.finish(rows.fold(step, (leaves, columns), reverse, skip)[1], rows.count))
    return steps if back_prop else without_gradients(steps)


def _fold(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any, back_prop: bool, reverse: bool) -> Any:
    fn, rows = converted(fn), _Rows(elems)
    start = rows.first(initializer, reverse)
    result = rows.fold(lambda index, value: fn(value, rows[index]), start, reverse, int(initializer is None))
    return result if back_prop else without_gradients(result)


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, from the first row to the last."""
    return _fold(fn, elems, initializer, back_prop, reverse=False)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, from the last row to the first."""
    return _fold(fn, elems, initializer, back_prop, reverse=True)
