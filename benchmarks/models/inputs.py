"""More models for the yardstick's runner, so that speed is not tuned to its fourteen alone."""

import numpy as np

WORKLOADS = "resnet_step grouped_step mobile_step decoder_step resnet_infer embedding_step float64_step".split()

# Each layer is a convolution, batch norm and ReLU: (kernel size, stride, channels, groups).
# One that keeps the shape adds its input, and a negative stride makes it a transposed convolution.
NETWORKS = dict(
    resnet=[(3, 1, 32, 1), (3, 1, 32, 1), (3, 2, 64, 1), (3, 1, 64, 1), (1, 2, 128, 1)],
    grouped=[(5, 2, 48, 1), (3, 1, 96, 4), (3, 2, 96, 8), (1, 1, 120, 3), (3, 1, 120, 15)],
    mobile=[(3, 1, 32, 1), (3, 1, 32, 32), (1, 1, 96, 1), (3, 2, 96, 96), (1, 1, 144, 1), (5, 1, 144, 144)],
    decoder=[(4, 2, 40, 1), (4, 2, 72, 1), (4, -2, 40, 1), (4, -2, 3, 1)],
)
IMAGES = (30, 32, 32, 3)
RATE = 0.1  # Of plain gradient descent.


def make(name):
    """Returns (data, parameters) for one workload."""
    rng, dtype = np.random.RandomState(0), np.float64 if name == "float64_step" else np.float32

    def normal(*shape):
        return rng.standard_normal(shape).astype(dtype)

    def layer(*shape):
        return [normal(*shape) / dtype(np.prod(shape[:-1]) ** 0.5), normal(shape[-1]) / 10]

    def labels(count, classes=10):
        return rng.randint(0, classes, count).astype(np.int32)

    if name == "embedding_step":
        return [labels((500, 40), 200_000), labels(500)], [normal(200_000, 100), *layer(100, 10)]
    if name == "float64_step":
        return [normal(90, 300), labels(90)], layer(300, 700) + layer(700, 500) + layer(500, 10)
    parameters, before = [], IMAGES[-1]
    for size, stride, channels, groups in NETWORKS[name.split("_")[0]]:
        shape = (before // groups, channels) if stride > 0 else (channels, before)
        parameters += [layer(size, size, *shape)[0], 1 + normal(channels) / 10, normal(channels) / 10]
        before = channels
    return [normal(*IMAGES), labels(IMAGES[0])], parameters + layer(before, 10)
