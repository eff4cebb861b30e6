"""Checks the invariants that every pass must keep."""

from tensorgraph.graph.errors import InternalError
from tensorgraph.graph.ir import Graph, Value
from tensorgraph.graph.printer import format_graph


def verify(graph: Graph, after: str) -> None:
    """Each value is defined once, by the graph it names, before it is used, and regions fit their nodes."""

    def expect(condition: bool, problem: str) -> None:
        if not condition:
            raise InternalError(None, None, f"After {after}: {problem}.\n{format_graph(graph)}")

    defined: set[Value] = set()

    def visit(region: Graph, outer: set[Value]) -> None:
        visible = set(outer)

        def define(values: list[Value]) -> None:
            for value in values:
                expect(value not in defined, f"a {value.spec} is defined twice")
                expect(value.graph is region, f"a {value.spec} of {region.name} names another graph")
                defined.add(value)
                visible.add(value)

        define(region.inputs)
        for node in region.nodes:
            expect(visible.issuperset(node.uses()), f"{node.primitive} uses a value that is not defined yet")
            expect(all(output.node is node for output in node.outputs), f"{node.primitive} lost an output")
            for inner in node.primitive.regions:
                visit(inner, visible)
            for sources, targets in node.primitive.flows(node) if node.primitive.regions else ():
                fits = [a.dtype for a in sources] == [b.dtype for b in targets]
                expect(fits, f"the regions of {node.primitive} do not fit its operands and results")
            define(node.outputs)
        expect(visible.issuperset(region.outputs), f"{region.name} returns a value that is not defined")

    visit(graph, set())
