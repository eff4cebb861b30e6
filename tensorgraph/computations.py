"""What Keras layers and parametric functions both compute: normalizations, recurrent steps and the scan over time.

These are functions of tensors and variables. Who owns the variables is the caller's business.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorgraph as tf

Activation = Callable[[Any], Any]


def sizes(x: Any) -> list[Any]:
    """The shape, with an int for each size that is known and a scalar tensor for each that is not."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def with_rank(x: Any, rank: int) -> Any:
    """Appends axes of size 1, so that x broadcasts along the first axes of another tensor."""
    return tf.reshape(x, sizes(x) + [1] * (rank - len(x.shape)))


def moments(x: Any, axes: Sequence[int], mask: Any = None) -> tuple[Any, Any]:
    """The mean and the variance, with the axes kept. `mask` covers the first axes of x."""
    if mask is None:
        return tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.weighted_moments(x, axes, with_rank(mask, len(x.shape)), keepdims=True)


def normalize(x: Any, axes: Sequence[int], epsilon: float, gamma: Any = None, beta: Any = None) -> Any:
    """Brings x to mean 0 and variance 1 over `axes`. `gamma` and `beta` broadcast against it."""
    return standardize(x, *moments(x, axes), epsilon, gamma, beta)


def standardize(x: Any, mean: Any, variance: Any, epsilon: float, gamma: Any = None, beta: Any = None) -> Any:
    """Like `normalize`, by the given moments."""
    scale = tf.math.rsqrt(variance + epsilon)
    y = (x - mean) * (scale if gamma is None else scale * gamma)
    return y if beta is None else y + beta


def batch_normalize(
    x: Any,
    axes: Sequence[int],
    gamma: Any,
    beta: Any,
    moving_mean: Any,
    moving_variance: Any,
    momentum: float,
    epsilon: float,
    training: bool,
    mask: Any = None,
    synchronized: bool = False,
) -> Any:
    """Normalizes over `axes`: in training by the batch's moments, which the moving ones follow, else by those.

    The variables have an element for each position along the other axes, in any shape. Under a strategy each
    replica uses the moments of its own rows unless `synchronized`, and the moving ones follow their mean.
    """
    reduced = {axis % len(x.shape) for axis in axes}
    shape = [1 if axis in reduced else size for axis, size in enumerate(sizes(x))]
    gamma, beta, mean, variance = (
        None if v is None else tf.reshape(v, shape) for v in (gamma, beta, moving_mean, moving_variance)
    )
    if training:
        mean, variance = followed = moments(x, axes, mask)
        replica = tf.distribute.get_replica_context()
        if replica is not None and replica.num_replicas_in_sync > 1:
            followed = _over_replicas(replica, x, axes, mask, followed, synchronized, (moving_mean, moving_variance))
            mean, variance = followed if synchronized else (mean, variance)
        for moving, now in zip((moving_mean, moving_variance), followed):
            if replica is not None and moving.distribute_strategy is replica.strategy:
                moving = moving._local  # The replicas have met already.
            elif replica is not None and replica.index:
                continue
            moving.assign(moving * momentum + tf.reshape(now, moving.shape) * (1 - momentum))
    return standardize(x, mean, variance, epsilon, gamma, beta)


def _over_replicas(replica: Any, x: Any, axes: Any, mask: Any, own: Any, synchronized: bool, moving: Any) -> Any:
    """The means of the replicas' moments. With `synchronized`, the variance has that between them too."""
    if mask is None:
        count = tf.cast(tf.size(x) // tf.size(own[0]), x.dtype)
    else:
        count = tf.reduce_sum(tf.ones_like(x) * tf.cast(with_rank(mask, len(x.shape)), x.dtype), axes, keepdims=True)
    if not (synchronized or replica._all_get_here()):
        return [tf.where(count > 0, now, tf.reshape(old, tf.shape(now))) for now, old in zip(own, moving)]
    mean, variance = (tf.where(count > 0, moment, 0) for moment in own)
    total, means, variances = replica.all_reduce("SUM", [count, count * mean, count * variance])
    if synchronized:
        variances += replica.all_reduce("SUM", count * tf.square(mean - means / total))
    return means / total, variances / total


# A step takes its input already multiplied by the kernel, since one product for all of time is faster than many.
# `keep` is the recurrent dropout: factors for the state, where it meets the recurrent kernel.


def simple_step(projected: Any, h: Any, recurrent_kernel: Any, activation: Activation, keep: Any = None) -> Any:
    return activation(projected + tf.matmul(_kept(h, keep), recurrent_kernel))


def lstm_step(
    projected: Any,
    h: Any,
    c: Any,
    recurrent_kernel: Any,
    activation: Activation,
    recurrent_activation: Activation,
    keep: Any = None,
) -> tuple[Any, Any]:
    """The next h and c. The gates are in the order input, forget, candidate, output."""
    i, f, g, o = tf.split(projected + tf.matmul(_kept(h, keep), recurrent_kernel), 4, axis=-1)
    c = recurrent_activation(f) * c + recurrent_activation(i) * activation(g)
    return recurrent_activation(o) * activation(c), c


def gru_step(
    projected: Any,
    h: Any,
    recurrent_kernel: Any,
    recurrent_bias: Any,
    activation: Activation,
    recurrent_activation: Activation,
    reset_after: bool,
    keep: Any = None,
) -> Any:
    """The next h. The gates are in the order update, reset, candidate. Only `reset_after` has a recurrent bias."""
    (z, r, candidate), past, units = tf.split(projected, 3, axis=-1), _kept(h, keep), h.shape[-1]
    if reset_after:
        recurrent = tf.matmul(past, recurrent_kernel)
        hz, hr, remembered = tf.split(recurrent if recurrent_bias is None else recurrent + recurrent_bias, 3, axis=-1)
        remembered = recurrent_activation(r + hr) * remembered
    else:
        hz, hr = tf.split(tf.matmul(past, recurrent_kernel[:, : 2 * units]), 2, axis=-1)
        remembered = tf.matmul(recurrent_activation(r + hr) * past, recurrent_kernel[:, 2 * units :])
    update = recurrent_activation(z + hz)
    return update * h + (1 - update) * activation(candidate + remembered)


def _kept(h: Any, keep: Any) -> Any:
    return h if keep is None else h * keep


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    states: Any,
    mask: Any = None,
    reverse: bool = False,
    unroll: bool = False,
    sequences: bool = True,
) -> tuple[Any, Any, Any]:
    """Runs `output, states = step(x, states)` along the first axis. Returns all outputs, the last, and the states.

    Where `mask` [time, batch] is false, a row keeps its states and repeats its previous output, at first zeros.
    The outputs are in the order of the inputs, also with `reverse`; without `sequences` they are None.
    All but the mask may be structures.
    """
    each = tf.nest.map_structure
    count = sizes(tf.nest.flatten(inputs)[0])[0]
    # Only the shapes of this step are used, so a compiled program leaves it out.
    last = each(tf.zeros_like, step(each(lambda x: tf.zeros(sizes(x)[1:], x.dtype), inputs), states)[0])
    outputs = each(lambda y: tf.TensorArray(y.dtype, count, element_shape=y.shape), last) if sequences else []

    def body(k: Any, outputs: Any, *before: Any) -> tuple[Any, ...]:
        t = count - 1 - k if reverse else k
        after = tf.nest.pack_sequence_as(before, tf.nest.flatten(step(each(lambda x: x[t], inputs), before[1])))
        if mask is not None:
            after = each(lambda new, old: tf.where(with_rank(mask[t], len(new.shape)), new, old), after, before)
        return k + 1, each(lambda array, y: array.write(t, y), outputs, after[0]) if sequences else [], *after

    carried = (0, outputs, last, states)
    if unroll or tf.executing_eagerly():
        if tf.is_symbolic_tensor(count):
            raise ValueError("unroll=True needs a number of time steps that is known when tracing.")
        for _ in range(count):
            carried = body(*carried)
    else:
        carried = tf.while_loop(lambda k, *_: k < count, body, carried)
    return each(lambda array: array.stack(), carried[1]) if sequences else None, carried[2], carried[3]
