"""A plug-in for tensorgraph. Once it is installed, tensorgraph calls `register` by itself."""

import math

import tensorgraph as tf


def mish(x):
    return x * math.tanh(math.log1p(math.exp(min(x, 20))))


def mish_gradient(upstream, y, x):
    gate = tf.tanh(tf.nn.softplus(x))
    return upstream * (gate + x * tf.sigmoid(x) * (1 - gate * gate))


def tiny_matmul(a, b, out):
    """`out` starts as zeros."""
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


def is_tiny(a, b):
    """A size is None if it is known only at run time."""
    return all(size is not None and size <= 4 for size in (*a.shape, *b.shape))


def cheapest_first(tasks, threads):
    """Runs one task at a time: of those that are ready, the cheapest."""
    done = {}
    while len(done) < len(tasks):
        ready = [task for task in tasks if task not in done and all(other in done for other in task.after)]
        done[min(ready, key=lambda task: task.cost or 0)] = True
    return list(done)


def register():
    tf.extend.scalar_op(mish, name="example.mish", gradient=mish_gradient)
    tf.extend.register_kernel("matmul", tiny_matmul, priority=10, dtypes=[tf.float32, tf.float64], check=is_tiny)
    tf.extend.register_scheduler("cheapest_first", cheapest_first)
