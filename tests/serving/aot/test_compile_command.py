"""`tensorgraph compile`, and programs in C and C++ that use what it writes."""

import json
import math
import platform
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from c_library import Failed, build, compiled, needs_cc, needs_cxx, run, signature, slow

import tensorgraph as tf
from tensorgraph.cli import main
from tensorgraph.demo import mnist
from tensorgraph.kernels.cpu import target
from tensorgraph.serving.aot.text import identifier

pytestmark = needs_cc
ROOT = Path(__file__).parents[3]
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are those of x86-64")


def scaler(folder, name, factor):
    root = tf.Module()
    root.factor = tf.Variable(factor)

    def scale(x, index):
        y = root.factor * tf.exp(x - 1)
        return {"y": y, "again": y, "picked": tf.gather(y, index)}

    cpu = "x86-64-v3" if target.host().has("avx2") else "native"  # Valgrind's processor has little more.
    build(folder, root, {"scale": signature(scale, x=[None], index=([], tf.int32))}, "--cpu", cpu, name=name)


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aot")
    scaler(folder, "first", 2.0)
    scaler(folder, "second", 3.0)
    source = Path(__file__).with_name("two_models.c")
    run("cc", "-std=c99", *STRICT, source, "-I.", "-L.", "-lfirst", "-lsecond", "-pthread", "-Wl,-rpath,.", cwd=folder)
    return folder


def test_two_models_link_into_one_c_program(two_models):
    run("./a.out", cwd=two_models)
    assert (two_models / "saved.weights").read_bytes() == (two_models / "second.weights").read_bytes()


@slow
@pytest.mark.skipif(not shutil.which("valgrind") or not target.host().has("avx2"), reason="it needs valgrind and AVX2")
def test_nothing_leaks(two_models):
    run("valgrind", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all", "./a.out", cwd=two_models)


@needs_cxx
def test_names_from_the_model_stay_text(tmp_path):
    evil = 'a*/ #error "x" /*??/\\\n%s%n\0é'
    outputs = [
        "class",
        "class_2",
        "a-b",
        "a b",
        "a_b",
        "A_B",
        "1",
        "",
        "名前",
        "errno",
        "int64_t",
        "NULL",
        "data",
        evil,
    ]
    keys = ["create", "run", "run_free", "run_inputs", "Run", evil]
    root = tf.Module()
    root.by_name = {evil: tf.Variable(1.0), "é": tf.Variable(2.0)}
    spec = tf.TensorSpec([1], name="int")
    every = tf.function(lambda x: {name: x + k for k, name in enumerate(outputs)}, [spec])
    signatures = {key: signature(lambda k=k: {"k": sum(root.by_name.values()) + k}) for k, key in enumerate(keys)}
    library = build(tmp_path, root, signatures | {"every": every})
    (tmp_path / "use.c").write_text('#include <errno.h>\n#include <stdio.h>\n#include "net.h"\n#include "net.h"\n')
    for compiler in (["cc", "-std=c99"], ["c++", "-xc++", "-std=c++11"], ["c++", "-xc++", "-std=gnu++20"]):
        run(*compiler, *STRICT, "-fsyntax-only", tmp_path / "use.c")
    model = library.create()
    results = {name: outputs[int(y[0])] for name, y in model("every", int_2=[0]).items()}
    assert sorted(results.values()) == sorted(outputs)
    assert (results["a_b"], results["class_2"], results["class_3"]) == ("a_b", "class_2", "class")
    names = ["create_2", "run", "run_free_2", "run_inputs_2", "run_2", identifier(evil)]
    assert [model(name)["k"] for name in names] == [3, 4, 5, 6, 7, 8]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tf.Module()
    root.growing = tf.Variable([1.0], shape=[None])
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(tf.constant([1], tf.int64), [2.0]), 0.0)
    signatures = {
        "fine": signature(lambda x: tf.nn.softmax(x @ x) + tf.floor(x), x=[None, 16]),
        "algebra": signature(lambda m: tf.linalg.cholesky(m) + tf.linalg.qr(m)[0], m=[2, 2]),
        "printing": signature(lambda m: [tf.print(m), m][1], m=[2, 2]),
        "table": signature(root.table.lookup, keys=([1], tf.int64)),
        "text": signature(lambda words: tf.shape(words), words=([None], tf.string)),
        "growing": signature(lambda: root.growing + 1),
        "unwritten": signature(lambda m: tf.TensorArray(tf.float32, 2).read(0) + m, m=[2, 2]),
        "unranked": signature(lambda u: u + 1, u=None),
        "either": signature(lambda m: (m if m[0, 0] > 0 else m[0]) + 1, m=[2, 2]),
    }
    tf.saved_model.save(root, folder := tmp_path_factory.mktemp("aot") / "My model" / "3", signatures)
    return folder


REFUSALS = [
    ("--signature algebra", "'algebra' needs Python for Cholesky, Qr"),
    ("--signature printing", "needs Python for Print"),
    ("--signature table", "needs Python for LookupTableFind"),
    ("--signature text", "'words', which is a string"),
    ("--signature growing", r"ReadVariable of a variable<float32\[None\]>"),
    ("--signature either", "rank is known only at run time"),
    ("--signature unranked", "takes 'u' in any rank. Choose one with --shape"),
    ("", "(?s)Cholesky.*Print.*To compile the others, add --signature fine$"),
    ("--signature nope", "has no signature 'nope'. It has: .*'fine'"),
    ("--signature fine --shape x=3,16", r"'fine' would always fail, with .*\[3, 16\]"),
    ("--signature unwritten", "would always fail"),
    ("--signature unranked --shape u= --name timer", "already has a function called timer_create"),
    ("--signature fine --shape x=3", "does not fit"),
    ("--signature fine --shape x=n,n", "cannot let n vary"),
    ("--signature fine --shape y=1", "names 'y', which no signature takes"),
    ("--shape x=1,*/", "--shape takes an input and its sizes"),
    ("--name a-b", "The name must be"),
    ("--cpu pentium", "The CPU must be one of native"),
    ("--tags gpu", "must pick one graph"),
]


@pytest.mark.parametrize("options,message", REFUSALS, ids=[row[0] for row in REFUSALS])
def test_a_refusal_names_its_cause_and_writes_nothing(mixed, tmp_path, capsys, options, message):
    assert main(["compile", str(mixed), "--out", str(tmp_path / "out"), *options.split()]) == 1
    assert re.search(message, capsys.readouterr().err) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("compiler,message", [("no-such-cc", "no C compiler called"), ("cc -mnonsense", "nonsense")])
def test_a_missing_or_failing_compiler_is_reported(mixed, tmp_path, capsys, monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    assert (
        main(["compile", str(mixed), "--out", str(tmp_path / "out"), "--signature", "unranked", "--shape", "u="]) == 1
    )
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_files_are_named_for_the_model_and_others_stay(mixed, tmp_path):
    (tmp_path / "other.h").touch()
    assert main(["compile", str(mixed), "--out", str(tmp_path), "--signature", "unranked", "--shape", "u=?"]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"libmy_model.so", "my_model.h", "my_model.weights", "other.h"}


@on_x86
@pytest.mark.parametrize(
    "cpu,feature,registers",
    [
        ("x86-64", "sse2", "x"),
        pytest.param("x86-64-v2", "sse4.2", "x", marks=slow),
        pytest.param("x86-64-v3", "avx2", "y", marks=slow),
        ("x86-64-v4", "avx512vl", "z"),
    ],
)
def test_a_level_uses_its_own_instructions_and_is_refused_where_they_lack(mixed, tmp_path, cpu, feature, registers):
    library = compiled(mixed, tmp_path, "--signature", "fine", "--cpu", cpu)
    code = run("objdump", "-d", tmp_path / "libnet.so")
    assert max(re.findall(r"%([xyz])mm", code)) == registers and ("roundp" in code or "rndscale" in code) == (
        "v" in cpu
    )
    if not target.host().has(feature):
        with pytest.raises(Failed, match="UNSUPPORTED_CPU: This processor lacks"):
            library.create()
        return
    x = np.sin(np.arange(256, dtype="f4")).reshape(16, 16)
    expected = np.exp(x @ x) / np.exp(x @ x).sum(1, keepdims=True) + np.floor(x)
    np.testing.assert_allclose(library.create()("fine", x=x)["output_0"], expected, atol=1e-5)


@slow
@on_x86
@pytest.mark.filterwarnings("ignore:The model uses the custom ops")
def test_a_custom_op_is_linked_unless_it_needs_numba_at_run_time(tmp_path, capsys):
    @tf.extend.scalar_op
    def linked_root(x):
        if x < 0:
            raise ValueError("negative")
        return math.sqrt(x)

    @tf.extend.array_op("(n)->(n)")
    def allocating(x, out):
        spare = np.empty(len(x) + 1)
        for k in range(len(x)):
            spare[int(x[k]) % len(spare)] = k
        out[0] = spare[int(x[0])]

    signatures = {
        "root": signature(lambda x: linked_root(x), x=[None]),
        "other": signature(lambda x: allocating(x), x=[3]),
    }
    model = build(tmp_path, tf.Module(), signatures, "--signature", "root", "--cpu", "x86-64").create()
    assert model("root", x=np.arange(20) ** 2)["output_0"].tolist() == list(range(20))
    with pytest.raises(Failed, match=r"CHECK_FAILED: .*linked_root"):
        model("root", x=[-1])
    assert main(["compile", str(tmp_path / "net"), "--out", str(tmp_path / "out")]) == 1
    assert re.search("'other' calls code that only .*allocating", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


@needs_cxx
def test_the_cpp_example_learns(tmp_path):
    for part, digits in zip(["train", "t10k"], mnist.read_subset()):
        for kind, array in digits._asdict().items():
            head = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{part}-{kind}-idx{array.ndim}-ubyte").write_bytes(head + array.tobytes())
    run(sys.executable, ROOT / "examples/cpp/export_lenet.py", tmp_path / "model")
    compiled(tmp_path / "model", tmp_path, name="lenet")
    source = ROOT / "examples/cpp/train_lenet.cpp"
    run("c++", "-O1", *STRICT, source, "-I.", "-L.", "-llenet", "-Wl,-rpath,.", cwd=tmp_path)
    runs = [("lenet.weights", 0), ("lenet.weights", 5, "trained"), ("trained", 0)]
    before, after, reopened = (float(run("./a.out", ".", *args, cwd=tmp_path).split()[-1]) for args in runs)
    assert before < 0.3 and after > 0.92 and reopened == after


CORPUS = ROOT.parent / "shared" / "savedmodels"
WRITTEN_BY_TENSORFLOW = """control_flow_tensorarray keras_attention keras_cnn_batchnorm keras_lstm keras_mlp
    module_variables serving_half_plus_two_tf1 serving_half_plus_two_tf2 tf1_cond_while tf1_ref_variables""".split()


@slow
@pytest.mark.skipif(not CORPUS.exists(), reason="the shared corpus is absent")
@pytest.mark.parametrize("name", WRITTEN_BY_TENSORFLOW)
def test_a_model_that_tensorflow_wrote_gives_what_it_gave(name, tmp_path):
    case, arrays = json.loads((CORPUS / name / "case.json").read_text()), dict(np.load(CORPUS / name / "io.npz"))

    def tensors(value):
        return {identifier(key): arrays[x["npz"]] for key, x in value["dict"].items()}

    steps = [step for step in case["steps"] if step["op"] == "signature"]
    steps = [step for step in steps if all(x.dtype.kind != "S" for x in tensors(step["kwargs"]).values())]
    model = compiled(
        CORPUS / name / case["path"], tmp_path, *{f"--signature={step['name']}" for step in steps}
    ).create()
    for step in steps:
        results = model(identifier(step["name"]), **tensors(step["kwargs"]))
        for key, expected in tensors(step["expect"]).items():
            np.testing.assert_allclose(results[key], expected, case["tolerance"], case["tolerance"], strict=True)
    assert steps
