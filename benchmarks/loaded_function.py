"""Times functions beside their copies that were saved and loaded again, in one run.

    python benchmarks/loaded_function.py

The two take turns, and each figure is the least mean time of a round of calls.
"""

import argparse
import tempfile
import time

import numpy as np

import tensorgraph as tf

TARGET = 1.1
rng = np.random.default_rng(0)


def floats(*shape):
    return (rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype("float32")


def tiny():
    return [tf.Variable(floats(4))], lambda ws, x: x * ws[0] + 1, floats(1, 4)


def perceptron():
    def apply(ws, x):
        for w, b in zip(ws[::2], ws[1::2]):
            x = tf.nn.gelu(x @ w + b)
        return tf.nn.softmax(x)

    shapes = [(784, 256), (256,), (256, 256), (256,), (256, 10), (10,)]
    return [tf.Variable(floats(*shape)) for shape in shapes], apply, floats(128, 784)


def convolutions():
    def apply(ws, x):
        for w in ws:
            x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, w, 1, "SAME")), 2, 2, "VALID")
        return tf.reduce_mean(x, [1, 2])

    return [tf.Variable(floats(3, 3, *sizes)) for sizes in [(3, 16), (16, 32)]], apply, floats(16, 32, 32, 3)


def attention():
    def apply(ws, x):
        q, k, v = (tf.einsum("btd,dhe->bhte", x, w) for w in ws)
        y = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 4) @ v
        mean, variance = tf.nn.moments(y, [-1], keepdims=True)
        return (y - mean) * tf.math.rsqrt(variance + 1e-5)

    return [tf.Variable(floats(64, 4, 16)) for _ in "qkv"], apply, floats(8, 64, 64)


def recurrent():
    def apply(ws, x):
        steps = tf.transpose(x, [1, 0, 2])
        return tf.scan(lambda h, row: tf.tanh(h @ ws[0] + row), steps, steps[0])

    return [tf.Variable(floats(64, 64))], apply, floats(16, 100, 64)


def training(model):
    def make():
        weights, forward, x = model()

        def step(ws, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(forward(ws, x) ** 2)
            for w, gradient in zip(ws, tape.gradient(loss, ws)):
                w.assign_sub(1e-3 * gradient)
            return loss

        return weights, step, x

    return make


MODELS = {model.__name__: model for model in (tiny, perceptron, convolutions, attention, recurrent)}
MODELS |= {f"{model.__name__}, training": training(model) for model in (perceptron, convolutions, recurrent)}


def seconds(function, x, calls):
    start = time.perf_counter()
    for _ in range(calls):
        function(x)
    return (time.perf_counter() - start) / calls


def measure(make, rounds):
    root = tf.Module()
    root.weights, apply, x = make()
    root.run = tf.function(lambda x: apply(root.weights, x), [tf.TensorSpec([None, *x.shape[1:]])])
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(root, folder)
        loaded = tf.saved_model.load(folder)
    functions, x = [root.run, loaded.run], tf.constant(x)
    for _ in range(3):
        np.testing.assert_allclose(*[function(x) for function in functions], rtol=1e-4, atol=1e-5)
    calls = max(1, int(0.02 / seconds(root.run, x, 5)))
    return np.min([[seconds(function, x, calls) for function in functions] for _ in range(rounds)], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50)
    rounds = parser.parse_args().rounds
    print(f"{'':24}{'original, us':>14}{'loaded, us':>14}{'ratio':>8}   (the target is at most {TARGET})")
    for name, make in MODELS.items():
        original, loaded = measure(make, rounds)
        print(f"{name:24}{original * 1e6:14.1f}{loaded * 1e6:14.1f}{loaded / original:8.2f}", flush=True)


if __name__ == "__main__":
    main()
