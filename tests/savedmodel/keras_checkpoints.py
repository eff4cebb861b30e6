"""Keras objects that both frameworks can build, to exchange them through tf.train.Checkpoint.

`TF_PYTHON keras_checkpoints.py write from_tensorflow/keras_checkpoints` wrote the stored files.
`keras_checkpoints.py read FOLDER` checks that TensorFlow restores the files in it.
"""

import sys

import numpy as np

X = np.random.default_rng(0).uniform(size=(2, 4, 3)).astype("float32")


def sequential(keras):
    layers = keras.layers
    stack = [layers.Conv1D(2, 2), layers.BatchNormalization(), layers.Dropout(0.5), layers.Flatten(), layers.Dense(2)]
    return keras.Sequential(stack), keras.optimizers.Adam(0.1)


def functional(keras):
    layers = keras.layers
    x = layers.LayerNormalization()(given := keras.Input((4, 3)))
    x = layers.Add()([layers.Dense(3)(x), layers.MultiHeadAttention(2, 2)(x, x)])
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    return keras.Model(given, layers.LSTM(2)(x)), keras.optimizers.SGD(0.1, momentum=0.9)


def subclassed(keras):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.blocks = keras.layers.Embedding(2, 3), [keras.layers.Dense(3), keras.layers.SimpleRNN(2)]

        def build(self, input_shape):
            self.scale = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            x = x * self.scale + self.embed(np.ones((2, 4), "int32"))
            return self.blocks[1](self.blocks[0](x))

    return Net(), keras.optimizers.RMSprop(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5), momentum=0.5)


MODELS = {f.__name__: f for f in [sequential, functional, subclassed]}


def step(tf, model, optimizer):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(tf.constant(X)) ** 2)
    # Dense, because the two optimizers differ on purpose where a sparse gradient repeats a row.
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_variables))
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))


def state(model, optimizer):
    return [v.numpy() for v in [*model.weights, *optimizer.variables]]


def write(tf, name, folder):
    """Also notes the state that one more step leads to."""
    tf.keras.utils.set_random_seed(0)
    model, optimizer = MODELS[name](tf.keras)
    step(tf, model, optimizer)
    for k, weight in enumerate(model.weights):
        weight.assign(np.random.default_rng(k).uniform(0.1, 1, weight.shape).astype("float32"))
    step(tf, model, optimizer)
    tf.train.Checkpoint(model=model, optimizer=optimizer).write(f"{folder}/{name}")
    step(tf, model, optimizer)
    np.savez_compressed(f"{folder}/{name}.npz", *state(model, optimizer))


def read(tf, name, folder, built=True):
    model, optimizer = MODELS[name](tf.keras)
    if built:
        step(tf, model, optimizer)
    status = tf.train.Checkpoint(model=model, optimizer=optimizer).read(f"{folder}/{name}")
    step(tf, model, optimizer)
    for got, want in zip(state(model, optimizer), np.load(f"{folder}/{name}.npz").values(), strict=True):
        np.testing.assert_allclose(got, want, 1e-3, 1e-4, err_msg=name)
    status.assert_existing_objects_matched().expect_partial()
    if (tf.__name__, name) != ("tensorflow", "sequential"):  # It has no place for the random state of our dropout.
        status.assert_consumed()


def write_keras_2_adam(tf, folder):
    """One more step leads to [0.61013412, 1.60358155, 2.60207796]."""
    from tensorflow.python.keras.optimizer_v2.adam import Adam

    w, optimizer = tf.Variable([1.0, 2.0, 3.0]), Adam(0.1)
    for _ in range(3):
        optimizer.apply_gradients([(w * w, w)])
    tf.train.Checkpoint(model=tf.train.Checkpoint(w=w), optimizer=optimizer).write(f"{folder}/keras_2_adam")


if __name__ == "__main__":
    import tensorflow

    action, place = sys.argv[1:]
    for program in MODELS:
        globals()[action](tensorflow, program, place)
    if action == "write":
        write_keras_2_adam(tensorflow, place)
