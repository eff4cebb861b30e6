"""A model with four independent branches, under the sequential scheduler and the parallel one."""

import time

import numpy as np

import tensorgraph as tf

SIZES = [(1, 128, 16), (8, 64, 16), (16, 64, 8), (16, 64, 16), (32, 64, 8), (32, 128, 8)]  # Batch, width, layers.


def model(width, layers):
    branches = [[tf.Variable(tf.random.normal([width, width]) / width**0.5) for _ in range(layers)] for _ in range(4)]

    def branch(x, weights):
        for w in weights:
            x = tf.tanh(x @ w)
        return x

    return tf.function(lambda x: tf.add_n([branch(x, weights) for weights in branches]))


def microseconds(function, x, calls=500):
    function(x)
    start = time.perf_counter()
    for _ in range(calls):
        function(x)
    return (time.perf_counter() - start) / calls * 1e6


def main():
    print(f"{'batch x width, layers':24}{'sequential, us':>16}{'parallel, us':>14}{'ratio':>8}")
    for batch, width, layers in SIZES:
        function, x = model(width, layers), tf.random.normal([batch, width])
        times, results = {"sequential": [], "parallel": []}, {}
        for name in [*times] * 9:  # They take turns, so that both meet the same noise.
            tf.config.threading.set_scheduler(name)
            times[name].append(microseconds(function, x))
            results[name] = function(x).numpy()
        np.testing.assert_array_equal(*results.values())
        one, other = map(np.median, times.values())
        print(f"{f'{batch} x {width}, {layers}':24}{one:16.1f}{other:14.1f}{one / other:7.2f}x")


if __name__ == "__main__":
    main()
