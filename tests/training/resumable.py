"""A run with every kind of state. As a script: `resumable.py OUT [ITERATION at which to be killed]`.

stored/ holds a snapshot of it, so what it computes must not change.
"""

import os
import signal
import sys

import numpy as np

import tensorgraph as tf
from tensorgraph import parametric as pf
from tensorgraph.training import Classifier, Extension, StandardUpdater, Trainer, extensions, report, triggers


class Tally(Extension):
    priority = 250

    def __init__(self):
        self.seen = {"calls": 0, "draws": np.zeros(2)}

    def __call__(self, trainer):
        self.seen = {"calls": self.seen["calls"] + 1, "draws": self.seen["draws"] + np.random.rand(2)}
        report({"calls": self.seen["calls"], "draws": self.seen["draws"].sum()})

    def serialize(self, serializer):
        self.seen = serializer("seen", self.seen)


def build(out, seed=0):
    tf.random.set_seed(seed)
    np.random.seed(seed)
    x = np.sin(np.arange(160, dtype=np.float32) ** 2).reshape(40, 4)
    rows = tf.data.Dataset.from_tensor_slices((x, (x[:, 0] > x[:, 1]).astype(np.int32)))
    params = pf.ParameterDirectory()

    def network(x, training):
        x = pf.batch_normalization(pf.affine(x, 6, params["a"], with_bias=False), params["bn"], batch_stat=training)
        x = tf.nn.dropout(tf.nn.dropout(x, 0.2), 0.1, seed=5) if training else x
        return pf.affine(tf.tanh(x), 2, params["b"])

    model = Classifier(network)
    stop = triggers.EarlyStoppingTrigger(monitor="validation/main/loss", max_trigger=(4, "epoch"))
    trainer = Trainer(StandardUpdater(rows.shuffle(20).batch(8), tf.optimizers.Adam(0.05), model), stop, out)
    trainer.extend(extensions.Evaluator(rows.shuffle(40).batch(8), model))
    trainer.extend(extensions.ExponentialShift("learning_rate", 0.9), trigger=(2, "iteration"))
    trainer.extend(extensions.observe_lr())
    trainer.extend(Tally())
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.snapshot(n_retains=2, autoload=True), trigger=(4, "iteration"))
    best = triggers.MinValueTrigger("main/loss", (2, "iteration"))
    trainer.extend(extensions.snapshot_object(params, "best_{.updater.iteration}"), trigger=best)
    return trainer, params


if __name__ == "__main__":
    trainer, params = build(sys.argv[1])
    for at in sys.argv[2:]:
        trainer.extend(lambda _: os.kill(os.getpid(), signal.SIGKILL), trigger=(int(at), "iteration"))
    trainer.run()
