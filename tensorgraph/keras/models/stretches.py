"""Many training steps in one compiled call, which also gathers their batches from the arrays.

`fit` goes this way when nobody listens between batches. Python then costs nothing for each step, and a batch is
copied once. The steps, and their results, are the same as they would be one by one.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras.models.feeding import Arrays

each = tf.nest.map_structure
_SECONDS = 0.05  # For one call, so that a progress bar moves.


def run_stretch(step: Any, data: Any, order: Any, size: int, start: Any, stop: Any, logs: Any) -> Any:
    rows = tf.reshape(order, [-1, size])

    def body(k: Any, logs: Any) -> Any:
        return k + 1, step(each(lambda x: tf.gather(x, rows[k]), data))

    return tf.while_loop(lambda k, logs: k < stop, body, (start, logs))[1]


def _can_share(x: Any) -> bool:
    return x is not None and x.dtype.kind in "biuf" and x.dtype.isnative and x.flags.carray


def stretches(steps: Any, arrays: Arrays) -> Iterator[tuple[int, Any, Any]] | None:
    """For one epoch: how many steps a call makes, its function and its arguments. None if it cannot be done so."""
    size, whole = arrays.size, arrays.count // arrays.size
    if whole < 2 or tf.config.list_logical_devices("GPU") or not all(map(_can_share, tf.nest.flatten(arrays.data))):
        return None
    specs = each(lambda x: tf.TensorSpec([size, *x.shape[1:]], x.dtype), arrays.data)
    results = steps.train.get_concrete_function(specs).structured_outputs
    if not all(tf.is_tensor(y) and y.shape.is_fully_defined() for y in tf.nest.flatten(results)):
        return None
    data, logs = (
        each(tf.experimental.dlpack.from_dlpack, arrays.data),
        each(lambda y: tf.zeros(y.shape, y.dtype), results),
    )

    def calls() -> Iterator[tuple[int, Any, Any]]:
        order = arrays.order()
        rows, done = tf.constant(order[: whole * size]), 0
        while done < whole:
            count, began = min(steps.pace, whole - done), time.perf_counter()
            yield count, steps.train_many, (data, rows, size, np.array(done), np.array(done + count), logs)
            steps.pace, done = 1 + int(count * _SECONDS / (time.perf_counter() - began + 1e-9)), done + count
        if whole * size < arrays.count:
            yield 1, steps.train, (arrays.batch(order[whole * size :]),)

    return calls()
