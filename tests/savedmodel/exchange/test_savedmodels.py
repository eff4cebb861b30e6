"""SavedModel and checkpoint exchange with real TensorFlow, in both directions.

TF_MODULE  module under test (default: tensorgraph; every test passes with tensorflow)
TF_PYTHON  an interpreter that has real TensorFlow; the write tests skip without it

Each folder beside this file holds something real TensorFlow wrote, `io.npz` and
`case.json`. A case has a `kind`, a `path` and `steps`. Steps run in order on one loaded
object, so a step sees what earlier ones changed. `op` says what a step does:

  signature  loaded.signatures[name](**kwargs)
  call       call the attribute at the dotted path `name` ("" is the root object)
  read       the attribute at `name` (in a checkpoint: the tensor with that key)
  gradient   d sum(square(call)) / d the variables at the paths in `wrt`
  graph      feed `kwargs` (by tensor name) to a GraphDef and fetch `fetch`

Values are JSON, except {"npz": key} (a tensor), {"tuple": [...]} and {"dict": {...}}.
Nothing is written into this folder.
"""

import functools
import importlib
import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent
CASES = sorted(p.parent.name for p in HERE.glob("*/case.json"))


@pytest.fixture(scope="module")
def tf():
    return importlib.import_module(os.environ.get("TF_MODULE", "tensorgraph"))


def map_arrays(fn, value):
    """Applies fn to everything array-like in a nest; named tuples become tuples."""
    if isinstance(value, np.ndarray) or hasattr(value, "numpy"):
        return fn(value)
    if hasattr(value, "items"):
        return {k: map_arrays(fn, v) for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map_arrays(fn, v) for v in value)
    return value


def to_numpy(value):
    def one(x):
        x = np.asarray(x.numpy() if hasattr(x, "numpy") else x)
        return x.astype("S") if x.dtype == object else x

    return map_arrays(one, value)


def decode(value, arrays):
    if isinstance(value, list):
        return [decode(v, arrays) for v in value]
    if not isinstance(value, dict):
        return value
    if "npz" in value:
        return arrays[value["npz"]]
    if "tuple" in value:
        return tuple(decode(value["tuple"], arrays))
    return {k: decode(v, arrays) for k, v in value["dict"].items()}


def assert_same(got, want, tol, where):
    if isinstance(want, np.ndarray):
        assert isinstance(got, np.ndarray), f"{where}: not a tensor: {got!r}"
        assert got.shape == want.shape, where
        assert got.dtype == want.dtype or got.dtype.kind == want.dtype.kind == "S", where
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=tol, atol=tol, err_msg=where)
        else:
            np.testing.assert_array_equal(got, want, err_msg=where)
    elif isinstance(want, (dict, list, tuple)):
        assert type(got) is type(want) and len(got) == len(want), f"{where}: {got!r}"
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(got[key], want[key], tol, f"{where}[{key!r}]")
    else:
        assert got == want, where


def resolve(root, path):
    for part in filter(None, path.split(".")):
        if part.isdigit():
            root = root[int(part)]
        else:
            root = root[part] if hasattr(root, "keys") else getattr(root, part)
    return root


def open_case(tf, kind, path):
    if kind == "saved_model":
        return tf.saved_model.load(str(path))
    if kind == "graph_def":
        graph_def = tf.compat.v1.GraphDef()
        graph_def.ParseFromString(path.read_bytes())
        return graph_def
    return tf.train.load_checkpoint(tf.train.latest_checkpoint(str(path)))


def run_step(tf, loaded, step):
    """Runs a step whose arguments are already decoded; returns NumPy values."""
    op, name = step["op"], step.get("name", "")
    args, kwargs = map_arrays(tf.constant, (step.get("args", []), step.get("kwargs", {})))
    if op == "signature":
        result = loaded.signatures[name](**kwargs)
    elif op == "call":
        result = resolve(loaded, name)(*args, **kwargs)
    elif op == "read" and hasattr(loaded, "get_tensor"):
        result = np.asarray(loaded.get_tensor(name))
    elif op == "read":
        result = resolve(loaded, name)
    elif op == "gradient":
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(tf.square(resolve(loaded, name)(*args, **kwargs)))
        grads = tape.gradient(total, [resolve(loaded, p) for p in step["wrt"]])
        result = [tf.convert_to_tensor(g) for g in grads]
    else:
        assert op == "graph", op

        @tf.function
        def run(feeds):
            return tf.graph_util.import_graph_def(loaded, input_map=feeds, return_elements=step["fetch"])

        result = run(kwargs)
    return to_numpy(result)


def read_case(name):
    case = json.loads((HERE / name / "case.json").read_text())
    with np.load(HERE / name / "io.npz") as arrays:
        for step in case["steps"]:
            for field in {"args", "kwargs", "expect"} & set(step):
                step[field] = decode(step[field], arrays)
    return case


def case_path(name, case):
    return HERE / name / case["path"]


# Reading what TensorFlow wrote.


@pytest.mark.parametrize("name", CASES)
def test_reads(tf, name):
    case = read_case(name)
    loaded = open_case(tf, case["kind"], case_path(name, case))
    if case["kind"] == "checkpoint":
        assert sorted(loaded.get_variable_to_shape_map()) == case["keys"]
    for i, step in enumerate(case["steps"]):
        where = f"{name} step {i} ({step['op']} {step.get('name', '')})"
        assert_same(run_step(tf, loaded, step), step["expect"], case["tolerance"], where)


# Writing what TensorFlow reads.

LOADERS = ["objects", "session", "cxx"]


def in_real_tf(job, folder):
    """Runs real_tf.py on a job and returns {loader: results, or a traceback string}."""
    (folder / "job.pkl").write_bytes(pickle.dumps(job))
    done = subprocess.run(
        [tf_python(), "-B", str(HERE / "real_tf.py"), str(folder)],
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2"},
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return pickle.loads((folder / "results.pkl").read_bytes())


def tf_python():
    if not os.environ.get("TF_PYTHON"):
        pytest.skip("set TF_PYTHON to an interpreter that has real TensorFlow")
    return os.environ["TF_PYTHON"]


@pytest.fixture(scope="module")
def exchange(tf, tmp_path_factory):
    """Saves a model once, then gives (signature steps, other steps, TensorFlow's results)."""

    @functools.cache
    def run(name):
        tf_python()
        folder = tmp_path_factory.mktemp(name)
        model, serve, served, steps = WRITTEN[name](tf)
        tf.saved_model.save(model, str(folder / "model"), signatures={"serving_default": serve})
        served = [{"op": "signature", "name": "serving_default", "kwargs": k} for k in served]
        results = in_real_tf({"served": served, "steps": steps}, folder)
        for step in served:
            step["expect"] = to_numpy(serve(**map_arrays(tf.constant, step["kwargs"])))
        for step in steps:
            step["expect"] = run_step(tf, model, step)
        return served, steps, results

    return run


def floats(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def call(name, *args, **kwargs):
    return {"op": "call", "name": name, "args": list(args), "kwargs": kwargs}


def read(name):
    return {"op": "read", "name": name}


def gradient(name, wrt, *args):
    return {"op": "gradient", "name": name, "wrt": wrt, "args": list(args)}


# Each of these returns (root object, serving function, requests for it, further steps).


def write_mlp(tf):
    class Dense(tf.Module):
        def __init__(self, seed, n, m):
            super().__init__()
            self.w, self.b = tf.Variable(floats(seed, n, m)), tf.Variable(floats(seed + 1, m))

    class Net(tf.Module):
        def __init__(self):
            super().__init__()
            self.layers = [Dense(0, 4, 5), Dense(2, 5, 3)]
            self.extra = {"scale": tf.Variable(0.5, trainable=False)}
            self.shift = tf.constant(floats(4, 3))

        @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.float32)])
        def __call__(self, x):
            for layer in self.layers:
                x = tf.tanh(tf.matmul(x, layer.w) + layer.b)
            return x * self.extra["scale"] + self.shift

        @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.float32)])
        def serve(self, x):
            return {"probs": tf.nn.softmax(self(x)), "label": tf.argmax(self(x), axis=1)}

    net, x = Net(), floats(5, 3, 4)
    steps = [call("", x), read("layers.1.w"), read("extra.scale")]
    steps.append(gradient("", ["layers.0.w", "layers.1.b"], x))
    return net, net.serve, [{"x": x}, {"x": x[:1]}], steps


def write_control_flow(tf):
    root = tf.Module()
    root.w = tf.Variable(floats(0, 3))
    specs = [tf.TensorSpec([3], tf.float32), tf.TensorSpec([], tf.int32)]

    @tf.function(input_signature=specs)
    def unroll(x, n):
        def body(i, x, trace):
            x = tf.cond(i % 2 == 0, lambda: tf.tanh(x * root.w), lambda: x + root.w)
            return i + 1, x, trace.write(i, x)

        trace = tf.TensorArray(tf.float32, size=n)
        return tf.while_loop(lambda i, *_: i < n, body, (0, x, trace))[2].stack()

    # x before n: the argument order differs from the sorted order on purpose.
    serve = tf.function(lambda x, n: {"trace": unroll(x, n)}, input_signature=specs)
    root.unroll, x, n = unroll, floats(1, 3), np.array(5, "int32")
    served = [{"x": x, "n": n}, {"x": x, "n": np.array(1, "int32")}]
    return root, serve, served, [call("unroll", x, n), gradient("unroll", ["w"], x, n)]


def write_stateful(tf):
    root = tf.Module()
    root.total, root.calls = tf.Variable(np.zeros(2, "float32")), tf.Variable(np.int64(0))

    @tf.function(input_signature=[tf.TensorSpec([2], tf.float32)])
    def serve(x):
        before = root.total.read_value()
        root.total.assign_add(x)
        root.calls.assign_add(1)  # Feeds no output, yet has to run.
        return {"before": before, "after": root.total.read_value()}

    root.add, x = serve, floats(0, 2)
    return root, serve, [{"x": x}] * 3, [call("add", x), read("total"), read("calls")]


def write_polymorphic(tf):
    root = tf.Module()

    @tf.function
    def scale(items, double=False):
        factor = 2 if double else 1
        return {"sum": (items["a"] + items["b"][0]) * factor, "pair": (items["b"][1], None)}

    root.scale, steps = scale, []
    for dtype, double in [("float32", False), ("float32", True), ("int32", False)]:
        a = np.arange(3).astype(dtype)
        steps.append(call("scale", {"b": [a + 1, a + 2], "a": a}, double=double))
        run_step(tf, root, steps[-1])
    steps.append(call("scale", steps[0]["args"][0]))
    spec = [tf.TensorSpec([None], tf.float64)]
    serve = tf.function(lambda x: {"y": tf.exp(x)}, input_signature=spec)
    return root, serve, [{"x": np.linspace(0, 1, 4)}], steps


def write_loaded_again(tf):
    root = tf.Module()
    root.inner = tf.saved_model.load(str(HERE / "keras_cnn_batchnorm" / "model"))
    spec = [tf.TensorSpec([None, 12, 12, 3], tf.float32)]
    serve = tf.function(lambda x: {"y": root.inner.serve(x)}, input_signature=spec)
    x = floats(0, 2, 12, 12, 3)
    return root, serve, [{"x": x}], [call("inner.serve", x)]


WRITTEN = {k[6:]: v for k, v in list(globals().items()) if k.startswith("write_")}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", WRITTEN)
def test_tensorflow_loads(exchange, name, loader):
    served, steps, results = exchange(name)
    if results[loader] is None:
        pytest.skip("this TensorFlow build does not export its C++ loader")
    assert not isinstance(results[loader], str), results[loader]
    want = [s["expect"] for s in served + (steps if loader == "objects" else [])]
    assert_same(results[loader], want, 1e-4, f"{name} through {loader}")


def checkpoint_objects(tf, values):
    """The object tree of the object_checkpoint case, holding `values`."""
    v = {k: tf.Variable(x) for k, x in values.items()}
    net = tf.Module()
    net.layers = [v["kernel"], v["bias"]]
    net.named = {"a/b.c": v["odd"]}
    net.tied = v["kernel"]
    return tf.train.Checkpoint(net=net, step=v["step"], note=v["note"], mask=v["mask"]), v


def checkpoint_values():
    return {
        "kernel": floats(0, 3, 2),
        "bias": floats(1, 2).astype("float64"),
        "odd": floats(2, 2).astype("float16"),
        "step": np.array(7, "int64"),
        "note": np.array([b"first", b"", "caf\u00e9".encode()]),
        "mask": np.array([True, False]),
    }


def test_restores_object_checkpoint(tf):
    want = checkpoint_values()
    checkpoint, variables = checkpoint_objects(tf, {k: np.zeros_like(v) for k, v in want.items()})
    prefix = tf.train.latest_checkpoint(str(HERE / "object_checkpoint" / "model"))
    checkpoint.restore(prefix).assert_consumed()
    assert_same(to_numpy(variables), want, 0, "restored")


def test_tensorflow_restores_checkpoint(tf, tmp_path):
    tf_python()
    checkpoint, _ = checkpoint_objects(tf, checkpoint_values())
    checkpoint.save(str(tmp_path / "model" / "ckpt"))
    results = in_real_tf({"checkpoint": True}, tmp_path)
    assert_same(results["values"], checkpoint_values(), 0, "restored by TensorFlow")
    assert results["keys"] == read_case("object_checkpoint")["keys"]
