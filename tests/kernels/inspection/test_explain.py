"""What `explain` and `explanation` say, and that the user's names stay text wherever they are shown."""

import contextlib
import io
import itertools
import linecache
import re
import shutil
import subprocess
import sys
import types
from xml.etree import ElementTree

import llvmlite.binding as llvm
import pytest

import tensorgraph as tf

SVG = "{http://www.w3.org/2000/svg}"


def section(explanation, title, full=False):
    [found] = [part for part in explanation.text(full).split("\n\n") if part.startswith(title)]
    return found


def explained(function, *shapes):
    return tf.function(function).explanation(*map(tf.ones, shapes))


def dense(x):
    product = x @ x
    return tf.nn.relu(product + 1.0)


def nested(x):
    for i in tf.range(tf.cast(x[0], tf.int32)):
        if i % 2 == 0:
            while tf.reduce_sum(x) < 100:
                x = tf.exp(x)
        else:
            x = tf.py_function(abs, [x], tf.float32)
            x.set_shape([4])
    return tf.tanh(x)


def test_explain_prints_what_programs_have_relied_on(capsys):
    assert tf.function(dense).explain(tf.ones([4, 4])) is None
    first = dense.__code__.co_firstlineno
    text = capsys.readouterr().out
    assert re.search(r"Optimised graph:\ndense\(%0: float32\[4, 4\]\):\n.*\n\nKernels: 1\n", text, re.DOTALL)
    assert "  %1: float32[4, 4] = Kernel{matmul add relu}(%0)  # 4x4, " in text and "\n\nArena: 0 bytes\n" in text
    assert text.endswith("\n\nOn the host: nothing\n")
    assert f"test_explain.py:{first + 1}  product = x @ x\n" in text
    assert f"test_explain.py:{first + 2}  return tf.nn.relu(product + 1.0)\n" in text


def test_every_keyword_is_the_functions_own_and_nothing_runs():
    v = tf.Variable(0.0)
    function = tf.function(lambda self, full, graph, code: v.assign_add(self + full + graph + code))
    arguments = dict.fromkeys(["self", "full", "graph", "code"], tf.constant(1.0))
    assert "AssignVariable" in str(function.explanation(**arguments))
    assert "AssignVariable" in str(function.get_concrete_function(**arguments).explanation(**arguments))
    assert v.numpy() == 0
    assert function.profile(**arguments).result.numpy() == 4
    with pytest.raises(TypeError, match="explain needs the tensors"):
        tf.function(dense).explain(tf.TensorSpec([2, 2]))


def test_the_passes_say_what_they_did():
    def function(x):
        tf.sin(x)
        y = tf.exp(x) + tf.exp(x) * (tf.constant(3.0) - 2.0)
        while y[0] < 100:
            y = tf.concat([y + tf.tanh(x)[0], x], 0)  # It grows, so its body is specialised twice.
            y = tf.negative(tf.negative(y))
        return y

    explanation = explained(function, [4])
    said = dict(re.findall(r"^ {14}([\w ]+): (.*)", section(explanation, "Passes"), re.MULTILINE))
    did = {verb: ops.split(", ") for verb, ops in said.items()}
    assert "subtract" in did["folded"] and "exp" in did["merged"] and "sin" in did["removed"]
    assert {"multiply", "negative"} <= set(did["simplified"]) and "tanh" in did["moved out of loops"]
    assert "sin(" in section(explanation, "Traced graph") and "sin(" not in section(explanation, "Optimised graph")


def gathered(x):
    return tf.gather(tf.exp(x), tf.cast(x[0], tf.int32))


def chain(x):
    for _ in range(150):
        x = tf.sin(x) + 1.0
    return x


V = tf.Variable(tf.ones([16, 16]))


APART = {
    "matmul is a reduction; a product or a column reduction is slow row by row": lambda x: x @ x @ x,
    "reduce_sum is a reduction; their outer loops differ": lambda x: x / tf.reduce_sum(x),
    "exp is read 2 times; a row of this one needs other rows of that one": lambda x: (y := tf.exp(x)) + tf.transpose(y),
    "their rows are too short to fill a vector": lambda x: (y := x[:, :2]) - tf.reduce_max(y, 1, keepdims=True),
    "that one is a routine, not a generated loop": lambda x: tf.cumsum(x) + 1.0,
    "this one is a routine, not a generated loop": lambda x: tf.cumsum(tf.exp(x)),
    "that one writes its result in parts": lambda x: tf.concat([x, x[:3]], 0) + 1.0,
    "that one does not fill its result in the order of its loops": lambda x: tf.concat([x, x], 0) + 1.0,
    "exp may be read many times": lambda x: tf.exp(x) @ x,
    "exp is a result": lambda x: (y := tf.exp(x), tf.reduce_sum(y)),
    "that one stores complex numbers": lambda x: ((z := tf.complex(x, x)), tf.abs(z)),
    "ends a chain that is too long to inline; one kernel for both would be too long to compile quickly": chain,
    "this one must also wait for Check at test_explain.py": gathered,
    "would read what the assignment overwrites; this one assigns a variable that the other still uses": lambda x: (
        V.assign(tf.transpose(V) + x, read_value=False)
    ),
}


@pytest.mark.parametrize("reason", APART)
def test_it_gives_the_reason_for_not_fusing(reason):
    notes = re.findall(r"not fused with kernel \d+: (.*)", explained(APART[reason], [16, 16]).text(full=True))
    assert any(reason in note for note in notes), notes


def test_the_memory_plan_shows_which_values_share_memory():
    explanation = explained(lambda x: x @ x @ x @ x @ x, [16, 16])
    title, _, *rows = section(explanation, "Arena").splitlines()
    assert title == "Arena: 2,176 bytes"  # Two matrices, with a line of cache after each.
    assert [re.split(r"  +", row)[2:] for row in rows] == [
        ["1,024", "arena + 0", "kernel 1", "kernel 2"],
        ["1,024", "arena + 1,088", "kernel 2", "kernel 3"],
        ["1,024", "arena + 0", "kernel 3", "kernel 4"],
        ["1,024", "the caller's memory", "kernel 4", "returned"],
    ]


def test_it_says_why_each_trace_was_made():
    made = []

    @tf.function
    def function(x, scale=1):
        made.extend([] if made else [tf.Variable(1.0, name="bias")])
        return tf.nest.flatten(x)[0] * scale

    x, key = tf.ones(2), object()
    for args in [(x,), (x, 2), (tf.ones(3), 2), (x,), ([x],), ((x,),), ({"a": x, "b": key},)]:
        function.get_concrete_function(*args)
    lines = section(function.explanation(x, 2), "Traces", True).splitlines()[:0:-1]
    assert all(", at test_explain.py:" in line for line in lines) and lines[2].startswith("  3 (this one)")
    reasons = [line.split(": ", 1)[1] for line in lines]
    assert reasons[:4] == [
        "the first",
        "trace 1 created variables (bias:0), so it is not kept",
        "since trace 2, `scale` was 1 and is now 2",
        "since trace 3, `x` was float32[2] and is now float32[3]",
    ]
    assert "`x` was float32[2] and is now absent; `x.0` was absent and is now float32[2]" in reasons[4]
    assert reasons[5].startswith("since trace 5, the arguments were arranged as")
    assert len(reasons) == function.experimental_get_tracing_count() == 7


def test_a_variable_that_is_an_argument_is_named_as_one():
    function = tf.function(lambda x: x + 1)
    function.get_concrete_function(tf.ones(2))
    reason = "`x` was float32[2] and is now Variable(float32[2], trainable=True, alias_id=0)"
    assert reason in section(function.explanation(tf.Variable([1.0, 2.0])), "Traces")


def test_it_lists_the_programs_of_a_trace_whose_sizes_vary():
    function = tf.function(tf.exp, input_signature=[tf.TensorSpec([None, 2])])
    function(tf.ones([3, 2]))
    assert section(function.explanation(tf.ones([5, 2])), "Programs").splitlines()[1:] == [
        "  2 (this one): for `x`: float32[n1, 2]",
        "  1: for `x`: float32[3, 2]",
    ]


def test_the_code_is_what_llvm_takes():
    code = explained(lambda x: x @ x @ x, [16, 16]).code()
    llvm.parse_assembly(code).verify()
    assert re.findall(r"^; (kernel \d+)$", code, re.MULTILINE) == ["kernel 1", "kernel 2"] and "fmuladd" in code


def test_a_large_graph_gives_a_short_text_that_still_counts_everything():
    def function(x):
        for _ in range(1000):
            x = tf.tanh(x @ x)
        return tf.linalg.cholesky(x)

    explanation = explained(function, [4, 4])
    kernels = section(explanation, "Kernels: 1000")
    [left_out] = re.findall(r"Kernel\{matmul tanh\} x(\d+)", kernels)
    assert kernels.count("= Kernel{") + int(left_out) == 1000 and "Cholesky" in section(explanation, "On the host")
    assert len(str(explanation).splitlines()) < 250 and len(explanation.html()) < 10**6
    assert explanation.text(full=True).count("= Kernel{") == explanation.dot().count(": matmul tanh") == 1000
    assert "... and 851 more" in explanation.svg()


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_the_short_text(terminal, monkeypatch):
    def function(x):
        for _ in range(40):
            x = tf.sin(x)
        return x

    parts = []
    monkeypatch.setattr(sys, "stdout", types.SimpleNamespace(write=parts.append, isatty=lambda: terminal))
    tf.function(function).explain(tf.ones(3))
    assert ("".join(parts).split("Optimised graph:")[1].count("= sin(") < 40) == terminal


def boxes(element, x=0, y=0):
    """For each box: its heading, its corners, and the boxes in it."""
    for group in element.findall(SVG + "g"):
        moved = re.findall(r"-?\d+", group.get("transform", "0 0"))
        left, top = x + int(moved[0]), y + int(moved[1])
        inside = list(boxes(group, left, top))
        if (frame := group.find(SVG + "rect")) is None:
            yield from inside
        elif (heading := group.find(f"{SVG}g/{SVG}text")) is not None:
            yield heading.text, (left, top, left + int(frame.get("width")), top + int(frame.get("height"))), inside


@pytest.mark.parametrize("graph", ["traced", "optimised", "kernels"])
def test_loops_and_branches_are_boxes_around_their_nodes(graph):
    paths = []

    def visit(found, around, path):
        for (_, a, _), (_, b, _) in itertools.combinations(found, 2):
            assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], "two boxes overlap"
        for heading, box, inside in found:
            assert around[0] <= box[0] and around[1] <= box[1] and box[2] <= around[2] and box[3] <= around[3]
            paths.append("/".join([*path, re.sub(r"^\d+: ", "", heading)]))
            visit(inside, box, [*path, heading])

    picture = ElementTree.fromstring(explained(nested, [4]).svg(graph))
    visit(list(boxes(picture)), (0, 0, int(picture.get("width")), int(picture.get("height"))), [])
    host = "py_function" if graph != "traced" else "PyFunction"
    assert {"x", "tanh", "While/If/While/exp"} <= set(paths) and any(p.startswith(f"While/If/{host}") for p in paths)


def test_an_unknown_graph_is_refused():
    with pytest.raises(ValueError, match="one of 'traced', 'optimised', 'kernels', not 'fused'"):
        explained(dense, [4, 4]).dot("fused")


ODD = '<i>"&lt;\\N\x1b[2J\n\u202e'
SPELLED = r'<i>"&lt;\N\x1b[2J\n\u202e'


@pytest.fixture(scope="module")
def oddly_named():
    """A function whose name, file, source text, argument, variable and message are all ODD."""
    source = "def f(x):\n    return tf.strings.join([tf.as_string(x[ODD] * v), ODD])  # <i>\x1b[2J\n"
    linecache.cache[ODD] = len(source), None, source.splitlines(True), ODD
    scope = {"tf": tf, "v": tf.Variable(2.0, name=ODD), "ODD": ODD}
    exec(compile(source, ODD, "exec"), scope)
    scope["f"].__name__ = ODD
    return tf.function(scope["f"], autograph=False), {ODD: tf.ones(2)}


def test_names_stay_text_in_a_terminal(oddly_named):
    function, x = oddly_named
    for text in (str(function.explanation(x)), str(function.profile(x))):
        assert text.startswith(SPELLED + "(") and text.replace("\n", "").isprintable() and "# <i>\\x1b[2J" in text


def test_names_stay_text_in_html_and_svg(oddly_named):
    function, x = oddly_named
    explanation = function.explanation(x)
    ours = set("div details summary span b table tr th td svg g path rect text title".split())
    for markup in (explanation._repr_html_(), explanation.svg("traced"), function.profile(x)._repr_html_()):
        root = ElementTree.fromstring(markup)
        assert {element.tag.removeprefix(SVG) for element in root.iter()} <= ours
        assert SPELLED in "".join(root.itertext()) and not re.search("href|src=|url\\(", markup)


def test_names_stay_text_in_dot(oddly_named):
    function, x = oddly_named
    dot = function.explanation(x).dot()
    assert r"reads <i>\"&amp;lt;\\N\\x1b[2J\\n\\u202e" in dot and "<i>" not in re.sub(r'"(\\.|[^"\\])*"', "", dot)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_the_dot(oddly_named):
    function, x = oddly_named
    for explanation, shown in [(function.explanation(x), f"reads {SPELLED}"), (explained(nested, [4]), "While")]:
        done = subprocess.run(["dot", "-Tsvg"], input=explanation.dot(), capture_output=True, text=True, timeout=120)
        assert not done.stderr and shown in [
            text.text for text in ElementTree.fromstring(done.stdout).iter(SVG + "text")
        ]


def test_a_line_of_a_notebook_is_named_by_its_cell(monkeypatch):
    shell = types.SimpleNamespace(compile=types.SimpleNamespace(format_code_name={__file__: ("Cell", "In[3]")}.get))
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    assert f"In[3]:{dense.__code__.co_firstlineno + 1}  product = x @ x" in str(explained(dense, [4, 4]))


def test_a_notebook_gets_html_unless_the_text_is_being_captured(monkeypatch, capsys):
    shown, function = [], tf.function(dense)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=shown.append))
    with contextlib.redirect_stdout(type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()) as cell:
        function.explain(tf.ones([4, 4]))
        with contextlib.redirect_stdout(io.StringIO()) as captured:
            function.explain(tf.ones([4, 4]))
    [explanation] = shown
    assert "<svg" in explanation._repr_html_() and not cell.getvalue() and captured.getvalue() == f"{explanation!r}\n"
