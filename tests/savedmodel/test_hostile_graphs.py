"""A file cannot make loading run its code, reach outside its folder, or take unbounded time or memory."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_graph_defs import X, constant, hub_module, node

import tensorgraph as tf
from tensorgraph.formats import messages
from tensorgraph.savedmodel.attributes import FunctionName

pytestmark = pytest.mark.usefixtures("interpreted")


def edited(folder, edit):
    model = messages.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    edit(model.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def with_initializer(folder, *nodes):
    def edit(graph):
        graph.graph_def.node.extend(nodes)
        graph.collection_def["table_initializer"].node_list.value.append(nodes[-1].name)

    return edited(hub_module(folder), edit)


def text(name, value):
    return constant(name, np.array(os.fsencode(value), object))


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text("hidden\n")
    return tmp_path / "secret"


@pytest.mark.parametrize("name", ["../../secret", "ABSOLUTE", "link", "."])
def test_an_asset_outside_the_folder_is_refused(tmp_path, secret, name):
    folder = hub_module(tmp_path / "model")
    (folder / "assets" / "link").symlink_to(secret)
    edited(folder, lambda graph: graph.asset_file_def.add(filename=name.replace("ABSOLUTE", str(secret))))
    with pytest.raises(tf.errors.DataLossError, match="outside"):
        tf.saved_model.load(folder)


@pytest.mark.parametrize("through_link", [False, True])
@pytest.mark.parametrize(
    "reader",
    [
        node("read", "ReadFile", ["name"]),
        node("read", "InitializeTableFromTextFileV2", ["table", "name"], key_index=-2, value_index=-1),
    ],
)
def test_an_initializer_reads_nothing_outside(tmp_path, secret, reader, through_link):
    link = tmp_path / "model" / "assets" / "link"
    folder = with_initializer(tmp_path / "model", text("name", link if through_link else secret), reader)
    link.symlink_to(secret)
    with pytest.raises(tf.errors.PermissionDeniedError, match="only its own assets"):
        tf.saved_model.load(folder)


def test_a_call_reads_nothing_outside(tmp_path, secret):
    root = tf.Module()
    root.read = tf.function(tf.io.read_file, [tf.TensorSpec([], tf.string)])
    tf.saved_model.save(root, tmp_path / "model")
    graph_def = root.read.get_concrete_function().graph.as_graph_def()
    for read in (
        tf.saved_model.load(tmp_path / "model").read,
        lambda x: tf.import_graph_def(graph_def, {"filename": x}, ["Identity:0"]),
    ):
        with pytest.raises(tf.errors.PermissionDeniedError, match="secret"):
            read(str(secret))


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("WriteFile", {}, "WriteFile .refused, since it writes files"),
        ("SaveV2", {}, "SaveV2 .refused"),
        ("PrintV2", {"output_stream": "file://TARGET"}, "tf.print to file"),
        ("PyFunc", {"token": "pyfunc_0"}, "PyFunc"),
        ("MatchingFiles", {}, "MatchingFiles"),
    ],
)
def test_ops_that_reach_outside_are_refused(tmp_path, op, attrs, message):
    attrs = {name: value.replace("TARGET", str(tmp_path / "target")) for name, value in attrs.items()}
    nodes = [text("name", tmp_path / "target"), node("act", op, ["name"] * (1 + (op == "WriteFile")), **attrs)]
    with pytest.raises(tf.errors.UnimplementedError, match=message):
        tf.import_graph_def(tf.compat.v1.GraphDef(node=nodes), {}, ["act"])
    assert not os.listdir(tmp_path)


def test_names_stay_text(tmp_path):
    code = f"a,open({str(tmp_path / 'target')!r},'w')"
    root = tf.Module()
    root.f = tf.function(lambda x: {code: x}, [tf.TensorSpec([])])
    setattr(root, code, tf.Variable(1.0))
    tf.saved_model.save(root, tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    assert float(loaded.f(2.0)[code] + getattr(loaded, code)) == 3
    assert os.listdir(tmp_path) == ["model"]


def huge(*sizes):
    made = constant("y", [1.0, 2.0])
    made.attr["value"].tensor.CopyFrom(
        messages.TensorProto(dtype=1, float_val=[1, 2], tensor_shape={"dim": [{"size": n} for n in sizes]})
    )
    return {"node": [X, made]}


def calls(depth, width, last="Neg"):
    """Functions that each call the next a number of times."""
    signature = {"input_arg": [{"name": "a0"}], "output_arg": [{"name": "y"}]}
    functions = []
    for level in range(depth):
        callee = f"f{level + 1}" if level + 1 < depth else last
        nodes = [node(f"a{k + 1}", callee, [f"a{k}:y:0" if k else "a0"]) for k in range(width)]
        functions.append(
            {"signature": {"name": f"f{level}", **signature}, "node_def": nodes, "ret": {"y": f"a{width}:y:0"}}
        )
    return {"node": [X, node("y", "PartitionedCall", ["x"], f=FunctionName("f0"))], "library": {"function": functions}}


def chain(op, *inputs, **attrs):
    links = [node(f"n{k + 1}", op, [f"n{k}", *(x.format(k) for x in inputs)], **attrs) for k in range(5000)]
    return {"node": [X, node("n0", "Identity", ["x"]), *links, node("y", "Identity", ["n5000"])]}


TOO_MUCH = {
    "bytes of constants": huge(2**20, 2**20),
    "axes": huge(*[1] * 500),
    "nodes in one function": calls(30, 3),
    "levels of nesting": calls(500, 1),
    "41 levels": calls(2, 1, last="f0"),
    "results of the op y": {"node": [X, node("y", "Unpack", ["x"], num=2**40)]},
    "loops inside": chain("Enter", frame_name="f"),
    "branches inside": chain("Switch", "n{}"),
}


@pytest.mark.parametrize("what", TOO_MUCH)
def test_limits(what):
    with pytest.raises(tf.errors.ResourceExhaustedError, match=f"{what}.*the limit is"):
        tf.import_graph_def(tf.compat.v1.GraphDef(**TOO_MUCH[what]), {"x": 1.0}, ["y:0"])


def test_a_long_graph_is_no_deep_one():
    assert float(tf.import_graph_def(tf.compat.v1.GraphDef(**chain("Neg")), {"x": 1.0}, ["y:0"])[0]) == 1
    assert float(tf.import_graph_def(tf.compat.v1.GraphDef(**calls(39, 1)), {"x": 1.0}, ["y:0"])[0]) == -1


def test_an_initializer_must_end_and_fit(tmp_path):
    fill = [constant("sizes", [2**20] * 2), constant("zero", 0.0), node("big", "Fill", ["sizes", "zero"])]
    with pytest.raises(tf.errors.ResourceExhaustedError, match="computed tensor"):
        tf.saved_model.load(with_initializer(tmp_path / "big", *fill))
    endless = [
        constant("true", True),
        node("enter", "Enter", ["true"], frame_name="loop"),
        node("merge", "Merge", ["enter", "next"]),
        node("go", "LoopCond", ["merge"]),
        node("switch", "Switch", ["merge", "go"]),
        node("next", "NextIteration", ["switch:1"]),
        node("exit", "Exit", ["switch"]),
    ]
    with pytest.raises(tf.errors.UnimplementedError, match="loop in an initializer"):
        tf.saved_model.load(with_initializer(tmp_path / "endless", *endless))


def test_objects_are_limited(tmp_path):
    def deep(graph):
        nodes = graph.object_graph_def.nodes
        for parent in [0, *range(len(nodes), len(nodes) + 5000)]:
            nodes[parent].children.add(local_name="inner", node_id=len(nodes))
            nodes.add()

    def wide(graph):
        graph.object_graph_def.nodes[0].user_object.identifier = "trackable_list_wrapper"
        graph.object_graph_def.nodes[0].children.add(local_name="9" * 12)

    for edit, message in [(deep, "objects inside"), (wide, "gaps in a list")]:
        tf.saved_model.save(tf.Module(), tmp_path)
        with pytest.raises(tf.errors.ResourceExhaustedError, match=message):
            tf.saved_model.load(edited(tmp_path, edit))


def test_fuzzed_models_give_only_clean_errors(tmp_path):
    count = 1000 if os.environ.get("TENSORGRAPH_FULL_SWEEP") else 100
    script = Path(__file__).with_name("fuzz_graphs.py")
    done = subprocess.run([sys.executable, script, tmp_path, "0", str(count)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["variables", "variables/variables.index", "variables/variables.data-00000-of-00001"])
def test_variables_lie_inside_the_folder_or_with_the_model(tmp_path, name):
    folder, store = hub_module(tmp_path / "model"), tmp_path / "store"
    store.mkdir()
    (folder / name).symlink_to((folder / name).rename(store / "1"))
    with pytest.raises(tf.errors.DataLossError, match="outside"):
        tf.saved_model.load(folder)
    (folder / "saved_model.pb").symlink_to((folder / "saved_model.pb").rename(store / "2"))
    assert tf.saved_model.load(folder).variables[0].numpy().tolist() == [2, 3]
