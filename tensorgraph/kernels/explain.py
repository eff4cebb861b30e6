"""What became of a function: its optimised graph, its kernels and whatever runs on the host."""

from tensorgraph.graph.ir import Node
from tensorgraph.graph.printer import format_graph
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.pipeline import Optimised


def explain(program: Optimised) -> str:
    nodes = list(program.fused.walk())
    kernels = sum(isinstance(node.primitive, Kernel) for node in nodes)
    on_host = [f"\n  {node.primitive.primitive} at {node.source}" for node in nodes if isinstance(node.primitive, Host)]
    return "\n\n".join(
        [
            "Optimised graph:\n" + format_graph(program.graph),
            f"Kernels: {kernels}\n" + format_graph(program.fused, _loops),
            f"Arena: {program.plan.arena_bytes:,} bytes",
            "On the host:" + ("".join(on_host) or " nothing"),
        ]
    )


def _loops(node: Node) -> str:
    stages = getattr(getattr(node.primitive, "work", None), "stages", ())
    sizes = [[var.extent if isinstance(var.extent, int) else "?" for var in stage.vars] for stage in stages]
    return " ".join("x".join(map(str, shape)) or "1" for shape in sizes)
