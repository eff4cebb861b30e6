"""The base of every op, and the way from a call to the active handlers."""

import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensorgraph.graph.bounded import Bounded, fill, holds_code
from tensorgraph.graph.context import hooks, silence, state
from tensorgraph.graph.ir import Graph, Node
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor, concrete

Cotangents = Sequence[Any]  # Each is a tensor, a `Sparse` part, or None for zero.

_recent_plans = holds_code(Bounded(4096))


class Effect(enum.Flag):
    """What a node does besides computing its outputs. Effects happen in program order."""

    NONE = 0
    READ = enum.auto()  # Reads the variable that is its first operand.
    WRITE = enum.auto()  # Changes that variable.
    RAISE = enum.auto()  # May raise on purpose.
    WORLD = enum.auto()  # Prints, touches files or iterators, or runs Python that may change any variable.
    PEERS = enum.auto()  # Meets the other workers, so it happens exactly once, and in its turn.


class Primitive:
    """An op with all of its rules. Subclasses that have attributes are frozen dataclasses.

    The rules get the arguments of a call: `operands` tensors, followed by sizes.
    """

    operands: ClassVar[int | None] = None  # None: every argument is a tensor.
    effect: Any = Effect.NONE
    regions: Any = ()
    multiple: ClassVar[bool] = False  # A call returns a sequence of tensors, and so do the rules.
    moves: Any = False  # Only rearranges elements, so partly known values stay known.
    view: Any = False  # Index arithmetic on its first operand: free to repeat.
    compile_above: Any = math.inf  # From this many elements on, eager calls run compiled.
    stops: Any = False  # No gradient passes, so what comes after it needs none.
    sparse_cotangent: ClassVar[bool] = False  # `vjp` takes cotangents that are still in parts.

    infer: Callable[..., Any]
    """(*args) -> Spec. Checks dtypes and shapes; a size is an int or a Sym."""

    reference: Callable[..., Any]
    """(*arrays, *sizes) -> array. The meaning of the op, in NumPy. It must not call ops."""

    guard: Any = None
    """(*args). Checks the operands' values with `require`, in primitives."""

    expand: Any = None
    """(*args) -> tensors, or None. The op in simpler primitives, once shapes are specialised."""

    lower: Any = None
    """(shape, *arrays, *sizes) -> a definition in `loops`. With neither rule, the op runs on the host."""

    choose: Any = None
    """(*args) -> a function of the operands that calls a user's kernel, or None, and lines that explain the choice."""

    batch: Any = None
    """The rule for `vectorized_map`."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """The cotangents of the operands, in primitives. Those not wanted may be None or left off."""
        raise LookupError(f"{self.name} has no gradient.")

    def __call__(self, *args: Any) -> Any:
        outputs = self.apply(*args)
        return outputs if self.multiple else outputs[0]

    def apply(self, *args: Any) -> Sequence[Tensor]:
        """Runs the op, or adds it to the graph being built."""
        thread = state.__dict__  # One look-up of the thread instead of two.
        if thread["builder"] is not None:
            return thread["builder"].apply(self, args)
        if self.operands is not None:
            args = (*args[: self.operands], *map(operator.index, args[self.operands :]))
        outputs = self.execute(*args) if thread["device"] is None else thread["device"].execute(self, args)
        node = None
        for recorder in thread["recorders"]:
            recorder.record(node := node or Node(self, args, outputs))
        return outputs

    def execute(self, *args: Any) -> Sequence[Tensor]:
        """Runs the op on eager tensors."""
        specs, large = self._planned(args) if self.lower is None else self._planned_before(args)
        if large:
            return hooks.compile_primitive(self, args)
        if self.guard is not None:
            self.guard(*args)
        result = silence().run(self.reference, *[x if type(x) is int else x._array for x in args])
        return list(map(concrete, result, specs)) if self.multiple else [concrete(result, specs[0])]

    def _planned(self, args: Sequence[Any]) -> tuple[Sequence[Spec], bool]:
        specs = self.specs(*args)
        return specs, self.is_large(args, specs)

    def _planned_before(self, args: Sequence[Any]) -> tuple[Sequence[Spec], bool]:
        """Eager code repeats itself, and on small tensors a shape rule costs more than the arithmetic."""
        key = self, state.interpreting, *[x if type(x) is int else (x.dtype, x._array.shape) for x in args]
        if (plan := _recent_plans.get(key)) is None:
            plan = fill(_recent_plans, key, functools.partial(self._planned, args))
        return plan

    def in_numpy(self, *args: Any) -> Callable[..., Any]:
        """`reference`, or what does the same to the bit more quickly for arguments of these shapes."""
        return self.reference

    def is_large(self, args: Sequence[Any], specs: Sequence[Spec]) -> bool:
        """Whether an eager call is worth a program of its own."""
        if self.compile_above == math.inf or state.interpreting:
            return False
        return any(math.prod(x.dims) >= self.compile_above for x in (*args[: self.operands], *specs))

    def specs(self, *args: Any) -> Sequence[Spec]:
        inferred = self.infer(*args)
        return inferred if self.multiple else [inferred]

    def __str__(self) -> str:
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        values = {field.name: getattr(self, field.name) for field in fields if field.repr}
        shown = [f"{name}={value!r}" for name, value in values.items() if not isinstance(value, Graph)]
        return self.name + ("{" + ", ".join(shown) + "}" if shown else "")
