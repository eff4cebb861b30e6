"""Expressions at trace time: the lazy operators, list comprehensions, and reads of Python state."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.function.autograph.iterables import counted, is_streamed
from tensorgraph.function.autograph.places import Place
from tensorgraph.function.autograph.statements import branch_on, count_through, drain, is_symbolic
from tensorgraph.function.control_flow import choose
from tensorgraph.function.notices import warn
from tensorgraph.function.staging import RAISED_AT, UNREAD, truth
from tensorgraph.function.tensor_array import TensorArray
from tensorgraph.function.tensor_list import TensorList
from tensorgraph.function.trace import converted, current_trace
from tensorgraph.graph.context import state, user_source
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import bool_
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value

Lazy = Callable[[], Any]
_UNROLLED = 64  # A comprehension over so few rows gives an ordinary list.


def if_else(test: Any, then: Lazy, otherwise: Lazy) -> Any:
    true = truth(test)
    if isinstance(true, bool):
        return then() if true else otherwise()
    return choose(true, then, otherwise, "The value")


def _settled(left: Any, value: bool) -> Any:
    """The left operand, on the path where its truth is `value`."""
    return value if is_symbolic(left) and left.dtype is bool_ else left


def _like(left: Any, result: Any) -> Any:
    return convert(result) if is_symbolic(left) and isinstance(result, bool) else result


def condition(value: Any) -> Any:
    """The truth of a value. That of a tensor is a tensor even if known, so that a loop on it is a graph."""
    return _like(value, truth(value))


def and_(left: Any, right: Lazy) -> Any:
    return _like(left, if_else(left, right, lambda: _settled(left, False)))


def or_(left: Any, right: Lazy) -> Any:
    return _like(left, if_else(left, lambda: _settled(left, True), right))


def not_(value: Any) -> Any:
    if is_symbolic(value) and value.dtype is bool_:
        return ~value
    true = condition(value)
    return not true if isinstance(true, bool) else ~true


def chain(left: Any, link: tuple[Callable[[Any, Any], Any], Lazy], *links: Any) -> Any:
    """`a < b < c`, given each comparison and its right operand."""
    right = link[1]()
    result = link[0](left, right)
    return and_(result, lambda: chain(right, *links)) if links else result


def is_in(value: Any, options: Any) -> Any:
    if not is_symbolic(value) or not isinstance(options, list | tuple | set | frozenset | range):
        return value in options
    if any(option is value for option in options):
        return True
    return functools.reduce(lambda found, option: found | convert(truth(value == option)), options, False)


def collect(fill: Callable[[Place], Any]) -> Any:
    found = Place("The list", [], mutated=True)
    fill(found)
    return found.value


def add(found: Place, item: Any) -> None:
    found.value.append(item)


def when(found: Place, test: Any, then: Lazy) -> None:
    true = truth(test)
    if true is True:
        then()
    elif true is not False:
        branch_on([found], true, then, lambda: None)


def each(found: Place, iterable: Any, body: Callable[[Any], Any]) -> None:
    items = counted(iterable)
    if items is not None and (items.known is None or items.known > _UNROLLED):
        count_through([found], items, body)
    elif is_streamed(iterable):
        drain([found], iterable, body)
    else:
        for item in items or iterable:
            body(item)


def attribute(owner: Any, name: str, text: str) -> Any:
    trace = current_trace()
    if trace is None:
        return getattr(owner, name)
    declared = getattr(type(owner), name, None)
    if type(declared) is property and declared.fget and (getter := converted(declared.fget)) is not declared.fget:
        try:
            return getter(owner)
        except AttributeError:
            if not hasattr(type(owner), "__getattr__"):
                raise
    value = getattr(owner, name)
    trace.reads.note_attribute(owner, name, value, text)
    return value


def item(owner: Any, key: Any) -> Any:
    if type(key) is Value and isinstance(owner, list | tuple | np.ndarray):
        known = constant_value(key)
        return convert(owner)[key] if known is None else owner[known]
    if type(key) in (str, int) and (trace := current_trace()) is not None:
        trace.reads.note_item(owner, key)
    return owner[key]


def unzip(zip_: Callable[..., Any], rows: Any) -> Any:
    return iter(rows.unzipped()) if isinstance(rows, TensorList) else zip_(*rows)


def or_unread(variable: Lazy) -> Any:
    try:
        return variable()
    except NameError:
        return UNREAD


def result(value: Any) -> Any:
    return None if value is UNREAD else value


def raised(error: Any) -> Any:
    """Marks the user's exception, so that a branch on a tensor raises it only when it is taken."""
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    if state.builder is not None and isinstance(error, Exception):
        vars(error)[RAISED_AT] = user_source()
    return error


def written(array: Any, returned: Any) -> Any:
    return returned if isinstance(array, TensorArray) else array


def discarded(returned: Any) -> None:
    if state.builder is not None and isinstance(returned, TensorArray):
        warn("In a trace, a TensorArray's write returns a new array, and this one is dropped. Assign it.")
