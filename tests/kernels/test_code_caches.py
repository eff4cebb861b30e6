"""How often code is emitted and compiled, that a cache never gives the wrong program, and that each is bounded."""

import gc
import os
import time
import weakref

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.kernels import cache, compiled, fingerprint, loader
from tensorgraph.kernels.cpu import objects, program, target
from tensorgraph.passes.pipeline import optimise

X = np.arange(1, 10, dtype=np.float32).reshape(3, 3)


def counted(monkeypatch, module, name):
    """The results of each call of a function, from now on."""
    results, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: results.append(original(*args)) or results[-1])
    return results


@pytest.fixture
def emitted(monkeypatch, tmp_path):
    """The programs that are emitted, with the cache as users have it, and empty."""
    tf.function(tf.negative)(1.0)  # The run time is loaded.
    monkeypatch.delenv("TENSORGRAPH_VERIFY")
    monkeypatch.setenv("TENSORGRAPH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loader, "_sources", lambda: "as imported")
    return counted(monkeypatch, loader, "emit_program")


def counting(steps):
    def run(x):
        for _ in tf.range(steps):
            x = x + 1
        return x

    return run


# Neighbours differ in one thing. Each has the result that NumPy gives.
RELATIVES = [
    (lambda x: x * 2, X * 2),
    (lambda x: x * 3, X * 3),
    (lambda x: x + 3, X + 3),
    (lambda x: 1 / (x * 0.0), np.full_like(X, np.inf)),
    (lambda x: 1 / (x * -0.0), np.full_like(X, -np.inf)),
    (lambda x: x * X, X * X),
    (lambda x: x * X.T, X * X.T),
    (lambda x: tf.reduce_sum(x, 0), X.sum(0)),
    (lambda x: tf.reduce_sum(x, 1), X.sum(1)),
    (lambda x: tf.reduce_max(x, 1), X.max(1)),
    (lambda x: x[0], X[0]),
    (lambda x: x[1], X[1]),
    (lambda x: tf.cast(x * 20, tf.int32) // 7, (X * 20).astype(np.int32) // 7),
    (lambda x: tf.cast(x * 20, tf.uint8) // 7, (X * 20).astype(np.uint8) // 7),
    (lambda x: x - X.T, X - X.T),
    (lambda x: tf.constant(X.T) - x, X.T - X),
    (lambda x: tf.cumsum(x), X.cumsum(0)),
    (lambda x: tf.cumsum(x, reverse=True), X[::-1].cumsum(0)[::-1]),
    (lambda x: tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: x * 2), X + 1),
    (lambda x: tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: x + 1), X * 2),
    (counting(2), X + 2),
    (counting(3), X + 3),
    (lambda x: tf.ensure_shape(tf.numpy_function(np.negative, [x], tf.float32), [3, 3]), -X),
    (lambda x: tf.ensure_shape(tf.numpy_function(np.square, [x], tf.float32), [3, 3]), X * X),
]


def test_a_cached_program_is_not_emitted_and_is_never_that_of_a_relative(emitted):
    for _ in range(2):
        emitted.clear()
        for function, expected in RELATIVES:
            np.testing.assert_array_equal(tf.function(function)(X), expected, strict=True)
    assert not emitted


def test_which_variables_alias_is_part_of_the_key(emitted):
    def bump(a, b):
        a.assign_add(1.0)
        return b * 2

    v, w = tf.Variable(1.0), tf.Variable(1.0)
    assert [float(tf.function(bump)(v, w)), float(tf.function(bump)(v, v))] == [2, 6]


@pytest.mark.parametrize("change", ["switch", "processor", "sources", "unsure of sources"])
def test_whatever_else_decides_the_code_is_part_of_the_key(emitted, monkeypatch, change):
    tf.function(tf.square)(X)
    if change == "switch":
        monkeypatch.setenv("TENSORGRAPH_GUARDS", "1" + os.environ.get("TENSORGRAPH_GUARDS", ""))
    elif change == "processor":
        other = target.host()._replace(cpu="generic", features="")
        monkeypatch.setattr(target, "host", lambda: other)
    else:
        monkeypatch.setattr(loader, "_sources", lambda: "edited" if change == "sources" else None)
    np.testing.assert_array_equal(tf.function(tf.square)(X), X * X)
    assert len(emitted) == 2


def test_sources_that_are_edited_have_another_state_and_none_once_they_are_imported(monkeypatch, tmp_path):
    (file := tmp_path / "kernels" / "cpu" / "stages.py").parent.mkdir(parents=True)
    monkeypatch.setattr(loader, "PACKAGE", str(tmp_path))
    monkeypatch.setattr(loader, "IMPORTED_AT", time.time() + 60)
    states = set()
    for text in ("A = 1", "A = 2"):
        time.sleep(0.02)  # A file's time moves in ticks.
        file.write_text(text)
        os.utime(file, (0, 0))
        states.add(loader._sources.__wrapped__())
    assert len(states - {None}) == 2
    monkeypatch.setattr(loader, "IMPORTED_AT", time.time() - 60)
    assert loader._sources.__wrapped__() is None


def test_an_unknown_kind_of_object_has_no_fingerprint():
    graph = tf.function(tf.square).get_concrete_function(X).graph
    _, fused, plan = optimise(graph, [x.spec for x in graph.inputs])
    plan.novelty = object()
    with pytest.raises(TypeError, match="no fingerprint"):
        fingerprint.of_program(fused, plan)


@pytest.mark.parametrize(
    "layers,rows,width,steps",
    [(5, 3, 8, 0), (5, 70, 160, 0), (20, 3, 8, 2), (30, 3, 8, 0), (30, 3, 8, 2)],
    ids=["small", "threads and temporaries", "in a loop", "long", "long, in a loop"],
)
def test_the_layers_of_a_model_are_emitted_once(monkeypatch, layers, rows, width, steps):
    monkeypatch.setattr(program, "LONG", 30)
    launched, rng = counted(monkeypatch, program, "launch"), np.random.default_rng(0)
    x, weights = rng.normal(size=(width, rows)), rng.normal(size=(layers, width, width)) / width**0.5
    variables = list(map(tf.Variable, weights))

    def model(x):
        for w in variables:
            x = tf.tanh(tf.matmul(w, x, transpose_a=True))
        return x

    def run(x):
        for _ in tf.range(steps) if steps else [0]:
            x = model(x)
        return tf.cumsum(x)

    result = tf.function(run)(x)
    for w in [*weights] * max(steps, 1):
        x = np.tanh(w.T @ x)
    np.testing.assert_allclose(result, x.cumsum(0), atol=1e-9)
    assert len(launched) < 5 + 3 * steps and len(launched) < layers


def test_a_program_in_parts_gives_the_same_bits(monkeypatch):
    def run(x):
        return tf.cumsum(tf.nn.softmax(tf.math.atan(x @ x))) @ tf.math.atan(x), tf.reduce_max(x, 0)

    x, results = tf.random.stateless_normal([96, 96], [1, 2]), []
    monkeypatch.setattr(cache, "read", lambda key: None)
    monkeypatch.setattr(cache, "write", lambda key, parts: None)
    made = counted(monkeypatch, loader, "compile_program")
    for lines in (10**9, 0):
        monkeypatch.setattr(objects, "PART_LINES", lines)
        results.append([y.numpy().tobytes() for y in tf.function(run)(x)])
    assert results[0] == results[1] and min(map(len, made)) == 1 and len(made[-1]) > 3


@pytest.mark.filterwarnings("ignore:.*was traced")
@pytest.mark.parametrize("first", [[], [1], [0, 1], [4, 3]])  # Sizes that broadcast, or equal another by chance.
@pytest.mark.parametrize("signature", [False, True])
def test_two_hundred_batch_sizes_take_at_most_three_compiles(monkeypatch, first, signature):
    made, w = counted(monkeypatch, compiled, "Executable"), tf.Variable(tf.zeros([4, 3]))

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x @ w * y[:, None])
        return tape.gradient(loss, w)

    specs = [tf.TensorSpec([None, 4]), tf.TensorSpec([None])]
    step = tf.function(step, specs if signature else None, reduce_retracing=not signature)
    for rows in [*first, *np.random.default_rng(0).permutation(200).tolist()]:
        assert step(tf.ones([rows, 4]), tf.ones([rows])).numpy().tolist() == [[rows] * 3] * 4
    assert len(made) <= 3


def test_machine_code_goes_with_its_function(monkeypatch):
    made = counted(monkeypatch, loader, "load")
    function = tf.function(tf.square)
    for _ in range(3):
        function(X)
    library = weakref.ref(made.pop()[1])
    assert library() is not None
    del function
    gc.collect()
    assert library() is None


def test_a_program_outlives_the_linker_that_it_came_from():
    kept = tf.function(tf.square)
    kept(X)
    linker = weakref.ref(loader._linker(next(loader._numbers) // loader.LINKER_LIBRARIES))
    for _ in range(loader.LINKER_LIBRARIES):
        tf.function(tf.square)(X)
    gc.collect()
    assert linker() is None
    np.testing.assert_array_equal(kept(X), X * X)


def test_one_trace_keeps_few_programs(monkeypatch):
    monkeypatch.setattr(compiled, "PROGRAMS", 2)
    monkeypatch.setattr(compiled, "RUNNERS", 2)
    made = counted(monkeypatch, compiled, "Executable")
    graph = tf.function(tf.square).get_concrete_function(tf.TensorSpec(None)).graph
    programs = compiled.Compiled(graph)
    for rank in range(5):
        assert programs([tf.fill([1] * rank, 3.0)])[0].numpy().item() == 9
    references = list(map(weakref.ref, made))
    made.clear()
    gc.collect()
    assert [reference() is not None for reference in references] == [False] * 3 + [True] * 2


def test_the_disk_cache_drops_what_was_used_longest_ago_and_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORGRAPH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 100_000)
    (tmp_path / "mine.o").write_bytes(bytes(200_000))
    for k in range(40):
        cache.write(key := cache.key(str(k)), [bytes(9_000), b"", b"%d" % k])
        os.utime(tmp_path / f"{key}.o", (k, k))
        assert cache.read(cache.key("0")) == [bytes(9_000), b"", b"0"]
    assert [k for k in range(40) if cache.read(cache.key(str(k)))] == [0, *range(30, 40)]
    assert (tmp_path / "mine.o").exists()
