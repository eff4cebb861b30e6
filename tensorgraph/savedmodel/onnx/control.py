"""The forms of If, While, lists and checks.

ONNX's sequences can neither nest nor have gaps. So a list is a tuple of tensors: its length, a vector that is 1 where
there is an item, and then each part of its items, stacked, and padded with zeros to fit. The parts of a tensor are
itself and its shape. Parts that nothing reads cost nothing, since they are never written.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check
from tensorgraph.graph.dtypes import bool_, float32, int32, int64
from tensorgraph.graph.ir import Value
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.primitives import lists, stacking
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.host import Raise
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.native import Succeeded
from tensorgraph.primitives.reports import Fail
from tensorgraph.savedmodel.onnx import terms
from tensorgraph.savedmodel.onnx.forms import Site, declared, every, form, held, place, translate
from tensorgraph.savedmodel.onnx.idioms import match
from tensorgraph.savedmodel.onnx.terms import Term, cast, constant, op, reshape, scalar, size_of, unsqueeze, vector

Parts = tuple[Term, ...]
holds = functools.partial(form, keeps=every, kinds="biufsc")


@form(Check, Succeeded, Raise, Fail, keeps=every)
def _check(site: Site, condition: Term | None = None, *numbers: Any) -> list[Term]:
    """ONNX has no assertion. This reads past the end of a vector, in a node whose name the runtime's error shows."""
    varies = condition is not None and condition.array is None  # Else it would fail while constants are folded.
    index = ~condition if condition is not None and varies else terms.drawn(1, 1.0, 2.0, float32)
    words = getattr(site.primitive, "message", None) or getattr(site.primitive, "error", "An assertion failed.")
    name = str(words).replace("{}", "?").removesuffix(".") + place(site.node)
    terms.must_run(op("Gather", constant([0]), cast(index, int64), name=name))
    return []


def _shape(x: Term, start: int = 0) -> Term:
    return op("Shape", x, dtype=int64, start=start)


def _layout(spec: Spec) -> list[tuple[Any, int]]:
    """The dtype and the rank of each part of an item."""
    if not spec.is_list:
        return [(terms.working(held(spec).dtype), len(held(spec).dims)), (int64, 1)]
    return [
        (int64, 0),
        (int32, 1),
        *[(dtype, rank + 1) for dtype, rank in ([] if spec.empty else _layout(spec.element))],
    ]


def _parts(x: Any, spec: Spec) -> Parts:
    """A value of this type, or of a narrower one. A list that nothing was written to lacks its last parts."""
    if not spec.is_list:
        return (x,)
    return (*x, *[constant(np.zeros((0,) * rank), dtype) for dtype, rank in _layout(spec)[len(x) :]])


def _whole(parts: Sequence[Term], spec: Spec) -> Any:
    return tuple(parts) if spec.is_list else parts[0]


def _grown(x: Term, shape: Term) -> Term:
    extra = op("Max", shape - _shape(x), 0)
    return op("Pad", x, op("Concat", extra * 0, extra, axis=0))


def _fitted(x: Term, sizes: Sequence[Any]) -> Term:
    return op("Slice", _grown(x, vector(sizes)), [0] * len(sizes), sizes)


def _full(rows: Term, count: Any) -> Parts:
    """The list of a tensor's rows."""
    shapes = op("Expand", _shape(rows, 1), [count, 1])
    return scalar(count), op("Expand", constant(1, int32), [count]), cast(rows, terms.working(rows.dtype)), shapes


holds(lists.ListNew)(lambda site, length: (scalar(length), constant([], int32)))
holds(lists.ListLength)(lambda site, items: items[0])
holds(stacking.ListUnstack)(lambda site, x: _full(x, site.dims()[0]))


@holds(lists.ListHas)
def _has(site: Site, items: Parts, index: Any) -> Term:
    return (op("ReduceSum", op("Slice", items[1], [index], [index + 1]), [0], keepdims=0) > 0) & (scalar(index) > -1)


@holds(lists.ListGet)
def _get(site: Site, items: Parts, index: Any) -> Any:
    parts, spec = [op("Gather", part, scalar(index)) for part in items[2:]], site.node.args[0].spec.element
    if spec.is_list:
        return tuple(parts)
    return op("Slice", parts[0], parts[1] * 0, parts[1]) if UNKNOWN in spec.dims else parts[0]


@holds(lists.ListGetOr)
def _get_or_zeros(site: Site, items: Parts, zero: Term, index: Any) -> Term:
    return op("Squeeze", _fitted(op("Slice", items[2], [index], [index + 1]), [1, *site.dims(1)]), [0])


@holds(lists.ListSet)
def _set(site: Site, items: Parts, item: Any, index: Any) -> Parts:
    def written(part: Term, new: Term) -> Term:
        inner = op("Max", _shape(part, 1), _shape(new))
        part, new = (
            _grown(x, op("Concat", [rows], inner, axis=0)) for x, rows in [(part, index + 1), (unsqueeze(new, 0), 1)]
        )
        return op("ScatterND", part, unsqueeze(scalar(index), 0, 1), new)

    spec = site.node.outputs[0].spec
    length, *parts = _parts(items, spec)
    new = _parts(item, spec.element) if spec.element.is_list else (cast(item, parts[1].dtype), _shape(item))
    return op("Max", length, index + 1), *map(written, parts, (constant(1, int32), *new))


@holds(stacking.ListStack)
def _stack(site: Site, items: Parts, count: Any, *sizes: Any) -> Term:
    rows, element = items[2], site.node.args[0].spec.element
    if not sizes and UNKNOWN in element.dims:
        known = declared(element)
        shapes = _fitted(items[3], [op("Max", scalar(count), 1), len(known)])
        largest = op("ReduceMax", shapes, [0], keepdims=0)
        return _fitted(rows, [count, *[op("Gather", largest, k) if n is None else n for k, n in enumerate(known)]])
    return (reshape if rows.attrs.get("rows") is scalar(count) else _fitted)(rows, site.shape)


def _result(node: Term, *sources: Term, spec: Spec | None = None) -> Term:
    """An output of an If or a Loop, which needs these terms of its regions."""
    term = Term("Result", (node, *sources), sources[0].dtype)
    term.dims = None if spec is None or spec.is_list else declared(spec)
    node.attrs.setdefault("results", []).append(term)
    return term


@holds(If)
def _if(site: Site, condition: Term) -> list[Any]:
    specs, scopes, sides = [y.spec for y in site.node.outputs], [], []
    for region in site.primitive.regions:
        with terms.new_scope() as scope:
            sides.append(list(map(_parts, translate(region, site.terms), specs)))
        scopes.append(scope)
    node = Term("If", [condition], bool_)
    node.attrs["regions"] = scopes
    if effects := [term for scope in scopes for term in scope.effects]:
        terms.must_run(_result(node, condition, condition, *effects))
    return [_whole([_result(node, *pair, spec=spec) for pair in zip(a, b)], spec) for a, b, spec in zip(*sides, specs)]


def _carry(start: Term, spec: Spec) -> Term:
    """An input of a loop's body. Its own inputs are its first value and, once that is known, its next."""
    term = Term("Carry", [start], start.dtype)
    term.dims = None if spec.is_list else declared(spec)
    return term


def _limits(condition: Term, iteration: Term) -> tuple[list[Term], list[Term]]:
    """Splits a loop's condition into the trip counts that it has, and the rest."""
    if condition.kind == "And":
        (a, b), (c, d) = (_limits(x, iteration) for x in condition.inputs)
        return a + c, b + d
    if condition.kind == "Less" and condition.inputs[1].scope is not iteration.scope:
        following, limit = condition.inputs
        following = following.inputs[0] if following.kind == "Cast" and following.dtype is int64 else following
        if following.dtype in (int32, int64) and following is cast(iteration, following.dtype) + 1:
            return [limit], []
    return [], [condition]


def _is_counter(start: Term, x: Value, y: Value) -> bool:
    zero = x.dtype in (int32, int64) and x.dims == () and start is constant(0, x.dtype)
    return zero and any(found["x"] is x for found in match(("add", "x", 1), y))


@holds(While)
def _while(site: Site, start: Term, *starts: Any) -> list[Any]:
    body, env = site.primitive.body, site.terms
    pairs = list(zip(starts, body.inputs[1:], body.outputs[1:]))
    specs = [y.spec for y in site.node.outputs[1:]]
    counters = {x for first, x, y in pairs if _is_counter(first, x, y)}
    with terms.new_scope() as scope:
        env[body.inputs[0]] = iteration = Term("Iteration", (), int64)
        going, count = Term("Carry", (), bool_), _carry(constant(0), Spec(int64))
        carries = [[_carry(part, spec) for part in _parts(first, spec)] for first, spec in zip(starts, specs)]
        for (_, x, _), parts, spec in zip(pairs, carries, specs):
            env[x] = cast(iteration, x.dtype) if x in counters else _whole(parts, spec)
        condition, *results = translate(body, env)
        count.inputs += (iteration + 1,)
        for parts, result, spec in zip(carries, results, specs):
            for carry, part in zip(parts, _parts(result, spec)):
                carry.inputs += (part,)
        limits, rest = _limits(condition, iteration)
        condition = functools.reduce(Term.__and__, rest) if rest else going
    trips, exact = _trips(start, limits)
    node = Term("Loop", [trips, start, iteration, going, condition], bool_)
    node.attrs["regions"] = [scope]
    made = _result(node, count)
    if scope.effects:
        made.inputs += tuple(scope.effects)
        terms.must_run(made)
    made = trips if trips and exact and not rest else made

    def final(k: int) -> Any:
        (_, x, y), spec = pairs[k], specs[k]
        if x in counters:
            return made
        write = y.node if y.node and y.node.primitive == lists.ListSet() and y.node.args[0] is x else None
        fills = write and site.node.args[k + 1].spec.empty and env.get(write.args[2]) is iteration
        if not (write and fills) or spec.element.is_list or UNKNOWN in spec.element.dims:
            return _whole([_result(node, carry, spec=spec) for carry in carries[k]], spec)
        rows = _result(node, env[write.args[1]], spec=spec.element)  # An item for each iteration: a scan output.
        rows.attrs = {"rows": made}
        return op("Max", starts[k][0], made), *_full(rows, size_of(rows, 0))[1:]

    return [made, *map(final, range(len(pairs)))]


def _trips(start: Term, limits: list[Term]) -> tuple[Term | None, bool]:
    """The most iterations, and whether the start agrees. If it is true there is one, whatever the limits are."""
    if not limits:
        return None, False
    wide = [cast(limit, int64) for limit in limits]
    if all(x.array is not None for x in wide):
        return constant(max(1, min(x.array for x in wide))), start is constant(True, bool_)
    if len(wide) == 1 and terms.is_measurement(wide[0]) and start is (limits[0] > 0):
        return wide[0], True
    return op("Max", op("Min", *wide), 1), False
