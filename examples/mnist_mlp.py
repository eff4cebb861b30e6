"""A 784-1000-1000-10 network on MNIST. Stop it at any time: run again, it goes on from its last snapshot."""

import argparse
from pathlib import Path

import tensorgraph as tf
from tensorgraph.demo import mnist
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="a folder with MNIST's four IDX files (default: 5,000 built-in digits)")
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--out", default="result/mlp")
args = parser.parse_args()

tf.random.set_seed(0)
train, test = (
    tf.data.Dataset.from_tensor_slices((images.reshape(-1, 784).astype("float32") / 255, labels))
    for images, labels in (mnist.read_folder(args.data) if args.data else mnist.read_subset())
)

Dense = tf.keras.layers.Dense
model = Classifier(tf.keras.Sequential([Dense(1000, "relu"), Dense(1000, "relu"), Dense(10)]))

updater = StandardUpdater(train.shuffle(60000).batch(100), tf.optimizers.Adam(), model)
trainer = Trainer(updater, (args.epochs, "epoch"), out=args.out)
trainer.extend(extensions.Evaluator(test.batch(100), model))
trainer.extend(extensions.LogReport())
trainer.extend(extensions.PrintReport(["epoch", "main/loss", "main/accuracy", "validation/main/accuracy"]))
trainer.extend(extensions.ProgressBar())
trainer.extend(extensions.snapshot(n_retains=2, autoload=True))
if extensions.PlotReport.available():
    trainer.extend(extensions.PlotReport(["main/accuracy", "validation/main/accuracy"], "epoch"))
    trainer.extend(extensions.PlotWeights(), trigger=(args.epochs, "epoch"))
trainer.run()
