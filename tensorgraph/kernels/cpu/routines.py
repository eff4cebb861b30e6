"""The irregular kernels, in Numba's Python. They take pointers and integers, and neither allocate nor raise."""

import math
import operator
from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable


def _scan(combine: Callable[[Any, Any], Any]) -> Callable[..., None]:
    def scan(out: Any, x: Any, outer: int, length: int, inner: int, reverse: int) -> None:
        step = -inner if reverse else inner
        for row in range(outer):
            at = (row * length + (length - 1) * reverse) * inner
            for i in range(at, at + inner * (length > 0)):
                out[i] = x[i]
            if inner == 1 and length:  # Written apart, so that the total stays in a register.
                total = x[at]
                for _ in range(1, length):
                    at += step
                    out[at] = combine(total, x[at])
                    total = out[at]
                continue
            for _ in range(1, length):
                at += step
                for i in range(at, at + inner):
                    out[i] = combine(out[i - step], x[i])

    return scan


@register_jitable
def _logaddexp(a: float, b: float) -> float:
    if a == b:  # Also two infinities, whose difference is not a number.
        return a + math.log(2.0)
    return (a if a > b else b) + math.log1p(math.exp(-abs(a - b)))


@register_jitable
def _precedes(a: Any, b: Any, descending: int) -> bool:
    if descending:
        a, b = b, a
    return a < b or (b != b and a == a)


def _argsort(out: Any, spare: Any, x: Any, rows: int, length: int, descending: int) -> None:
    """A merge sort, from the bottom up."""
    for row in range(rows):
        base = row * length
        for i in range(length):
            out[base + i] = i
        run = 1
        while run < length:
            for i in range(length):
                spare[i] = out[base + i]
            start = 0
            while start + run < length:
                left, right, end = start, start + run, min(start + 2 * run, length)
                for i in range(start, end):
                    if right < end and (
                        left == start + run or _precedes(x[base + spare[right]], x[base + spare[left]], descending)
                    ):
                        out[base + i] = spare[right]
                        right += 1
                    else:
                        out[base + i] = spare[left]
                        left += 1
                start = end
            run *= 2


ROUTINES: dict[str, Callable[..., None]] = {
    "scan_add": _scan(operator.add),
    "scan_mul": _scan(operator.mul),
    "scan_logaddexp": _scan(_logaddexp),
    "argsort": _argsort,
}
