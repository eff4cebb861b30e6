"""Moving averages of variables."""

from collections.abc import Iterable
from typing import Any

from tensorgraph.eager.variable import Variable
from tensorgraph.graph.dtypes import float32
from tensorgraph.graph.tensor import Reference
from tensorgraph.ops.casts import cast
from tensorgraph.primitives import elementwise as ew


class ExponentialMovingAverage:
    """Keeps a variable that trails each of some others. With `num_updates`, it follows faster at first."""

    def __init__(
        self, decay: Any, num_updates: Any = None, zero_debias: bool = False, name: str = "ExponentialMovingAverage"
    ) -> None:
        if zero_debias:
            raise NotImplementedError("zero_debias is for averages of tensors, and only variables have them.")
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._averages: dict[Reference, Variable] = {}

    def apply(self, var_list: Iterable[Variable]) -> None:
        """Moves each average toward its variable. A new average starts at the variable's value."""
        variables = {}
        for variable in var_list:
            if not isinstance(variable, Variable) or not variable.dtype.is_floating:
                raise TypeError(f"Only float variables have moving averages, but got {variable!r}.")
            variables[variable.ref()] = variable
        decay = cast(self._decay, float32)
        if self._num_updates is not None:
            count = cast(self._num_updates, float32)
            decay = ew.minimum(decay, (1 + count) / (10 + count))
        for key, variable in variables.items():
            if key not in self._averages:
                name = f"{variable.name.partition(':')[0]}/{self.name}"
                self._averages[key] = Variable(variable, trainable=False, name=name)
            average = self._averages[key]
            average.assign_sub((average - variable) * cast(1 - decay, variable.dtype))

    def average(self, var: Variable) -> Variable | None:
        """The average of a variable that `apply` was given, or None."""
        return self._averages.get(var.ref())
