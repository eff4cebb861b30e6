"""From an optimised graph to machine code, and the run time that calls it."""

from tensorgraph.graph.builder import interpret
from tensorgraph.graph.context import hooks, using

hooks.compile = lambda graph: lambda args: interpret(graph, args)


def _primitive(primitive, args):
    with using(interpreting=True):
        return primitive.execute(*args)


hooks.compile_primitive = _primitive
