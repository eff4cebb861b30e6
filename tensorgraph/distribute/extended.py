"""`strategy.extended`: what code that is written for `merge_call` uses, such as an optimizer of one's own."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from tensorgraph.distribute.values import regroup, select
from tensorgraph.distribute.variables import DistributedVariable
from tensorgraph.eager.devices import full_name
from tensorgraph.eager.replicas import is_chief
from tensorgraph.function.trace import converted


class StrategyExtended:
    """A result is the same for every replica, so `destinations` and `options` are only hints."""

    should_checkpoint = should_save_summary = property(lambda self: is_chief())

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The device of each replica of this process."""
        return tuple(map(full_name, self._strategy._names))

    parameter_devices = worker_devices

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or the mean over all replicas."""
        return self._strategy.reduce(reduce_op, value, None)

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Iterable[Any], options: Any = None) -> Any:
        """`reduce_to` for several values, which travel together."""
        return self._strategy.reduce(reduce_op, [value for value, _ in value_destination_pairs], None)

    def update(self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True) -> Any:
        """Calls `fn(copy, *args, **kwargs)` for each copy of a variable. A variable in `args` is its own copy too."""

        def own(x: Any, index: int) -> Any:
            return x.values[index] if isinstance(x, DistributedVariable) else select(x, index)

        results = []
        for k in range(len(var.values) if isinstance(var, DistributedVariable) else 1):
            with self._strategy._on_device(k):
                named = {name: own(x, k) for name, x in (kwargs or {}).items()}
                results.append(converted(fn)(*[own(x, k) for x in (var, *args)], **named))
        return regroup(results) if group else results

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether a variable is of the kind that this strategy's scope makes."""
        return v.distribute_strategy is (self._strategy if self._strategy._mirrors else None)

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose new variables have their copies beside those of the given one."""
        return self._strategy.scope()
