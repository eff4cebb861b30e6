"""LeNet on MNIST, written with parametric functions."""

import argparse
from pathlib import Path

import tensorgraph as tf
from tensorgraph.demo import mnist
from tensorgraph.parametric import ParameterDirectory, affine, convolution, max_pooling
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="a folder with MNIST's four IDX files (default: 5,000 built-in digits)")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--out", default="result/lenet")
args = parser.parse_args()

tf.random.set_seed(0)
train, test = (
    tf.data.Dataset.from_tensor_slices((images[:, None].astype("float32") / 255, labels))
    for images, labels in (mnist.read_folder(args.data) if args.data else mnist.read_subset())
)
params = ParameterDirectory()


def lenet(x):
    x = tf.nn.relu(max_pooling(convolution(x, 16, (5, 5), params["conv1"]), (2, 2)))
    x = tf.nn.relu(max_pooling(convolution(x, 16, (5, 5), params["conv2"]), (2, 2)))
    x = tf.nn.relu(affine(x, 50, params["affine3"]))
    return affine(x, 10, params["affine4"])


model = Classifier(lenet)
updater = StandardUpdater(train.shuffle(60000).batch(50), tf.optimizers.Adam(), model)
trainer = Trainer(updater, (args.epochs, "epoch"), out=args.out)
trainer.extend(extensions.Evaluator(test.batch(500), model))
trainer.extend(extensions.LogReport())
trainer.extend(extensions.PrintReport(["epoch", "main/loss", "main/accuracy", "validation/main/accuracy"]))
trainer.extend(extensions.ProgressBar())
trainer.extend(extensions.snapshot_object(params, "parameters"))
trainer.run()
