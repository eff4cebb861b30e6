"""Whole models through save and load."""

import collections
import os
import shutil

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.formats import messages

pytestmark = pytest.mark.usefixtures("interpreted")
SCALAR, VECTOR = tf.TensorSpec([]), tf.TensorSpec([None])


def module(**attributes):
    made = tf.Module()
    vars(made).update(attributes)
    return made


@pytest.fixture
def reload(tmp_path):
    def save_and_load(obj, **options):
        tf.saved_model.save(obj, tmp_path / "model", **options)
        return tf.saved_model.load(tmp_path / "model")

    return save_and_load


def read_message(folder):
    return messages.SavedModel.FromString((folder / "saved_model.pb").read_bytes())


class ConvNet(tf.Module):
    def __init__(self):
        rng = np.random.default_rng(0)
        shapes = [(3, 3, 1, 4), (4,), (36, 5)]
        self.weights = [tf.Variable(rng.normal(size=shape).astype("float32")) for shape in shapes]

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 1])])
    def __call__(self, images):
        kernel, bias, dense = self.weights
        x = tf.nn.relu(tf.nn.max_pool2d(tf.nn.conv2d(images, kernel, 1, "VALID") + bias, 2, 2, "VALID"))
        return tf.reshape(x, [-1, 36]) @ dense


class Recurrent(tf.Module):
    def __init__(self):
        self.weights = [tf.Variable(np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)), tf.Variable(0.5)]

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def __call__(self, words):
        steps = tf.transpose(tf.gather(self.weights[0], words), [1, 0, 2])
        states = tf.scan(lambda h, x: tf.tanh(h * self.weights[1] + x), steps, tf.zeros_like(steps[0]))
        return tf.concat([states[-1], tf.reduce_mean(states[::2], 0)], 1)


IMAGES = np.random.default_rng(1).normal(size=(3, 8, 8, 1)).astype("float32")
WORDS = np.array([[0, 3, 1], [2, 2, 0]], "int32")


def gradients(model, x):
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(model(x) ** 2)
    return [tf.convert_to_tensor(g).numpy() for g in tape.gradient(total, model.weights)]


def test_an_ordinary_model_is_plain_ops_and_comes_back_as_the_same_primitives(reload, tmp_path):
    model = ConvNet()
    loaded = reload(model)
    function = read_message(tmp_path / "model").meta_graphs[0].graph_def.library.function[0]
    kinds = [node.op for node in function.node_def if node.op not in ("Const", "Identity", "ReadVariableOp")]
    assert kinds == ["Conv2D", "AddV2", "MaxPool", "Relu", "Reshape", "MatMul"]
    before, after = (
        [node.primitive for node in m.__call__.get_concrete_function().graph.nodes if node.args]
        for m in (model, loaded)
    )
    assert [p for p in before if p.name != "Identity"] == after


@pytest.mark.parametrize(("kind", "x"), [(ConvNet, IMAGES), (Recurrent, WORDS)])
def test_compiled_values_and_gradients(reload, kind, x):
    model, loaded = kind(), reload(kind())
    expected = [model(x), *gradients(model, x)]
    with tf.graph.context.using(interpreting=False):
        for got, want in zip([loaded(x), *gradients(loaded, x)], expected, strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-4)


def vocabulary():
    entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([5, 7], tf.int64))
    table = tf.lookup.StaticHashTable(entries, -1)

    def ids(words):
        return tf.cond(tf.size(words) > 0, lambda: table.lookup(words) * table.size(), lambda: tf.zeros([0], tf.int64))

    return module(ids=tf.function(ids, [tf.TensorSpec([None], tf.string)]))


def dice():
    generator = tf.random.Generator.from_seed(3)
    roll = tf.function(lambda: [generator.uniform([2]), generator.normal([3])], [])
    return module(generator=generator, roll=roll)


def with_assets(folder):
    """Two files of one name and a folder. The originals are gone once it is saved."""
    for name, text in {"a/words.txt": "x\ny\n", "b/words.txt": "other", "tree/deep/leaf": "leaf"}.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    words, other, tree = (tf.saved_model.Asset(folder / name) for name in ("a/words.txt", "b/words.txt", "tree"))
    table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(words, tf.string, -2, tf.int64, -1), -1)
    inner = tf.function(lambda: tf.io.read_file(other.asset_path))

    def read(key):
        text = tf.cond(table.lookup(key) > 0, inner, lambda: tf.io.read_file(words))
        return text + tf.io.read_file(tree.asset_path + "/deep/leaf")

    return module(words=words, read=tf.function(read, [tf.TensorSpec([], tf.string)]))


def counter():
    seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    seen.insert("a", 5)

    def count(key):
        seen.insert(key, seen.lookup(key) + 1)
        return seen.lookup(key)

    return module(count=tf.function(count, [tf.TensorSpec([], tf.string)]))


class Rounding(tf.Module):
    def __init__(self):
        self.weights = [tf.Variable([1.3, 2.0])]

    @tf.function(input_signature=[VECTOR])
    def __call__(self, x):
        @tf.custom_gradient
        def rounded(y):
            slope = tf.cos(y)
            return tf.round(y), lambda dy: dy * slope

        return rounded(x * self.weights[0])


def test_assets_travel_with_the_model(tmp_path):
    tf.saved_model.save(with_assets(tmp_path / "source"), tmp_path / "first")
    shutil.rmtree(tmp_path / "source")
    tf.saved_model.save(tf.saved_model.load(tmp_path / "first"), tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "d\u00e9plac\u00e9 ici")
    loaded = tf.saved_model.load(moved)
    assert [loaded.read(key).numpy() for key in "xy"] == [b"x\ny\nleaf", b"otherleaf"]
    assert loaded.words.asset_path.numpy() == os.fsencode(moved / "assets" / "words.txt")
    with pytest.raises(FileNotFoundError, match="absent"):
        tf.saved_model.save(module(file=tf.saved_model.Asset("absent")), moved)


def test_a_mutable_table_is_saved_and_then_checkpointed(reload, tmp_path):
    loaded = reload(counter())
    assert int(loaded.count("a")) == 6
    path = tf.train.Checkpoint(model=loaded).save(tmp_path / "checkpoint")
    assert [int(loaded.count(key)) for key in "aab"] == [7, 8, 1]
    tf.train.Checkpoint(model=loaded).restore(path).assert_consumed()
    assert [int(reload(loaded).count(key)) for key in "ab"] == [7, 1]


def test_tensorflow_differentiates_serves_tables_and_draws_our_numbers(tensorflow, tmp_path):
    words = np.array([b"b", b"?"], object)
    for make in (ConvNet, Recurrent, vocabulary, dice, counter, Rounding):
        tf.saved_model.save(make(), tmp_path / make.__name__)
    tf.saved_model.save(with_assets(tmp_path / "source"), tmp_path / "assets")
    shutil.rmtree(tmp_path / "source")
    odd, request = odd_names()
    tf.saved_model.save(odd, tmp_path / "odd")
    cases = [
        (("in_session", "odd", request), [range(7)]),
        (("as_signature", "odd", request), [range(7)]),
        (("gradients", "ConvNet", [IMAGES]), gradients(ConvNet(), IMAGES)),
        (("gradients", "Recurrent", [WORDS]), gradients(Recurrent(), WORDS)),
        (("in_session", "ConvNet", {"images": IMAGES}), [ConvNet()(IMAGES)]),
        (("in_session", "vocabulary", {"words": words}), [[14, -2]]),
        (("as_object", "vocabulary", "ids", [words]), [[14, -2]]),
        (("as_object", "dice", "roll", []), dice().roll()),
        (("as_object", "counter", "count", ["a"]), [6]),
        (("in_session", "counter", {"key": "a"}), [6]),
        (("as_object", "assets", "read", ["y"]), [b"otherleaf"]),
        (("in_session", "assets", {"key": "y"}), [b"otherleaf"]),
        (("gradients", "Rounding", [[1.0, 1.0]]), [[2 * np.cos(1.3), 4 * np.cos(2)]]),
    ]
    results = tensorflow({k: (job, str(tmp_path / name), *rest) for k, ((job, name, *rest), _) in enumerate(cases)})
    for k, (job, expected) in enumerate(cases):
        assert not isinstance(results[k], str), (job[:2], results[k])
        for got, want in zip(results[k], expected, strict=True):
            if isinstance(want, bytes):
                assert got == want, job[:2]
            else:
                np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=str(job[:2]))


def test_tables_and_generators(reload):
    assert reload(reload(vocabulary())).ids(["b", "?"]).numpy().tolist() == [14, -2]
    original, loaded = dice(), reload(dice())
    for _ in range(2):
        np.testing.assert_array_equal(loaded.roll()[1], original.roll()[1])


def test_stateful_random_ops_go_on_drawing(reload):
    loaded = reload(module(draw=tf.function(lambda: tf.random.uniform([4]), [])))
    assert not np.array_equal(loaded.draw(), loaded.draw())


def test_effects_keep_their_order(reload, capsys):
    v = tf.Variable(1.0)

    @tf.function(input_signature=[SCALAR])
    def step(x):
        before = v.read_value()
        for _ in tf.range(2):
            v.assign(v * x)
            tf.print("v is", v)
        return before

    loaded = reload(module(step=step, v=v))
    assert (float(loaded.step(3.0)), float(loaded.v), float(v)) == (1, 9, 1)
    assert capsys.readouterr().err == "v is 3\nv is 9\n"


def test_checks_survive(reload):
    @tf.function(input_signature=[VECTOR, tf.TensorSpec([], tf.int32)])
    def pick(x, k):
        tf.debugging.assert_positive(x, message="no negatives")
        if k == 7:
            raise KeyError("seven")
        return tf.gather(x, k) + tf.ensure_shape(x, [2])

    loaded = reload(module(pick=pick))
    for x, k, message in [
        ([-1, 2], 0, "no negatives"),
        ([1, 2], 7, "seven"),
        ([1, 2], 2, "2 is out"),
        ([1], 0, "shape"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            loaded.pick(x, k)


def test_custom_gradient_survives(reload):
    @tf.custom_gradient
    def rounded(x, scale):
        return tf.round(x), lambda dy: (dy * scale * x, None)

    loaded, x = reload(reload(module(f=tf.function(rounded, [SCALAR, SCALAR])))), tf.constant(1.25)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.f(x, 4.0)
    assert (float(y), float(tape.gradient(y, x))) == (1, 5)


def test_arguments_and_results(reload):
    Pair = collections.namedtuple("Pair", "low high")

    @tf.function
    def f(pair, *rest, scale=2, dtype=tf.int32, **more):
        return Pair(tf.cast(pair.low * scale + sum(rest) + sum(more.values()), dtype), None)

    f.get_concrete_function(Pair(SCALAR, "mode"))
    f.get_concrete_function(Pair(VECTOR, None), SCALAR, scale=3, z=SCALAR)
    loaded = reload(module(f=f, one=f.get_concrete_function(Pair(SCALAR, "mode"))))
    assert int(loaded.f(Pair(2.0, "mode")).low) == int(loaded.one(Pair(2.0, "mode"))[0]) == 4
    assert loaded.f(Pair([1, 2], None), 10, z=100, scale=3).low.numpy().tolist() == [113, 116]
    with pytest.raises(ValueError, match=r"pair.high='other'(.|\n)*pair.high='mode'"):
        loaded.f(Pair(2.0, "other"))


def test_the_most_specific_trace_is_used_and_none_is_added(reload):
    f = tf.function(lambda x: x * 0 + (x.shape[0] or -1))
    for spec in (tf.TensorSpec([2]), VECTOR, tf.TensorSpec([None], tf.int32)):
        f.get_concrete_function(spec)
    loaded = reload(module(f=f))
    assert [float(loaded.f(tf.ones([n]))[0]) for n in (1, 2, 3, 2)] == [-1, 2, -1, 2]
    assert loaded.f(np.ones(1, "int32")).dtype == tf.int32
    assert loaded.f.experimental_get_tracing_count() == 3


def test_variables_made_by_tracing_and_of_open_shape(reload):
    class Lazy(tf.Module):
        @tf.function(input_signature=[VECTOR])
        def append(self, x):
            if not hasattr(self, "seen"):
                self.seen = tf.Variable([0.0], shape=[None], name="seen")
            self.seen.assign(tf.concat([self.seen, x], 0))

    loaded = reload(Lazy())
    loaded.append([1, 2])
    assert loaded.seen.numpy().tolist() == [0, 1, 2] and loaded.seen.name == "seen:0"


def test_signatures_are_found_kept_and_checked(reload):
    f = tf.function(lambda b, a: (a - b, a), [SCALAR, SCALAR])
    loaded = reload(reload(module(f=f)))
    assert float(loaded.signatures["serving_default"](a=5.0, b=2.0)["output_0"]) == 3
    assert not reload(module(f=f, g=tf.function(tf.exp, [SCALAR]))).signatures
    for bad in (tf.function(tf.exp), tf.function(lambda x: {"a": [x]}, [SCALAR])):
        with pytest.raises(ValueError, match="serving_default"):
            reload(tf.Module(), signatures=bad)


def test_all_that_cannot_be_saved_is_named_and_the_old_model_stays(reload, tmp_path):
    reload(module(v=tf.Variable(1)))
    rows = iter(tf.data.Dataset.range(3))
    bad = module(
        a=tf.function(lambda x: tf.numpy_function(np.sin, [x], tf.float32), [SCALAR]),
        b=tf.function(lambda: next(rows), []),
        c=tf.function(lambda: tf.io.write_file(str(tmp_path / "never"), ""), []),
    )
    with pytest.raises(ValueError, match=r"a: numpy_function .*test_saved_models.*\n.*get_next.*\n.*WriteFile"):
        reload(bad)
    assert sorted(os.listdir(tmp_path / "model")) == ["saved_model.pb", "variables"]
    assert int(tf.saved_model.load(tmp_path / "model").v) == 1


def test_a_trace_for_a_python_object_is_left_out_with_a_warning(tmp_path):
    f, token = tf.function(lambda x, other: x + 1), tf.Module()
    f(tf.constant(1), token), f(tf.constant(1), None)
    with pytest.warns(UserWarning, match="trace of f") as caught:
        tf.saved_model.save(module(f=f), tmp_path)
    assert caught[0].filename == __file__ and int(tf.saved_model.load(tmp_path).f(1, None)) == 2


def test_unknown_ops_are_listed_and_spare_other_functions(reload, tmp_path):
    reload(module(**{f.__name__: tf.function(f, [SCALAR]) for f in (tf.exp, tf.sin, tf.cos)}))
    model = read_message(tmp_path / "model")
    for function in model.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.op = {"Sin": "Mystery", "Cos": "Riddle"}.get(node.op, node.op)
    (tmp_path / "model" / "saved_model.pb").write_bytes(model.SerializeToString())
    loaded = tf.saved_model.load(tmp_path / "model")
    assert float(loaded.exp(0.0)) == 1
    with pytest.raises(tf.errors.UnimplementedError, match="Mystery, Riddle"):
        loaded.sin(0.0)


def test_bad_folders(reload, tmp_path):
    reload(ConvNet())
    with pytest.raises(ValueError, match="serve"):
        tf.saved_model.load(tmp_path / "model", tags="train")
    path = tmp_path / "model" / "saved_model.pb"
    data = path.read_bytes()
    for size in (0, 2, len(data) // 2):
        path.write_bytes(data[:size])
        with pytest.raises(tf.errors.DataLossError, match=r"saved_model\.pb"):
            tf.saved_model.load(tmp_path / "model")


def test_a_trace_for_a_ragged_argument_spares_the_others(reload, tmp_path):
    f, only = tf.function(lambda x: x + 1), tf.function(lambda x: x + 2, [VECTOR])
    f.get_concrete_function(VECTOR)
    reload(module(f=f, only=only), signatures=f.get_concrete_function(SCALAR))
    model = read_message(tmp_path / "model")
    for trace in model.meta_graphs[0].object_graph_def.concrete_functions.values():
        for argument in trace.canonicalized_input_signature.tuple_value.values[0].tuple_value.values:
            if argument.tensor_spec_value.shape.dim:
                argument.type_spec_value.type_spec_class_name = "RaggedTensorSpec"
    (tmp_path / "model" / "saved_model.pb").write_bytes(model.SerializeToString())
    loaded = tf.saved_model.load(tmp_path / "model")
    assert float(loaded.f(1.0)) == float(loaded.signatures["serving_default"](x=1.0)["output_0"]) == 2
    with pytest.raises(tf.errors.UnimplementedError, match="RaggedTensorSpec"):
        loaded.only([1.0])


def odd_names():
    names = ["x-y", "1st", "aa", "B", "xA", "x/z:0", "x_a"]
    f = tf.function(
        lambda a, b, c, d, e, f, g: tf.stack([a, b, c, d, e, f, g]), [tf.TensorSpec([], name=x) for x in names]
    )
    return module(f=f), {name: float(k) for k, name in enumerate(names)}


def test_inputs_of_any_name_keep_their_places(reload):
    model, request = odd_names()
    serve = reload(reload(model)).signatures["serving_default"]
    assert serve(**request)["output_0"].numpy().tolist() == list(range(7))
    assert list(serve.structured_input_signature[1]) == ["B", "aa", "arg_1st", "xA", "x_a", "x_y", "x_z_0"]


@pytest.mark.parametrize(("name", "key"), [("class", "class_"), ("self", "self_"), ("m²", "m_")])
def test_an_input_is_stored_under_a_name_that_tensorflow_can_make_a_parameter_of(name, key, reload):
    signature = reload(module(f=tf.function(lambda x: -x, [tf.TensorSpec([], name=name)]))).signatures[
        "serving_default"
    ]
    assert list(signature.structured_input_signature[1]) == [key]
    assert float(signature(**{key: 1.0})["output_0"]) == -1
    assert name == "self" or float(signature(**{name: 1.0})["output_0"]) == -1


def test_a_bare_variable_is_saved_with_its_signatures(reload):
    v = tf.Variable([1.0, 2.0])
    loaded = reload(v, signatures=tf.function(lambda x: x * v, [tf.TensorSpec([])]))
    loaded.assign_add([1.0, 1.0])
    assert loaded.signatures["serving_default"](x=10.0)["output_0"].numpy().tolist() == [20, 30]
    with pytest.raises(ValueError, match="more variables than the one"):
        reload(v, signatures=tf.function(lambda: v * loaded, []))


def test_inputs_whose_names_make_one_identifier(reload):
    f = tf.function(lambda a, b: a - b, [tf.TensorSpec([], name=name) for name in ("a-b", "a_b")])
    assert float(reload(module(f=f)).signatures["serving_default"](**{"a-b": 5.0, "a_b": 1.0})["output_0"]) == 4
