"""The kernels that users have registered, and the choice among them. It is made for each node as it is specialised."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.bounded import Bounded, forget_code, holds_code
from tensorgraph.graph.context import eagerly, state
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import plugins
from tensorgraph.primitives.matmul import MatMul

OWN = "built-in"  # The name of an op's own kernel. It has priority 0, and takes everything.


class Kernel(NamedTuple):
    name: str
    definition: Any
    device: str
    priority: float
    dtypes: Sequence[DType] | None
    check: Callable[..., Any] | None
    problem: str | None  # Why it can never run in this process.

    def objection(self, device: str, operands: Sequence[Spec], tuples: Sequence[Any]) -> str | None:
        if self.device != device:
            return f"it is for the {self.device}"
        if self.problem is not None:
            return self.problem
        if others := [x.dtype.name for x in operands if self.dtypes is not None and x.dtype not in self.dtypes]:
            return f"it does not take {others[0]}"
        try:
            with eagerly():
                fits = self.check is None or self.check(*[TensorSpec(x.shape, x.dtype) for x in operands], *tuples)
            return None if fits else "its check said no"
        except Exception as error:  # Mostly at a size that is None.
            return f"its check raised {type(error).__name__}: {error}"


KERNELS: dict[tuple[Any, str, str], Kernel] = {}  # By op, device and name. A built-in op is a string.
OPS: dict[str, Any] = {}  # The latest custom op of each name.
_choices: dict[Any, tuple[Kernel | None, list[str]]] = holds_code(Bounded(4096))


def changed() -> None:
    """Makes every later call choose again. Matmul goes straight to NumPy only while it has no other kernel."""
    forget_code()
    MatMul.direct.clear()


def has_kernels(op: Any) -> bool:
    plugins.load()
    return any(key[0] == op for key in list(KERNELS))


def choose(op: Any, operands: Sequence[Spec], tuples: Sequence[Sequence[Any]] = ()) -> tuple[Kernel | None, list[str]]:
    """The best kernel for one example's operands, or None for the op's own, and a line about each."""
    plugins.load()
    device = "CPU" if state.device is None else "GPU"
    tuples = [tuple(n if type(n) is int else None for n in part) for part in tuples]
    key = op, device, *[(x.dtype, *[n if type(n) is int else None for n in x.dims]) for x in operands], *tuples
    if (found := _choices.get(key)) is None:
        kernels = [kernel for (owner, *_), kernel in list(KERNELS.items()) if owner == op]
        own, winner, lines = Kernel(OWN, None, device, 0, None, None, None), None, []
        for kernel in sorted([own, *kernels], key=lambda kernel: (-kernel.priority, kernel is not own, kernel.name)):
            if (verdict := kernel.objection(device, operands, tuples)) is None:
                winner = winner or kernel
                verdict = "chosen" if winner is kernel else f"{winner.name} ranks higher"
            lines.append(f"{getattr(op, 'name', op)} by {kernel.name} (priority {kernel.priority}): {verdict}")
        found = _choices[key] = None if winner is own else winner, lines if kernels else []
    return found


def replacement(primitive: Any, args: Sequence[Any]) -> tuple[Callable[[], list[Tensor]] | None, Sequence[str]]:
    """What gives the results of a matmul or a convolution if a registered kernel wins, and the lines of `choose`."""
    if not has_kernels("matmul"):
        MatMul.direct.update(MatMul.plain)
    if not KERNELS or state.interpreting:
        return None, ()
    from tensorgraph.kernels.replacing import as_kernel_call, replaced

    call = as_kernel_call(primitive, args)
    kernel, lines = choose(call.op, call.operands, call.tuples)
    return kernel and functools.partial(replaced, kernel, call, args), lines
