"""Run by a Python with real TensorFlow: calls saved functions, and writes their results or errors."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import op_def_registry


def in_session(path, feeds):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
        given = {signature.inputs[name].name: value for name, value in feeds.items()}
        return session.run([signature.outputs[name].name for name in sorted(signature.outputs)], given)


def as_object(path, name, inputs):
    loaded = tf.saved_model.load(path)  # It owns the variables.
    results = getattr(loaded, name)(*map(tf.constant, inputs))
    return [None if y is None else y.numpy() for y in tf.nest.flatten(results)]


def gradients(path, inputs):
    loaded = tf.saved_model.load(path)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(loaded(*map(tf.constant, inputs)) ** 2)
    return [tf.convert_to_tensor(g).numpy() for g in tape.gradient(total, list(loaded.weights))]


def exported(name, path):
    import tensorflow_models

    return tensorflow_models.record(name, path)


def served(path, requests):
    loaded = tf.saved_model.load(path)
    replies = [loaded.signatures["serving_default"](**tf.nest.map_structure(tf.constant, x)) for x in requests]
    return tf.nest.map_structure(lambda y: y.numpy(), replies)


def as_signature(path, request):
    return tf.nest.flatten(served(path, [request]))


def graph_def(*run):
    """A case of the op tables as a GraphDef, and the names of its inputs and outputs."""
    import op_tables

    function = op_tables.traced(tf, *run)
    names = [[x if x is None else x.name for x in side] for side in (function.inputs, function.structured_outputs)]
    return function.graph.as_graph_def().SerializeToString(), *names


def imported(data, feeds, fetch):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
        return session.run(fetch, feeds)


def op_signatures(names):
    """For each op, what gives the type of each input, and the name and type of each output."""

    def kind(arg):
        single = arg.type_attr or (arg.type_list_attr and arg.type_list_attr + "[]") or "-"
        return f"{arg.number_attr}*{single}" if arg.number_attr else single

    found = {name: op_def_registry.get(name) for name in names}
    return {
        name: (list(map(kind, op.input_arg)), [(arg.name, kind(arg)) for arg in op.output_arg])
        for name, op in found.items()
    }


if __name__ == "__main__":
    exchange, results = Path(sys.argv[1]), {}
    for key, (job, *args) in pickle.loads(exchange.read_bytes()).items():
        try:
            results[key] = globals()[job](*args)
        except Exception as error:
            results[key] = f"{type(error).__name__}: {error}"
    exchange.write_bytes(pickle.dumps(results))
