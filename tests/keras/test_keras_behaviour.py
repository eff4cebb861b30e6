"""What the comparison with real Keras does not reach: state, configs, files, tracing and errors."""

import copy
import inspect
import json
import pickle
from pathlib import Path

import keras_cases
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorgraph as tf
from tensorgraph import keras
from tensorgraph.keras import layers

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = np.arange(8) % 2


def compiled(optimizer="adam", **options):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2, tf.nn.relu), layers.Dense(2, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", **{"run_eagerly": True} | options)
    return model


def fit(model, *data, **options):
    return model.fit(*data or (X, Y), **{"verbose": 0} | options)


def assert_same_weights(a, b):
    for x, y in zip(a.get_weights(), b.get_weights(), strict=True):
        assert_array_equal(x, y)


class Scale(layers.Layer):
    def __init__(self, start, **kwargs):
        super().__init__(**kwargs)
        self.start = start

    def build(self, input_shape):
        self.factor = self.add_weight(shape=input_shape[1:], initializer=keras.initializers.Constant(self.start))

    def call(self, x, training=None):
        if tf.reduce_sum(x) > 100:
            x = -x
        return x * self.factor * (2 if training else 1)


class Net(keras.Model):
    def __init__(self, units=2):
        super().__init__()
        self.blocks = {"scale": Scale(3.0), "rest": [layers.BatchNormalization()]}
        self.outputs = layers.Dense(units)

    def call(self, x):
        return self.outputs(self.blocks["rest"][0](self.blocks["scale"](x)))


# Layers.


def test_training_reaches_inner_layers_and_their_control_flow_is_converted():
    model = tf.function(keras.Sequential([keras.Sequential([Scale(3.0)])]))
    assert_array_equal(model(tf.constant([[1.0]]), training=True), [[6]])
    assert_array_equal(model(tf.constant([[200.0]])), [[-600]])


@pytest.mark.parametrize(
    ("make", "variance"),
    [
        (lambda: layers.Dropout(0.2, seed=1), 0.25),
        (lambda: layers.SpatialDropout1D(0.5, seed=1), 1),
        (lambda: layers.GaussianDropout(0.2, seed=1), 0.25),
        (lambda: layers.GaussianNoise(0.5, seed=1), 0.25),
    ],
)
def test_noise_is_only_in_training_and_follows_its_seed(make, variance):
    layer, x = make(), tf.ones([100, 3, 100])
    y = layer(x, training=True).numpy()
    assert_array_equal(layer(x), x)
    assert_allclose([y.mean(), y.var()], [1, variance], atol=0.03)
    assert_array_equal(make()(x, training=True), y)
    assert not np.array_equal(layer(x, training=True), y)
    assert np.all(y == y[:, :1]) == isinstance(layer, layers.SpatialDropout1D)


def test_freezing_shows_in_a_module_and_keeps_the_order_of_the_weights():
    outer = tf.Module()
    outer.net = Net()
    outer.net(X)
    names = [variable.name for variable in outer.net.weights]
    assert names[1:] == ["gamma", "beta", "moving_mean", "moving_variance", "kernel", "bias"]
    for trainable, count in ((False, 3), (True, 5)):
        outer.net.layers[1].trainable = trainable
        assert len(outer.trainable_variables) == len(outer.net.trainable_weights) == count
        assert [variable.name for variable in outer.net.weights] == names


def test_training_may_be_a_tensor():
    layer = layers.BatchNormalization(momentum=0.0)
    step = tf.function(lambda training: layer(X, training=training))
    step(tf.constant(False))
    assert_array_equal(layer.moving_mean, 0)
    step(tf.constant(True))
    assert_allclose(layer.moving_mean, X.mean(0), rtol=1e-5)


def test_recurrent_dropout_is_the_same_at_every_step():
    options = {"kernel_initializer": "identity", "recurrent_initializer": "zeros", "return_sequences": True}
    y = layers.SimpleRNN(50, None, dropout=0.5, **options)(tf.ones([2, 4, 50]), training=True).numpy()
    assert set(y.flat) == {0, 2} and np.all(y == y[:, :1])


def test_a_mask_holds_with_an_initial_state_too():
    embedding, gru, start = layers.Embedding(5, 2, mask_zero=True), layers.GRU(3), tf.ones([1, 3])
    padded, bare = (gru(embedding(np.array([x])), initial_state=start) for x in ([0, 1, 2, 0], [1, 2]))
    assert_allclose(padded, bare, rtol=1e-6)


def test_a_mask_goes_on_after_a_recurrent_layer():
    sequences = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    model = keras.Sequential([layers.Embedding(5, 2, mask_zero=True), sequences, layers.LSTM(2)])
    assert_allclose(model(np.array([[1, 2, 0, 0]])), model(np.array([[1, 2]])), rtol=1e-5)


def test_a_stateful_layer_goes_on_until_it_is_reset():
    x, layer = keras_cases.SEQUENCES, layers.LSTM(2, stateful=True)
    whole = layer(x)
    layer.reset_state()
    layer(x[:, :2])
    assert_allclose(layer(x[:, 2:]), whole, rtol=1e-5)
    assert len(layer.weights) == 3


@pytest.mark.parametrize(
    ("name", "variance"),
    {"glorot_uniform": 2 / 450, "glorot_normal": 2 / 450, "he_normal": 2 / 180, "HeUniform": 2 / 180,
     "lecun_normal": 1 / 180, "orthogonal": 1 / 180, "uniform": 0.01 / 12, "random_normal": 0.0025}.items(),
)  # fmt: skip
def test_initializers_have_their_variance(name, variance):
    assert np.var(keras.initializers.get(name)((3, 3, 20, 30))) == pytest.approx(variance, rel=0.06)


def test_the_forget_gate_starts_open():
    lstm = layers.LSTM(2)
    lstm.build((None, None, 3))
    _, recurrent, bias = lstm.get_weights()
    assert_array_equal(bias, [0, 0, 1, 1, 0, 0, 0, 0])
    assert_allclose(recurrent @ recurrent.T, np.eye(2), atol=1e-6)


def test_normalization_adapts_to_a_dataset():
    layer = layers.Normalization()
    layer.adapt(tf.data.Dataset.from_tensor_slices(X).batch(3))
    assert_allclose(layer(X), (X - X.mean(0)) / X.std(0), atol=1e-5)


def test_signatures_show_the_declared_arguments():
    assert list(inspect.signature(layers.Conv2D).parameters)[:4] == ["filters", "kernel_size", "strides", "padding"]
    assert inspect.signature(tf.optimizers.SGD).parameters["learning_rate"].default == 0.01


def test_summary(capsys):
    keras.backend.clear_session()
    model = keras.Sequential([layers.Dense(400), layers.BatchNormalization()])
    model.build((None, 3))
    model.summary()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "dense (Dense) (None, 400) 1,600" in lines and "Non-trainable params: 800 (3.12 KB)" in lines


# Optimizers.


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("SGD", {"momentum": 0.5, "clipvalue": 9}, {"learning_rate": 0.3, "momentum": 0.9, "clipvalue": 0.5}),
        ("AdamW", {"clipnorm": 9}, {"beta_1": 0.5, "beta_2": 0.6, "epsilon": 0.1, "weight_decay": 2, "clipnorm": 0.5}),
    ],
)
def test_hyperparameters_change_without_a_retrace(kind, before, after):
    make, v, w = getattr(tf.optimizers, kind), tf.Variable([1.0, 2.0]), tf.Variable([1.0, 2.0])
    optimizer, reference = make(**before), make(**after)
    step = tf.function(lambda: optimizer.minimize(lambda: tf.reduce_sum(v**3), [v]))
    step.get_concrete_function()
    traces = step.experimental_get_tracing_count()
    for name, value in after.items():
        setattr(optimizer, name, value)
    for _ in range(3):
        step()
        reference.minimize(lambda: tf.reduce_sum(w**3), [w])
    assert_allclose(v, w, rtol=1e-6)
    assert step.experimental_get_tracing_count() == traces
    assert optimizer.get_config() == reference.get_config() | {"name": optimizer.name}
    with pytest.raises(ValueError, match="global_clipnorm cannot be turned on or off"):
        optimizer.global_clipnorm = 1.0


@pytest.mark.parametrize("name", ["sgd", "adagrad", "adam", "rmsprop"])
def test_a_row_that_is_used_twice_gets_the_sum_of_its_gradients(name):
    gradient, results = tf.IndexedSlices(tf.constant([[1.0], [2.0]]), tf.constant([1, 1]), tf.constant([3, 1])), []
    for given in (gradient, tf.constant([[0.0], [3.0], [0.0]])):
        tf.optimizers.get(name).apply([given], [v := tf.Variable(tf.ones([3, 1]))])
        results.append(v.numpy())
    assert_allclose(*results, rtol=1e-6)


@pytest.mark.parametrize("name", ["sgd", "adagrad"])
def test_an_embedding_is_updated_by_rows(name, capsys):
    model = keras.Sequential([layers.Embedding(9973, 2)])
    model.compile(name, "mse")
    model.train_function.explain((tf.constant([[1, 5]]), tf.ones([1, 2, 2])))
    kernels = capsys.readouterr().out.split("Kernels:")[1]
    assert "On the host: nothing" in kernels and "Scatter" in kernels and "# 9973" not in kernels


def test_variables_may_be_arguments_of_the_step():
    optimizer, a, b = tf.optimizers.SGD(1.0, momentum=0.5), tf.Variable(0.0), tf.Variable(0.0)
    step = tf.function(lambda v: optimizer.apply_gradients([(1.0, v)]))
    for v in (a, b, a):
        step(v)
    assert (float(a), float(b)) == (-2.5, -1)


def test_an_optimizer_of_ones_own():
    class Summing(keras.optimizers.Optimizer):
        def build(self, variables):
            super().build(variables)
            self.sums = [self.add_variable_from_reference(v, "sum") for v in variables]

        def update_step(self, gradient, variable, learning_rate):
            total = self.sums[self._get_variable_index(variable)]
            self.assign_add(total, gradient)
            self.assign_sub(variable, learning_rate * total)

    optimizer, v = Summing(learning_rate=0.5), tf.Variable(0.0)
    for _ in range(2):
        optimizer.apply_gradients([(2.0, v)])
    assert float(v) == -3 and optimizer.get_weights() == [2, 0.5, 4]


# Configs and files.


@pytest.mark.parametrize("name", [name for name in keras_cases.CASES if name.startswith("layer-")])
def test_a_model_is_made_again_from_its_json(name):
    make, *inputs = keras_cases.CASES[name].args
    starts = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in inputs]
    model = keras_cases.filled(keras.Model(starts, make()(*starts)))
    again = keras_cases.filled(keras.models.model_from_json(model.to_json(), vars(keras_cases)))
    tf.nest.map_structure(assert_array_equal, again(inputs), model(inputs))


@pytest.mark.parametrize("module", [keras.losses, keras.metrics, keras.optimizers, keras.initializers])
def test_every_class_is_made_again_from_its_config(module):
    kinds = [getattr(module, name) for name in module.__all__ if name != "MeanMetricWrapper"]
    for kind in [kind for kind in kinds if hasattr(kind, "get_config")]:
        made = kind()
        again = module.deserialize(json.loads(json.dumps(module.serialize(made))))
        assert type(again) is kind and again.get_config() == made.get_config()


def test_a_config_names_nothing_outside_keras():
    with pytest.raises(ValueError, match="'getcwd' is not built in"):
        keras.saving.deserialize_keras_object({"module": "os", "class_name": "function", "config": "getcwd"})


def test_a_clone_tells_lambdas_apart_and_has_its_own_weights():
    model = keras.Sequential([layers.Lambda(lambda x: x + 1), Scale(2.0), layers.Lambda(lambda x: x * 5)])
    model(X)
    model.set_weights([np.zeros(3)])
    assert_allclose(keras.models.clone_model(model)(X), (X + 1) * 10, rtol=1e-6)


def through_a_file(model, path):
    model.save(path / "model.keras")
    again = keras.models.load_model(path / "model.keras")
    again.run_eagerly = True
    return again


def through_weights(name):
    def restored(model, path):
        model.save_weights(path / name)
        (again := compiled()).load_weights(path / name)
        return again

    return restored


def through_a_checkpoint(model, path):
    tf.train.Checkpoint(model=(again := compiled())).read(tf.train.Checkpoint(model=model).write(path / "ckpt"))
    return again


@pytest.mark.parametrize(
    "restored",
    [through_a_file, through_weights("a.weights.h5"), through_weights("ckpt"), through_a_checkpoint,
     lambda model, _: copy.deepcopy(model), lambda model, _: pickle.loads(pickle.dumps(model))],
)  # fmt: skip
def test_training_goes_on_exactly(restored, tmp_path):
    fit(model := compiled(), epochs=2)
    again = restored(model, tmp_path)
    for each in (model, again):
        fit(each, shuffle=False)
    assert_same_weights(model, again)
    assert int(again.optimizer.iterations) == 3


def test_a_subclass_is_restored_before_it_is_built_and_loaded_by_its_name(tmp_path):
    model, late = Net(4), Net(4)
    model(X, training=True)
    status = tf.train.Checkpoint(late).read(tf.train.Checkpoint(model).write(tmp_path / "ckpt"))
    assert_array_equal(late(X), model(X))
    status.assert_consumed()
    model.save(tmp_path / "net.keras")
    assert_same_weights(keras.models.load_model(tmp_path / "net.keras", {"Net": Net}), model)
    with pytest.raises(ValueError, match=r"'Net' is not built in.*custom_objects"):
        keras.models.load_model(tmp_path / "net.keras")


def test_weights_that_do_not_fit_change_nothing(tmp_path):
    small, large = Net(2), Net(4)
    small(X, training=True), large(X)
    small.save_weights(tmp_path / "a.weights.h5")
    before = copy.deepcopy(large)
    with pytest.raises(ValueError, match=r"kernel, has shape \(3, 4\), not \(3, 2\)"):
        large.load_weights(tmp_path / "a.weights.h5")
    assert_same_weights(large, before)
    with pytest.warns(UserWarning, match="Only 5 of the model's 7"):
        large.load_weights(tmp_path / "a.weights.h5", skip_mismatch=True)
    assert_array_equal(large.weights[3], small.weights[3])
    (tmp_path / "b.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(ValueError, match="HDF5"):
        large.load_weights(tmp_path / "b.h5")


def test_a_file_of_the_first_version_opens():
    """Never write this file again: it stands for those that users have."""
    model = keras.models.load_model(Path(__file__).with_name("stored") / "version_1.keras")
    assert float(model(np.array([[10, 1]]))[0, 0]) == 2 * (10 * 3 + 1 * 1 + 0.5)
    assert (int(model.optimizer.iterations), float(model.optimizer.momentum)) == (1, 0.5)


def test_keras_random():
    stream = keras.random.SeedGenerator(1)
    first, second = (keras.random.normal([1000], 3, 2, seed=stream).numpy() for _ in range(2))
    assert_allclose([first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [3, 2, 0], atol=0.15)
    assert_array_equal(keras.random.uniform([3], seed=1), keras.random.uniform([3], seed=1))


def test_export_and_saved_model(tmp_path):
    inputs = keras.Input((3,), name="features")
    model = keras.Model(inputs, layers.Dropout(0.5)(layers.Dense(2)(inputs)))
    model.export(tmp_path / "exported")
    tf.saved_model.save(model, tmp_path / "saved")
    exported, saved = (tf.saved_model.load(tmp_path / name) for name in ("exported", "saved"))
    served = [loaded.signatures["serving_default"](features=tf.constant(X))["output_0"] for loaded in (exported, saved)]
    for y in (exported.serve(X), saved(X), *served):
        assert_allclose(y, model(X), atol=1e-6)


# Fitting.


def test_callbacks_hear_everything_in_order():
    heard = []
    hooks = [name for name in dir(keras.callbacks.Callback) if name.startswith("on_") and "on_batch" not in name]
    listener = keras.callbacks.LambdaCallback(**{h: lambda *a, h=h: heard.append((h[3:], *a[:-1])) for h in hooks})
    fit(compiled(), batch_size=5, epochs=4, initial_epoch=3, validation_data=(X[:2], Y[:2]), callbacks=[listener])
    assert " ".join("".join(map(str, call)) for call in heard) == (
        "train_begin epoch_begin3 train_batch_begin0 train_batch_end0 train_batch_begin1 train_batch_end1 "
        "test_begin test_batch_begin0 test_batch_end0 test_end epoch_end3 train_end"
    )


def test_every_kind_of_data_trains_alike():
    class Indexed(keras.utils.PyDataset):
        __len__, __getitem__ = lambda self: 3, lambda self, k: batches[k]

    batches = [(X[k : k + 3], Y[k : k + 3]) for k in (0, 3, 6)]
    dataset, start = tf.data.Dataset.from_tensor_slices((X, Y)).batch(3), compiled()
    fit(expected := copy.deepcopy(start), batch_size=3, epochs=2, shuffle=False)
    for data, options in [
        ((X.tolist(), Y.tolist()), {"batch_size": 3}),
        ((dataset.filter(lambda x, y: True),), {}),
        ((dataset.repeat(),), {"steps_per_epoch": 2, "epochs": 3}),
        ((dataset,), {"steps_per_epoch": 3}),
        ((iter(batches * 2),), {"steps_per_epoch": 3}),
        ((Indexed(),), {}),
    ]:
        fit(model := copy.deepcopy(start), *data, **{"epochs": 2, "shuffle": False} | options)
        assert_same_weights(model, expected)


def test_many_steps_in_one_call_are_the_same_steps():
    model = keras.Sequential([keras.Input((1,)), layers.Embedding(8, 2), layers.Dropout(0.5), layers.Flatten()])
    model.compile(tf.optimizers.Adagrad(0.1), "mse")
    watched, histories = copy.deepcopy(model), []
    for each, callbacks in ((model, []), (watched, [keras.callbacks.TerminateOnNaN()])):
        tf.random.set_seed(0)
        histories.append(fit(each, np.arange(8), X[:, :2].copy(), batch_size=3, epochs=3, callbacks=callbacks).history)
    assert [m._compiled_steps.train_many.experimental_get_tracing_count() for m in (model, watched)] == [1, 0]
    assert_allclose(histories[0]["loss"], histories[1]["loss"], rtol=1e-6)
    assert_allclose(model.get_weights(), watched.get_weights(), rtol=1e-6)


def test_a_generator_that_runs_out_ends_training():
    with pytest.warns(UserWarning, match="ran out"):
        assert fit(compiled(), iter([(X, Y)]), epochs=3).epoch == [0]


def test_a_step_of_ones_own_with_compiled_metrics(capsys):
    class Custom(keras.Model):
        def train_step(self, data):
            x, y = data
            y_pred = self(x, training=True)
            for metric in self.metrics:
                metric.update_state(self.compute_loss(y=y, y_pred=y_pred)) if metric.name == "loss" else metric(
                    y, y_pred
                )
            return {metric.name: metric.result() for metric in self.metrics}

    model = Custom(inputs := keras.Input((3,)), 2 * inputs)
    model.compile(loss="mse", metrics=["mae"])
    history = model.fit(X, X, verbose=2).history
    assert history == {"loss": [pytest.approx(np.mean(X**2))], "mae": [pytest.approx(np.mean(abs(X)))]}
    assert f"- loss: {np.mean(X**2):.4f} - mae: " in capsys.readouterr().out


def test_a_batch_reports_only_itself():
    model = compiled(tf.optimizers.SGD(0.0), metrics=["accuracy"])
    model.train_on_batch(X[:4], 1 - Y[:4])
    assert model.train_on_batch(X, Y) == model.test_on_batch(X, Y) == model.evaluate(X, Y, verbose=0)


def test_a_loss_that_is_not_finite_stops_training():
    model = compiled()
    model.compile("sgd", "mse", run_eagerly=True)
    fit(model, X, X[:, :2] * np.inf, batch_size=2, epochs=3, callbacks=[keras.callbacks.TerminateOnNaN()])
    assert int(model.optimizer.iterations) == 1


def test_tensorboard_writes_events(tmp_path):
    board = keras.callbacks.TensorBoard(tmp_path, histogram_freq=1, update_freq="batch")
    fit(compiled(), validation_split=0.5, callbacks=[board])
    train, validation = (next((tmp_path / part).iterdir()).read_bytes() for part in ("train", "validation"))
    assert (
        all(tag in train for tag in (b"epoch_loss", b"batch_loss", b"kernel/histogram")) and b"epoch_loss" in validation
    )


def test_a_class_axis_that_is_not_last():
    logits = keras_cases.SEQUENCES
    loss = keras.losses.sparse_categorical_crossentropy(np.ones((4, 6)), logits, True, axis=1)
    assert_allclose(loss, np.log(np.exp(logits).sum(1)) - logits[:, 1], rtol=1e-5)


def test_utilities():
    assert_array_equal(keras.utils.pad_sequences([[1, 2, 3], [4], []], 2), [[2, 3], [0, 4], [0, 0]])
    assert_array_equal(keras.utils.pad_sequences([[1, 2, 3], [4]], 2, "int32", "post", "post", 9), [[1, 2], [4, 9]])
    assert_array_equal(keras.utils.to_categorical([[1], [0]], 3), [[0, 1, 0], [1, 0, 0]])
    [(x, y)] = keras.utils.timeseries_dataset_from_array(np.arange(7), np.arange(7) + 10, 2, 3, 2)
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([[0, 2], [3, 5]], [10, 13])


def disconnected():
    a, b = keras.Input((1,)), keras.Input((1,), name="forgotten")
    keras.Model(a, a + b)


def watching_a_metric_of_ones_own():
    model = compiled(metrics=[keras.metrics.SparseCategoricalAccuracy("hits")])
    fit(model, epochs=2, callbacks=[keras.callbacks.EarlyStopping("hits")])


def recompiled(**options):
    (model := compiled()).compile(**options, run_eagerly=True)
    return model


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fit(compiled(), X[:0], Y[:0]), "data is empty"),
        (lambda: fit(compiled(), tf.data.Dataset.range(0)), "data is empty"),
        (lambda: fit(compiled(), tf.data.Dataset.range(1).repeat()), "never ends"),
        (lambda: fit(compiled(), X, Y[:5]), r"same number of samples, but they have \[8, 5\]"),
        (lambda: fit(compiled(), X, Y + 1), "Label 2 is out of range"),
        (lambda: fit(compiled(), X, np.eye(2)[Y]), "For one-hot labels"),
        (lambda: fit(recompiled(loss="categorical_crossentropy")), "use sparse_categorical_crossentropy"),
        (lambda: fit(recompiled(loss={"out": "mse"})), "names the output 'out'"),
        (lambda: fit(recompiled()), "no loss to compute"),
        (lambda: fit(compiled(), X), "needs labels"),
        (lambda: fit(compiled(), X[:, :2], Y), r"has the shape \(None, 3\), but got \(8, 2\)"),
        (watching_a_metric_of_ones_own, "mode='max' or mode='min'"),
        (lambda: fit(Net()), "Call compile"),
        (lambda: compiled(metrics=["acuracy"]), "nothing called 'acuracy'"),
        (lambda: compiled("adm"), "nothing called 'adm'"),
        (lambda: layers.Dense(2, activaton="relu"), r"Dense\(\).*'activaton'"),
        (lambda: layers.Dense(0), "units of Dense must be a positive integer"),
        (lambda: layers.Dropout(1.5), "rate must be"),
        (lambda: layers.Conv2D(1, 3, padding="causal"), "padding must be one of"),
        (lambda: layers.Conv2D(1, 3)(X), "4 axes"),
        (lambda: layers.Conv1D(1, 5)(X[..., None]), "(?i)kernel|filter|window"),
        (lambda: layers.LSTM(2)(X), r"\[batch, time, features\]"),
        (lambda: layers.LSTM(2)(X[None], initial_state=X), "has states of shapes"),
        (lambda: layers.Embedding(3, 2)(np.array([3])), "3 is out of range"),
        (lambda: tf.exp(keras.Input((1,))), "Lambda layer"),
        (disconnected, "forgotten.*not among the inputs"),
        (lambda: tf.optimizers.SGD().apply([None], [tf.Variable(1.0)]), "No gradients"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((ValueError, TypeError, tf.errors.InvalidArgumentError), match=message):
        mistake()
