"""Programs as tutorials write them. Each must learn its small task."""

import os

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import keras
from tensorgraph.keras import layers
from tensorgraph.keras.layers import Dense

slow = pytest.mark.skipif("TENSORGRAPH_FULL_SWEEP" not in os.environ, reason="set TENSORGRAPH_FULL_SWEEP=1")


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    keras.utils.set_random_seed(1)
    monkeypatch.chdir(tmp_path)


def bars(count=256):
    """Images of 8 by 8 with one of four bars, and which it is."""
    labels = np.random.randint(4, size=count)
    images = np.random.uniform(0, 0.2, (count, 8, 8, 1))
    for image, label in zip(images, labels):
        image[2 * label : 2 * label + 2] += 0.8
    return images, labels


def reviews(count=256):
    """Padded sequences of tokens, and whether each has more even tokens than odd ones."""
    rows = [np.random.randint(1, 11, size=np.random.choice([3, 5, 7])) for _ in range(count)]
    return keras.utils.pad_sequences(rows, padding="post"), np.array([np.mean(row % 2) < 0.5 for row in rows], int)


def test_convolutional_classifier():
    x, y = bars()
    y = keras.utils.to_categorical(y, 4)
    model = keras.Sequential()
    model.add(layers.Conv2D(8, (3, 3), activation="relu", input_shape=(8, 8, 1)))
    model.add(layers.MaxPooling2D((2, 2)))
    model.add(layers.Flatten())
    model.add(layers.Dropout(0.2))
    model.add(Dense(4, activation="softmax"))
    model.summary()
    model.compile(loss="categorical_crossentropy", optimizer="adam", metrics=["accuracy"])
    callbacks = [
        keras.callbacks.ModelCheckpoint("best.keras", monitor="val_accuracy", save_best_only=True),
        keras.callbacks.EarlyStopping(patience=3),
    ]
    history = model.fit(x, y, batch_size=16, epochs=8, validation_split=0.25, callbacks=callbacks)
    _, accuracy = keras.models.load_model("best.keras").evaluate(x[192:], y[192:], batch_size=16, verbose=0)
    assert accuracy == max(history.history["val_accuracy"]) > 0.95


@slow
def test_denoising_autoencoder():
    class Denoise(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = keras.Sequential(
                [layers.Input(shape=(8, 8, 1)), layers.Conv2D(8, 3, activation="relu", padding="same", strides=2)]
            )
            self.decoder = keras.Sequential(
                [
                    layers.Conv2DTranspose(8, kernel_size=3, strides=2, activation="relu", padding="same"),
                    layers.Conv2D(1, kernel_size=(3, 3), activation="sigmoid", padding="same"),
                ]
            )

        def call(self, x):
            return self.decoder(self.encoder(x))

    clean = bars()[0].astype("float32")
    noisy = clean + 0.2 * tf.random.normal(shape=clean.shape)
    autoencoder = Denoise()
    autoencoder.compile(optimizer=keras.optimizers.Adam(0.01), loss=keras.losses.MeanSquaredError())
    autoencoder.fit(noisy, clean, epochs=10, shuffle=True, validation_data=(noisy, clean), verbose=2)
    autoencoder.decoder.summary()
    decoded = autoencoder.decoder(autoencoder.encoder(noisy).numpy()).numpy()
    assert np.mean((decoded - clean) ** 2) < 0.01


@slow
def test_variational_autoencoder():
    class Sampling(layers.Layer):
        def call(self, inputs):
            mean, log_variance = inputs
            noise = tf.random.normal(shape=(tf.shape(mean)[0], tf.shape(mean)[1]))
            return mean + tf.exp(0.5 * log_variance) * noise

    images = keras.Input(shape=(8, 8, 1))
    x = Dense(32, activation="relu")(layers.Flatten()(images))
    mean, log_variance = Dense(2, name="mean")(x), Dense(2, name="log_variance")(x)
    encoder = keras.Model(images, [mean, log_variance, Sampling()([mean, log_variance])], name="encoder")
    codes = keras.Input(shape=(2,))
    decoder = keras.Model(codes, layers.Reshape((8, 8, 1))(Dense(64, "sigmoid")(Dense(32, "relu")(codes))))

    class VAE(keras.Model):
        def __init__(self, encoder, decoder, **kwargs):
            super().__init__(**kwargs)
            self.encoder, self.decoder = encoder, decoder
            self.total, self.kl = keras.metrics.Mean(name="total_loss"), keras.metrics.Mean(name="kl_loss")

        @property
        def metrics(self):
            return [self.total, self.kl]

        def train_step(self, data):
            with tf.GradientTape() as tape:
                mean, log_variance, z = self.encoder(data)
                errors = keras.losses.binary_crossentropy(data, self.decoder(z))
                kl = tf.reduce_mean(tf.reduce_sum(-0.5 * (1 + log_variance - mean**2 - tf.exp(log_variance)), axis=1))
                loss = tf.reduce_mean(tf.reduce_sum(errors, axis=(1, 2))) + kl
            self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
            self.total.update_state(loss)
            self.kl.update_state(kl)
            return {"loss": self.total.result(), "kl_loss": self.kl.result()}

    vae = VAE(encoder, decoder)
    vae.compile(optimizer=keras.optimizers.Adam(0.01))
    history = vae.fit(bars(250)[0], epochs=30, batch_size=32, verbose=0).history
    assert history["loss"][-1] < 27 and history["kl_loss"][-1] > 1
    assert decoder.predict(np.array([[0.0, 1.0]]), verbose=0).shape == (1, 8, 8, 1)


def test_adversarial_network():
    class GAN(keras.Model):
        def __init__(self, discriminator, generator):
            super().__init__()
            self.discriminator, self.generator = discriminator, generator
            self.d_loss = keras.metrics.Mean(name="d_loss")

        def compile(self, d_optimizer, g_optimizer, loss_fn):
            super().compile()
            self.d_optimizer, self.g_optimizer, self.loss_fn = d_optimizer, g_optimizer, loss_fn

        def train_step(self, real):
            size = tf.shape(real)[0]
            with tf.GradientTape() as d_tape, tf.GradientTape() as g_tape:
                fake = self.generator(tf.random.normal((size, 2)), training=True)
                scores = self.discriminator(tf.concat([fake, real], axis=0), training=True)
                d_loss = self.loss_fn(tf.concat([tf.zeros((size, 1)), tf.ones((size, 1))], axis=0), scores)
                g_loss = self.loss_fn(tf.ones((size, 1)), scores[:size])
            for tape, loss, optimizer, part in (
                (d_tape, d_loss, self.d_optimizer, self.discriminator),
                (g_tape, g_loss, self.g_optimizer, self.generator),
            ):
                optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
            self.d_loss.update_state(d_loss)
            return {"d_loss": self.d_loss.result(), "g_loss": g_loss}

    class Monitor(keras.callbacks.Callback):
        def __init__(self):
            self.means = []

        def on_epoch_end(self, epoch, logs=None):
            self.means.append(self.model.generator(tf.random.normal((200, 2))).numpy().mean())

    discriminator = keras.Sequential([keras.Input((1,)), Dense(16), layers.LeakyReLU(0.2), Dense(1)])
    gan, monitor = GAN(discriminator, keras.Sequential([Dense(1)])), Monitor()
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    gan.compile(keras.optimizers.Adam(0.02, beta_1=0.5), keras.optimizers.Adam(0.01, beta_1=0.5), loss)
    data = tf.data.Dataset.from_tensor_slices(np.random.normal(3, 0.5, (512, 1)).astype("float32"))
    gan.fit(data.shuffle(512).batch(32), epochs=40, callbacks=[monitor], verbose=0)
    assert abs(np.mean(monitor.means[-10:]) - 3) < 0.4


@slow
def test_text_classifier_with_masking():
    x, y = reviews()
    model = tf.keras.Sequential(
        [
            tf.keras.layers.Embedding(input_dim=11, output_dim=8, mask_zero=True),
            tf.keras.layers.Bidirectional(tf.keras.layers.LSTM(8, dropout=0.1)),
            tf.keras.layers.Dense(1),
        ]
    )
    metric = tf.metrics.BinaryAccuracy(threshold=0.0)
    model.compile(tf.optimizers.Adam(0.02), tf.losses.BinaryCrossentropy(from_logits=True), metrics=[metric])
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(256).batch(32).prefetch(tf.data.AUTOTUNE)
    assert model.fit(dataset, epochs=12, verbose=0).history["binary_accuracy"][-1] > 0.9
    np.testing.assert_allclose(model(np.array([[2, 3, 4]])), model(np.array([[2, 3, 4, 0, 0, 0]])), rtol=1e-5)


@slow
def test_sequence_to_sequence():
    source = np.random.randint(1, 6, (512, 3))
    target = source[:, ::-1]
    shifted = np.pad(target[:, :-1], [(0, 0), (1, 0)])
    encoder_inputs, decoder_inputs = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    _, *state = layers.LSTM(32, return_state=True)(layers.Embedding(6, 8)(encoder_inputs))
    embedding, lstm = layers.Embedding(6, 8), layers.LSTM(32, return_sequences=True, return_state=True)
    dense = Dense(6, activation="softmax")
    model = keras.Model(
        [encoder_inputs, decoder_inputs], dense(lstm(embedding(decoder_inputs), initial_state=state)[0])
    )
    model.compile(optimizer=keras.optimizers.Adam(0.02), loss="sparse_categorical_crossentropy")
    model.fit([source, shifted], target, batch_size=32, epochs=15, verbose=0)

    encoder = keras.Model(encoder_inputs, state)
    given = [keras.Input(shape=(32,)), keras.Input(shape=(32,))]
    outputs, *after = lstm(embedding(decoder_inputs), initial_state=given)
    decoder = keras.Model([decoder_inputs, *given], [dense(outputs), *after])
    states, tokens = encoder.predict(np.array([[1, 4, 2]]), verbose=0), [0]
    for _ in range(3):
        chances, *states = decoder.predict([np.array([tokens[-1:]]), *states], verbose=0)
        tokens.append(int(np.argmax(chances[0, -1])))
    assert tokens[1:] == [2, 4, 1]


@slow
def test_transformer_encoder():
    @keras.utils.register_keras_serializable("tests")
    class Block(layers.Layer):
        def __init__(self, width, heads, rate=0.1, **kwargs):
            super().__init__(**kwargs)
            self.attention = layers.MultiHeadAttention(num_heads=heads, key_dim=width // heads)
            self.ffn = keras.Sequential([Dense(2 * width, activation="gelu"), Dense(width)])
            self.norms = [layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
            self.dropout = layers.Dropout(rate)
            self.supports_masking = True

        def call(self, x, training=False):
            x = self.norms[0](x + self.dropout(self.attention(x, x), training=training))
            return self.norms[1](x + self.ffn(x))

    class Positions(layers.Layer):
        def __init__(self, length, tokens, width, **kwargs):
            super().__init__(**kwargs)
            self.tokens, self.places = layers.Embedding(tokens, width), layers.Embedding(length, width)
            self.sizes = {"length": length, "tokens": tokens, "width": width}

        def call(self, x):
            return self.tokens(x) + self.places(keras.ops.arange(0, keras.ops.shape(x)[-1]))

        def compute_mask(self, inputs, mask=None):
            return keras.ops.not_equal(inputs, 0)

        def get_config(self):
            return {**super().get_config(), **self.sizes}

    class Warmup(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            step = tf.cast(step + 1, tf.float32)
            return 0.03 * tf.minimum(tf.math.rsqrt(step), step * 10**-1.5)

        def get_config(self):
            return {}

    x, y = reviews()
    inputs = layers.Input(shape=(None,), dtype="int64")
    pooled = layers.GlobalAveragePooling1D()(Block(16, 2)(Positions(7, 11, 16)(inputs)))
    model = keras.Model(inputs=inputs, outputs=Dense(2, activation="softmax")(pooled))
    model.compile(keras.optimizers.AdamW(Warmup()), "sparse_categorical_crossentropy", metrics=["accuracy"])
    assert model.fit(x, y, epochs=10, verbose=0).history["accuracy"][-1] > 0.9
    model.save("transformer.keras")
    again = keras.models.load_model("transformer.keras", custom_objects={"Positions": Positions, "Warmup": Warmup})
    np.testing.assert_allclose(again(x[:4]), model(x[:4]), rtol=1e-5)


@slow
def test_transfer_learning():
    x, y = bars()
    whole = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(8, 3),
            layers.BatchNormalization(),
            layers.Activation("relu", name="features"),
            layers.Flatten(),
            Dense(10),
        ]
    )
    base = keras.Model(whole.inputs, whole.get_layer("features").output)
    base.trainable = False
    before = base.get_weights()
    inputs = keras.Input(shape=(8, 8, 1))
    features = base(layers.Rescaling(2.0, offset=-1)(layers.RandomFlip("horizontal")(inputs)), training=False)
    model = keras.Model(inputs, Dense(4)(layers.Flatten()(features)))
    model.summary(show_trainable=True)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=[keras.metrics.SparseCategoricalAccuracy()])
    history = model.fit(x, y, epochs=3, verbose=0)
    assert len(model.trainable_variables) == 2 and history.history["sparse_categorical_accuracy"][-1] > 0.95
    assert all(map(np.array_equal, before, base.get_weights()))

    base.trainable = True
    model.compile(keras.optimizers.RMSprop(learning_rate=1e-4), loss)
    assert model.fit(x, y, epochs=5, initial_epoch=len(history.epoch), verbose=0).epoch == [3, 4]
    assert list(map(np.array_equal, before, base.get_weights())) == [False] * 4 + [True] * 2


def test_own_training_loop():
    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.flatten, self.hidden, self.out = layers.Flatten(), Dense(16, activation="relu"), Dense(4)

        def call(self, x):
            return self.out(self.hidden(self.flatten(x)))

    model, optimizer = Net(), tf.keras.optimizers.Adam(0.01)
    loss_object = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    accuracy = tf.keras.metrics.SparseCategoricalAccuracy(name="train_accuracy")

    @tf.function
    def train_step(images, labels):
        with tf.GradientTape() as tape:
            predictions = model(images, training=True)
            loss = loss_object(labels, predictions)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
        accuracy(labels, predictions)

    x, y = bars()
    for _ in range(3):
        accuracy.reset_state()
        for images, labels in tf.data.Dataset.from_tensor_slices((x, y)).batch(32):
            train_step(images, labels)
    assert accuracy.result() > 0.95
    path = tf.train.Checkpoint(model=model, optimizer=optimizer).save("run/ckpt")
    again = Net()
    tf.train.Checkpoint(model=again).restore(path).expect_partial()
    np.testing.assert_array_equal(again(x[:2]), model(x[:2]))


@slow
def test_regression_on_a_table():
    import pandas as pd

    table = pd.DataFrame({"weight": np.random.normal(3000, 500, 200), "cylinders": np.random.randint(3, 9, 200)})
    mileage = 50 - table["weight"] / 200 - table["cylinders"]
    normalizer = layers.Normalization(axis=-1)
    normalizer.adapt(np.array(table))
    np.testing.assert_allclose(np.ravel(normalizer.mean.numpy()), table.mean(), rtol=1e-5)
    model = keras.Sequential([normalizer, Dense(units=1)])
    model.compile(
        optimizer=keras.optimizers.SGD(0.1), loss="huber", metrics=["mae", keras.metrics.RootMeanSquaredError()]
    )
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: 1.0 if epoch < 10 else rate * 0.9)
    callbacks = [schedule, keras.callbacks.CSVLogger("log.csv")]
    model.fit(table, mileage, epochs=20, verbose=0, validation_split=0.2, callbacks=callbacks)
    assert model.evaluate(table, mileage, verbose=0, return_dict=True)["mae"] < 0.01
    assert pd.read_csv("log.csv")["learning_rate"].iloc[-1] == pytest.approx(0.9**10)
    model.export("served")
    served = tf.saved_model.load("served").serve(tf.constant([[3000.0, 5.0]]))
    np.testing.assert_allclose(served, [[30]], atol=0.05)


@slow
def test_forecast_of_a_time_series():
    series = np.sin(np.arange(400) / 5).astype("float32")[:, None]
    windows = keras.utils.timeseries_dataset_from_array(series[:-12], series[12:], 12, batch_size=32, shuffle=True)
    model = keras.Sequential(
        [
            keras.Input(shape=(12, 1)),
            layers.Conv1D(4, 3, padding="causal", activation="tanh"),
            layers.GRU(8, recurrent_dropout=0.05),
            Dense(1, kernel_initializer=tf.initializers.zeros()),
            layers.Lambda(lambda x: x * 2.0),
        ]
    )
    model.compile(loss=keras.losses.Huber(), optimizer=keras.optimizers.Adam(0.01, clipnorm=1.0), metrics=["mae"])
    model.fit(windows.repeat(), epochs=6, steps_per_epoch=20, verbose=0)
    assert model.evaluate(windows, verbose=0)[1] < 0.1


@slow
def test_generation_of_text():
    class Writer(keras.Model):
        def __init__(self, tokens, units):
            super().__init__()
            self.embedding = layers.Embedding(tokens, 8)
            self.gru = layers.GRU(units, return_sequences=True, return_state=True)
            self.dense = Dense(tokens)

        def call(self, inputs, states=None, return_state=False, training=False):
            x, states = self.gru(self.embedding(inputs), initial_state=states, training=training)
            return (self.dense(x), states) if return_state else self.dense(x)

    def batches():
        while True:
            rows = (np.random.randint(6, size=(16, 1)) + np.arange(9)) % 6
            yield rows[:, :-1], rows[:, 1:]

    model = Writer(6, 16)
    model.compile(keras.optimizers.Adam(0.03), tf.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(batches(), steps_per_epoch=20, epochs=2, verbose=0)

    @tf.function
    def one_step(token, states):
        logits, states = model(token, states=states, return_state=True)
        return tf.argmax(logits, axis=-1), states

    token, states, written = tf.constant([[4]], tf.int64), None, []
    for _ in range(4):
        token, states = one_step(token, states)
        written.append(int(token[0, 0]))
    assert written == [5, 0, 1, 2]


@slow
def test_siamese_network_from_a_pydataset():
    class Pairs(keras.utils.Sequence):
        def __init__(self, images, labels, **kwargs):
            super().__init__(**kwargs)
            self.images, self.labels = images, labels

        def __len__(self):
            return 8

        def __getitem__(self, index):
            a, b = np.random.randint(len(self.labels), size=(2, 32))
            return (self.images[a], self.images[b]), (self.labels[a] == self.labels[b]).astype("float32")

    def contrastive(y_true, distance):
        return tf.reduce_mean(y_true * distance**2 + (1 - y_true) * tf.maximum(1 - distance, 0) ** 2)

    def matches(y_true, distance):
        return tf.cast(tf.cast(distance < 0.5, "float32") == tf.reshape(y_true, (-1, 1)), "float32")

    tower = keras.Sequential([layers.Flatten(), Dense(4)])
    left, right = keras.Input((8, 8, 1)), keras.Input((8, 8, 1))
    distance = keras.ops.sqrt(keras.ops.sum((tower(left) - tower(right)) ** 2, axis=1, keepdims=True) + 1e-6)
    model = keras.Model([left, right], distance)
    model.compile(keras.optimizers.Adam(0.01), contrastive, metrics=[matches])
    assert model.fit(Pairs(*bars()), epochs=10, verbose=0).history["matches"][-1] > 0.95
