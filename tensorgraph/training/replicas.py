"""One step on a global batch, under a distribution strategy. The Trainer and `fit` both go this way."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorgraph as tf

_share = contextvars.ContextVar[Any]("share")


class Parts(NamedTuple):
    """A batch of a distributed dataset, which is divided already."""

    batch: Any


def on_replicas(strategy: Any, step: Callable[[Any], Any], batch: Any, role: str) -> Any:
    """Calls `step` in each replica, on its rows of the batch."""

    def in_replica(batch: Any) -> Any:
        context: Any = tf.distribute.get_replica_context()
        if isinstance(batch, Parts):
            part, total = batch.batch, context.all_reduce("SUM", rows(batch.batch))
        else:
            total = rows(batch)
            size = -(-total // context.num_replicas_in_sync)
            own = slice(size * context.number, size * (context.number + 1))
            part = tf.nest.map_structure(lambda x: x[own] if getattr(x, "ndim", 0) else x, batch)
        token = _share.set(tf.math.divide_no_nan(tf.cast(rows(part), tf.float64), tf.cast(total, tf.float64)))
        try:
            return step(part)
        finally:
            _share.reset(token)

    return strategy._run(in_replica, (batch,), role=role)


def rows(batch: Any) -> Any:
    """How many examples it has: an int if the trace knows."""
    first = next((x for x in tf.nest.flatten(batch) if getattr(x, "ndim", 0)), None)
    if first is None:
        raise ValueError("Under a strategy, a batch needs a tensor whose first axis can be divided among the replicas.")
    return tf.shape(first)[0] if first.shape[0] is None else first.shape[0]


def share(dtype: Any, default: float | None = None) -> Any:
    """The part of the global batch that this replica has. In a user's own loop it is `default`, or an equal one."""
    return tf.cast(_share.get(default or 1 / tf.distribute.get_strategy().num_replicas_in_sync), dtype)


def weighted(mean: Any) -> Any:
    """What a mean over this replica's rows adds to that over all. Without rows it is NaN, and adds nothing."""
    return tf.where(share(mean.dtype) > 0, mean * share(mean.dtype), 0)


def is_shared() -> bool:
    """Whether losses here are a replica's share of the loss, so that the sum of their gradients is the whole."""
    context = tf.distribute.get_replica_context()
    return context is not None and context._replicas() > 1


def unshared() -> contextlib.AbstractContextManager[None]:
    """A block whose losses are plain means. It goes around what is to be weighted later, which must happen once."""
    return tf.distribute.get_replica_context()._unshared() if is_shared() else contextlib.nullcontext()  # type: ignore[union-attr]


def total(count: Any) -> Any:
    """How many things all the replicas have, if this one has `count`."""
    return tf.distribute.get_replica_context()._total(count)  # type: ignore[union-attr]


def unweighted(loss: Any) -> Any:
    """A loss as it would be if this replica's rows were the whole batch."""
    is_a_share = is_shared() and tf.is_tensor(loss) and not loss.shape.rank
    return tf.math.divide_no_nan(loss, share(loss.dtype)) if is_a_share else loss


def averaged(values: Any) -> Any:
    """Each scalar tensor of a structure becomes its mean over the replicas, which count by their rows."""
    leaves, context = tf.nest.flatten(values), tf.distribute.get_replica_context()
    scalars = {k: x for k, x in enumerate(leaves) if tf.is_tensor(x) and x.ndim == 0 and x.dtype.is_floating}
    means = context.all_reduce("SUM", {k: weighted(tf.cast(x, tf.float64)) for k, x in scalars.items()})  # type: ignore[union-attr]
    return tf.nest.pack_sequence_as(
        values, [tf.cast(means[k], x.dtype) if k in means else x for k, x in enumerate(leaves)]
    )


def is_divided(data: Any) -> bool:
    return isinstance(data, tf.distribute.DistributedDataset)


def prepared(strategy: Any, data: Any) -> Any:
    """The data in the same order on all workers, or else as a distributed dataset if each of them has its own."""
    return strategy._prepared(data) if strategy and isinstance(data, tf.data.Dataset) and not is_divided(data) else data
