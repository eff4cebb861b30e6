"""cond, case and while_loop: Python's control flow eagerly, and If and While nodes in a trace."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorgraph.eager.variable import Variable
from tensorgraph.function.concrete import as_results
from tensorgraph.function.staging import Mismatch, stage_branches, stage_loop, truth
from tensorgraph.function.trace import converted
from tensorgraph.graph import nest
from tensorgraph.graph.basics import require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.shapes import TensorShape, TensorSpec
from tensorgraph.graph.spec import dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import views
from tensorgraph.primitives.elementwise import cast, where

Branch = Callable[[], Any]


def choose(condition: Tensor, then: Branch, otherwise: Branch, name: str) -> Any:
    """The value of one of two functions, by a symbolic bool scalar."""
    [result] = stage_branches(condition, lambda: [then()], lambda: [otherwise()], [name])
    if isinstance(result, Mismatch):
        raise result.error
    return result


def _callables(**functions: Any) -> list[Callable[..., Any]]:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, but it is {function!r}.")
    return list(map(converted, functions.values()))


def _read(leaf: Any) -> Any:
    return convert(leaf) if isinstance(leaf, Variable) else leaf


def _cond(pred: Any, then: Branch, otherwise: Branch) -> Any:
    condition = truth(pred)
    if state.builder is None:
        return then() if condition else otherwise()
    if isinstance(condition, bool):
        return as_results(then() if condition else otherwise(), "A branch")

    def reading(branch: Branch) -> Branch:
        """Variables are read inside their branch. Python numbers wait for the dtype of the other one."""
        return lambda: nest.map_structure(_read, branch())

    return as_results(choose(condition, reading(then), reading(otherwise), "The result"), "A branch")


def _unpacked(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def cond(pred: Any, true_fn: Branch | None = None, false_fn: Branch | None = None, name: str | None = None) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`. The two must agree in structure and dtypes."""
    return _cond(pred, *_callables(true_fn=true_fn, false_fn=false_fn))


def _first_true(pairs: Sequence[tuple[Any, Any]], default: Any) -> Any:
    chosen: Any = _callables(default=default)[0]
    for pred, function in reversed(pairs):
        chosen = functools.partial(_cond, pred, _callables(branch=function)[0], chosen)
    return _cond(True, chosen, chosen)


def case(
    pred_fn_pairs: Any, default: Branch | None = None, exclusive: bool = False, strict: bool = False, name: str = "case"
) -> Any:
    """The result of the first function whose predicate holds, or else of `default`.

    With `exclusive`, at most one may hold. Without `strict`, a list of one result is unpacked.
    """
    pairs = [tuple(pair) for pair in pred_fn_pairs]
    if any(len(pair) != 2 for pair in pairs):
        raise TypeError("pred_fn_pairs must be a list of (predicate, function) pairs.")
    if exclusive or default is None:
        count = sum((cast(convert(truth(pred)), int32) for pred, _ in pairs), convert(0))
        if exclusive:
            require(count <= 1, "{} of the predicates of an exclusive tf.case are true.", count)
        if default is None:
            require(count >= 1, "No predicate of a tf.case is true, and it has no default.")
            default = pairs.pop()[1]
    result = _first_true(pairs, default)
    return result if strict else _unpacked(result)


def switch_case(branch_index: Any, branch_fns: Any, default: Branch | None = None, name: str = "switch_case") -> Any:
    """The result of the function at an index. Out of range, that is `default` or else the last one."""
    listed = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    branches: dict[int, Any] = dict(enumerate(listed) if all(map(callable, listed)) else listed)
    if not listed or sorted(branches) != list(range(len(listed))):
        raise ValueError(f"The branches must be numbered 0, 1, 2 and so on, but they are {list(branches)}.")
    index = convert(branch_index)
    if not index.dtype.is_integer:
        raise TypeError(f"branch_index must be an integer, not {index.dtype.name}.")
    if default is not None:
        branches[len(listed)] = default
    number = cast(index, int64)
    number = where(number < 0, len(branches) - 1, number)

    def among(low: int, high: int) -> Any:
        """By halves, so that many branches do not nest deeply."""
        if high - low == 1:
            return branches[low]()
        middle = (low + high) // 2
        return cond(number < middle, lambda: among(low, middle), lambda: among(middle, high))

    return among(0, len(branches))


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Repeats `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds.

    Shapes may change from one iteration to the next, within `shape_invariants` if those are given.
    """
    cond, body = _callables(cond=cond, body=body)
    bare = not isinstance(loop_vars, list | tuple)
    start = [loop_vars] if bare else loop_vars
    if not start:
        raise ValueError("A while_loop needs at least one loop variable.")
    limit = None if maximum_iterations is None else cast(convert(maximum_iterations), int64)
    tree = nest.split(start)[1]

    def going(count: Any, values: Sequence[Any]) -> Any:
        return truth(cond(*values)) if limit is None else truth((count < limit) & truth(cond(*values)))

    def step(values: Sequence[Any]) -> Any:
        results = body(*values)
        leaves, found = nest.split(results)
        if not tree.matches(found) and not (len(start) == 1 and tree.children[0].matches(found)):
            raise ValueError(f"The loop variables have the structure {tree}, but the body returns {found}.")
        return tree.build(_within(leaves, shape_invariants))

    values = tree.build(_within(nest.flatten(start), shape_invariants))
    if state.builder is None:
        count = 0
        while going(count, values):
            values, count = step(values), count + 1
    else:

        def staged(index: Tensor, values: list[Any]) -> tuple[Any, list[Any]]:
            results = step(nest.pack_sequence_as(start, nest.flatten(values)))
            return going(index + 1, results), list(results)

        values = nest.map_structure(_read, values)
        names = [f"Loop variable {k}" for k in range(len(start))]
        values = tree.build(nest.flatten(stage_loop(going(0, values), list(values), staged, names)))
    values = as_results(values if back_prop else without_gradients(values), "The body")
    return values[0] if bare else values


def _within(leaves: list[Any], invariants: Any) -> list[Any]:
    """Loop variables that are held to the shapes declared for them."""
    if invariants is None or state.builder is None:
        return leaves
    shapes = nest.flatten(invariants)
    if len(shapes) != len(leaves):
        raise ValueError(f"shape_invariants has {len(shapes)} shapes for {len(leaves)} loop variables.")
    for k, (leaf, shape) in enumerate(zip(leaves, shapes)):
        shape = TensorShape(shape.shape if isinstance(shape, TensorSpec) else shape)
        if isinstance(leaf, Tensor) and not leaf.shape.is_subtype_of(shape):
            if not leaf.shape.is_compatible_with(shape):
                raise ValueError(f"A loop variable has shape {leaf.shape}, but its shape invariant is {shape}.")
            leaves[k] = views.ensure_shape(leaf, dims_of(shape))
    return leaves


def without_gradients(values: Any) -> Any:
    def stop(x: Any) -> Any:
        return views.stop_gradient(x) if isinstance(x, Tensor) else x

    return nest.map_structure(stop, values, expand_composites=True)
