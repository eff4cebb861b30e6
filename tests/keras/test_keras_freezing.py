"""What is trained when `trainable` or a hyperparameter changes."""

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import keras
from tensorgraph.keras import layers

X = np.float32(np.cos(np.arange(24) ** 2).reshape(4, 2, 3))


def test_a_layer_that_is_thawed_in_a_frozen_base_is_trained_and_stays_so_in_a_copy():
    base = keras.Sequential([keras.Input((3,)), layers.Dense(4), layers.Dense(5)])
    model = keras.Sequential([base, layers.Dense(2, use_bias=False)])
    base.trainable = False
    base.layers[-1].trainable = True
    for each in (model, keras.models.clone_model(model)):
        assert [tuple(w.shape) for w in each.trainable_weights] == [(4, 5), (5,), (5, 2)]
        assert each.layers[0].trainable_weights == []


class Plain(layers.Layer):
    def build(self, input_shape):
        self.factor = tf.Variable(2.0)

    def call(self, x):
        return x * self.factor


@pytest.mark.parametrize(
    "make",
    [
        lambda: (layers.MultiHeadAttention(1, 2, trainable=False), X, X),
        lambda: (layers.LSTM(2, trainable=False), X),
        lambda: (layers.Bidirectional(layers.GRU(2), trainable=False), X),
        lambda: (Plain(trainable=False), X),
    ],
)
def test_a_frozen_layer_freezes_the_parts_that_it_makes_later(make):
    layer, *inputs = make()
    with tf.GradientTape() as tape:
        layer(*inputs)
    assert layer.weights and not tape.watched_variables() and not keras.Sequential([layer]).trainable_weights
    layer.trainable = True
    assert len(layer.trainable_weights) == len(layer.weights)


def test_a_callback_freezes_a_layer():
    model, seen = keras.Sequential([layers.Dense(1), layers.Dense(1)]), []

    def freeze(epoch, logs):
        seen.append([layer.bias.numpy().item() for layer in model.layers])
        model.layers[0].trainable = False
        model.make_train_function(force=True)

    model.compile("sgd", "mse")
    model.fit(X[:, 0], X[:, 1, 0], epochs=2, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=freeze)])
    assert 0 != seen[0][0] == seen[1][0] and seen[0][1] != seen[1][1]


def test_an_export_lists_its_variables(tmp_path):
    keras.Sequential([keras.Input((3,)), layers.Dense(2, trainable=False), layers.BatchNormalization()]).export(
        tmp_path
    )
    loaded = tf.saved_model.load(tmp_path)
    assert list(map(len, (loaded.variables, loaded.trainable_variables, loaded.non_trainable_variables))) == [6, 2, 4]


def test_a_schedule_can_be_set_before_the_first_step_and_lr_never():
    optimizer, w = keras.optimizers.SGD(), tf.Variable(0.0)
    optimizer.learning_rate = keras.optimizers.schedules.ExponentialDecay(4.0, 1, 0.5)
    for _ in range(2):
        optimizer.apply_gradients([(tf.constant(1.0), w)])
    assert float(w) == -6 and len(optimizer.variables) == 1
    with pytest.raises(AttributeError, match="learning_rate"):
        optimizer.lr = 0.1
