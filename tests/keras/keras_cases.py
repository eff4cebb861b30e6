"""Cases that run under real Keras and under ours. Each returns arrays, which must agree.

`python keras_cases.py OUT.npz [NAME...]`, in a Python with TensorFlow, writes what real Keras gives. That is how
keras_expected.npz was made.
"""

import functools
import sys

import numpy as np

if __name__ == "__main__":
    import tensorflow as tf
else:
    import tensorgraph as tf

keras = tf.keras
L, O, S, M = keras.layers, keras.optimizers, keras.optimizers.schedules, keras.metrics  # noqa: E741
CASES = {}


def normal(*shape, seed=0):
    return np.asarray(np.random.RandomState(seed + len(shape)).normal(size=shape), "float32")


def probabilities(*shape):
    return (lambda p: p / p.sum(-1, keepdims=True))(np.exp(normal(*shape, seed=5)))


def filled(model):
    """Weights that depend on their position and layout."""
    model.set_weights([0.3 * abs(normal(*w.shape, seed=k)) + 0.1 if "var" in w.name else 0.3 * normal(*w.shape, seed=k)
                       for k, w in enumerate(model.weights)])  # fmt: skip
    return model


def table(prefix, run, rows):
    CASES.update({f"{prefix}-{name}": functools.partial(run, *row) for name, row in rows.items()})


VECTORS, SEQUENCES, IMAGES, VOLUMES = normal(4, 6), normal(4, 5, 6), normal(2, 7, 6, 4), normal(2, 4, 5, 4, 2)
TOKENS = np.array([[1, 2, 3, 0, 0], [4, 5, 0, 0, 0], [0, 0, 6, 1, 1], [2, 0, 3, 4, 5]], "int32")
LABELS, BITS = np.array([0, 2, 1, 2]), (normal(4, 6, seed=9) > 0).astype("float32")


def layer_case(make, *inputs):
    """The outputs, and the weights after 10 steps."""
    starts = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in inputs]
    model = filled(keras.Model(starts, make()(*starts)))
    results = tf.nest.flatten(model(list(inputs)))
    for _ in range(10 * bool(model.trainable_weights)):
        with tf.GradientTape() as tape:
            outputs = tf.nest.flatten(model(list(inputs), training=True))
            loss = sum(tf.reduce_mean((y - normal(*y.shape, seed=3)) ** 2) for y in outputs) + sum(model.losses)
        O.SGD(0.1).apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
    shapes = [[n or -1 for n in y.shape] for y in model.outputs]
    return [*results, *model.get_weights(), *shapes]


def embedded(x):
    return L.Embedding(7, 4, mask_zero=True)(x)


def listed(layer):
    return lambda *inputs: layer(list(inputs))


class Minimal(L.Layer):
    state_size = 3

    def build(self, input_shape):
        self.kernel, self.loop = self.add_weight(shape=(input_shape[-1], 3)), self.add_weight(shape=(3, 3))

    def call(self, inputs, states):
        h = tf.tanh(inputs @ self.kernel + states[0] @ self.loop)
        return 2 * h, [h]


class Nested(L.Layer):
    """Its weights are in the order in which they were attached."""

    def __init__(self):
        super().__init__()
        self.late, self.firsts, self.seconds = None, [], {}
        self.count = self.add_weight(shape=(2,), trainable=False)
        for k in range(2):
            self.firsts.append(L.Dense(2 + k))
            self.seconds[f"k{k}"] = L.Dense(4 + k)

    def build(self, input_shape):
        self.late, self.scale = L.Dense(7), self.add_weight(shape=())

    def call(self, x):
        for layer in (*self.firsts, *self.seconds.values(), self.late):
            x = layer(x)
        self.add_loss(tf.reduce_mean(x) ** 2)
        return x * self.scale


def branches(a, b):
    shared, deep = L.Dense(6), L.Dense(6)(L.Dense(2)(b))
    left = L.Dense(3)(shared(shared(a)) * 0.5 + deep)
    return [L.Dense(4)(shared(b)), L.Dense(5)(L.concatenate([1 - left[:, :2], L.Dense(1)(a)]))]


def with_state(x, h):
    return L.LSTM(6, return_sequences=True, return_state=True)(embedded(x), [h, 2 * h], mask=x != 0)


def self_attention(x, **options):
    return L.MultiHeadAttention(2, 3, 4)(x, x, **options)


l2, first = keras.regularizers.L2(0.05), {"data_format": "channels_first"}
K, PENALTIES = keras.constraints, {"kernel_regularizer": l2, "bias_regularizer": "l1", "activity_regularizer": l2}
table("layer", layer_case, {
    "dense": (lambda: L.Dense(3, "relu"), VECTORS),
    "dense-3d": (lambda: L.Dense(3, "softmax", use_bias=False), SEQUENCES),
    "dense-penalties": (lambda: L.Dense(3, **PENALTIES), VECTORS),
    "dense-max-norm": (lambda: L.Dense(3, kernel_constraint=K.MaxNorm(0.5), bias_constraint="non_neg"), VECTORS),
    "dense-min-max": (lambda: L.Dense(3, kernel_constraint=K.MinMaxNorm(1, 2, 0.5)), VECTORS),
    "dense-unit-norm": (lambda: L.Dense(3, bias_constraint="unit_norm"), VECTORS),
    "einsum": (lambda: L.EinsumDense("abc,cde->abde", (5, 2, 3), "tanh", "d"), SEQUENCES),
    "embedding": (lambda: L.Embedding(7, 3), TOKENS),
    "conv1d-causal": (lambda: L.Conv1D(3, 2, padding="causal", dilation_rate=2), SEQUENCES),
    "conv2d": (lambda: L.Conv2D(3, (3, 2), 2, "same", activation="relu"), IMAGES),
    "conv2d-groups": (lambda: L.Conv2D(6, 2, groups=2), IMAGES),
    "conv3d": (lambda: L.Conv3D(2, 2), VOLUMES),
    "conv1d-transpose": (lambda: L.Conv1DTranspose(3, 2, 3), SEQUENCES),
    "conv2d-transpose": (lambda: L.Conv2DTranspose(3, 3, 2, "same"), IMAGES),
    "conv2d-transpose-padded": (lambda: L.Conv2DTranspose(3, 3, 2, output_padding=1), IMAGES),
    "depthwise": (lambda: L.DepthwiseConv2D(3, depth_multiplier=2), IMAGES),
    "separable": (lambda: L.SeparableConv2D(3, 3, padding="same", depth_multiplier=2), IMAGES),
    "separable1d": (lambda: L.SeparableConv1D(3, 2, 2), SEQUENCES),
    "max-pool": (lambda: L.MaxPool2D(), IMAGES),
    "max-pool-first": (lambda: L.MaxPooling2D(3, 2, "same", **first), IMAGES),
    "average-pool": (lambda: L.AveragePooling1D(2, padding="same"), SEQUENCES),
    "global-max": (lambda: L.GlobalMaxPooling2D(keepdims=True, **first), IMAGES),
    "global-average": (lambda: L.GlobalAveragePooling2D(), IMAGES),
    "global-average-masked": (lambda: lambda x: L.GlobalAveragePooling1D()(embedded(x)), TOKENS),
    "batch-norm": (lambda: L.BatchNormalization(momentum=0.8), IMAGES),
    "batch-norm-axis": (lambda: L.BatchNormalization(1, scale=False), SEQUENCES),
    "batch-norm-masked": (lambda: lambda x: L.BatchNormalization(momentum=0.5)(embedded(x)), TOKENS),
    "batch-norm-frozen": (lambda: lambda x: L.Dense(2)(L.BatchNormalization(trainable=False)(x)), VECTORS),
    "layer-norm": (lambda: L.LayerNormalization(), SEQUENCES),
    "layer-norm-axes": (lambda: L.LayerNormalization([1, 3], center=False), IMAGES),
    "group-norm": (lambda: L.GroupNormalization(2), IMAGES),
    "rms-norm": (lambda: L.RMSNormalization(), SEQUENCES),
    "unit-norm": (lambda: L.UnitNormalization(), SEQUENCES),
    "normalization": (lambda: L.Normalization(mean=np.arange(6.0), variance=4.0 + np.arange(6)), VECTORS),
    "rescaling": (lambda: L.Rescaling(0.5, -1), IMAGES),
    "resizing": (lambda: L.Resizing(4, 9), IMAGES),
    "flatten-first": (lambda: L.Flatten(**first), IMAGES),
    "reshape": (lambda: L.Reshape((-1, 3)), SEQUENCES),
    "permute": (lambda: L.Permute((2, 1)), SEQUENCES),
    "repeat": (lambda: L.RepeatVector(2), VECTORS),
    "pad": (lambda: L.ZeroPadding2D((1, (0, 2))), IMAGES),
    "pad1d": (lambda: L.ZeroPadding1D((1, 2)), SEQUENCES),
    "crop": (lambda: L.Cropping2D(((1, 0), (2, 1))), IMAGES),
    "crop1d": (lambda: L.Cropping1D(), SEQUENCES),
    "upsample": (lambda: L.UpSampling2D((2, 3)), IMAGES),
    "upsample-bilinear": (lambda: L.UpSampling2D(interpolation="bilinear"), IMAGES),
    "upsample1d": (lambda: L.UpSampling1D(), SEQUENCES),
    "relu": (lambda: L.ReLU(1.0, 0.1, 0.2), VECTORS),
    "leaky-relu": (lambda: L.LeakyReLU(), VECTORS),
    "elu": (lambda: L.ELU(0.5), VECTORS),
    "prelu": (lambda: L.PReLU(shared_axes=[1]), SEQUENCES),
    "softmax": (lambda: L.Softmax([1, 2]), SEQUENCES),
    **{name.lower(): (lambda name=name: listed(getattr(L, name)()), SEQUENCES, normal(4, 6, seed=1))
       for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")},
    "concatenate-masked": (lambda: lambda x: L.GRU(2)(L.Concatenate(1)([embedded(x), embedded(x)])), TOKENS),
    "add-masked": (lambda: lambda x: L.GRU(2)(L.add([embedded(x), embedded(x[:, ::-1])])), TOKENS),
    "dot": (lambda: listed(L.Dot((2, 1))), SEQUENCES, normal(4, 6, 2)),
    "dot-cosine": (lambda: listed(L.Dot(1, normalize=True)), VECTORS, BITS),
    "attention": (lambda: listed(L.Attention(use_scale=True)), SEQUENCES, normal(4, 3, 6)),
    "attention-masked": (lambda: lambda x: L.Attention(score_mode="concat")([embedded(x), embedded(x)]), TOKENS),
    "additive-attention": (lambda: listed(L.AdditiveAttention()), SEQUENCES, normal(4, 3, 6)),
    "heads": (lambda: L.MultiHeadAttention(2, 3, output_shape=(2, 2)), SEQUENCES, normal(4, 3, 2), normal(4, 3, 5)),
    "heads-causal": (lambda: lambda x: self_attention(x, use_causal_mask=True), SEQUENCES),
    "heads-scores": (lambda: lambda x: self_attention(embedded(x), return_attention_scores=True), TOKENS),
    "heads-masked": (lambda: lambda x: L.GlobalAveragePooling1D()(self_attention(embedded(x))), TOKENS),
    "heads-images": (lambda: self_attention, IMAGES[:, :3, :2]),
    "heads-axis": (lambda: lambda x: L.MultiHeadAttention(2, 3, attention_axes=2)(x, x), IMAGES),
    "simple-rnn": (lambda: L.SimpleRNN(3, return_sequences=True, unroll=True), SEQUENCES),
    "lstm": (lambda: L.LSTM(3), SEQUENCES),
    "lstm-backwards": (lambda: L.LSTM(3, return_sequences=True, go_backwards=True, use_bias=False), SEQUENCES),
    "lstm-state-masked": (lambda: with_state, TOKENS, VECTORS),
    "gru": (lambda: L.GRU(3, return_state=True), SEQUENCES),
    "gru-reset-before": (lambda: L.GRU(3, reset_after=False), SEQUENCES),
    "masking": (lambda: lambda x: L.SimpleRNN(2)(L.Masking()(x)), SEQUENCES * (TOKENS > 0)[..., None]),
    "stacked": (lambda: lambda x: L.RNN([L.LSTMCell(3), L.GRUCell(2)], return_state=True)(embedded(x)), TOKENS),
    "own-cell": (lambda: lambda x: L.RNN(Minimal(), return_sequences=True)(embedded(x)), TOKENS),
    "bidirectional": (lambda: lambda x: L.Bidirectional(L.LSTM(3, return_sequences=True))(embedded(x)), TOKENS),
    "bidirectional-state": (lambda: lambda x: L.Bidirectional(L.GRU(3, return_state=True), "ave")(embedded(x)), TOKENS),
    "time-distributed": (lambda: L.TimeDistributed(L.Conv1D(2, 3)), IMAGES),
    "nested": (Nested, VECTORS),
    "branches": (lambda: branches, VECTORS, BITS),
})  # fmt: skip


def optimizer_case(make, sparse=False):
    """The variables and the optimizer's state after 10 steps."""
    model = keras.Sequential([keras.Input((1,)), L.Embedding(7, 3), L.Dense(2)])
    optimizer, weights = make(), filled(model).trainable_weights
    for step in range(10):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(np.arange(step, step + 3)[:, None] % 7) - 1) ** 2)
        gradients = tape.gradient(loss, weights)
        optimizer.apply_gradients(zip(gradients if sparse else map(tf.convert_to_tensor, gradients), weights))
    return [*model.get_weights(), *(v.numpy() for v in optimizer.variables), optimizer.learning_rate.numpy()]


OPTIMIZERS = {
    "sgd": O.SGD,
    "sgd-momentum": lambda: O.SGD(momentum=0.9, weight_decay=0.1),
    "sgd-nesterov": lambda: O.SGD(momentum=0.8, nesterov=True),
    "adam": O.Adam,
    "adam-amsgrad": lambda: O.Adam(0.1, 0.5, 0.6, amsgrad=True),
    "adamw": lambda: O.AdamW(0.05, 0.2),
    "adamax": lambda: O.Adamax(0.05),
    "rmsprop": O.RMSprop,
    "rmsprop-centered": lambda: O.RMSprop(0.01, momentum=0.5, centered=True),
    "adagrad": lambda: O.Adagrad(0.1),
    "adadelta": lambda: O.Adadelta(1.0),
    "ftrl": lambda: O.Ftrl(0.2),
    "ftrl-penalties": lambda: O.Ftrl(0.5, -0.4, 0.2, 0.05, 0.1, 0.02, 0.3),
}
table("optimizer", optimizer_case, {name: [make] for name, make in OPTIMIZERS.items()})
table(
    "sparse",
    optimizer_case,
    {name: [OPTIMIZERS[name], True] for name in "sgd sgd-nesterov adam rmsprop adagrad ftrl-penalties".split()},
)
table("optimizer", optimizer_case, {
    "clipnorm": [lambda: O.SGD(0.1, clipnorm=0.5)],
    "clipvalue": [lambda: O.SGD(0.1, clipvalue=0.5)],
    "global-clipnorm": [lambda: O.Adam(global_clipnorm=0.5)],
    "ema": [lambda: O.SGD(use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=4)],
    "accumulation": [lambda: O.Adam(0.1, gradient_accumulation_steps=3)],
    "schedule": [lambda: O.Adam(S.ExponentialDecay(0.1, 3, 0.5))],
})  # fmt: skip

table("schedule", lambda make: [[float(make()(step)) for step in range(30)]], {
    "exponential": [lambda: S.ExponentialDecay(0.1, 4, 0.5, staircase=True)],
    "inverse-time": [lambda: S.InverseTimeDecay(0.1, 4, 0.5)],
    "piecewise": [lambda: S.PiecewiseConstantDecay([3, 10], [1.0, 0.5, 0.1])],
    "polynomial": [lambda: S.PolynomialDecay(0.1, 8, power=2)],
    "polynomial-cycle": [lambda: S.PolynomialDecay(0.1, 8, cycle=True)],
    "cosine": [lambda: S.CosineDecay(0.1, 20, 0.1)],
    "cosine-warmup": [lambda: S.CosineDecay(0.0, 20, 0.1, warmup_target=1.0, warmup_steps=5)],
    "restarts": [lambda: S.CosineDecayRestarts(0.1, 3, m_mul=0.5, alpha=0.1)],
    "restarts-even": [lambda: S.CosineDecayRestarts(0.1, 4, 1.0)],
})  # fmt: skip

table("activation", lambda name: [keras.activations.get(name)(tf.constant(3 * VECTORS))], {
    name: [name] for name in """celu elu exponential gelu hard_sigmoid hard_silu leaky_relu linear log_sigmoid
    log_softmax mish relu relu6 selu sigmoid softmax softplus softsign swish tanh""".split()
})  # fmt: skip

table("op", lambda name, *args: tf.nest.flatten(getattr(keras.ops, name)(*args)), {
    **{name: (name, VECTORS, TOKENS[:, :1] + 1) for name in """add subtract multiply divide floor_divide mod power
       maximum minimum equal not_equal less less_equal greater greater_equal""".split()},
    **{name: (name, SEQUENCES, 1) for name in "sum prod max min mean std var logsumexp argmax expand_dims".split()},
    **{name: (name, TOKENS + 1) for name in "exp log log1p sqrt sin cos floor abs square transpose argmax".split()},
    "matmul": ("matmul", SEQUENCES, VECTORS.T), "clip": ("clip", VECTORS, -0.5, 1), "tile": ("tile", VECTORS, (2, 1)),
    "split": ("split", VECTORS, [1, 4], 1), "take": ("take", VECTORS, LABELS, 1), "one_hot": ("one_hot", LABELS, 3),
    "repeat": ("repeat", VECTORS, 2, 1), "arange": ("arange", 4), "concatenate": ("concatenate", [VECTORS, BITS]),
})  # fmt: skip

WEIGHTS, CHANCES = np.array([1, 0, 2, 0.5], "float32"), 1 / (1 + np.exp(-VECTORS))
ONE_HOT, SOFT = np.eye(6, dtype="float32")[LABELS], probabilities(4, 6)


def loss_case(name, options, y_true, y_pred):
    reductions = "sum_over_batch_size", "sum", "none", "mean_with_sample_weight"
    made = [getattr(keras.losses, name)(reduction=reduction, **options) for reduction in reductions]
    return [
        loss(y_true, y_pred, weights)
        for loss in made
        for weights in (None, WEIGHTS[:, None] if y_pred.ndim == 3 else WEIGHTS)
    ] + [list(made[0].name.encode())]


def metric_case(name, options, y_true, y_pred):
    metric = getattr(M, name)(**options)
    return [metric(y_true, y_pred), metric(y_true, y_pred[::-1], sample_weight=WEIGHTS)]


BOTH = {
    **{name: (name, {}, BITS, CHANCES) for name in """MeanSquaredError MeanAbsoluteError MeanAbsolutePercentageError
       MeanSquaredLogarithmicError CosineSimilarity Poisson KLDivergence Hinge SquaredHinge CategoricalHinge
       BinaryCrossentropy""".split()},
    "mse-column": ("MeanSquaredError", {}, WEIGHTS, VECTORS[:, :1]),
    "mse-sequences": ("MeanSquaredError", {}, SEQUENCES, SEQUENCES**2),
    "binary-logits": ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.2}, BITS, VECTORS),
    "categorical": ("CategoricalCrossentropy", {"label_smoothing": 0.1}, ONE_HOT, SOFT),
    "categorical-logits": ("CategoricalCrossentropy", {"from_logits": True}, ONE_HOT, VECTORS),
    "sparse": ("SparseCategoricalCrossentropy", {}, LABELS[:, None], SOFT),
    "sparse-logits": ("SparseCategoricalCrossentropy", {"from_logits": True}, TOKENS % 6, SEQUENCES),
}  # fmt: skip
table("loss", loss_case, BOTH | {
    "huber": ("Huber", {"delta": 0.5}, BITS, VECTORS),
    "log-cosh": ("LogCosh", {}, BITS, VECTORS),
    "focal": ("BinaryFocalCrossentropy", {"apply_class_balancing": True}, BITS, CHANCES),
    "sparse-ignore": ("SparseCategoricalCrossentropy", {"ignore_class": 2}, LABELS, SOFT),
})  # fmt: skip
table("metric", metric_case, BOTH | {
    **{name: (name, {}, BITS, CHANCES) for name in """RootMeanSquaredError LogCoshError BinaryAccuracy Precision Recall
       AUC TruePositives FalsePositives TrueNegatives FalseNegatives""".split()},
    "accuracy": ("Accuracy", {}, LABELS, LABELS % 2),
    "categorical-accuracy": ("CategoricalAccuracy", {}, ONE_HOT, SOFT + ONE_HOT / 5),
    "sparse-accuracy": ("SparseCategoricalAccuracy", {}, LABELS, SOFT + ONE_HOT / 5),
    "top-k": ("TopKCategoricalAccuracy", {"k": 3}, ONE_HOT, SOFT),
    "sparse-top-k": ("SparseTopKCategoricalAccuracy", {"k": 3}, LABELS, SOFT),
    "precision-thresholds": ("Precision", {"thresholds": [0.3, 0.6], "class_id": 1}, BITS, CHANCES),
    "recall-top-k": ("Recall", {"top_k": 2}, BITS, CHANCES),
    "auc-pr": ("AUC", {"curve": "PR", "from_logits": True}, BITS, VECTORS),
    "auc-minoring": ("AUC", {"num_thresholds": 5, "summation_method": "minoring"}, BITS, CHANCES),
    "auc-labels": ("AUC", {"multi_label": True, "label_weights": [1, 2, 3, 1, 1, 0.5]}, BITS, CHANCES),
    "f1": ("F1Score", {}, ONE_HOT, SOFT + ONE_HOT / 5),
    "f1-weighted": ("F1Score", {"average": "weighted", "threshold": 0.5}, BITS, CHANCES),
    "f2-micro": ("FBetaScore", {"average": "micro", "beta": 2.0, "threshold": 0.4}, BITS, CHANCES),
})  # fmt: skip


def fit_case(make, compiling, x, y, fitting):
    """The history, the evaluation, the predictions and the weights, after 10 steps or more."""
    model = filled(make())
    model.compile(**compiling())
    history = model.fit(x, y, **{"batch_size": 2, "epochs": 5, "shuffle": False, "verbose": 0} | fitting()).history
    names = list(" ".join(sorted(history)).encode())
    results = [model.evaluate(x, y, 2, verbose=0), model.predict(x, 2, verbose=0), model.get_weights()]
    return [names, *(history[name] for name in sorted(history)), *tf.nest.flatten(results)]


def classifier():
    return keras.Sequential(
        [
            keras.Input((6,)),
            L.Dense(5, kernel_regularizer=l2),
            L.BatchNormalization(epsilon=0.1),
            L.ReLU(),
            L.Dense(3, "softmax"),
        ]
    )


def two_heads():
    a, b = keras.Input((6,), name="a"), keras.Input((6,), name="b")
    x = L.Dense(4, "tanh")(L.concatenate([a, b]))
    return keras.Model([a, b], [L.Dense(1, "sigmoid", name="yes")(x), L.Dense(3, name="kind")(x)])


def tagger():
    return keras.Sequential(
        [
            keras.Input((5,)),
            L.Embedding(7, 4, mask_zero=True),
            L.LayerNormalization(),
            L.Dense(7, "softmax"),
        ]
    )


def stateful():
    return keras.Sequential([keras.Input(batch_shape=(2, 5, 6)), L.GRU(3, stateful=True), L.Dense(1)])


SPARSE, C = "sparse_categorical_crossentropy", keras.callbacks
table("fit", fit_case, {
    "classifier": (
        classifier,
        lambda: {"optimizer": O.SGD(0.1, 0.5), "loss": SPARSE, "metrics": ["accuracy"], "weighted_metrics": ["acc"]},
        VECTORS, LABELS,
        lambda: {"class_weight": {0: 2.0, 2: 0.5}, "validation_data": (BITS, LABELS, WEIGHTS), "validation_freq": 2},
    ),
    "two-heads": (
        two_heads,
        lambda: {
            "optimizer": "adam",
            "loss": {"yes": "binary_crossentropy", "kind": keras.losses.SparseCategoricalCrossentropy(True)},
            "loss_weights": {"yes": 0.5, "kind": 2.0},
            "metrics": {"yes": ["acc", M.AUC(name="area")], "kind": ["accuracy"]},
        },
        {"a": VECTORS, "b": BITS}, {"yes": BITS[:, 0], "kind": LABELS},
        lambda: {"validation_split": 0.5, "epochs": 10},
    ),
    "masked-tagger": (
        tagger, lambda: {"optimizer": O.SGD(0.1), "loss": SPARSE, "metrics": ["accuracy"]},
        np.arange(20).reshape(4, 5) % 7 * (TOKENS > 0), TOKENS,
        lambda: {"sample_weight": WEIGHTS[:, None] + 0 * TOKENS},
    ),
    "stateful-callbacks": (
        stateful, lambda: {"optimizer": O.SGD(0.3), "loss": "mse", "metrics": ["mae"]},
        SEQUENCES, WEIGHTS,
        lambda: {"epochs": 20, "callbacks": [
            C.ReduceLROnPlateau("loss", 0.5, 1, min_delta=0.1, cooldown=2),
            C.EarlyStopping("loss", 0.05, 4, restore_best_weights=True),
        ]},
    ),
})  # fmt: skip


def results(name):
    return [np.asarray(x, "float32") for x in CASES[name]()]


def packed(arrays):
    """One vector for a case, so that the file is small: the rank, the shape and the elements of each array."""
    return np.concatenate([[x.ndim, *x.shape, *x.ravel()] for x in arrays], dtype="float32")


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **{name: packed(results(name)) for name in sys.argv[2:] or CASES})
