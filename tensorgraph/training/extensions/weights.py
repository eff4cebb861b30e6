"""Finding the weights that are trained, and stopping when they are no longer numbers."""

import math
from typing import Any

import tensorgraph as tf
from tensorgraph.training.extension import Extension
from tensorgraph.training.reporter import as_number, parts
from tensorgraph.training.trainer import Trainer


def weights(trainer: Trainer, target: Any = None) -> dict[str, tf.Variable]:
    """The trainable variables of `target`, or else of the updater, by name."""
    found: dict[str, Any] = {}
    for name, root in (getattr(trainer.updater, "_targets", {}) if target is None else {"main": target}).items():
        for path, part in parts(root, name):
            short = getattr(part, "path", path)  # Keras's own, which two layers may share.
            found[short if isinstance(short, str) and short not in found else path] = part
    if target is None and hasattr(trainer.updater, "_loose_variables"):
        found |= {name.removesuffix(":0"): v for name, v in trainer.updater._loose_variables().items()}
    return {name: v for name, v in found.items() if isinstance(v, tf.Variable) and v.trainable and v.dtype.is_floating}


class FailOnNonNumber(Extension):
    """Raises RuntimeError when a loss or a weight is NaN or infinite, before a snapshot can keep it."""

    def __init__(self) -> None:
        self._weights: dict[str, tf.Variable] = {}
        self._finite = tf.function(self._are_finite)

    def _are_finite(self) -> tf.Tensor:
        # Zero times a number is zero, and times anything else it is NaN.
        return tf.stack([tf.reduce_sum(variable * 0) == 0 for variable in self._weights.values()])

    def __call__(self, trainer: Trainer) -> None:
        losses = {key: as_number(value) or 0 for key, value in trainer.observation.items() if "loss" in key}
        bad = [key for key, loss in losses.items() if not math.isfinite(loss)]
        self._weights = self._weights or weights(trainer)
        if self._weights and not bad:
            bad = [name for name, finite in zip(self._weights, self._finite().numpy()) if not finite]
        if bad:
            raise RuntimeError(f"Training has diverged: {bad[0]} has NaN or infinity. Try a lower learning rate.")
