"""Roughly how many scalar operations a kernel takes, which decides whether threads are worth their cost."""

import math

from tensorgraph.loops.expr import Idx
from tensorgraph.loops.nest import Stage, at_most

PARALLEL_WORK = 100_000  # From here another thread is worth waking.
_COSTS = dict.fromkeys("exp expm1 tanh sigmoid log log1p sin cos erf erfc".split(), 20) | {
    "div": 4,
    "sqrt": 4,
    "call": 40,
}
_COSTS |= dict.fromkeys(["const", "var", "size", "index"], 0)
_COSTS |= dict.fromkeys("pow tan asin acos atan atan2 sinh cosh asinh acosh atanh lgamma".split(), 200)


def work(stage: Stage) -> Idx:
    each: Idx = sum(_COSTS.get(expr.op, 1) for expr in stage.expressions())
    for reduction in stage.reductions()[:1]:
        each += math.prod(at_most(reduction.args[1])) * (1 if len(reduction.args) == 4 else each)
    return each * math.prod(at_most(stage.vars))
