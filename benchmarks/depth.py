"""How the first call grows with the graph: tracing and compiling 200 and 2,000 dense layers, with an empty cache.

Numba's import and the run time's own compile are left out, since they would flatter the deeper model.
"""

import tempfile
import time

import numpy as np
from rows import agree, apart, arguments

import tensorgraph as tf

WIDTH = 32


def first_call(kind, layers):
    rng = np.random.default_rng(0)
    weights = [tf.Variable(np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0], dtype=tf.float32) for _ in range(layers)]
    biases, x = [tf.Variable(tf.zeros([WIDTH])) for _ in weights], tf.random.stateless_normal([16, WIDTH], [1, 2])

    def forward(x):
        for w, b in zip(weights, biases):
            x = tf.tanh(x @ w + b)
        return tf.reduce_sum(x * x)

    def step(x):
        with tf.GradientTape() as tape:
            loss = forward(x)
        for variable, gradient in zip(weights + biases, tape.gradient(loss, weights + biases)):
            variable.assign_sub(1e-6 * gradient)
        return loss

    tf.function(lambda x: x + 1)(x)
    expected, function, start = forward(x), tf.function(step if kind == "step" else forward), time.perf_counter()
    loss = function(x)
    seconds = time.perf_counter() - start
    agree(expected, loss)
    assert kind == "forward" or forward(x) < expected
    return seconds


if __name__ == "__main__":
    print(f"{'':10}{'200 layers':>12}{'2,000 layers':>14}{'a layer, of 200':>18}{'of 2,000':>10}")
    for kind in arguments(__doc__, "forward,step").only:
        times = []
        for layers in (200, 2000):
            with tempfile.TemporaryDirectory() as cache:
                times.append(apart(first_call, kind, layers, TENSORGRAPH_CACHE_DIR=cache))
        few, many = times
        print(f"{kind:10}{few:10.2f} s{many:12.2f} s{few / 0.2:15.1f} ms{many / 2:7.1f} ms", flush=True)
