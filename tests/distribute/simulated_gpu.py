"""Replicas on the simulator's one GPU and on the CPU. Under `mpiexec`, workers that each have such a GPU."""

import sys

import numpy as np

import tensorgraph as tf
from tensorgraph.kernels.cuda.arrays import Resident

names = sys.argv[1:]
strategy = tf.distribute.MirroredStrategy(names) if names else tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    w, optimizer = tf.Variable([0.0, 1.0]), tf.optimizers.SGD(0.5)


def step(x):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum(w * x, 1))
    optimizer.apply_gradients([(tape.gradient(loss, w), w)])
    return loss


[batch] = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]))
for run, loss, weights in [(strategy.run, 4, [-1.5, -1]), (tf.function(strategy.run), -8.5, [-3, -3])]:
    np.testing.assert_allclose(strategy.reduce("SUM", run(step, (batch,)), None), loss, 1e-6)
    for own, device in zip(w.values, strategy.extended.worker_devices, strict=True):
        assert (type(own.handle._array) is Resident) == ("GPU" in device), device
    np.testing.assert_allclose([own.numpy() for own in w.values], [weights] * len(w.values), 1e-6)
print("done")
