"""Kinds of primitive whose other rules follow from one that they state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.context import hooks, state, using
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.scripts import Script, ScriptBuilder, Unscriptable
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor


class Linear(Primitive):
    """Linear in its first operand. Any other operands are indices or sizes."""

    transpose: Callable[..., Any]
    """(cotangent, *args) -> the cotangent of the first operand."""

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [self.transpose(cotangents[0], *node.args) if wanted[0] else None]


class Bilinear(Primitive):
    """Linear in each of its two operands."""

    transpose_left: Callable[..., Any]
    transpose_right: Callable[..., Any]
    """(cotangent, a, b) -> the cotangent of one operand."""

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        rules = self.transpose_left, self.transpose_right
        return [rule(cotangents[0], *node.args[:2]) if want else None for rule, want in zip(rules, wanted)]


class Replaceable(Bilinear):
    """Users may register other kernels for it. An eager call that one of them takes counts as large."""

    def choose(self, *args: Any) -> tuple[Any, Sequence[str]]:
        return hooks.replacement(self, args)

    def is_large(self, args: Sequence[Any], specs: Sequence[Spec]) -> bool:
        return self.choose(*args)[0] is not None or self.is_worth_compiling(args, specs)

    is_worth_compiling = Primitive.is_large


@dataclass(frozen=True)
class Fused(Primitive):
    """A function of tensors that gives one like the first. Eagerly, with no tape, large calls run as one program."""

    function: Callable[..., Tensor]
    compile_above: float = math.inf

    def apply(self, *args: Tensor) -> Sequence[Tensor]:
        if not (state.idle or isinstance(state.builder, ScriptBuilder)) or not self.is_large(args[:1], ()):
            return [self.function(*args)]
        if not state.idle:
            raise Unscriptable
        return hooks.compile_primitive(self, args)


class Composite(Primitive):
    """Defined by `expand`. It is a primitive for the sake of a better derivative, or a TensorFlow form."""

    def execute(self, *args: Any) -> Sequence[Tensor]:
        if self.is_large(args, self.specs(*args)):
            return hooks.compile_primitive(self, args)
        with using(recorders=()):
            result = self.expand(*args)
        return result if self.multiple else [result]

    def in_numpy(self, *args: Any) -> Callable[..., Any]:
        return Script(self.expand, [x.spec for x in args], merges=True).reference
