"""Training in a compiled library, and its weights file.

`stored/VERSION` is never changed. To add a file of a new version, run `python test_compiled_weights.py VERSION`.
"""

import os
import re
import resource
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from c_library import Failed, build, compiled, needs_cc, signature

import tensorgraph as tf

pytestmark = needs_cc
STORED = Path(__file__).with_name("stored")
X, Y = np.float32([[1, 2], [3, -1], [0, 1]]), np.float32([1, 0, 2])


def regression(folder):
    root = tf.Module()
    root.w, root.optimizer = tf.Variable([0.5, -0.5]), tf.optimizers.SGD(0.1, momentum=0.9)
    root.generator = tf.random.Generator.from_seed(7)

    def train(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.reduce_sum(x * root.w, 1) - y) ** 2)
        root.optimizer.apply_gradients([(tape.gradient(loss, root.w), root.w)])
        return {"loss": loss}

    signatures = {
        "train": signature(train, x=[3, 2], y=[3]),
        "read": signature(lambda: {"w": root.w + 0}),
        "draw": signature(lambda: {"own": root.generator.uniform([2]), "shared": tf.random.uniform([2])}),
    }
    return build(folder, root, signatures)


def trained(steps):
    w, velocity = np.array([0.5, -0.5]), 0
    for _ in range(steps):
        velocity = 0.9 * velocity - 0.1 * 2 * (X @ w - Y) @ X / 3
        w = w + velocity
    return w


def advanced(model, steps):
    for _ in range(steps):
        model("train", x=X, y=Y), model("draw")
    return model


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return regression(tmp_path_factory.mktemp("aot"))


def test_training_goes_on_from_a_saved_file_with_its_momentum_and_random_state(library, tmp_path):
    first, loaded = advanced(library.create(), 2), tf.saved_model.load(library.folder / "net")
    second = library.create(first.save(tmp_path / "two"))
    draws = [loaded.signatures["draw"]() for _ in range(3)]
    for model in (first, second):
        np.testing.assert_equal(model("draw"), {name: y.numpy() for name, y in draws[2].items()})
        np.testing.assert_allclose(advanced(model, 3)("read")["w"], trained(5), 1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["two"]


def test_a_library_of_fewer_signatures_opens_the_file_and_keeps_all_of_it(library, tmp_path):
    saved = advanced(library.create(), 2).save(tmp_path / "two")
    reader = compiled(library.folder / "net", tmp_path, "--signature", "read", name="reader")
    np.testing.assert_allclose(reader.create(saved)("read")["w"], trained(2), 1e-5)
    assert reader.create(saved).save(tmp_path / "again").read_bytes() == saved.read_bytes()
    with pytest.raises(Failed, match=r"BAD_WEIGHTS: .* is for another model: it lacks \w+"):
        library.create(reader.weights)


@pytest.mark.parametrize("version", sorted(path.name for path in STORED.glob("*")))
def test_a_stored_file_opens(library, version):
    model, generator = library.create(STORED / version / "two_steps.weights"), tf.random.Generator.from_seed(7)
    np.testing.assert_array_equal(model("draw")["own"], [generator.uniform([2]) for _ in range(3)][2])
    np.testing.assert_allclose(advanced(model, 1)("read")["w"], trained(3), 1e-5)


def test_the_reader_in_the_manual_follows_the_layout(library, tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "ahead_of_time.md").read_text()
    exec(
        re.search(r"def read_weights.*?return arrays", page, re.DOTALL)[0],
        names := {"np": np, "struct": struct, "tf": tf},
    )
    arrays = names["read_weights"](advanced(library.create(), 2).save(tmp_path / "two"))
    np.testing.assert_allclose(arrays["w"], trained(2), 1e-5)
    assert arrays["optimizer/_iterations"] == 2


def resealed(data):
    return data[:12] + struct.pack("<I", google_crc32c.value(data[16:])) + data[16:]


def with_word(at, value):
    return lambda data: resealed(data[:at] + struct.pack("<Q", value) + data[at + 8 :])


DAMAGE = {
    "empty": (lambda data: b"", "is not a weights file"),
    "other": (lambda data: b"\x7fELF" + data, "is not a weights file"),
    "newer": (with_word(8, 2), "has version 2, and this library reads version 1"),
    "short": (lambda data: data[:-64], r"it has \d+ bytes, not \d+"),
    "long": (lambda data: data + b"\n", r"it has \d+ bytes, not \d+"),
    "bit": (lambda data: data[:-60] + bytes([data[-60] ^ 1]) + data[-59:], "checksum"),
    "no label": (with_word(64, 0), "damaged at byte 64"),
    "one string": (with_word(64, 3), "damaged at byte 64"),
    "long label": (with_word(64, 2**64 - 8), "damaged at byte 64"),
    "long data": (with_word(72, 2**64 - 8), "damaged at byte 64"),
    "shape": (
        lambda x: resealed(x.replace(b"w\0float32[2]", b"w\0float32[3]")),
        r"w is float32\[3\], not float32\[2\]",
    ),
    "name": (lambda x: resealed(x.replace(b"w\0float32", b"v\0float32")), "it lacks w"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_refused(library, tmp_path, kind):
    change, message = DAMAGE[kind]
    (tmp_path / "bad").write_bytes(change(library.weights.read_bytes()))
    with pytest.raises(Failed, match=f"BAD_WEIGHTS: .*bad .*{message}"):
        library.create(tmp_path / "bad")


def test_a_path_that_cannot_be_used_is_named_and_leaves_nothing(library, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for attempt, path, cause in [
        (library.create, "none", "No such file"),
        (library.create, "pipe", "not a regular file"),
        (library.create().save, "none/x", "No such file"),
        (library.create().save, "pipe", "not a regular file"),
    ]:
        with pytest.raises(Failed, match=f"FILE_ERROR: .*{path}: .*{cause}"):
            attempt(tmp_path / path)
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


def test_saving_over_a_file_keeps_its_mode_and_a_failed_save_keeps_the_file(library, tmp_path):
    model, limits = library.create(), resource.getrlimit(resource.RLIMIT_FSIZE)
    (path := tmp_path / "private").touch(0o600)
    before = model.save(path).read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(Failed, match=r"FILE_ERROR: .*too large"):
            advanced(model, 1).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (before, 0o600, [path])


if __name__ == "__main__":
    (STORED / sys.argv[1]).mkdir(parents=True)
    advanced(regression(scratch := Path(tempfile.mkdtemp())).create(), 2).save(
        STORED / sys.argv[1] / "two_steps.weights"
    )
    shutil.rmtree(scratch)
