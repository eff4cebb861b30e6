"""Writes the cases in this folder. Needs real TensorFlow 2, Keras 3 and pytest.

    python -B make.py [CASE ...]

Expected values are what TensorFlow computes after loading the saved files again. Each
builder runs inside its case folder and uses relative paths, because TensorFlow stores
the paths it is given.
"""

import collections
import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import test_savedmodels as t
from test_savedmodels import call, floats, gradient, read

v1 = tf.compat.v1
BUILDERS = {}


def case(kind="saved_model", path="model", tolerance=1e-4, **extra):
    def register(fn):
        BUILDERS[fn.__name__] = fn, {"kind": kind, "path": path, "tolerance": tolerance, **extra}
        return fn

    return register


def signature(name="serving_default", **kwargs):
    return {"op": "signature", "name": name, "kwargs": kwargs}


def ints(value, dtype="int32"):
    return np.array(value, dtype)


@contextlib.contextmanager
def tf1_session(**config):
    """A graph with TF1's defaults: dataflow control flow and reference variables."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(**config)) as sess:
            with v1.variable_scope("", use_resource=False):
                yield sess
    finally:
        v1.enable_control_flow_v2()


def export_keras(inputs, outputs):
    """Exports with every weight moved off its initial value, so none is all 0 or all 1."""
    model = keras.Model(inputs, outputs)
    for i, weight in enumerate(model.weights):
        noise = 0.2 * floats(i, *weight.shape)
        weight.assign(weight + (np.abs(noise) if "variance" in weight.name else noise))
    model.export("model", format="tf_saved_model", verbose=False)


def encode(value, arrays, key):
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"npz": key}
    if isinstance(value, dict):
        items = enumerate(sorted(value.items()))
        return {"dict": {k: encode(v, arrays, f"{key}_{i}") for i, (k, v) in items}}
    if isinstance(value, (list, tuple)):
        items = [encode(v, arrays, f"{key}_{i}") for i, v in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    return value


def write(name):
    builder, info = BUILDERS[name]
    folder = t.HERE / name
    if "origin" not in info:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    steps, arrays = builder(), {}
    info = {"about": " ".join(builder.__doc__.split()), "recorded_with": tf.__version__, **info}
    loaded = t.open_case(tf, info["kind"], t.case_path(name, info))
    if info["kind"] == "checkpoint":
        info["keys"] = sorted(loaded.get_variable_to_shape_map())
        steps = [read(key) for key in info["keys"] if key != "_CHECKPOINTABLE_OBJECT_GRAPH"]
    for i, step in enumerate(steps):
        step["expect"] = t.run_step(tf, loaded, step)
        for field in ("args", "kwargs", "expect"):
            if field in step:
                step[field] = encode(step[field], arrays, f"s{i}_{field}")
    np.savez_compressed("io.npz", **arrays)
    head = "".join(f" {json.dumps(k)}: {json.dumps(v)},\n" for k, v in info.items())
    body = ",\n".join("  " + json.dumps(step) for step in steps)
    Path("case.json").write_text(f'{{\n{head} "steps": [\n{body}\n ]\n}}\n')
    for empty in [p for p in folder.rglob("*") if p.is_dir() and not any(p.iterdir())]:
        empty.rmdir()  # Git would drop them anyway.
    print("wrote", name)


# The cases. A builder saves into the current folder and returns the steps to record.


@case()
def module_variables():
    """Nested modules, list and dict attributes, a shared variable, a captured constant,
    two signatures, and a gradient through the loaded function."""
    net, serve, served, steps = t.write_mlp(tf)
    net.tied, net.label = net.layers[0].w, tf.Variable("small net")
    net.count = tf.Variable(ints([1, 2], "int64"))
    norm = tf.function(lambda: {"norm": tf.sqrt(tf.reduce_sum(net.tied**2))}, input_signature=[])
    tf.saved_model.save(net, "model", {"serving_default": serve, "norm": norm})
    steps += [read("tied"), read("label"), read("count"), signature("norm")]
    return [signature(**k) for k in served] + steps


@case()
def polymorphic_function():
    """One function with four traces that differ in dtype, rank and Python arguments.
    No variables and no signature."""

    class Model(tf.Module):
        @tf.function
        def __call__(self, x, mode="sum", *, negate=False):
            y = tf.reduce_sum(x, axis=0) if mode == "sum" else tf.reduce_max(x, axis=0)
            return -y if negate else y

    model, x = Model(), floats(0, 3, 2)
    model.__call__.get_concrete_function(tf.TensorSpec([None, 2]))
    model.__call__.get_concrete_function(tf.TensorSpec([None, 2]), "max")
    model.__call__.get_concrete_function(tf.TensorSpec([None, 2]), negate=True)
    model.__call__.get_concrete_function(tf.TensorSpec([None], tf.int32))
    tf.saved_model.save(model, "model")
    steps = [call("", x), call("", x[:2], "max"), call("", x=x, mode="max")]
    return steps + [call("", x, negate=True), call("", ints([4, 5, 6]))]


@case()
def nested_structures():
    """Dicts, lists, tuples, a named tuple and None in arguments and results."""
    Stats = collections.namedtuple("Stats", "low high")
    spec = tf.TensorSpec([None], tf.float32)
    root = tf.Module()
    root.table = {"z": [tf.Variable(2.0), (tf.Variable(3.0),)]}

    @tf.function(input_signature=[{"z": spec, "a": (spec, [spec, spec])}, spec])
    def mix(items, bias):
        first, (second, third) = items["a"]
        total = items["z"] * root.table["z"][0] + first * root.table["z"][1][0] - bias
        stats = Stats(tf.reduce_min(second), tf.reduce_max(third))
        return {"total": total, "stats": stats, "rest": [None, (second > third,)]}

    root.mix = mix
    tf.saved_model.save(root, "model")
    a, b, c, d, e = floats(0, 5, 3)
    return [call("mix", {"z": a, "a": (b, [c, d])}, e), read("table.z.1.0")]


@case()
def control_flow_tensorarray():
    """While holding If and a TensorArray, its gradient, Case, and a growing TensorArray."""
    root, serve, served, steps = t.write_control_flow(tf)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def collatz(n):
        seen = tf.TensorArray(tf.int32, size=0, dynamic_size=True, element_shape=[])
        while n != 1:
            seen = seen.write(seen.size(), n)
            n = n // 2 if n % 2 == 0 else 3 * n + 1
        return seen.stack()

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def pick(i):
        return tf.switch_case(i, [lambda: root.w + 1, lambda: root.w * 2, lambda: -root.w])

    root.collatz, root.pick = collatz, pick
    tf.saved_model.save(root, "model", serve)
    steps += [call("collatz", ints(n)) for n in (6, 1)] + [call("pick", ints(i)) for i in (1, 9)]
    return [signature(**k) for k in served] + steps


@case()
def training_step():
    """A saved momentum-SGD step: its backward pass is in the graph and it assigns variables."""
    root = tf.Module()
    root.weights = [tf.Variable(floats(i, *s)) for i, s in enumerate([(4, 6), (6,), (6, 3)])]
    root.velocity = [tf.Variable(tf.zeros_like(w), trainable=False) for w in root.weights]
    root.step = tf.Variable(0, dtype=tf.int64, trainable=False)
    x_spec = tf.TensorSpec([None, 4], tf.float32)

    @tf.function(input_signature=[x_spec])
    def predict(x):
        return tf.nn.relu(x @ root.weights[0] + root.weights[1]) @ root.weights[2]

    @tf.function(input_signature=[x_spec, tf.TensorSpec([None], tf.int32)])
    def train(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, predict(x)))
        for w, v, g in zip(root.weights, root.velocity, tape.gradient(loss, root.weights)):
            v.assign(0.9 * v + g)
            w.assign_sub(0.05 * v)
        root.step.assign_add(1)
        return {"loss": loss}

    root.predict, root.train = predict, train
    tf.saved_model.save(root, "model", {"serving_default": predict, "train": train})
    x, y = floats(9, 8, 4), ints([0, 1, 2, 1, 0, 2, 2, 1])
    steps = [signature(x=x), call("train", x, y), call("train", x, y), signature("train", x=x, y=y)]
    return steps + [read("step"), read("weights.0"), read("velocity.2"), signature(x=x)]


@case()
def lookup_asset():
    """A hash table that is filled from an asset file at load time; strings in and out."""
    Path("words.txt").write_text("red\ngreen\nblue\n")
    index = tf.lookup.TextFileIndex
    source = tf.lookup.TextFileInitializer("words.txt", tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    root = tf.Module()
    root.table, root.vectors = tf.lookup.StaticHashTable(source, 3), tf.Variable(floats(0, 4, 2))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(words):
        ids = root.table.lookup(words)
        return {"ids": ids, "vectors": tf.gather(root.vectors, ids), "echo_bytes": words}

    tf.saved_model.save(root, "model", serve)
    os.remove("words.txt")
    return [signature(words=np.array([b"blue", b"pink", b"red"]))]


@case()
def keras_mlp():
    """Keras 3 export: dense layers with ReLU, GELU, dropout and softmax."""
    x = keras.Input((8,), name="x")
    h = keras.layers.Dropout(0.5)(keras.layers.Dense(16, "relu")(x))
    export_keras(x, keras.layers.Dense(3, "softmax")(keras.layers.Dense(8, "gelu")(h)))
    x = floats(0, 5, 8)
    steps = [signature(x=x), call("serve", x[:1]), read("trainable_variables.0")]
    return steps + [gradient("serve", ["trainable_variables.0"], x)]


@case()
def keras_cnn_batchnorm():
    """Keras 3 export: convolutions, batch normalization and pooling."""
    layers, x = keras.layers, keras.Input((12, 12, 3), name="image")
    h = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(6, 3, padding="same")(x)))
    h = layers.Conv2D(8, 3, strides=2, padding="same", use_bias=False)(layers.MaxPooling2D()(h))
    h = layers.AveragePooling2D(2, padding="same")(layers.BatchNormalization()(h))
    export_keras(x, layers.Dense(4)(layers.Flatten()(h)))
    return [signature(image=floats(0, 2, 12, 12, 3)), call("serve", floats(1, 1, 12, 12, 3))]


@case()
def keras_lstm():
    """Keras 3 export: an embedding and two LSTMs over sequences of any length."""
    layers, x = keras.layers, keras.Input((None,), dtype="int32", name="tokens")
    h = layers.LSTM(6, return_sequences=True)(layers.Embedding(20, 5)(x))
    export_keras(x, layers.Dense(2)(layers.LSTM(4)(h)))
    tokens = ints([[1, 5, 19, 0, 7], [3, 3, 2, 11, 4]])
    return [signature(tokens=tokens), call("serve", tokens[:1, :2])]


@case()
def keras_attention():
    """Keras 3 export: a transformer block with causal attention and two named outputs."""
    layers, x = keras.layers, keras.Input((None, 8), name="x")
    h = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    h = layers.LayerNormalization()(h + layers.Dense(8)(layers.Dense(16, "relu")(h)))
    export_keras(x, {"sequence": h, "pooled": layers.GlobalAveragePooling1D()(h)})
    return [signature(x=floats(0, 2, 5, 8)), call("serve", floats(1, 1, 3, 8))]


def tf1_classifier():
    x = v1.placeholder(tf.float32, [None, 4], name="x")
    heat = v1.placeholder_with_default(2.0, [], name="temperature")
    w = v1.get_variable("dense/kernel", initializer=floats(0, 4, 3))
    b = v1.get_variable("dense/bias", initializer=floats(1, 3))
    logits = tf.nn.bias_add(tf.matmul(x, w), b) / heat
    return x, logits, tf.nn.softmax(logits, name="probs")


@case()
def tf1_ref_variables():
    """TF1 simple_save with reference variables. The graph also holds the training nodes,
    which the signature does not need, and the saved values are not the initial ones."""
    with tf1_session() as sess:
        x, logits, probs = tf1_classifier()
        target = v1.placeholder(tf.float32, [None, 3])
        train = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_mean((probs - target) ** 2))
        sess.run(v1.global_variables_initializer())
        for _ in range(3):
            sess.run(train, {x: floats(2, 3, 4), target: np.eye(3)})
        outputs = {"probs": probs, "label": tf.argmax(logits, 1)}
        v1.saved_model.simple_save(sess, "model", {"x": x}, outputs)
    return [signature(x=floats(3, 5, 4))]


@case()
def tf1_cond_while():
    """TF1 dataflow control flow: a cond inside a while loop that fills a TensorArrayV3,
    then a cond outside it."""
    with tf1_session() as sess:
        x, n = v1.placeholder(tf.float32, [3], name="x"), v1.placeholder(tf.int32, [], name="n")
        w = v1.get_variable("w", initializer=floats(0, 3))

        def body(i, h, trace):
            h = v1.cond(tf.equal(i % 2, 0), lambda: tf.tanh(h * w), lambda: h + w)
            return i + 1, h, trace.write(i, h)

        trace = tf.TensorArray(tf.float32, size=n, element_shape=[3])
        _, h, trace = v1.while_loop(lambda i, *_: i < n, body, (0, x, trace))
        outputs = {"last": v1.cond(n > 2, lambda: h * 10, lambda: -h), "trace": trace.stack()}
        sess.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(sess, "model", {"x": x, "n": n}, outputs)
    return [signature(x=floats(1, 3), n=ints(n)) for n in (5, 1, 0)]


@case("graph_def", "graph.pb")
def frozen_graph():
    """A bare GraphDef whose variables were turned into constants."""
    with tf1_session() as sess:
        tf1_classifier()
        sess.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(sess, sess.graph_def, ["probs"])
    Path("graph.pb").write_bytes(frozen.SerializeToString())
    x = floats(2, 2, 4)
    feeds = [{"x:0": x}, {"x:0": x, "temperature:0": np.array(0.5, "float32")}]
    return [{"op": "graph", "kwargs": k, "fetch": ["probs:0", "BiasAdd:0"]} for k in feeds]


@case("checkpoint", tolerance=0)
def object_checkpoint():
    """Two CheckpointManager saves: six dtypes, an escaped key and a shared variable."""
    root, variables = t.checkpoint_objects(tf, t.checkpoint_values())
    manager = tf.train.CheckpointManager(root, "model", max_to_keep=2)
    for step in (6, 7):
        variables["step"].assign(step)
        manager.save()


@case("checkpoint", tolerance=0)
def name_checkpoint():
    """A TF1 Saver checkpoint: three data shards, a variable stored as three slices, an
    empty tensor, and enough similar keys for prefix compression."""
    with tf1_session(device_count={"CPU": 2}) as sess:
        v1.get_variable(
            "embedding",
            [7, 3],
            initializer=v1.random_normal_initializer(seed=1),
            partitioner=v1.fixed_size_partitioner(3),
        )
        v1.get_variable("empty", initializer=np.zeros((0, 2), "float32"))
        for i in range(20):
            with tf.device(f"/cpu:{i % 2}"):
                v1.get_variable(f"block_{i}/kernel", initializer=floats(i, 2, 2))
        v1.train.get_or_create_global_step()
        sess.run(v1.global_variables_initializer())
        saver = v1.train.Saver(sharded=True, save_relative_paths=True)
        os.mkdir("model")
        saver.save(sess, "model/model.ckpt", global_step=100, write_meta_graph=False)


if __name__ == "__main__":
    for case_name in sys.argv[1:] or BUILDERS:
        write(case_name)
