"""Times Keras's `fit` in tensorgraph and on TensorFlow, and against the bare compiled step, in one run.

    python benchmarks/fit.py --peers-python /path/to/python

Each library runs the same program in a process of its own, from the same weights and on the same random data.
A figure is the time for one batch in the fastest epoch after the first, which compiles. The bare step is
`model.train_function` called in a loop on batches that are tensors already; its epochs alternate with `fit`'s.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time

import numpy as np


def lenet(layers):
    pool = layers.MaxPooling2D
    convolutions = [layers.Conv2D(16, 5, activation="relu"), pool(), layers.Conv2D(16, 5, activation="relu"), pool()]
    return (64, 28, 28, 1), [*convolutions, layers.Flatten(), layers.Dense(50, "relu")]


def lstm(layers):
    return (32, 50, 32), [layers.LSTM(128)]


def mlp(layers):
    return (100, 784), [layers.Dense(1000, "relu"), layers.Dense(1000, "relu")]


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(tf, network, batches, epochs):
    keras, random = tf.keras, np.random.default_rng(0)
    (size, *shape), layers = network(keras.layers)
    model = keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(10, "softmax")])
    model.set_weights([random.normal(0, 0.05, w.shape) for w in model.weights])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    x, y = random.random((batches * size, *shape), "float32"), random.integers(10, size=batches * size)
    result = {"loss": model.fit(x, y, size, shuffle=False, verbose=0).history["loss"][0], "fit": [], "bare": []}
    ready = [(tf.constant(x[k : k + size]), tf.constant(y[k : k + size])) for k in range(0, len(x), size)]

    class Clock(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.start = time.perf_counter()

        def on_epoch_end(self, epoch, logs=None):
            result["fit"].append((time.perf_counter() - self.start) / batches)
            if tf.__name__ == "tensorgraph":
                result["bare"].append(timed(lambda: list(map(model.train_function, ready))) / batches)

    model.fit(x, y, size, epochs, verbose=0, callbacks=[Clock()])
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has TensorFlow")
    parser.add_argument("--batches", type=int, default=100, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--library", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.library:
        tf = importlib.import_module(args.library)
        return print(json.dumps({f.__name__: measure(tf, f, args.batches, args.epochs) for f in (lenet, lstm, mlp)}))

    def run(python, library):
        command = [python, __file__, f"--library={library}", f"--batches={args.batches}", f"--epochs={args.epochs}"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])

    ours, theirs = run(sys.executable, "tensorgraph"), run(args.peers_python, "tensorflow")
    print(f"{'ms a batch':10}{'bare step':>11}{'fit':>9}{'overhead':>10}{'Keras':>9}{'speed-up':>10}")
    for name in ours:
        np.testing.assert_allclose(ours[name]["loss"], theirs[name]["loss"], rtol=2e-3)
        bare, fit, peer = (1e3 * min(times) for times in (ours[name]["bare"], ours[name]["fit"], theirs[name]["fit"]))
        print(f"{name:10}{bare:11.3f}{fit:9.3f}{fit / bare - 1:10.1%}{peer:9.3f}{peer / fit:9.1f}x")


if __name__ == "__main__":
    main()
