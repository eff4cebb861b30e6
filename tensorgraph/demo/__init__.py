"""The demo: LeNet on MNIST, from training to a SavedModel and back. It uses only the public API."""

import tempfile
from pathlib import Path

import tensorgraph as tf
from tensorgraph.demo import lenet, mnist


def run(data: Path | None, out: Path | None, epochs: int | None) -> None:
    """Trains, exports, and prints the accuracy of the model that is loaded from the export."""
    train, test = mnist.read_subset() if data is None else mnist.read_folder(data)
    if out is not None:  # A folder that cannot be written should not cost a whole training run.
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    source = "a subset of MNIST" if data is None else data
    print(f"{len(train.labels)} training and {len(test.labels)} test images from {source}", flush=True)

    tf.random.set_seed(0)
    model = lenet.LeNet()
    lenet.train(model, train, epochs or (20 if data is None else 5))

    with tempfile.TemporaryDirectory() as temporary:
        folder = str(out or temporary)
        tf.saved_model.save(model, folder, signatures={"serving_default": model.serve})
        loaded = tf.saved_model.load(folder)
        print(f"exported a SavedModel to {out or 'a temporary folder'} and loaded it back")
        print(f"test accuracy: {lenet.accuracy(loaded.signatures['serving_default'], test):.4f}")
