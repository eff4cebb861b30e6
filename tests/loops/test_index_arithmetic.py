"""The simplified polynomials and their bounds, against plain integers."""

import itertools
import math
import operator
import random

import pytest

from tensorgraph.loops.arrays import offset, unravel
from tensorgraph.loops.expr import as_index, never_negative, new_var, stride, substitution, upper_bound

VARIABLES = [new_var("a", 6), new_var("b", 4), new_var("c", 5)]
A, B, C = map(as_index, VARIABLES)


def formula(rng, depth):
    if not depth:
        k = rng.randrange(3)
        return lambda values: values[k]
    inner, other, number = formula(rng, depth - 1), formula(rng, rng.randrange(depth)), rng.choice([1, 2, 3, 4, 6, 12])
    op = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, None, None])
    if op is None:
        sign = rng.choice([1, 1, -1])
        return lambda values: inner(values) * number + sign * other(values)
    return lambda values: op(inner(values), number)


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_every_value_and_bounds_hold(seed):
    rng = random.Random(seed)
    for _ in range(30):
        function = formula(rng, 4)
        index = function([A, B, C])
        values = []
        for point in itertools.product(range(6), range(4), range(5)):
            values.append(function(point))
            assert substitution(dict(zip(VARIABLES, point)))(index) == values[-1]
        bound = upper_bound(index)
        assert max(values) <= (math.inf if bound is None else bound)
        assert min(values) >= 0 or not never_negative(index)


def test_splitting_an_offset_and_joining_it_again_cancels():
    position = offset([A, B, C], [6, 4, 5])
    assert unravel(position, [6, 4, 5]) == (A, B, C)
    assert offset(unravel(position, [8, 15]), [8, 15]) == position


def test_stride():
    assert [stride(7 * A + B // 2, var) for var in VARIABLES] == [7, None, 0]
