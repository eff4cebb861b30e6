"""GraphDefs both ways, and TensorFlow 1's graphs written out by hand."""

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.formats import messages
from tensorgraph.savedmodel import layout
from tensorgraph.savedmodel.functiondefs import node_def as node

pytestmark = pytest.mark.usefixtures("interpreted")
X = node("x", "Placeholder", [], dtype=tf.float32)
ACROSS_CHANNELS = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}


def constant(name, value, *after):
    return node(name, "Const", after, value=np.asarray(value, "float32" if type(value) is float else None))


def imported(nodes, fetch, **feeds):
    graph_def = tf.compat.v1.GraphDef(node=nodes)
    return tf.function(lambda feeds: tf.import_graph_def(graph_def, feeds, [fetch])[0])(feeds)


def halving():
    """`while x > 1: x = x / 2 if x > 5 else x - 1`"""
    return [
        X,
        node("enter", "Enter", ["x"], frame_name="loop"),
        node("merge", "Merge", ["enter", "next"]),
        constant("one", 1.0, "^merge"),
        node("more", "Greater", ["merge", "one"]),
        node("go", "LoopCond", ["more"]),
        node("switch", "Switch", ["merge", "go"]),
        constant("five", 5.0),
        node("limit", "Enter", ["five"], frame_name="loop", is_constant=True),
        node("large", "Greater", ["switch:1", "limit"]),
        node("side", "Switch", ["switch:1", "large"]),
        node("pivot", "Identity", ["side:1"]),
        constant("two", 2.0, "^pivot"),
        node("half", "RealDiv", ["side:1", "two"]),
        node("less", "Sub", ["side", "one"]),
        node("either", "Merge", ["less", "half"]),
        node("next", "NextIteration", ["either"]),
        node("y", "Exit", ["switch"]),
    ]


@pytest.mark.parametrize(("x", "y", "slope"), [(0.5, 0.5, 1), (2.5, 0.5, 1), (13.0, 0.25, 0.25)])
def test_switch_and_merge_run_and_differentiate(x, y, slope):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        found = imported(halving()[::-1], "y:0", x=x)
    assert (float(found), float(tape.gradient(found, x))) == (y, slope)
    assert float(tf.import_graph_def(tf.compat.v1.GraphDef(node=halving()), {"x": x}, ["y:0"])[0]) == y


def test_a_trace_becomes_a_graph_def_and_comes_back():
    v, shift = tf.Variable(2.0), tf.constant([1.0, 10.0])

    @tf.function
    def f(rows, pair):
        v.assign_add(1.0)
        return tf.while_loop(lambda x: x[0] < pair["top"], lambda x: [x * v], [rows])[0] + shift, -rows

    concrete = f.get_concrete_function(tf.TensorSpec([2]), {"top": tf.TensorSpec([])})
    graph_def = tf.compat.v1.GraphDef.FromString(concrete.graph.as_graph_def(add_shapes=True).SerializeToString())
    assert [n.name for n in graph_def.node if n.op == "Placeholder"] == ["rows", "pair_top", "resource"]
    assert [x.name for x in concrete.inputs[:2] + concrete.outputs] == [
        "rows:0",
        "pair_top:0",
        "Identity:0",
        "Identity_1:0",
    ]
    assert [dim.size for dim in graph_def.node[-1].attr["_output_shapes"].list.shape[0].dim] == [2]
    found = tf.graph_util.import_graph_def(
        graph_def, {"rows:0": [1, 2], "pair_top": 5, "resource:0": v}, ["Identity:0", "Identity_1:0", "Identity"]
    )
    assert ([y.numpy().tolist() for y in found[:2]], found[2], float(v)) == ([[10, 28], [-1, -2]], None, 3)


def test_tensorflow_imports_our_graph_def(tensorflow):
    f = tf.function(lambda x: tf.cond(x[0] > 0, lambda: tf.split(x, 2)[1] * 2, lambda: x), [tf.TensorSpec([None])])
    data = f.get_concrete_function().graph.as_graph_def().SerializeToString()
    assert list(tensorflow({0: ("imported", data, {"x:0": [1.0, 4.0]}, "Identity:0")})[0]) == [8]


@pytest.mark.parametrize("value", [np.float32([[0.1], [2]]), np.int64(2**62 + 1)])
def test_branches_may_put_unlike_values_in_one_optional(value):
    nodes = [
        node("x", "Placeholder", [], dtype=tf.bool),
        node("side", "Switch", ["x", "x"]),
        *(node(f"pivot{k}", "Identity", [f"side:{k}"]) for k in (0, 1)),
        constant("a", np.int32([1, 2, 3]), "^pivot0"),
        constant("b", value, "^pivot1"),
        *(node(f"in_{name}", "OptionalFromValue", [name]) for name in "ab"),
        node("either", "Merge", ["in_a", "in_b"]),
        node(
            "y",
            "OptionalGetValue",
            ["either"],
            output_types=[tf.as_dtype(value.dtype)],
            output_shapes=[tf.TensorShape(value.shape)],
        ),
    ]
    np.testing.assert_array_equal(imported(nodes, "y:0", x=tf.constant(True)), value, strict=True)


def test_a_split_into_one_piece_keeps_the_string():
    texts, comma = constant("texts", np.array([b" a,b"], object)), constant("comma", np.array(b",", object))
    nodes = [texts, comma, node("y", "StringSplitV2", ["texts", "comma"], maxsplit=0)]
    assert imported(nodes, "y:1").numpy().tolist() == [b" a,b"]


def test_any_tensor_can_be_fed():
    nodes = [X, node("odd", "Mystery", ["x"]), node("y", "Neg", ["odd:1"])]
    assert float(imported(nodes, "y:0", **{"odd:1": tf.constant(2.0)})) == -2


@pytest.mark.parametrize(
    ("nodes", "fetch", "error", "message"),
    [
        ([X], "x:0", ValueError, "placeholder x"),
        ([X], "z:0", ValueError, "z:0"),
        ([constant("y", 1.0)], "y:1", tf.errors.DataLossError, "y:1"),
        ([node("y", "Neg", ["y"])], "y:0", tf.errors.DataLossError, "depends on itself"),
        ([node("a", "B", []), node("y", "A", ["a"])], "y:0", tf.errors.UnimplementedError, "ops A, B"),
        ([constant("c", 1.0), node("y", "Neg", ["c", "c"])], "y:0", tf.errors.InvalidArgumentError, "Neg"),
        ([constant("c", True), node("y", "Switch", ["c", "c"])], "y:0", tf.errors.UnimplementedError, "Switch op y"),
        (
            [constant("c", np.ones((1, 2, 2, 2))), node("y", "MaxPool", ["c"], **ACROSS_CHANNELS)],
            "y:0",
            tf.errors.UnimplementedError,
            "across channels",
        ),
        ([node("y", "VariableV2", [])], "y:0", tf.errors.UnimplementedError, "VariableV2 op y"),
    ],
)
def test_bad_graphs(nodes, fetch, error, message):
    with pytest.raises(error, match=message):
        imported(nodes, fetch)


def hub_module(folder):
    """As TensorFlow Hub wrote them: no saver, no init op, and all that matters in collections."""
    scalar, table = (
        {"dtype": tf.float32, "shape": tf.TensorShape([])},
        {"key_dtype": tf.string, "value_dtype": tf.int64},
    )
    nodes = [
        X,
        node("w", "VariableV2", [], dtype=tf.float32, shape=tf.TensorShape([2])),
        node("unsaved", "VariableV2", [], **scalar),
        node("words", "Placeholder", [], dtype=tf.string),
        constant("path", np.array(b"/elsewhere/words.txt", object)),
        constant("none", np.int64(-1)),
        *(node(name, "HashTableV2", [], **table) for name in ("table", "exotic")),
        node("fill", "InitializeTableFromTextFileV2", ["table", "path"], key_index=-2, value_index=-1),
        node("fill_exotic", "Mystery", ["exotic"]),
        node("ids", "LookupTableFindV2", ["table", "words", "none"]),
        node("size", "LookupTableSizeV2", ["exotic"]),
        node("y", "Mul", ["x", "w"]),
    ]
    graph = messages.MetaGraphDef(graph_def={"node": nodes})
    piece = {"full_name": "whole", "var_offset": [1], "var_shape": [2]}
    for name in ("variables", "trainable_variables"):
        variable = messages.VariableDef(variable_name="w:0", save_slice_info_def=piece)
        graph.collection_def[name].bytes_list.value.append(variable.SerializeToString())
    graph.collection_def["table_initializer"].node_list.value.extend(["fill", "fill_exotic"])
    asset = messages.AssetFileDef(tensor_info={"name": "path:0"}, filename="words.txt")
    graph.collection_def["saved_model_assets"].any_list.value.add().Pack(asset)
    for output, inputs in {"y": ["x"], "ids": ["words"], "size": [], "unsaved": []}.items():
        graph.signature_def[output].outputs["default"].name = f"{output}:0"
        for name in inputs:
            graph.signature_def[output].inputs[name].name = f"{name}:0"
    (words := folder.with_name("words.txt")).write_text("a\nb\n")
    layout.write(
        folder, messages.SavedModel(meta_graphs=[graph]), {"whole": np.float32([1, 2, 3])}, {"words.txt": words}
    )
    return folder


def test_hub_module(tmp_path):
    loaded = tf.saved_model.load(hub_module(tmp_path / "module"), tags=[])
    assert loaded.signatures["ids"](["b", "?"])["default"].numpy().tolist() == [1, -1]
    assert [v.name for v in loaded.trainable_variables] == ["w:0"]
    loaded.variables[0].assign_add([0, 1])
    assert loaded.signatures["y"](x=2.0)["default"].numpy().tolist() == [4, 8]
    assert loaded.prune("x:0", {"twice": "y:0"})(tf.constant(3.0))["twice"].numpy().tolist() == [6, 12]
    with pytest.raises(tf.errors.UnimplementedError, match="Mystery"):
        loaded.signatures["size"]()
    with pytest.raises(tf.errors.FailedPreconditionError, match="unsaved"):
        loaded.signatures["unsaved"]()


def test_a_missing_index_is_named_at_once(tmp_path):
    (hub_module(tmp_path / "module") / "variables" / "variables.index").unlink()
    with pytest.raises(tf.errors.NotFoundError, match=r"variables\.index"):
        tf.saved_model.load(tmp_path / "module")


def test_scatter_division_of_integers_truncates():
    variable = tf.Variable([9, -9, 8])
    nodes = [
        node("v", "Placeholder", [], dtype=tf.resource),
        constant("rows", [0, 1]),
        constant("by", np.int32([2, 2])),
        node("divide", "ResourceScatterDiv", ["v", "rows", "by"]),
    ]
    imported(nodes, "divide", v=variable)
    assert variable.numpy().tolist() == [4, -4, 8]
