"""What builtins, and the ops that take lists, do with symbolic tensors. Otherwise each is the original."""

import builtins
import functools
from collections.abc import Callable
from typing import Any

from tensorgraph.function.autograph import expressions, iterables
from tensorgraph.function.autograph.places import Outgrown, Place
from tensorgraph.function.autograph.statements import count_through
from tensorgraph.function.notices import warn
from tensorgraph.function.staging import is_local, truth
from tensorgraph.function.tensor_array import concatenated, row_count
from tensorgraph.function.tensor_list import TensorList
from tensorgraph.graph.basics import rank, require
from tensorgraph.graph.convert import as_number, convert, convert_alike
from tensorgraph.graph.dtypes import DType, float32, int32
from tensorgraph.graph.tensor import EagerTensor, Tensor, TensorLike
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.reductions import reduce


def _is_traced(value: Any) -> bool:
    return isinstance(value, TensorLike) and not isinstance(value, EagerTensor)


def _len(value: Any, /) -> Any:
    if isinstance(value, TensorList):
        return value.length()
    if isinstance(value, list) and value and (is_local(value[-1]) or type(value[-1]) is Outgrown):
        warn("This list was filled under control flow on a tensor, so its length counts traces, not items.")
    if iterables.is_dataset(value) and hasattr(value, "_traced_length"):
        return value._traced_length()
    if not _is_traced(value) or value.shape.rank == 0:
        return len(value)
    count = row_count(convert(value))
    return count if isinstance(count, int) else as_number(ew.cast(count, int32))


def _bool(value: Any = False, /) -> Any:
    return expressions.condition(value)


def _casting(original: Any, dtype: DType) -> Callable[..., Any]:
    def cast(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and _is_traced(args[0]):
            return ew.cast(convert(args[0]), dtype)
        return original(*args, **kwargs)

    return cast


def _extreme(original: Any, pairwise: Callable[..., Tensor]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and _is_traced(args[0]) and not kwargs:
            x = convert(args[0])
            require(row_count(x) > 0, "{} got no items.", original.__name__)
            return reduce(original.__name__, x, [0])
        values = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        if "key" in kwargs or not any(isinstance(x, TensorLike) for x in values):
            return original(*args, **kwargs)
        return functools.reduce(pairwise, convert_alike(*values))

    return extreme


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    items = iterables.counted(iterable)
    if items is None:
        return sum(iterable, start)
    if isinstance(iterable, TensorLike):
        return start + reduce("add", convert(iterable), [0])
    total = Place("The sum", start)
    count_through([total], items, lambda item: total.put(total.value + item))
    return total.value


def _deciding(decisive: bool) -> Callable[[Any], Any]:
    """`any` if a true item decides, and `all` if a false one does."""

    def decide(iterable: Any, /) -> Any:
        if _is_traced(iterable):
            x = convert(iterable)
            count = reduce("add", ew.cast((x != convert(0, x.dtype)) == decisive, int32))
            return (count > 0) == decisive
        found = not decisive
        for condition in map(truth, iterable):
            if condition is decisive:
                return decisive
            found = condition | found if decisive else condition & found
        return found

    return decide


def _fill(items: Any, found: Place) -> None:
    expressions.each(found, items, functools.partial(expressions.add, found))


def _sequence(original: type) -> Callable[..., Any]:
    def sequence(*args: Any) -> Any:
        if len(args) == 1 and (items := iterables.counted(args[0])) is not None and items.known is None:
            return expressions.collect(functools.partial(_fill, items))
        return original(*args)

    return sequence


def _for_datasets(overload: Callable[..., Any], original: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: (overload if any(map(iterables.is_dataset, args)) else original)(*args, **kwargs)


def _enumerate(data: Any, start: Any = 0) -> Any:
    """A dataset gives a dataset, which has more uses than a loop."""
    return data.enumerate(start) if hasattr(data, "enumerate") else iterables.enumerate_(data, start)


def _dataset_method(original: Any) -> Callable[..., Any]:
    return _for_datasets(lambda function, data: getattr(data, original.__name__)(function), original)


def _next(iterator: Any, /, *default: Any) -> Any:
    if not (default and iterables.is_dataset(iterator)):
        return next(iterator, *default)
    there, get = iterator._next_or_none()
    return expressions.if_else(there, get, lambda: default[0])


def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    try:
        return expressions.attribute(owner, name, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def dict_get(owner: Any, key: Any, default: Any = None, /) -> Any:
    return expressions.item(owner, key) if key in owner else default


BUILTINS: dict[Any, Callable[..., Any]] = {
    builtins.getattr: _getattr,
    builtins.next: _next,
    builtins.len: _len,
    builtins.int: _casting(int, int32),
    builtins.float: _casting(float, float32),
    builtins.bool: _bool,
    builtins.min: _extreme(min, ew.minimum),
    builtins.max: _extreme(max, ew.maximum),
    builtins.sum: _sum,
    builtins.any: _deciding(True),
    builtins.all: _deciding(False),
    builtins.list: _sequence(list),
    builtins.tuple: _sequence(tuple),
    builtins.range: iterables.range_,
    builtins.enumerate: _for_datasets(_enumerate, enumerate),
    builtins.zip: _for_datasets(iterables.zip_, zip),
    builtins.map: _dataset_method(map),
    builtins.filter: _dataset_method(filter),
}
ITERATED: dict[Any, Callable[..., Any]] = {
    builtins.enumerate: iterables.enumerate_,
    builtins.zip: iterables.zip_,
    builtins.reversed: iterables.reversed_,
}


@deferrable
def _first_axis_to(x: Tensor, axis: Any) -> Tensor:
    axis = static(axis)
    require(-rank(x) <= axis < rank(x), "Cannot stack along axis {}: the result has rank {}.", axis, rank(x))
    return views.move_axis(x, 0, axis)


def _stack(values: TensorList, axis: Any = 0, name: Any = None) -> Tensor:
    return _first_axis_to(convert(values), axis)


def _concat(values: TensorList, axis: Any, name: Any = None) -> Tensor:
    _, (count, items) = values.__tf_flatten__()
    return concatenated(items, count, static(axis))


def _add_n(inputs: TensorList, name: Any = None) -> Tensor:
    return reduce("add", convert(inputs), [0])


ON_LISTS: dict[str, Callable[..., Tensor]] = {"stack": _stack, "concat": _concat, "add_n": _add_n}
