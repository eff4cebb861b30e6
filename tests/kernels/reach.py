"""Which primitives and rewrite rules there are, and which of them a compile has used."""

import functools
import importlib
import pkgutil

from tensorgraph import primitives
from tensorgraph.graph.primitive import Primitive
from tensorgraph.passes import pipeline, simplify, specialise
from tensorgraph.passes.boundary import Host
from tensorgraph.primitives.elementwise import Elementwise

# These work on strings, files, tables or Python objects, or only report. Any other file counts, a new one too.
NOT_NUMERIC = {"files", "host", "parsing", "reports", "strings", "tables"}
# These need several workers or devices, which tests/distribute and tests/kernels/cuda have.
NOT_ALONE = {"collectives", "devices"}
# Bases of other primitives, and what is gone before a graph is compiled unless a rank is unknown.
NOT_OPS = {"Averaging", "Bilinear", "Composite", "Control", "Convolution", "Elementwise", "Factorization"}
NOT_OPS |= {"Extreme", "FirstMaximum", "Fourier", "Indexed", "Linear", "MakeComplex", "Pointwise", "Pool", "View"}
NOT_OPS |= {"Call", "Deferred", "Fused", "Replaceable"}
VARIANTS = {
    "Reduce": "add mul max min",
    "ArgReduce": "max min",
    "Scan": "add mul logaddexp",
    "Scatter": "set add mul max min",
}
reached = set()


def label(primitive):
    kind = type(primitive).__name__
    return primitive.name if isinstance(primitive, Elementwise) else f"{kind} {getattr(primitive, 'op', '')}".strip()


def everything():
    names = {module.name for module in pkgutil.iter_modules(primitives.__path__)} - NOT_NUMERIC - NOT_ALONE
    modules = [importlib.import_module(f"{primitives.__name__}.{name}") for name in names]
    things = [(module, thing) for module in modules for thing in vars(module).values()]
    classes = {
        c.__name__ for m, c in things if isinstance(c, type) and issubclass(c, Primitive) and c.__module__ == m.__name__
    }
    found = {f"{name} {op}".strip() for name in classes - NOT_OPS for op in VARIANTS.get(name, "").split(" ")}
    found |= {label(thing) for _, thing in things if isinstance(thing, Elementwise)}
    return found | {f"rule {rule.__name__}" for rules in simplify.RULES.values() for rule in rules}


def record():
    """Starts to note each rule that fires, and each primitive that is expanded or is alive when kernels are made."""
    fuse, apply = pipeline.fuse, specialise.Specialiser.apply

    def fusing(graph, *args, **kwargs):
        ops = [node.primitive for node in graph.walk()]
        reached.update(label(op.primitive if isinstance(op, Host) else op) for op in ops)
        return fuse(graph, *args, **kwargs)

    def applying(builder, primitive, args):
        if primitive.expand is not None:
            reached.add(label(primitive))
        return apply(builder, primitive, args)

    def firing(rule):
        @functools.wraps(rule)
        def fire(*args):
            if (result := rule(*args)) is not None:
                reached.add(f"rule {rule.__name__}")
            return result

        return fire

    pipeline.fuse, specialise.Specialiser.apply = fusing, applying
    for rules in simplify.RULES.values():
        rules[:] = map(firing, rules)
