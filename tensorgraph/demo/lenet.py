"""The model, and how it is trained."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.demo.mnist import Digits
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions

BATCH, TEST_BATCH = 128, 500


class LeNet(tf.Module):
    """Two convolutions and two dense layers, from images [n, 28, 28, 1] in [0, 1] to ten logits each."""

    def __init__(self) -> None:
        super().__init__()
        shapes = [(5, 5, 1, 16), (5, 5, 16, 16), (4 * 4 * 16, 50), (50, 10)]
        self.kernels = [
            tf.Variable(tf.random.normal(shape, stddev=0.5 / math.prod(shape[:-1]) ** 0.5), name="kernel")
            for shape in shapes
        ]
        self.biases = [tf.Variable(tf.zeros(shape[-1:]), name="bias") for shape in shapes]

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        x = (images - 0.13) / 0.31  # The mean and the standard deviation of MNIST's pixels.
        for kernel, bias in zip(self.kernels[:2], self.biases[:2]):
            x = tf.nn.relu(tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 1, "VALID") + bias, 2, 2, "VALID"))
        x = tf.nn.relu(tf.reshape(x, [-1, 4 * 4 * 16]) @ self.kernels[2] + self.biases[2])
        return x @ self.kernels[3] + self.biases[3]

    @tf.function(input_signature=[tf.TensorSpec([None, 28, 28, 1], tf.float32, "images")])
    def serve(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": self(images)}


def _scaled(pixels: np.ndarray) -> tf.Tensor:
    return tf.constant(pixels[..., None] / np.float32(255))


@dataclass
class Batches:
    """Each pass has a new order, and moves each batch by up to a pixel, for variety."""

    digits: Digits

    def __len__(self) -> int:
        return math.ceil(len(self.digits.labels) / BATCH)

    def __iter__(self) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        images, labels = self.digits
        # The last batch is filled up from the first, so that one compiled program serves them all.
        batches = np.resize(tf.random.shuffle(tf.range(len(labels))).numpy(), (len(self), BATCH))
        for batch, shift in zip(batches, tf.random.uniform([len(self), 2], -1, 2, tf.int32).numpy()):
            yield _scaled(np.roll(images[batch], shift, (1, 2))), tf.constant(labels[batch], tf.int32)


def train(model: LeNet, digits: Digits, epochs: int) -> None:
    updater = StandardUpdater(Batches(digits), tf.optimizers.Adam(), Classifier(model, accfun=None))
    trainer = Trainer(updater, (epochs, "epoch"), out=None)
    trainer.extend(extensions.ProgressBar(update_interval=10, out=sys.stderr))
    trainer.run()


def accuracy(serve: Callable[..., Any], digits: Digits) -> float:
    """The share of the digits that a serving signature gets right."""
    batches = (digits.images[start : start + TEST_BATCH] for start in range(0, len(digits.images), TEST_BATCH))
    logits = np.concatenate([serve(images=_scaled(batch))["logits"] for batch in batches])
    return float(np.mean(logits.argmax(1) == digits.labels))
