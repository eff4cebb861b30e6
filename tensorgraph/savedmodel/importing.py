"""The meaning of TensorFlow's ops in primitives: the registry of the rules in `forms/`, and what they share."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorgraph.graph.basics import dims
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import NotYetKnown, UnimplementedError
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import Cast, cast
from tensorgraph.savedmodel import limits

ALL = 2**31  # As `references`.


class Rule(NamedTuple):
    function: Callable[..., Any]
    attrs: list[str]
    references: int = 0


RULES: dict[str, Rule] = {}


def loads(*kinds: str, pure: bool = True, references: int = 0, attrs: Sequence[str] = ()) -> Callable[[Any], Any]:
    """Registers `rule(*inputs, **attributes)` for ops.

    Its keyword-only parameters and `attrs` name the attributes that it wants. It has the defaults that files omit.
    `library` and `node` are given too if named. So many leading inputs may be `references` that are not read.
    """

    def register(rule: Any) -> Any:
        wanted = [p.name for p in inspect.signature(rule).parameters.values() if p.kind is p.KEYWORD_ONLY]
        RULES.update(dict.fromkeys(kinds, Rule(deferrable(rule) if pure else rule, [*wanted, *attrs], references)))
        return rule

    return register


@dataclass(frozen=True, eq=False)
class Reference:
    """A variable of TensorFlow 1, which stands for its value at the moment that an ordinary op takes it."""

    handle: Tensor


def dereferenced(x: Any) -> Any:
    return variables.read(x.handle) if isinstance(x, Reference) else x


def unsupported(what: str) -> UnimplementedError:
    return UnimplementedError(None, None, f"This model uses {what}, which tensorgraph cannot load.")


def made_by(x: Any, kind: Any) -> Any:
    """The node that computes a tensor, if its primitive is of this class."""
    node = getattr(x, "node", None)
    return node if node is not None and isinstance(node.primitive, kind) else None


def stacked(x: Tensor) -> list[Tensor] | None:
    """The scalars that a vector was stacked from, if it was."""
    concat = made_by(x, slicing.Concat)
    if concat is None or x.ndim != 1:
        return None
    parts = [made_by(part, views.Reshape) for part in concat.args]
    return [part.args[0] for part in parts] if all(part and part.args[0].dims == () for part in parts) else None


def size_of(x: Tensor) -> Any:
    """An integer scalar as a size: an int if it is known, or else the int64 that it was made from."""
    if (value := constant_value(x)) is not None:
        return int(value.item())
    narrowing = made_by(x, Cast)
    return narrowing.args[0] if narrowing and narrowing.args[0].dtype is int64 else cast(x, int64)


def sizes_of(x: Tensor) -> list[Any]:
    """The elements of an integer tensor as sizes."""
    limits.check(limits.size_in_bytes(x.dims or (), int64) // 8, limits.COUNT, "sizes in one shape")
    if (value := constant_value(x)) is not None:
        return value.ravel().tolist()
    if (reshape := made_by(x, views.Reshape)) is not None:
        return sizes_of(reshape.args[0])
    if (scalars := stacked(x)) is not None:
        return list(map(size_of, scalars))
    flat = views.reshape(x, [-1])
    if not isinstance(count := dims(flat)[0], int):
        raise NotYetKnown("The number of sizes must be known.")
    partly = [None] * count if x.known is None else x.known.ravel().tolist()
    return [size if type(size) is int else size_of(slicing.row(flat, k)) for k, size in enumerate(partly)]
