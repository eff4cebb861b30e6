"""Normalizations. Their parameters have the rank of the input, with size 1 along the axes that share them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.computations import batch_normalize, moments, normalize, sizes
from tensorgraph.parametric.directory import Parameters, Place

Axes = int | Sequence[int]
Initializers = Mapping[str, Any] | None
_STARTS = {"beta": 0, "gamma": 1, "mean": 0, "var": 1}


def _others(x: tf.Tensor, *axes: Axes) -> list[int]:
    named = [range(len(x.shape))[axis] for axis in np.hstack(axes)]
    return [axis for axis in range(len(x.shape)) if axis not in named]


def _parameters(get: Parameters, x: tf.Tensor, shared: list[int], given: Initializers, **wanted: bool) -> list[Any]:
    if unknown := (given or {}).keys() - wanted.keys():
        raise ValueError(f"param_init has the keys {list(wanted)}, but not {sorted(unknown)}.")
    shape, starts = [1 if axis in shared else size for axis, size in enumerate(x.shape)], {**_STARTS, **(given or {})}
    return [get(key, shape, starts[key], key in ("beta", "gamma")) if want else None for key, want in wanted.items()]


def batch_normalization(
    inp: Any,
    params: Place = None,
    axes: Axes = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-5,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> Any:
    """Normalizes each position along `axes`, with `beta`, `gamma`, and the running `mean` and `var`.

    With `batch_stat` it uses the moments of the batch, which the running ones follow. `output_stat` returns them too.
    """
    x = tf.convert_to_tensor(inp)
    get, over = Parameters(params, name, x.dtype, fix_parameters), _others(x, axes)
    beta, gamma, mean, var = _parameters(
        get, x, over, param_init, beta=not no_bias, gamma=not no_scale, mean=True, var=True
    )
    y = batch_normalize(x, over, gamma, beta, mean, var, decay_rate, eps, batch_stat)
    return (y, *(moments(x, over) if batch_stat else map(tf.identity, (mean, var)))) if output_stat else y


def layer_normalization(
    inp: Any,
    params: Place = None,
    batch_axis: Axes = 0,
    eps: float = 1e-5,
    *,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Normalizes each sample over all its axes, with a `beta` and a `gamma` for each element."""
    x = tf.convert_to_tensor(inp)
    get, over = Parameters(params, name, x.dtype, fix_parameters), _others(x, batch_axis)
    samples = [axis for axis in range(len(x.shape)) if axis not in over]
    beta, gamma = _parameters(get, x, samples, param_init, beta=not no_bias, gamma=not no_scale)
    return normalize(x, over, eps, gamma, beta)


def instance_normalization(
    inp: Any,
    params: Place = None,
    channel_axis: int = 1,
    batch_axis: Axes = 0,
    eps: float = 1e-5,
    *,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Normalizes each channel of each sample, with a `beta` and a `gamma` for each channel."""
    x = tf.convert_to_tensor(inp)
    get = Parameters(params, name, x.dtype, fix_parameters)
    beta, gamma = _parameters(get, x, _others(x, channel_axis), param_init, beta=not no_bias, gamma=not no_scale)
    return normalize(x, _others(x, channel_axis, batch_axis), eps, gamma, beta)


def group_normalization(
    inp: Any,
    num_groups: int,
    params: Place = None,
    channel_axis: int = 1,
    batch_axis: Axes = 0,
    eps: float = 1e-5,
    *,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Normalizes each group of channels of each sample, with a `beta` and a `gamma` for each channel."""
    x = tf.convert_to_tensor(inp)
    get, at = Parameters(params, name, x.dtype, fix_parameters), channel_axis % len(x.shape)
    if (x.shape[at] or 0) % num_groups:
        raise ValueError(f"{x.shape[at]} channels cannot be split into {num_groups} groups.")
    beta, gamma = _parameters(get, x, _others(x, at), param_init, beta=not no_bias, gamma=not no_scale)

    def grouped(t: Any) -> Any:
        return tf.reshape(t, [*sizes(t)[:at], num_groups, t.shape[at] // num_groups, *sizes(t)[at + 1 :]])

    over = [axis + (axis >= at) for axis in _others(x, batch_axis)]
    gamma, beta = (None if t is None else grouped(t) for t in (gamma, beta))
    return tf.reshape(normalize(grouped(x), over, eps, gamma, beta), sizes(x))
