"""Saves an untrained LeNet with a signature that trains it and one that classifies, for train_lenet.cpp."""

import argparse

import tensorgraph as tf
from tensorgraph.demo.lenet import LeNet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", help="the folder for the SavedModel")
args = parser.parse_args()

tf.random.set_seed(0)
model = LeNet()
model.optimizer = tf.optimizers.Adam()
IMAGES, LABELS = tf.TensorSpec([None, 28, 28], tf.uint8, "images"), tf.TensorSpec([None], tf.uint8, "labels")


def logits(images):
    return model(tf.cast(images[..., None], tf.float32) / 255)


@tf.function(input_signature=[IMAGES, LABELS])
def train(images, labels):
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), logits(images))
        loss = tf.reduce_mean(losses)
    weights = [*model.kernels, *model.biases]
    model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    return {"loss": loss}


@tf.function(input_signature=[IMAGES])
def classify(images):
    return {"digits": tf.argmax(logits(images), 1)}


tf.saved_model.save(model, args.out, signatures={"train": train, "classify": classify})
