"""if, while and for at trace time: Python's own on Python values, and If or While nodes on tensors."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.function.autograph.iterables import Counted, Enumerated, counted, is_streamed
from tensorgraph.function.autograph.jumps import RETURNED
from tensorgraph.function.autograph.places import Assigned, Name, Part, Place, State, is_built
from tensorgraph.function.autograph.syntax import RUNTIME
from tensorgraph.function.control_flow import choose
from tensorgraph.function.staging import UNDEFINED, UNREAD, Mismatch, stage_branches, stage_loop, truth
from tensorgraph.function.trace import current_trace
from tensorgraph.graph import context
from tensorgraph.graph.basics import require
from tensorgraph.graph.convert import as_number, convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives.elementwise import cast

Block = Callable[[], Any]
MAX_FOLDED = 16  # Iterations of a Python loop that known tensors may steer, before the rest is a graph.
MAX_GUARDED = 1024  # Iterations of a Python loop that a condition on a tensor may have left already.


def going(*flags: Any) -> Any:
    """Whether none of the flags is set."""
    values = list(map(truth, flags))
    if any(value is True for value in values):
        return False
    symbolic = [value for value in values if value is not False]
    return ~functools.reduce(operator.or_, symbolic) if symbolic else True


def _was_built(place: Place, before: Any) -> bool:
    """An attribute that gets its first variable or layer keeps it, whichever way the graph goes."""
    return (before is None or before is UNDEFINED) and isinstance(place, Part) and is_built(place.get())


def _with_assigned(places: Sequence[Place]) -> list[Place]:
    known = getattr(current_trace(), "assigned", {})
    return [*places, *(known[p.identity] for p in places if isinstance(p, Name) and p.identity in known)]


def branch_on(places: Sequence[Place], condition: Tensor, then: Block, otherwise: Block, guard: bool = False) -> None:
    """Adds an If. A `guard`'s second branch is the path of a jump."""
    places = _with_assigned(places)
    before = {place: place.get() for place in places}
    carried = [place for place in places if place.carried]
    flags = [place for place in places if isinstance(place, Name) and place.name.startswith(RUNTIME)]
    unmerged = getattr(current_trace(), "unmerged", {})
    built: dict[Place, Any] = {}
    new = [place for place in places if isinstance(place, Part) and before[place] is UNDEFINED]
    added: dict[Place, Any] = {}  # What only one branch adds to an object is left to Python.

    def trace(block: Block, jumped: bool) -> list[Any]:
        for place, value in (before | built).items():
            place.put_copy(value)
        block()
        built.update({place: place.get() for place in carried if _was_built(place, before[place])})
        added.update({place: place.get() for place in new if place.get() is not UNDEFINED})
        jumped = jumped or any(flag.get() is True for flag in flags)
        unset = [jumped and isinstance(p, Name) and p.get() is UNDEFINED and p.name not in unmerged for p in carried]
        return [UNREAD if skip else place.get() for place, skip in zip(carried, unset)]

    labels = [place.label for place in carried]
    results = stage_branches(condition, lambda: trace(then, False), lambda: trace(otherwise, guard), labels)
    for place, value in (before | dict(zip(carried, results))).items():
        if not isinstance(value, Mismatch):
            place.settle(before[place], UNDEFINED if value is UNREAD and before[place] is UNDEFINED else value)
        elif place in added:
            place.put(added[place])
        elif place not in built:
            place.reject(value)


def loop_on(places: Sequence[Place], start: Any, step: Callable[[Tensor], Any], limit: Block | None) -> None:
    """Adds a While whose body is `step(iteration)`, which returns whether to go on."""
    places = [place for place in places if not (isinstance(place, Part) and place.get() is UNDEFINED)]
    names = {place.name: place for place in places if isinstance(place, Name)}
    known = getattr(current_trace(), "assigned", {})
    unborn = [place for place in names.values() if place.outlives and place.get() is UNDEFINED]
    watched = {place.identity: Assigned(place) for place in unborn if place.identity not in known}
    known.update(watched)
    try:
        _loop_on(_with_assigned(places), start, step, limit)
    finally:
        for identity in watched:
            del known[identity]
    returned = truth(names[RETURNED].get()) if RETURNED in names else False
    for flag in watched.values():
        if flag.variable.get() is not UNDEFINED:
            require(
                flag.value | returned,
                "{} is first set inside a loop on a tensor, and no iteration set it.",
                flag.variable.label,
            )


def _loop_on(places: Sequence[Place], start: Any, step: Callable[[Tensor], Any], limit: Block | None) -> None:
    before = {place: place.get() for place in places}
    carried = [place for place in places if place.carried and (place.outlives or before[place] is not UNDEFINED)]
    unmerged = getattr(current_trace(), "unmerged", {})
    most = limit and limit()
    most = None if most is None else cast(convert(most), int64)

    def body(index: Tensor, values: list[Any]) -> tuple[Any, list[Any]]:
        for place, value in (before | dict(zip(carried, values))).items():
            place.put_copy(value)
        more = step(index)
        for place, value in zip(carried, values):
            if isinstance(place, Name) and place.get() is UNDEFINED is not value and place.name in unmerged:
                raise unmerged[place.name]
        return more if most is None else (index + 1 < most) & more, [place.get() for place in carried]

    start = start if most is None else (most > 0) & start
    lazy = [place.label for place in carried if isinstance(place, Name) and not place.rebound]
    results = stage_loop(start, [before[place] for place in carried], body, [place.label for place in carried], lazy)
    for place, value in (before | dict(zip(carried, results))).items():
        place.settle(before[place], value)


def if_(test: Any, then: Block, otherwise: Block, state: Callable[[], State], guard: bool) -> None:
    condition = truth(test)
    if isinstance(condition, bool) and is_symbolic(test) and (trace := current_trace()) is not None:
        trace.decided += 1
    if condition is True:
        then()
    elif condition is False:
        otherwise()
    else:
        branch_on(state().places(), condition, then, otherwise, guard)


def _going(state: State, stops: Sequence[str]) -> Any:
    return going(*(state.names[name].get() for name in stops))


def _if_going(places: Sequence[Place], condition: Any, test: Block) -> Any:
    """`condition and test()`, for a test that may assign to variables."""
    if isinstance(condition, bool):
        return condition and truth(test())
    result = Place("The condition", False)
    branch_on([*places, result], condition, lambda: result.put(truth(test())), lambda: None, guard=True)
    return result.value


def while_(test: Block, body: Block, get_state: Callable[[], State], stops: Sequence[str], limit: Any) -> None:
    state, trace = get_state(), current_trace()

    def step(index: Tensor) -> Any:
        body()
        return _if_going(state.places(), _going(state, stops), test)

    condition = test()
    for count in itertools.count():
        if is_symbolic(condition) or not condition:
            break
        decided = trace and trace.decided
        body()
        more = _going(state, stops)
        if more is True and stops and count >= MAX_FOLDED and trace and trace.decided != decided:
            more = convert(True)  # A constant tensor counts the iterations, which would all be unrolled.
        condition = more and test() if isinstance(more, bool) else _if_going(state.places(), more, test)
    if is_symbolic(condition) and (start := truth(condition)) is not False:
        loop_on(state.places(), start, step, limit)


def is_symbolic(value: Any) -> bool:
    return context.state.builder is not None and isinstance(value, TensorLike)


def for_(
    iterable: Any, body: Callable[[Any], Any], get_state: Callable[[], State], stops: Sequence[str], limit: Any
) -> None:
    items = counted(iterable)
    streamed = is_streamed(iterable)
    if items is None and not stops and not streamed:
        for item in iterable:
            body(item)
        return
    state = get_state()
    if items is not None:
        count_through(state.places(), items, body, lambda: _going(state, stops), limit)
    elif streamed:
        drain(state.places(), iterable, body, lambda: _going(state, stops), limit)
    else:
        _unroll(state, iterable, body, stops)


def count_through(
    places: Sequence[Place], items: Counted, body: Callable[[Any], Any], more: Block = lambda: True, limit: Any = None
) -> None:
    def step(index: Tensor) -> Tensor:
        body(items.item(index))
        within, unbroken = index + 1 < items.count, more()
        return within if unbroken is True else within & unbroken

    loop_on(places, items.count > 0, step, limit)


def drain(
    places: Sequence[Place], source: Any, body: Callable[[Any], Any], more: Block = lambda: True, limit: Any = None
) -> None:
    """Each iteration fetches the element of the next, unless it is the last."""
    numbered = type(source) is Enumerated
    iterator = (source.iterator if numbered else source)._symbolic_iterator()
    element = Place("The element", UNREAD)
    most = limit and limit()

    def fetch() -> Tensor:
        there, get = iterator._next_or_none()
        element.put(choose(there, get, lambda: UNREAD, element.label))
        return there

    def step(index: Tensor) -> Any:
        body((as_number(index + source.start), element.value) if numbered else element.value)
        unbroken = more() if most is None else (index + 1 < cast(convert(most), int64)) & more()
        return _if_going([element], unbroken, fetch)

    loop_on([*places, element], fetch(), step, limit)


def _unroll(state: State, iterator: Any, body: Callable[[Any], Any], stops: Sequence[str]) -> None:
    """A Python loop. Once a tensor decides whether it has stopped, each iteration is under that condition."""
    for name in stops:
        state.names[name].carried = True
    guarded = itertools.count()
    more: Any = True
    for item in iterator:
        if more is True:
            body(item)
        elif next(guarded) < MAX_GUARDED:
            branch_on(state.places(), more, functools.partial(body, item), lambda: None, guard=True)
        else:
            raise ValueError(
                "A Python loop that is left on a condition on a tensor is unrolled, and this one has more "
                f"than {MAX_GUARDED} iterations. Loop over tf.range, or use `while`."
            )
        if (more := _going(state, stops)) is False:
            return
