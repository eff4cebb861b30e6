"""Runs of primitives for which ONNX has one op, which runtimes do faster or fuse with others. All are for float32."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from tensorgraph.graph.dtypes import float32
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value
from tensorgraph.primitives.reductions import Reduce
from tensorgraph.savedmodel.onnx.arrays import partial_axes
from tensorgraph.savedmodel.onnx.forms import IDIOMS, Site
from tensorgraph.savedmodel.onnx.terms import Term, cast, op, reshape, scalar

Found = dict[str, Value]


def match(pattern: Any, x: Any, found: Found | None = None) -> Iterator[Found]:
    """Each way in which a value fits a pattern.

    That is a name for any value, a number for a scalar, a list of choices, or a primitive and its operands.
    The primitive is given by name, or by a test of its result.
    """
    found = found or {}
    if isinstance(pattern, str):
        yield from [found | {pattern: x}] if found.get(pattern, x) is x else []
    elif isinstance(pattern, list):
        yield from (more for choice in pattern for more in match(choice, x, found))
    elif not isinstance(pattern, tuple):
        yield from [found] if math.isclose(_number(x), pattern, rel_tol=1e-7) else []
    elif isinstance(x, Value) and x.node and (pattern[0](x) if callable(pattern[0]) else x.node.type == pattern[0]):
        for args in [x.node.args, x.node.args[::-1]] if pattern[0] in ("add", "multiply") else [x.node.args]:
            ways = [found]
            for part, arg in zip(pattern[1:], args):
                ways = [more for way in ways for more in match(part, arg, way)]
            yield from ways


def _number(x: Value) -> float:
    known = constant_value(x)
    return float(known) if known is not None and not known.ndim and x.dtype.kind in "iuf" else math.nan


def _idiom(*patterns: Any) -> Callable[[Any], Any]:
    """Registers `(site, **values) -> term or None`, for a node that has the shape of the value `x`."""

    def register(function: Callable[..., Term | None]) -> Any:
        def find(site: Site) -> Term | None:
            results = [y for y in site.node.outputs if y.dtype is float32]
            ways = (way for y in results for way in match(list(patterns), y) if way["x"].dims == y.dims)
            return next(filter(None, (function(site, **way) for way in ways)), None)

        IDIOMS.append(find)
        return function

    return register


def _times(*factors: Any) -> Any:
    return functools.reduce(lambda a, b: ("multiply", a, b), factors)


def _activation(kind: str, pattern: Any, *numbers: float, **attrs: Any) -> None:
    _idiom(pattern)(lambda site, x: op(kind, site.terms[x], *numbers, **attrs))


_ROOT = math.sqrt(0.5)
_CUBIC = ("add", "x", [_times(0.044715, "x", "x", "x"), _times(0.044715, ("pow", "x", 3))])
_activation("Gelu", _times(0.5, "x", ("erfc", [_times("x", -_ROOT), _times(("negative", "x"), _ROOT)])))
_activation("Gelu", _times(0.5, "x", ("add", 1, ("tanh", _times(math.sqrt(2 / math.pi), _CUBIC)))), approximate="tanh")
_activation("Clip", [("Where", ("less_equal", 6, "x"), 6, ("relu", "x")), ("minimum", ("relu", "x"), 6)], 0, 6)
_activation("Elu", ("Where", ("less", "x", 0), ("expm1", "x"), "x"))


@_idiom(("Where", ("less", 0, "x"), "x", _times("x", "alpha")))
def _leaky_relu(site: Site, x: Value, alpha: Value) -> Term | None:
    return op("LeakyRelu", site.terms[x], alpha=_number(alpha)) if _number(alpha) > 0 else None


def _mean(x: Any) -> Any:
    """Over the last axis, which stays."""

    def keeps(y: Any) -> bool:
        return y.node.type == "Reshape" and y.dims == (*y.node.args[0].dims, 1)

    return ("divide", (keeps, (lambda y: y.node.primitive == Reduce("add", (len(y.dims),)), x)), "count")


_CENTRED = ("subtract", "x", _mean("x"))
_SPREAD, _DRIFT = _mean(_times(_CENTRED, _CENTRED)), _mean(_CENTRED)  # Keras corrects for the rounding of the mean.
_INVERSE = (
    "divide",
    1,
    ("sqrt", ("add", [_SPREAD, ("maximum", ("subtract", _SPREAD, _times(_DRIFT, _DRIFT)), 0)], "epsilon")),
)
_SCALE = _times(_INVERSE, "gamma")


@_idiom(
    ("add", [_times(_CENTRED, _SCALE), _times(_CENTRED, _INVERSE, "gamma")], "beta"),
    ("add", _times("x", _SCALE), ("subtract", "beta", _times(_mean("x"), _SCALE))),
    ("add", _times("x", _SCALE), ("add", "beta", _times(("negative", _mean("x")), _SCALE))),
)
def _layer_normalization(site: Site, x: Value, count: Value, epsilon: Value, gamma: Value, beta: Value) -> Term | None:
    size, weights = x.dims[-1], [gamma, beta]
    fits = all(w.dims[-1:] == (size,) and set(w.dims[:-1]) <= {1} for w in weights)
    if not (fits and _number(count) == size and _number(epsilon) >= 0):
        return None
    vectors = [site.terms[w] if len(w.dims) == 1 else reshape(site.terms[w], [size]) for w in weights]
    return op("LayerNormalization", site.terms[x], *vectors, epsilon=_number(epsilon))


def _row(site: Site) -> Term | None:
    """`x[..., k, ...]`, of any dtype. Gather counts a negative index from the end by itself."""
    part = site.node.args[0].node if site.node.type == "Reshape" else None
    if not part or part.type != "Slice":
        return None
    x, *sizes = part.args
    windows, shape = partial_axes([site.terms.get(size, size) for size in sizes], site.sizes(x)), site.sizes(x)
    if len(windows) != 1 or windows[0][2] != 1 or site.shape != shape[: (axis := windows[0][0])] + shape[axis + 1 :]:
        return None
    index = sizes[axis]
    for found in match(("Where", ("less", "k", 0), ("add", "k", "size"), "k"), index):
        index = found["k"] if site.terms[found["size"]] is scalar(shape[axis]) else index
    return op("Gather", site.terms[x], scalar(site.terms.get(index, index)), axis=axis)


def _size(site: Site) -> Term | None:
    """A scalar that is known to be a size, such as `tf.shape(x)[0]`."""
    known = [y.known.item() for y in site.node.outputs[:1] if y.dims == () and y.known is not None]
    size = site.terms.get(known[0]) if known and isinstance(known[0], Value) else None
    return size and cast(size, site.node.outputs[0].dtype)


IDIOMS += [_size, _row]
