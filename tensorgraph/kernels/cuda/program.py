"""A graph compiled for a GPU: what its calls have in common."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.bounded import Bounded
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels import loader
from tensorgraph.kernels.callback import blamed_on
from tensorgraph.kernels.cuda import complexes
from tensorgraph.kernels.cuda.arrays import DeviceArray
from tensorgraph.kernels.cuda.calls import Runner
from tensorgraph.kernels.cuda.expressions import on_host
from tensorgraph.kernels.cuda.gpu import Gpu
from tensorgraph.kernels.cuda.nests import Launch, render
from tensorgraph.kernels.cuda.products import LOWERINGS
from tensorgraph.loops.arrays import Buffer, Routine
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.pipeline import optimise
from tensorgraph.passes.placement import Target
from tensorgraph.primitives import variables
from tensorgraph.primitives.loop import While

REPLAYED_SHAPES = 32  # The most sets of run-time sizes that keep their graphs.


class Steps(NamedTuple):
    """What a kernel node does. The functions are as `on_host` makes them."""

    shapes: dict[Buffer, Callable[..., Sequence[int]]]  # Of its results, and then of its temporaries.
    launches: Sequence[Launch]
    numbers: Callable[..., Sequence[int]]


class Program:
    """Takes the arguments of `specialise`. The last `sizes` of the traced inputs are int64 scalars on the host."""

    def __init__(self, gpu: Gpu, traced: Graph, specs: Sequence[Spec | int], symbols: int = 0, sizes: int = 0) -> None:
        with loader.lock:
            self.optimised = optimise(traced, specs, symbols, target := Target(_lowering, symbols + sizes))
        specialised, self.graph = self.optimised.graph, self.optimised.fused
        self.gpu, inputs = gpu, self.graph.inputs
        self.handles = [k for k, x in enumerate(inputs) if x.spec.is_variable]
        # One that only the host or another device uses stays where it is.
        used = {node.args[0] for node in specialised.walk() if node.primitive in (variables.read, variables.assign)}
        self.variables = [k for k in self.handles if specialised.inputs[k] in used]
        assigned = {node.args[0] for node in specialised.walk() if node.primitive == variables.assign}
        self.written = {k for k in self.variables if specialised.inputs[k] in assigned}
        constants = [(node, node.primitive) for node in _of(Constant, self.graph)]
        self.constants = {node: DeviceArray.of(gpu, c.array, c.dtype) for node, c in constants}
        # Fusion keeps these nodes and their order.
        checks = list(zip(_of(Check, specialised), _of(Check, self.graph), strict=True))
        loops = list(zip(_of(While, specialised), _of(While, self.graph), strict=True))
        self.checks = [node for before, node in checks if before.args[0] in target.on_device]
        self.status_words = max([len(node.args) for node in self.checks], default=0)
        self.loops_on_data = {node for before, node in loops if before.outputs[0] in target.on_device}
        self.dying: dict[Node | Graph, set[Value]] = {}
        self._note_deaths(self.graph)
        self.handed_over = {
            node: self.dying[node].intersection(node.args).difference(node.primitive.body.free_values())
            for _, node in loops
        }
        self.replays = Bounded(REPLAYED_SHAPES)
        self._steps: dict[tuple[Node, frozenset[Buffer]], Steps] = {}

    def _note_deaths(self, graph: Graph) -> None:
        """A region's own values die after their last use, or with the region."""
        last: dict[Value, Node | Graph] = dict.fromkeys(graph.inputs, graph)
        for node in graph.nodes:
            last |= {x: node for x in node.uses() if x in last} | dict.fromkeys(node.outputs, node)
            for region in node.primitive.regions:
                self._note_deaths(region)
        self.dying[graph] = set()
        self.dying |= {node: set() for node in graph.nodes}
        for value, user in (last | {y: graph for y in graph.outputs if y in last}).items():
            self.dying[user].add(value)

    def steps(self, node: Node, by_value: frozenset[Buffer]) -> Steps:
        if (found := self._steps.get((node, by_value))) is None:
            kernel: Kernel = node.primitive
            work, made = kernel.work, list(kernel.buffers[len(node.args) :])
            with loader.lock:
                if isinstance(work, Routine):
                    launches, numbers = [], work.numbers
                else:
                    launches, numbers = render(work, self.gpu.geometry, by_value, bool(self.checks)), []
                    made += [buffer for buffer in work.rows if any(buffer in launch.buffers for launch in launches)]
                found = Steps({buffer: on_host(buffer.shape) for buffer in made}, launches, on_host(numbers))
            self._steps[node, by_value] = found
        return found

    def verify(self, status: DeviceArray) -> None:
        """Waits for the GPU, and raises if a check has failed there."""
        site, *numbers = status.download().tolist()
        if site:
            with blamed_on(node := self.checks[site - 1]):
                node.primitive.reference(False, *numbers[: len(node.args) - 1])

    def runner(self, sizes: Sequence[int] = ()) -> Runner:
        return Runner(self, sizes)


def _lowering(primitive: Any, dtype: DType) -> Any:
    if dtype.is_complex:
        return complexes.lowering(primitive)
    return LOWERINGS.get(type(primitive)) if dtype.is_floating else None


def _of(kind: type, graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if isinstance(node.primitive, kind)]
