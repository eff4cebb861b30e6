"""Stops a program at its first NaN or infinity. The rule is that of `passes/numerics.py`, in eager code too.

The checker sees ops as a tape does, so when it is off nothing asks for it.
"""

import sys
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from tensorgraph.graph import nest
from tensorgraph.graph.bounded import Bounded
from tensorgraph.graph.context import PACKAGE, hooks, silence, state, user_source
from tensorgraph.graph.ir import Node
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.custom import CustomGradient

_programs: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()  # With checks, for each Call.


class Checker:
    def __init__(self) -> None:
        from tensorgraph.passes import numerics

        self._rules = numerics
        self._suspects = Bounded(1024)  # By id: a tensor that is not finite, the op at fault, and whether with a NaN.
        self._calls: set[FrameType] = set()  # Those that have made one, and have yet to return to the user.

    def note_variable(self, variable: Any) -> None:
        pass

    def watches(self, x: Tensor) -> bool:
        return False

    def run_checked(self, call: Any, args: Sequence[Tensor]) -> Sequence[Tensor]:
        if call not in _programs:
            _programs[call] = hooks.compile(self._rules.with_checks(call.graph, call.results))
        return _programs[call](args)

    def record(self, node: Node) -> None:
        rules = self._rules
        if not isinstance(node.primitive, CustomGradient):  # Its gradient has lines of its own.
            node.source = user_source()  # Tapes keep the same node, and so know the line of a gradient.
        blames = [self._suspects[id(x)][1:] for x in node.args if id(x) in self._suspects]
        for fault, is_nan in blames:
            if rules.leaves(fault.source, node):
                raise fault.error(is_nan)
        for y in filter(rules.is_inexact, node.outputs if blames or rules.computes(node) else ()):
            if not _is_finite(y):
                given = next((x for x in rules.operands(node) if not _is_finite(x)), y)
                fault = rules.Fault(node.type, given.spec, user_source(), given is not y)
                self._suspect(y, *blames[0] if blames else (fault, bool(silence().run(np.isnan, given._array).any())))

    def _suspect(self, y: Tensor, fault: Any, is_nan: bool) -> None:
        """Only when the user's call returns does it show whether this is its result. A profile hook sees that."""
        if sys.getprofile() not in (None, self._on_event):
            raise fault.error(is_nan)
        frame = sys._getframe()
        while frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(PACKAGE):
            frame = frame.f_back
        self._suspects[id(y)] = y, fault, is_nan
        self._calls.add(frame)
        sys.setprofile(self._on_event)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and frame in self._calls:
            self._calls.remove(frame)
            results = nest.flatten(result, expand_composites=True)
            found = [self._suspects[id(y)] for y in results if id(y) in self._suspects]
            if found or not self._calls:
                self._calls.clear()
                self._suspects.clear()
                sys.setprofile(None)
            for _, fault, is_nan in found:
                raise fault.error(is_nan)


def _is_finite(x: Tensor) -> bool:
    return bool(silence().run(np.isfinite, x._array).all())


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """Makes ops, gradients and compiled functions raise InvalidArgumentError at the first NaN or infinity.

    It holds for this thread, and slows it down. The error names one line, so the two limits are only hints.
    """
    disable_check_numerics()
    state.recorders += (Checker(),)


def disable_check_numerics() -> None:
    """Undoes `enable_check_numerics`."""
    if state.builder is not None:
        raise RuntimeError("Switch the checks for NaN on and off outside any tf.function. They apply when it runs.")
    state.recorders = tuple(recorder for recorder in state.recorders if not isinstance(recorder, Checker))
