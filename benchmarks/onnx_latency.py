"""Times one example through four models, here and in ONNX Runtime on the files that `tf.onnx.export` writes.

    python benchmarks/onnx_latency.py

Both take and return NumPy arrays, with all sizes fixed. ONNX Runtime gets its best of one thread and its default.
The LSTM is also written by hand with ONNX's own LSTM op, which an export does not use. Each figure is the median
call of the best round, and the two take turns.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tensorgraph as tf

layers, rng = tf.keras.layers, np.random.default_rng(0)


def lenet():
    stages = [layers.Conv2D(20, 5, activation="relu"), layers.MaxPooling2D()]
    stages += [layers.Conv2D(50, 5, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    return tf.keras.Sequential([*stages, layers.Dense(500, "relu"), layers.Dense(10, "softmax")]), [1, 28, 28, 1]


def lstm():
    return layers.LSTM(128), [1, 100, 64]


def transformer():
    x = tf.keras.Input([128, 256])
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
    z = layers.LayerNormalization()(y + layers.Dense(256)(layers.Dense(1024, "gelu")(y)))
    return tf.keras.Model(x, z), [1, 128, 256]


def loop():
    w = tf.Variable(np.linalg.qr(rng.normal(size=(64, 64)))[0].astype("float32"))

    def equilibrium(x):
        z, change = tf.zeros_like(x), tf.constant(1.0)
        while change > 1e-5:
            step = tf.tanh(z @ w + 0.2 * x) - z
            change = tf.reduce_sum(step * step) ** 0.5
            z += step if change > 0.1 else 0.5 * step
        return z

    return equilibrium, [1, 64]


def by_hand(layer, shape):
    """ONNX has time first, and its gates in the order input, output, forget, candidate."""
    kernel, recurrent, bias = (
        np.concatenate([np.split(w.numpy().T, 4)[k] for k in (0, 3, 1, 2)])[None] for w in layer.weights
    )
    weights = {"w": kernel, "r": recurrent, "b": np.hstack([bias, 0 * bias]), "steps": np.array([shape[1], 1, -1])}
    nodes = [
        helper.make_node("Reshape", ["x", "steps"], ["rows"]),
        helper.make_node("LSTM", ["rows", "w", "r", "b"], ["", "h"], hidden_size=layer.units),
    ]
    x, h = (helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in [("x", shape), ("h", None)])
    graph = helper.make_graph(nodes, "lstm", [x], [h], [numpy_helper.from_array(w, k) for k, w in weights.items()])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def in_runtime(file, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def median(function, x, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 5:
        function(x)
        times.append(time.perf_counter() - start)
    return np.median(times)


def compare(name, function, file, x, rounds):
    best = np.full(3, np.inf)
    for _ in range(rounds):
        best[0] = min(best[0], median(lambda x: function(x).numpy(), x, 0.2))
        for threads in (0, 1):
            peer = in_runtime(file, threads)  # A new session each time, so that its threads do not spin in our turn.
            np.testing.assert_allclose(function(x).numpy().ravel(), peer(x).ravel(), rtol=1e-3, atol=1e-4)
            best[1 + threads] = min(best[1 + threads], median(peer, x, 0.2))
            del peer
    ours, theirs = best[0], min(best[1:])
    print(f"{name:22}{ours * 1e6:16.1f}{theirs * 1e6:18.1f}{theirs / ours:15.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--only", help="one model: lenet, lstm, transformer or loop")
    args = parser.parse_args()
    tf.keras.utils.set_random_seed(0)
    print(f"{'':22}{'tensorgraph, us':>16}{'ONNX Runtime, us':>18}{'times as fast':>15}")
    for make in (lenet, lstm, transformer, loop):
        if args.only in (None, make.__name__):
            model, shape = make()
            x = rng.normal(size=shape).astype("float32")
            function = tf.function(model, [tf.TensorSpec(shape)])
            with tempfile.TemporaryDirectory() as folder:
                tf.onnx.export(function, file := Path(folder, "model.onnx"))
                compare(make.__name__, function, file.read_bytes(), x, args.rounds)
            if make is lstm:
                compare("lstm, ONNX's own op", function, by_hand(model, shape), x, args.rounds)


if __name__ == "__main__":
    main()
