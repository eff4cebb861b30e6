"""The model, its optimizer and its training loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

import tensorgraph as tf
from tensorgraph.demo.mnist import Digits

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


class Adam:
    """Kingma and Ba's optimizer."""

    def __init__(self, variables: Sequence[tf.Variable], rate: float = 0.001) -> None:
        self.variables, self.rate, self.steps = variables, rate, tf.Variable(0.0)
        self.moments = [(tf.Variable(tf.zeros_like(v)), tf.Variable(tf.zeros_like(v))) for v in variables]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        t = self.steps.assign_add(1.0)
        for variable, g, (mean, square) in zip(self.variables, gradients, self.moments):
            mean.assign(0.9 * mean + 0.1 * g)
            square.assign(0.999 * square + 0.001 * g * g)
            variable.assign_sub(self.rate / (1 - 0.9**t) * mean / (tf.sqrt(square / (1 - 0.999**t)) + 1e-8))


def _scaled(pixels: np.ndarray) -> tf.Tensor:
    return tf.constant(pixels[..., None] / np.float32(255))


def train(model: LeNet, digits: Digits, epochs: int) -> None:
    adam = Adam(model.trainable_variables)

    @tf.function
    def step(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images)))
        adam.apply(tape.gradient(loss, adam.variables))
        return loss

    count = len(digits.labels)
    steps = math.ceil(count / BATCH)
    with tqdm(total=epochs * steps, unit="step") as bar:
        for epoch in range(epochs):
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            # The last batch is filled up from the first, so that one compiled program serves them all.
            batches = np.resize(tf.random.shuffle(tf.range(count)).numpy(), (steps, BATCH))
            shifts = tf.random.uniform([steps, 2], -1, 2, tf.int32).numpy()  # Up to a pixel, for variety.
            for batch, shift in zip(batches, shifts):
                images = _scaled(np.roll(digits.images[batch], shift, (1, 2)))
                loss = step(images, tf.constant(digits.labels[batch], tf.int32))
                bar.set_postfix_str(f"loss={loss:.4f}", refresh=False)
                bar.update()


def accuracy(serve: Callable[..., Any], digits: Digits) -> float:
    """The share of the digits that a serving signature gets right."""
    batches = (digits.images[start : start + TEST_BATCH] for start in range(0, len(digits.images), TEST_BATCH))
    logits = np.concatenate([serve(images=_scaled(batch))["logits"] for batch in batches])
    return float(np.mean(logits.argmax(1) == digits.labels))
