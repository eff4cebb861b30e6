"""Run by a Python that has real TensorFlow: calls saved functions, and writes their results or their errors."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf


def in_session(path, feeds):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
        given = {signature.inputs[name].name: value for name, value in feeds.items()}
        return session.run([signature.outputs[name].name for name in sorted(signature.outputs)], given)


def as_object(path, name, inputs):
    loaded = tf.saved_model.load(path)
    return [y.numpy() for y in tf.nest.flatten(getattr(loaded, name)(*map(tf.constant, inputs)))]


def gradients(path, inputs):
    loaded = tf.saved_model.load(path)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(loaded(*map(tf.constant, inputs)) ** 2)
    return [tf.convert_to_tensor(g).numpy() for g in tape.gradient(total, list(loaded.weights))]


if __name__ == "__main__":
    exchange, results = Path(sys.argv[1]), {}
    for key, (job, *args) in pickle.loads(exchange.read_bytes()).items():
        try:
            results[key] = globals()[job](*args)
        except Exception as error:
            results[key] = f"{type(error).__name__}: {error}"
    exchange.write_bytes(pickle.dumps(results))
