"""What the signatures of a compiled library compute, and how they fail."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_library import Failed, build, needs_cc, run, signature

import tensorgraph as tf
from tensorgraph.kernels.cpu import objects

pytestmark = needs_cc
RANDOM = np.random.default_rng(0)
W, TABLE = RANDOM.normal(size=(24, 40)).astype("f4"), RANDOM.normal(size=(300, 2)).astype("f4")


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def collatz(n):
    steps = tf.TensorArray(tf.int64, 0, dynamic_size=True, element_shape=[])
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps = steps.write(steps.size(), n)
    return {"steps": steps.stack()}


def ranked(x):
    return {"sorted": tf.sort(x), "total": tf.cumsum(x, 1), "best": tf.math.top_k(x, 2).indices}


def checked(x, limit):
    tf.debugging.assert_less(x, limit, 'a "100%s" bad {x} */')
    return {"y": tf.debugging.check_numerics(1 / x, "no zeros")}


def kinds(flag, half, z, small, c):
    return {"flag": ~flag, "half": half * 2, "z": z * c, "small": small - 1, "c": c * 1j}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    root = tf.Module()
    root.w, root.count = tf.Variable(W), tf.Variable(tf.zeros([2000], tf.int64))

    def same(x):
        return {"x": x, "a": (y := x + 1), "b": y, "w": root.w, "table": tf.constant(TABLE), "n": tf.size(x)}

    def add():
        root.count.assign_add(tf.ones_like(root.count))

    types = {"flag": ([2], tf.bool), "half": ([2], tf.float16), "z": ([None], tf.complex64)}
    signatures = {
        "dense": signature(lambda x: {"y": tf.tanh(x @ root.w)}, x=[None, 24]),
        "positive": signature(lambda x: {"at": tf.where(x > 0)}, x=[None, None]),
        "collatz": signature(collatz, n=([], tf.int64)),
        "ranked": signature(ranked, x=[None, 5]),
        "same": signature(same, x=[None, 1, 1, 2]),
        "kinds": signature(kinds, **types, small=([], tf.int8), c=([], tf.complex64)),
        "look_up": signature(lambda ids: {"rows": tf.gather(TABLE, ids)}, ids=([None], tf.int32)),
        "divide": signature(lambda a, b: {"q": a // b}, a=([None], tf.int32), b=([None], tf.int32)),
        "paired": signature(lambda p, q: {"r": p - q}, p=[None], q=None),
        "checked": signature(checked, x=[None], limit=[]),
        "ramp": signature(lambda n: {"y": tf.range(n)}, n=([], tf.int64)),
        "add": signature(add),
        "count": signature(lambda: {"low": tf.reduce_min(root.count), "high": tf.reduce_max(root.count)}),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(objects, "PART_LINES", 300)  # So that several programs come in parts, which share names.
        return build(tmp_path_factory.mktemp("aot"), root, signatures, "--shape", "p=n", "--shape", "q=n")


def expected_ranks(x):
    return {"sorted": np.sort(x), "total": x.cumsum(1), "best": np.argsort(-x)[:, :2].astype("i4")}


def expected_same(x):
    return {"x": x, "a": x + 1, "b": x + 1, "w": W, "table": TABLE, "n": np.int32(x.size)}


KINDS = {"flag": np.array([True, False]), "half": np.float16([1.5, -3]), "z": np.complex64([1 + 2j, 3j])}
CASES = [
    *[("dense", {"x": normal(n, 24)}, lambda x: {"y": np.tanh(x @ W)}) for n in (0, 1, 7, 3000)],
    *[("positive", {"x": x}, lambda x: {"at": np.argwhere(x > 0)}) for x in (normal(9, 4), -np.ones((2, 3)))],
    ("collatz", {"n": 6}, lambda n: {"steps": np.array([3, 10, 5, 16, 8, 4, 2, 1])}),
    ("ranked", {"x": normal(3, 5)}, expected_ranks),
    *[("same", {"x": normal(n, 1, 1, 2)}, expected_same) for n in (0, 3)],
    ("kinds", KINDS | {"small": np.int8(-7), "c": np.complex64(2 - 1j)}, kinds),
    ("look_up", {"ids": [299, 0]}, lambda ids: {"rows": TABLE[ids]}),
    ("divide", {"a": [7, -7], "b": [2]}, lambda a, b: {"q": np.int32([3, -4])}),
    ("paired", {"p": normal(3), "q": normal(3)}, lambda p, q: {"r": p - q}),
    ("checked", {"x": [2, 4], "limit": 5}, lambda x, limit: {"y": np.float32([0.5, 0.25])}),
]


@pytest.mark.parametrize("key,inputs,expected", CASES, ids=[case[0] for case in CASES])
def test_values(library, key, inputs, expected):
    results, expected = library.create()(key, **inputs), expected(**inputs)
    assert results.keys() == expected.keys()
    for name, y in results.items():
        np.testing.assert_allclose(y, np.asarray(expected[name]), 1e-5, 1e-5, strict=True)


FAILURES = [
    ("dense", {"x": normal(2, 5)}, r"BAD_ARGUMENT: The input x of dense must be float32\[any, 24\], .* \[2, 5\]"),
    ("dense", {}, r"BAD_ARGUMENT: .* has shape \[0, 0\]"),
    ("paired", {"p": normal(3), "q": normal(1)}, r"BAD_ARGUMENT: The input q .*\[n\], .*\[1\], .* has size 3"),
    ("look_up", {"ids": [1, 300]}, "CHECK_FAILED: .*300"),
    ("divide", {"a": [1], "b": [0]}, "CHECK_FAILED: .*zero"),
    ("divide", {"a": [1, 2], "b": [1, 2, 3]}, r"CHECK_FAILED: .*\[2\].*\[3\]"),
    ("checked", {"x": [1, 2.5], "limit": 2}, r'ASSERTION_FAILED: a "100%s" bad {x} \*/ .*\nx: \[1 2.5\] \ny: 2$'),
    ("checked", {"x": range(1, 99), "limit": 2}, r"x: \[1 2 3 4 5 6 7 8 \.\.\.\]"),
    ("checked", {"x": [0], "limit": 2}, "ASSERTION_FAILED: no zeros : Tensor had .*Inf values"),
    ("ramp", {"n": 2**50}, "OUT_OF_MEMORY: .*ramp"),
]


@pytest.mark.parametrize("key,inputs,message", FAILURES, ids=[case[0] for case in FAILURES])
def test_a_failure_has_a_status_and_a_message_and_leaves_the_instance_working(library, key, inputs, message):
    model = library.create()
    with pytest.raises(Failed, match=message):
        model(key, **inputs)
    assert model("ramp", n=3)["y"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("shape,data", [([2, 24], None), ([-1, 24], 64), ([2**62, 24], 64)])
def test_an_input_that_cannot_exist_is_refused_and_the_outputs_are_zero(library, shape, data):
    model, inputs, outputs = library.create(), library.structs["dense_inputs"](), library.structs["dense_outputs"]()
    inputs.x.data, inputs.x.shape[:], outputs.y.data = data, shape, 64
    good = [model.handle, ctypes.byref(inputs), ctypes.byref(outputs)]
    for arguments in (good, [None, *good[1:]], [good[0], None, good[2]], [*good[:2], None]):
        assert library.statuses[library["dense"](*arguments)] == "BAD_ARGUMENT"
        assert not any(bytes(outputs))


def test_any_number_of_threads_gives_the_same_bits(library):
    x = normal(3000, 24)
    assert len({library.create(threads=n)("dense", x=x)["y"].tobytes() for n in (0, 1, 5)}) == 1
    with pytest.raises(Failed, match=r"BAD_ARGUMENT: .*threads.* not -1"):
        library.create(threads=-1)


def test_concurrent_callers_lose_no_update_and_see_none_half_done(library):
    model, other, x = library.create(), library.create(), normal(500, 24)

    def work(k):
        for _ in range(100):
            model("add")
            assert (count := model("count"))["low"] == count["high"]
            with pytest.raises(Failed, match=rf"shape \[{k}, 1\]"):
                model("dense", x=np.zeros((k, 1)))
        np.testing.assert_allclose(model("dense", x=x)["y"], np.tanh(x @ W), atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4), timeout=300))
    assert (model("count")["low"], other("count")["high"]) == (400, 0)


def test_the_library_needs_only_libc_and_exports_only_what_the_header_declares(library):
    path = library.folder / "libnet.so"
    needed = re.findall(r"\(NEEDED\).*\[(\w+)", run("readelf", "-d", path))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libpthread", "ld"}
    assert set(run("nm", "-D", "--defined-only", path).split()[2::3]) == set(re.findall(r"(net_\w+)\(", library.header))


def test_the_header_tells_the_shapes_and_which_signatures_update(library):
    assert "struct { float *data; int64_t shape[1]; } r; /* float32[n] */" in library.header
    assert re.findall(r'"(\w+)", which updates variables', library.header) == ["add"]
