"""The `tensorgraph demo` command, as users run it."""

import gzip
import os
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.cli import main
from tensorgraph.demo import mnist

TRAIN, TEST = mnist.read_subset()
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


FILES = {
    IMAGES: idx(TRAIN.images[:50]),
    LABELS: idx(TRAIN.labels[:50]),
    "t10k-images-idx3-ubyte": idx(TEST.images[:7]),
    "t10k-labels-idx1-ubyte": idx(TEST.labels[:7]),
}


def write(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The export and the accuracy of a run with the defaults."""
    out = tmp_path_factory.mktemp("demo") / "new folder" / "model"
    done = subprocess.run([sys.executable, "-m", "tensorgraph", "demo", "--out", out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "100%" in done.stderr
    return out, float(re.fullmatch(r"test accuracy: (0\.\d{4})", done.stdout.splitlines()[-1])[1])


def logits_of(out):
    serve = tf.saved_model.load(out).signatures["serving_default"]
    return serve(images=tf.constant(TEST.images[..., None] / 255, tf.float32))["logits"].numpy()


def test_the_export_has_the_printed_accuracy(demo):
    out, accuracy = demo
    assert accuracy >= 0.95
    assert np.mean(logits_of(out).argmax(1) == TEST.labels) == pytest.approx(accuracy)


PREDICT = """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
np.save(sys.argv[2], model.signatures["serving_default"](images=tf.constant(np.load(sys.argv[2])))["logits"])
"""


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_tensorflow_predicts_the_same(demo, tmp_path):
    np.save(tmp_path / "data.npy", TEST.images[..., None] / np.float32(255))
    subprocess.run([os.environ["TF_PYTHON"], "-c", PREDICT, demo[0], tmp_path / "data.npy"], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "data.npy"), logits_of(demo[0]), atol=1e-4)


def test_runs_repeat_and_take_less_than_a_batch(tmp_path, capsys):
    for out in "ab":
        assert main(["demo", "--data", str(write(tmp_path, FILES)), "--epochs", "2", "--out", str(tmp_path / out)]) == 0
    tf.random.set_seed(None)
    assert "50 training and 7 test images" in capsys.readouterr().out
    np.testing.assert_array_equal(logits_of(tmp_path / "a"), logits_of(tmp_path / "b"))


def test_the_subset_holds_no_image_twice():
    assert len({image.tobytes() for image in [*TRAIN.images, *TEST.images]}) == 5000


@pytest.mark.parametrize(
    "rename,encode",
    [
        (str, bytes),
        (lambda name: name + ".gz", gzip.compress),
        (lambda name: name + ".gz", bytes),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (lambda name: name.replace("-idx", ".idx").upper() + ".GZ", gzip.compress),
    ],
)
def test_spellings_of_the_files(tmp_path, rename, encode):
    train, test = mnist.read_folder(write(tmp_path, {rename(k): encode(v) for k, v in FILES.items()}))
    np.testing.assert_array_equal(train.images, TRAIN.images[:50])
    np.testing.assert_array_equal(test.labels, TEST.labels[:7])


BAD_FILES = [
    (IMAGES, FILES[IMAGES][:-1], "truncated: 50 images take 39216 bytes, but it has 39215"),
    (IMAGES, FILES[IMAGES][:10], "truncated"),
    (IMAGES, b"", "truncated"),
    (IMAGES, FILES[IMAGES] + b"\0", "too long"),
    (IMAGES, gzip.compress(FILES[IMAGES])[:-30], "truncated"),
    (IMAGES, b"\x1f\x8b" + bytes(50), "damaged"),
    (IMAGES, FILES[LABELS], "not an IDX file of images"),
    (IMAGES, b"<html>Not Found</html>", "not an IDX file"),
    (IMAGES, idx(np.zeros((50, 32, 32))), "32x32"),
    (IMAGES, idx(np.zeros((0, 28, 28))), "no images"),
    (LABELS, idx(np.zeros(49)), "49 labels"),
    (LABELS, idx(np.arange(50)), "label 49"),
    (LABELS, None, "no such file"),
]


@pytest.mark.parametrize("name,data,cause", BAD_FILES, ids=[row[2][:20] for row in BAD_FILES])
def test_a_bad_file_gives_one_line(tmp_path, capsys, name, data, cause):
    write(tmp_path, {k: v for k, v in (FILES | {name: data}).items() if v is not None})
    assert main(["demo", "--data", str(tmp_path)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert str(tmp_path / name) in line and cause in line.replace(str(tmp_path), "")


@pytest.mark.parametrize("flag", ["--data", "--out"])
def test_a_file_is_not_a_folder(tmp_path, capsys, flag):
    assert main(["demo", flag, str(write(tmp_path, {"notes": b"mine"}) / "notes")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "notes" in line and (tmp_path / "notes").read_bytes() == b"mine"


@pytest.mark.parametrize("epochs", ["0", "-1", "1.5"])
def test_epochs_must_be_positive(capsys, epochs):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--epochs", epochs])
    assert "at least 1" in capsys.readouterr().err
