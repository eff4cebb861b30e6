"""Ways to train, each of which must end with the same numbers under any strategy as under none.

There are 17 examples in batches of 8, so the last batch leaves every replica but one with no rows.
"""

import numpy as np

import tensorgraph as tf
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions, report

layers = tf.keras.layers
_random = np.random.default_rng(0)
X, Y = _random.normal(size=(17, 3)).astype("float32"), _random.integers(2, size=17)
WORDS = _random.integers(4, size=(17, 2))


def batches(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(8)


def seeded(model):
    random = np.random.default_rng(1)
    for weight in model.trainable_variables:
        weight.assign(random.normal(size=weight.shape).astype("float32"))
    return model


def custom_loop(strategy, folder):
    with strategy.scope():
        table, w = tf.Variable(X[:4]), tf.Variable([0.5, -1.0, 2.0])
        optimizer, seen = tf.optimizers.SGD(0.1, global_clipnorm=1.0), tf.metrics.Sum()

    def step(words, x):
        with tf.GradientTape() as tape:
            errors = tf.reduce_sum(tf.gather(table, words[:, 0]) * w - x, 1) ** 2
            loss = tf.nn.compute_average_loss(errors) + tf.nn.scale_regularization_loss(w**2 / 10)
        optimizer.apply_gradients(zip(tape.gradient(loss, [table, w]), [table, w]))
        seen.update_state(x)
        return loss

    @tf.function
    def epoch(dataset):
        total = 0.0
        for batch in dataset:
            total += strategy.reduce("SUM", strategy.run(step, batch), None)
        return total

    dataset = strategy.experimental_distribute_dataset(batches(WORDS, X))
    losses = [epoch(dataset), strategy.reduce("SUM", strategy.run(step, next(iter(dataset))), None)]
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=w, seen=seen), folder, 1)
    manager.save(), manager.save()
    restored = tf.train.Checkpoint(w=tf.Variable(tf.zeros(3)), seen=tf.metrics.Sum())
    restored.restore(tf.train.latest_checkpoint(folder))
    return [table, w, losses, seen.result(), restored.w, restored.seen.result()]


def fit(strategy, folder):
    with strategy.scope():
        penalized = layers.Dense(4, "tanh", kernel_regularizer="l2", activity_regularizer="l2")
        normalized = layers.BatchNormalization(momentum=0.5, synchronized=True)
        model = seeded(tf.keras.Sequential([tf.keras.Input([3]), normalized, penalized, layers.Dense(1)]))
    model.compile(tf.optimizers.SGD(0.1, 0.5), "mse", metrics=["root_mean_squared_error"], run_eagerly=True)
    callbacks = [tf.keras.callbacks.CSVLogger(folder / "log.csv"), tf.keras.callbacks.TensorBoard(folder)]
    callbacks.append(tf.keras.callbacks.ModelCheckpoint(folder / "model.keras"))
    callbacks.append(tf.keras.callbacks.BackupAndRestore(folder))
    history = model.fit(
        X, Y, 8, 2, verbose=0, shuffle=False, validation_data=batches(X, Y), callbacks=callbacks
    ).history
    model.export(folder / "export")
    loaded = tf.keras.models.load_model(folder / "model.keras")
    assert len(tf.saved_model.load(folder / "export").variables) == len(model.weights)
    return [model.weights, history, model.predict(X, 8, verbose=0), loaded.weights]


def compiled_fit(strategy, folder):
    with strategy.scope():
        model = tf.keras.Sequential([layers.Dense(2, kernel_initializer="ones")])  # Its first step builds it.
        model.compile("sgd", tf.keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    dataset = strategy.experimental_distribute_dataset(batches(X, Y))
    history = model.fit(dataset, epochs=2, verbose=0, class_weight={0: 2.0}).history
    return [model.weights, history]


def fit_on_arrays(strategy, folder):
    """Whole stretches of steps are one program."""
    with strategy.scope():
        parts = [layers.Embedding(4, 2, mask_zero=True), layers.Dense(1)]
        model = seeded(tf.keras.Sequential([tf.keras.Input([2], dtype="int32"), *parts]))
        model.compile("adam", "mse")
    tf.random.set_seed(1)
    history = model.fit(WORDS, X[:, :2, None], 8, 2, verbose=0).history
    tf.random.set_seed(None)
    return [model.weights, history, model.evaluate(WORDS, X[:, :2, None], 8, verbose=0)]


class Penalty(layers.Layer):
    def call(self, x):
        self.add_loss(tf.keras.losses.Huber()(tf.zeros_like(x), x))
        return x


def scalar_loss(strategy, folder):
    """Losses and metrics that are means already, and of which some come from a Loss."""

    def loss(y, p):
        return tf.reduce_mean((y - p) ** 2) + tf.keras.losses.MeanAbsoluteError()(y, p)

    with strategy.scope():
        model = seeded(tf.keras.Sequential([tf.keras.Input([3]), layers.Dense(3), Penalty()]))
        model.compile("sgd", loss, metrics=[loss, tf.keras.losses.Huber()], run_eagerly=True)
    return [model.fit(batches(X, X), verbose=0).history, model.train_on_batch(X[:5], X[:5]), model.weights]


class OwnStep(tf.keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
        self.optimizer.minimize(loss, self.trainable_weights, tape)
        self.metrics[0].update_state(loss)
        return self.get_metrics_result()


def logged_losses(strategy, folder):
    """That of a step of one's own, and one that is not reduced."""
    found = []
    for kind, reduction in (OwnStep, "mean"), (tf.keras.Sequential, None):
        with strategy.scope():
            model = seeded(kind([tf.keras.Input([3]), layers.Dense(3)]))
            model.compile("sgd", tf.keras.losses.MeanSquaredError(reduction=reduction), run_eagerly=True)
        found += [model.fit(batches(X, X), verbose=0).history, model.weights]
    return found


class Linear(tf.Module):
    def __init__(self):
        self.w = tf.Variable(X[:3, :2])

    def __call__(self, x):
        report({"input": tf.reduce_mean(x)}, self)
        return x @ self.w


def new_trainer(strategy, folder, epochs, divide=lambda data: data):
    with strategy.scope():
        target = Classifier(Linear(), tf.keras.losses.SparseCategoricalCrossentropy(True))
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(17, seed=1).batch(8)
    trainer = Trainer(StandardUpdater(divide(data), tf.optimizers.SGD(0.1, 0.5), target), (epochs, "epoch"), folder)
    trainer.extend(extensions.Evaluator(strategy.experimental_distribute_dataset(batches(X, Y)), target))
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.snapshot(autoload=True, n_retains=1), trigger=(2, "iteration"))
    return trainer, target


def trainer(strategy, folder):
    trainer, target = new_trainer(strategy, folder, 3)
    trainer.run()
    log = [
        {key: x for key, x in entry.items() if key != "elapsed_time"}
        for entry in trainer.get_extension("LogReport").log
    ]
    return [target.predictor.w, log]


QUICK, LONG = [custom_loop, fit, scalar_loss, logged_losses], [compiled_fit, trainer]


def numbers(case, strategy, folder):
    (folder := folder / case.__name__).mkdir(exist_ok=True)
    return [float(x) for leaf in tf.nest.flatten(case(strategy, folder)) for x in np.ravel(leaf)]
