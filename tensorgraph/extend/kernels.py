"""Registering other kernels for an op."""

import functools
import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from tensorgraph.extend.ops import CustomOp
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.kernels import loader, plugins, registry
from tensorgraph.kernels.cpu.target import host
from tensorgraph.kernels.implementations import Definition
from tensorgraph.kernels.replacing import NAMES


def register_kernel(
    op: str | CustomOp,
    function: Any = None,
    *,
    name: str | None = None,
    priority: float = 1,
    device: str = "CPU",
    dtypes: Any = None,
    cpu_features: str | Iterable[str] = (),
    requires: str | Iterable[str] = (),
    check: Callable[..., Any] | None = None,
) -> Any:
    """Offers a kernel for "matmul", "conv2d" and the like, or for a custom op. Without `function` it is a decorator.

    A call gets the compatible kernel of the highest `priority`, where the op's own has 0. A kernel is compatible if
    the operands have `dtypes`, the processor has `cpu_features`, the packages in `requires` are installed, and
    `check` accepts the operands' TensorSpecs. It takes the place of an earlier one with the same name and device.
    """
    key, features = _key(op), _listed(cpu_features)
    if device not in ("CPU", "GPU"):
        raise ValueError(f'A kernel is for the device "CPU" or "GPU", not {device!r}.')
    if not isinstance(priority, Real) or math.isnan(priority):
        raise TypeError(f"A priority must be a number, not {priority!r}.")
    if check is not None and not callable(check):
        raise TypeError(f"`check` must be a function of the operands' TensorSpecs, not {check!r}.")
    allowed = None if dtypes is None else list(map(as_dtype, _listed(dtypes)))
    problems = [f"the processor lacks {feature}" for feature in features if not host().has(feature.lower())]
    problems += filter(None, map(plugins.unmet, _listed(requires)))

    def register(function: Any) -> Any:
        called = name or getattr(function, "__name__", "kernel")
        if (definition := Definition(called, function)).in_c and allowed is None:
            raise TypeError(f"Give `dtypes` for {called}, since a C function cannot tell what it points to.")
        frozen = functools.cache(definition.current)
        kernel = registry.Kernel(called, frozen, device, priority, allowed, check, next(iter(problems), None))
        with loader.lock:
            registry.KERNELS[key, device, called] = kernel
            registry.changed()
        return function

    return register if function is None else register(function)


def remove_kernel(op: str | CustomOp, name: str) -> None:
    """Takes back the kernels of this name. Functions that are compiled already choose again at their next call."""
    plugins.load()
    with loader.lock:
        keys = [key for key in registry.KERNELS if key[0] == _key(op)]
        if name not in (names := [key[2] for key in keys]):
            raise ValueError(f"{getattr(op, 'name', op)} has no kernel called {name!r}. It has: {names}.")
        for key in (key for key in keys if key[2] == name):
            del registry.KERNELS[key]
        registry.changed()


def _key(op: Any) -> Any:
    if isinstance(op, CustomOp) or (isinstance(op, str) and op in NAMES):
        return op
    raise ValueError(
        f"A kernel is for a custom op, as `get_op` gives it, or for one of {', '.join(NAMES)}; not {op!r}."
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | type) else [value]
