"""The program that takes the batch size at run time, against the one for exactly that size, in microseconds.

The models are the yardstick's, written for any batch size. The two programs take turns, and the median round counts.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
from rows import agree, arguments

import tensorgraph as tf

sys.path.insert(0, str(Path(__file__).parent / "yardstick"))
import inputs


def mlp(p, x):
    return tf.nn.relu(tf.nn.relu(x @ p[0] + p[1]) @ p[2] + p[3]) @ p[4] + p[5]


def lenet(p, x):
    for w, b in (p[0:2], p[2:4]):
        x = tf.nn.relu(tf.nn.max_pool2d(tf.nn.conv2d(x, w, 1, "VALID") + b, 2, 2, "VALID"))
    return tf.nn.relu(tf.reshape(x, [-1, p[4].shape[0]]) @ p[4] + p[5]) @ p[6] + p[7]


def lstm(p, xs):
    h = c = tf.zeros([tf.shape(xs)[1], p[2].shape[0]])
    for x in xs:
        i, f, g, o = tf.split(x @ p[0] + p[1] + h @ p[2], 4, axis=1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
    return h @ p[3] + p[4]


def norm(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5)


def transformer(p, x):
    n, t, d = tf.shape(x)[0], *x.shape[1:]
    q, k, v = (
        tf.transpose(tf.reshape(part, [n, t, inputs.HEADS, d // inputs.HEADS]), [0, 2, 1, 3])
        for part in tf.split(norm(x) @ p[0] + p[1], 3, axis=-1)
    )
    weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * (d // inputs.HEADS) ** -0.5)
    x = x + tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), [n, t, d]) @ p[2] + p[3]
    x = x + tf.nn.gelu(norm(x) @ p[4] + p[5], approximate=True) @ p[6] + p[7]
    return tf.reduce_mean(x, 1) @ p[8] + p[9]


MODELS = {model.__name__: model for model in (mlp, lenet, lstm, transformer)}


def prepared(name, training, general):
    """A call, and its first result and what that left in the variables."""
    (x, y), parameters = inputs.make(f"{name}_step")
    p, axis = list(map(tf.Variable, parameters)), int(name == "lstm")

    def infer(x, y):
        return MODELS[name](p, x)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, infer(x, y)))
        for variable, gradient in zip(p, tape.gradient(loss, p)):
            variable.assign_sub(1e-3 * gradient)
        return loss

    specs = [tf.TensorSpec([*x.shape[:axis], None, *x.shape[axis + 1 :]]), tf.TensorSpec([None], tf.int32)]
    function = tf.function(step if training else infer, specs if general else None)
    if general:  # Another size comes first, so the size of the timed calls has been seen to vary.
        function(np.delete(x, 0, axis), y[1:])
        for variable, start in zip(p, parameters):
            variable.assign(start)
    x, y = tf.constant(x), tf.constant(y)
    return lambda: function(x, y), [function(x, y).numpy(), *(variable.numpy() for variable in p)]


def one_round(work, clock=time.perf_counter):
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 3 or time.perf_counter() < end:
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    names = arguments(__doc__, ",".join(MODELS)).only
    print(f"{'':24}{'specialised':>12}{'general':>12}{'ratio':>8}")
    for name in names:
        for training in (False, True):
            works, results = zip(*[prepared(name, training, general) for general in (False, True)])
            for pair in zip(*results):
                agree(*pair)
            exact, general = map(statistics.median, zip(*[list(map(one_round, works)) for _ in range(9)]))
            label = f"{name}, {'step' if training else 'inference'}"
            print(f"{label:24}{exact:12,.0f}{general:12,.0f}{general / exact:7.2f}x", flush=True)
