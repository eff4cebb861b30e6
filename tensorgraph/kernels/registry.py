"""The kernels that users have registered, and the choice among them. It is made for each node as it is specialised."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.bounded import Bounded, fill, forget_code, holds_code
from tensorgraph.graph.context import eagerly, on_device, state
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.kernels import plugins
from tensorgraph.primitives.matmul import MatMul


class Kernel(NamedTuple):
    name: str
    implementation: Any  # Gives the same one at every call.
    device: str
    priority: float
    dtypes: Sequence[DType] | None
    check: Callable[..., Any] | None
    problem: str | None  # Why it can never run in this process.

    def objection(self, device: str, example: Any) -> str | None:
        if self.device != device:
            return f"it is for the {self.device}"
        if self.problem is not None:
            return self.problem
        if others := [x.dtype.name for x in example.inputs if self.dtypes is not None and x.dtype not in self.dtypes]:
            return f"it does not take {others[0]}"
        specs = [TensorSpec(x.shape, x.dtype) for x in example.inputs]
        tuples = [tuple(n if type(n) is int else None for n in part) for part in example.tuples]
        try:
            with eagerly():
                fits = self.check is None or self.check(*specs, *tuples)
            return None if fits else "its check said no"
        except Exception as error:  # Mostly at a size that is None.
            return f"its check raised {type(error).__name__}: {error}"


KERNELS: dict[tuple[Any, str, str], Kernel] = {}  # By op, device and name. A built-in op is a string.
OPS: dict[str, Any] = {}  # The latest custom op of each name.
_calls = holds_code(Bounded(4096))


def changed() -> None:
    """Makes every later call choose again. Matmul goes straight to NumPy only while it has no other kernel."""
    forget_code()
    MatMul.direct.clear()


def choose(op: Any, example: Any) -> tuple[Kernel | None, list[str]]:
    """The best kernel for an `Example`, or None for the op's own, and a line about each if there are several."""
    plugins.load()
    device = "CPU" if state.device is None else "GPU"
    kernels = [kernel for key, kernel in KERNELS.copy().items() if key[0] == op]
    own, winner, lines = Kernel("built-in", None, device, 0, None, None, None), None, []
    for kernel in sorted([own, *kernels], key=lambda kernel: (-kernel.priority, kernel is not own, kernel.name)):
        if (verdict := kernel.objection(device, example)) is None:
            winner = winner or kernel
            verdict = "chosen" if winner is kernel else f"{winner.name} ranks higher"
        lines.append(f"{getattr(op, 'name', op)} by {kernel.name} (priority {kernel.priority}): {verdict}")
    return None if winner is own else winner, lines if kernels else []


def replacement(primitive: Any, args: Sequence[Any]) -> tuple[Any, Sequence[str]]:
    """The rule `choose` of matmul and the convolutions."""
    plugins.load()
    if all(op != "matmul" for op, *_ in KERNELS.copy()):
        MatMul.direct.update(MatMul.plain)
    if not KERNELS or state.interpreting:
        return None, ()
    from tensorgraph.kernels.replacing import described

    op, example = described(primitive, args)
    kernel, lines = choose(op, example)
    call, problem = kernel.implementation().prepare(example, True) if kernel else (None, "")
    if kernel and problem:
        raise UnimplementedError(None, None, f"The kernel {kernel.name} cannot run on a GPU, because {problem}")
    return call, lines


def eager_call(primitive: Any, args: Sequence[Any]) -> Any:
    """What the rule `choose` gives for the CPU. Eager code repeats itself, and choosing takes longer than most ops."""
    key = primitive, *[x if type(x) is int else (x.dtype, x._array.shape) for x in args]
    if (found := _calls.get(key)) is None:
        with eagerly(), on_device(None):
            found = fill(_calls, key, lambda: primitive.choose(*args))
    return found[0]
