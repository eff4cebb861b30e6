"""What the Trainer adds to a bare compiled step.

    python benchmarks/trainer.py

The bare loop is a `for` over the same Dataset around a `tf.function` that returns the loss and the accuracy. The
Trainer has a LogReport, a PrintReport and a ProgressBar. They take turns by epochs, from the same weights, and must
end with the same weights. The first epoch compiles, and is left out of the medians.
"""

import argparse
import io
import statistics
import tempfile
import time

import numpy as np

import tensorgraph as tf
from tensorgraph.parametric import ParameterDirectory, affine, convolution, max_pooling
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions

TARGET = 0.10


def mlp(*widths):
    def network(x, params):
        for k, width in enumerate(widths):
            x = tf.nn.relu(affine(x, width, params[k]))
        return affine(x, 10, params["out"])

    return network


def lenet(x, params):
    for name in ("conv1", "conv2"):
        x = tf.nn.relu(max_pooling(convolution(x, 16, (5, 5), params[name]), (2, 2)))
    return mlp(50)(x, params)


MODELS = {"LeNet": lenet, "784-1000-1000-10": mlp(1000, 1000), "784-100-10": mlp(100)}


def compare(network, dataset, epochs, clock):
    """The seconds of each bare epoch, and of each of the Trainer's."""
    bare, trained, optimizer = ParameterDirectory(), ParameterDirectory(), tf.optimizers.Adam()
    for params in (bare, trained):
        tf.random.set_seed(0)
        network(next(iter(dataset))[0], params)

    @tf.function
    def step(x, t):
        with tf.GradientTape() as tape:
            y = network(x, bare)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(t, y))
        optimizer.apply_gradients(zip(tape.gradient(loss, bare.trainable_variables), bare.trainable_variables))
        return loss, tf.reduce_mean(tf.cast(tf.argmax(y, -1) == t, tf.float32))

    marks = [clock()]

    def bare_epoch(_):
        marks.append(clock())
        for x, t in dataset:
            step(x, t)
        marks.append(clock())

    with tempfile.TemporaryDirectory() as out:
        updater = StandardUpdater(dataset, tf.optimizers.Adam(), Classifier(lambda x: network(x, trained)))
        trainer = Trainer(updater, (epochs + 1, "epoch"), out)
        trainer.extend(extensions.LogReport())
        trainer.extend(extensions.PrintReport(["epoch", "main/loss", "main/accuracy"], out=io.StringIO()))
        trainer.extend(extensions.ProgressBar(out=io.StringIO()))
        trainer.extend(bare_epoch, trigger=(1, "epoch"), priority=0)
        trainer.run()
    for path, variable in bare.get_parameters().items():
        np.testing.assert_allclose(trained[path], variable, rtol=1e-3, atol=1e-4)
    spans = np.diff(marks)
    return spans[3::2], spans[2::2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=7)
    parser.add_argument("--steps", type=int, default=300, help="batches of 100 in an epoch")
    parser.add_argument("--cpu-time", action="store_true", help="one thread, timed by its CPU time: for a busy machine")
    args = parser.parse_args()
    if args.cpu_time:
        tf.config.threading.set_intra_op_parallelism_threads(1)
    rng, count = np.random.default_rng(0), 100 * args.steps
    rows = rng.random((count, 1, 28, 28), np.float32), rng.integers(10, size=count)
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(100)
    print(f"| Model | Bare step (us) | Trainer (us) | Added (target: under {TARGET:.0%}) |\n| --- | --- | --- | --- |")
    for name, network in MODELS.items():
        bare, trainer = compare(network, dataset, args.epochs, time.thread_time if args.cpu_time else time.perf_counter)
        times = " | ".join(f"{statistics.median(each) / args.steps * 1e6:.0f}" for each in (bare, trainer))
        print(f"| {name} | {times} | {statistics.median(trainer / bare) - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
