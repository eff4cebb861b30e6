"""Run by a Python with real TensorFlow: exports models as their authors would, and records what they compute.

Each function saves to a folder and returns requests for the signature `serving_default`.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
TEXTS = np.array([b"The quick, brown fox!", b"", "caf\u00e9  au lait".encode(), b"fox"], object)
WORDS = ["the", "quick", "fox", "au", "<S>", "the quick"]
TOKENS = np.array([[3, 1, 4, 0, 0], [2, 7, 1, 8, 2], [0, 0, 0, 0, 0]], "int32")


def floats(*shape):
    return np.random.normal(size=shape).astype("float32")


def from_keras(path, inputs, outputs, *examples, training=False):
    model = keras.Model(inputs, outputs)
    for weight in model.weights:
        if weight.dtype == "float32":
            weight.assign(weight + 0.2 * abs(floats(*weight.shape)))
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec(inputs.shape, inputs.dtype, "x")
    archive.add_endpoint("serve", lambda x: model(x, training=training), [spec])
    archive.write_out(path, verbose=False)
    return [{"x": x} for x in examples]


def unet(path):
    x = keras.Input((None, None, 2))
    a = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
    b = layers.GroupNormalization(2)(layers.Conv2D(4, 3, padding="same", dilation_rate=2)(layers.MaxPool2D()(a)))
    ups = [layers.UpSampling2D(interpolation=how)(b) for how in ("nearest", "bilinear")]
    y = layers.Concatenate()([a, layers.Conv2DTranspose(3, 3, 2, "same")(b), *ups])
    y = layers.Cropping2D(1)(layers.ZeroPadding2D(((1, 2), (2, 1)))(layers.SpatialDropout2D(0.5)(y)))
    return from_keras(path, x, layers.Conv2D(2, 1, activation="softmax")(y), floats(2, 8, 8, 2), floats(1, 4, 6, 2))


def masked_recurrent(path):
    x = keras.Input((None,), dtype="int32")
    y = layers.Bidirectional(layers.GRU(3, return_sequences=True))(layers.Embedding(9, 4, mask_zero=True)(x))
    last = layers.Bidirectional(layers.LSTM(3))(y)
    y = layers.Concatenate()([last, layers.SimpleRNN(2)(y), layers.TimeDistributed(layers.Dense(2))(y)[:, 0]])
    return from_keras(path, x, y, TOKENS, TOKENS[:1, :2])


def mobile_blocks(path, training=False):
    x = keras.Input((9, 9, 3))
    a = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(4, 3, 2, use_bias=False)(layers.Rescaling(0.5)(x))))
    y = layers.Activation("hard_swish")(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(a)))
    gate = layers.Conv2D(4, 1, activation="hard_sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    y = layers.SeparableConv2D(4, 2, padding="same", dilation_rate=2)(layers.Multiply()([y, gate])) + a
    y = layers.Dense(3)(layers.Flatten()(layers.AveragePooling2D(2, padding="same")(layers.PReLU()(y))))
    return from_keras(path, x, y, floats(3, 9, 9, 3), floats(2, 9, 9, 3), training=training)


def mobile_blocks_training(path):
    return mobile_blocks(path, True)


def temporal_convolutions(path):
    x = y = keras.Input((None, 3))
    for rate in (1, 2, 4):
        y = y + layers.LayerNormalization()(layers.Conv1D(3, 2, padding="causal", dilation_rate=rate)(y))
    y = layers.Conv1DTranspose(2, 3, 2, activation="gelu")(layers.MaxPool1D()(layers.UpSampling1D()(y)))
    return from_keras(path, x, layers.GlobalMaxPool1D()(y), floats(2, 7, 3), floats(1, 12, 3))


def attention(path):
    x = keras.Input((None,), dtype="int32")
    y = layers.Embedding(9, 4, mask_zero=True)(x)
    y = layers.LayerNormalization()(y + layers.MultiHeadAttention(2, 3)(y, y, use_causal_mask=True))
    y = layers.AdditiveAttention()([y, layers.GroupQueryAttention(2, 2, 1)(y, y)])
    return from_keras(path, x, layers.GlobalAveragePooling1D()(y), TOKENS[:2], TOKENS[:1, :2])


def text_layers(path):
    x = keras.Input((1,), dtype="string")
    ids, counts = layers.TextVectorization(output_sequence_length=4), layers.TextVectorization(None, ngrams=2)
    weighted = layers.TextVectorization(output_mode="tf_idf")
    for layer in (ids, counts, weighted):
        layer.adapt(TEXTS[:3])
    parts = [
        layers.Flatten()(layers.Embedding(20, 2)(ids(x))),
        layers.GlobalMaxPool1D()(layers.Embedding(20, 2)(counts(x))),
        layers.Flatten()(weighted(x)),
        keras.ops.cast(layers.StringLookup(vocabulary=WORDS, num_oov_indices=3, output_mode="multi_hot")(x), "float32"),
        layers.CategoryEncoding(5, "count")(layers.Hashing(5)(x)),
        layers.CategoryEncoding(5, "count")(layers.Hashing(5, salt=7)(x)),
    ]
    return from_keras(path, x, layers.Dense(2)(layers.Concatenate()(parts)), TEXTS[:, None], TEXTS[3:, None])


def number_layers(path):
    x = keras.Input((3,))
    bins = layers.Discretization([-1.0, 0.0, 0.5])(layers.Normalization(mean=0.5, variance=2.0)(x))
    y = layers.IntegerLookup(vocabulary=[1, 3], output_mode="count")(bins)
    return from_keras(path, x, layers.Dense(2)(keras.ops.cast(y, "float32")), floats(4, 3))


def from_module(path, root, function, spec, *examples):
    root.serve = tf.function(function, [tf.TensorSpec(*spec, "x")])
    root.trainable_variables = [value for value in tf.nest.flatten(vars(root)) if isinstance(value, tf.Variable)]
    tf.saved_model.save(root, path, root.serve)
    return [{"x": x} for x in examples]


def sound_events(path):
    root = tf.__internal__.tracking.AutoTrackable()
    root.w, root.scale = tf.Variable(floats(3, 3, 1, 2)), tf.Variable(floats(2))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "classes.csv").write_text("speech\nmusic\n")
        root.classes = tf.saved_model.Asset(f"{folder}/classes.csv")

        def serve(x):
            x = tf.pad(x, [[0, tf.maximum(0, 200 - tf.shape(x)[0])]])
            mel = tf.abs(tf.signal.stft(x, 40, 16, 64)) @ tf.signal.linear_to_mel_weight_matrix(8, 33, 16000)
            patches = tf.signal.frame(tf.math.log(mel + 0.01), 6, 3, axis=0)[..., None]
            y = tf.nn.depthwise_conv2d(patches, root.w, [1, 1, 1, 1], "SAME")
            y = v1.nn.fused_batch_norm(y, root.scale, [0.0, 1.0], [0.5, 0.1], [1.0, 2.0], is_training=False)[0]
            scores, names = tf.reduce_mean(y, [1, 2]), tf.strings.split(tf.io.read_file(root.classes))
            cepstrum = tf.signal.mfccs_from_log_mel_spectrograms(mel)
            return {"scores": scores, "names": tf.gather(names, tf.argmax(scores, 1)), "cepstrum": cepstrum}

        return from_module(path, root, serve, ([None], tf.float32), floats(300), floats(90))


def sentence_encoder(path):
    root = tf.__internal__.tracking.AutoTrackable()
    root.shards = [tf.Variable(floats(n, 3)) for n in (4, 3, 3)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokens.txt").write_text("\n".join(WORDS))
        words = tf.lookup.TextFileInitializer(f"{folder}/tokens.txt", tf.string, -2, tf.int64, -1)
        root.table = tf.lookup.StaticVocabularyTable(words, 4)

        def serve(x):
            tokens = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(x), r"\pP", " "))
            grams = tf.strings.ngrams(tokens, [1, 2], pad_values=("<S>", "</S>"), preserve_short_sequences=True)
            ids = root.table.lookup(tokens.to_sparse())
            filled, _ = tf.sparse.fill_empty_rows(ids, 0)
            each = tf.nn.embedding_lookup(root.shards, root.table.lookup(grams))
            codes = tf.strings.unicode_decode(x, "UTF-8")
            return {
                "bag": tf.nn.embedding_lookup_sparse(root.shards, filled, None, combiner="sqrtn"),
                "safe": tf.nn.safe_embedding_lookup_sparse(root.shards, ids),
                "grams": tf.reduce_sum(each, 1),
                "padded": each.to_tensor(),
                "dense": tf.sparse.to_dense(tf.sparse.reshape(ids, [-1]), -1),
                "unique": tf.unique(tokens.values).y,
                "first": tf.strings.reduce_join(tokens[:, :2], 1, separator="_"),
                "reversed": tf.gather(tokens, tf.range(tf.shape(x)[0])[::-1]).to_tensor("?"),
                "again": tf.strings.unicode_encode(codes, "UTF-8"),
                "letters": tf.strings.unicode_split(x, "UTF-8").to_tensor(shape=[None, 5]),
                "bytes": tf.strings.bytes_split(x).row_lengths(),
                "old": tf.sparse.to_dense(v1.string_split(x, " ,", result_type="SparseTensor")),
                "hashes": tf.strings.to_hash_bucket(x, 1000),
            }

        return from_module(path, root, serve, ([None], tf.string), TEXTS, TEXTS[3:])


def example(**features):
    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    lists = {key: {kinds[type(values[0])]: {"value": values}} for key, values in features.items()}
    return tf.train.Example(features={"feature": lists}).SerializeToString()


EXAMPLES = np.array([example(age=[1.5], ids=[2, 0], tags=[b"a"]), example(tags=[b"b", b"c"])], object)


def examples(path):
    root = tf.__internal__.tracking.AutoTrackable()
    root.w, root.seen = tf.Variable(floats(3, 2)), tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    root.seen.insert(["a", "z"], tf.constant([5, 6], tf.int64))

    def serve(x):
        features = {
            "age": tf.io.FixedLenFeature([1], tf.float32, [9.0]),
            "ids": tf.io.VarLenFeature(tf.int64),
            "tags": tf.io.RaggedFeature(tf.string),
        }
        found = tf.io.parse_example(x, features)
        ids, tags = found["ids"], found["tags"].to_tensor()
        weights = tf.SparseTensor(ids.indices, tf.cast(ids.values, tf.float32), [ids.dense_shape[0], 3])
        before = root.seen.lookup(tags)
        root.seen.insert(["b"], root.seen.size()[None])
        one = tf.io.parse_single_example(x[0], {"tags": tf.io.VarLenFeature(tf.string)})["tags"]
        y = tf.sparse.sparse_dense_matmul(weights, root.w) * found["age"]
        return {"y": y, "seen": before, "one": tf.sparse.to_dense(one)}

    return from_module(path, root, serve, ([None], tf.string), EXAMPLES, EXAMPLES[::-1])


def custom_gradient(path):
    root = tf.__internal__.tracking.AutoTrackable()
    root.w = tf.Variable(floats(3))

    @tf.custom_gradient
    def rounded(x):
        slope = tf.cos(x)
        return tf.round(x), lambda g: g * slope * x

    return from_module(path, root, lambda x: rounded(3 * x * root.w) + 0.5, ([None, 3], tf.float32), floats(2, 3))


def training_step(path):
    root = tf.__internal__.tracking.AutoTrackable()
    root.w, root.table, root.scale = (tf.Variable(floats(*shape)) for shape in [(3, 3), (4, 3), (3,)])
    root.slots = [tf.Variable(abs(floats(*shape)), False) for shape in [(3, 3), (3, 3), (3,), (3,), (3,)]]

    def step(i, h, states):
        h = tf.cond(i % 2 == 0, lambda: tf.nn.elu(h @ root.w), lambda: tf.nn.selu(h) * tf.gather(root.table, i))
        return i + 1, h, states.write(i, h)

    def serve(x):
        with tf.GradientTape() as tape:
            states = tf.while_loop(lambda i, *_: i < 3, step, [0, x, tf.TensorArray(tf.float32, 3)])[2].stack()
            y = v1.nn.fused_batch_norm(states[None], root.scale, tf.zeros(3))[0]
            loss = tf.reduce_mean(tf.sin(tf.cond(tf.size(x) > 3, lambda: y * x, lambda: tf.exp(y))))
        w, rows, scale = tape.gradient(loss, [root.w, root.table, root.scale])
        handles, apply = [slot.handle for slot in root.slots], tf.raw_ops
        betas = {"beta1_power": 0.9, "beta2_power": 0.5, "beta1": 0.9, "beta2": 0.5, "epsilon": 1e-3}
        apply.ResourceApplyAdam(var=root.w.handle, m=handles[0], v=handles[1], lr=0.1, grad=w, **betas)
        common = {"var": root.scale.handle, "lr": 0.1, "grad": scale, "momentum": 0.9}
        apply.ResourceApplyMomentum(accum=handles[2], use_nesterov=True, **common)
        apply.ResourceApplyKerasMomentum(accum=handles[2], **common)
        apply.ResourceApplyRMSProp(ms=handles[3], mom=handles[4], rho=0.9, epsilon=1e-3, **common)
        root.table.scatter_sub(tf.IndexedSlices(tf.convert_to_tensor(rows)[:2], tf.constant([3, 0])))
        root.table[1, ::2].assign([1.0, 2.0])
        return {"loss": loss, "table": root.table + 0, "w": root.w + 0, "scale": root.scale + 0}

    return from_module(path, root, serve, ([None, 3], tf.float32), floats(2, 3), floats(1, 3), floats(2, 3))


def seldom_traced(path):
    """Ops that the op tables do not reach."""

    @tf.function(jit_compile=True)
    def slope_of_branch(x):
        return tf.gradients(tf.cond(x[0] > 0, lambda: tf.sin(x * x) * x, lambda: tf.exp(x + 1) * x[1]), x)[0]

    def serve(x):
        image, boxes = tf.reshape(x, [1, 4, 3, 1]), tf.sigmoid(tf.reshape(x, [3, 4]))
        resizes = [v1.image.resize_bilinear, v1.image.resize_nearest_neighbor, v1.image.resize_bicubic]
        parts = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [5, 7])
        rows = tf.TensorArray(tf.float32, 3).scatter([2, 0, 1], boxes)
        ragged = tf.RaggedTensor.from_nested_value_rowids(tf.reshape(x, [6, 2]), [[0, 0, 2], [0, 1, 1, 1, 2, 2]])
        sparse = tf.sparse.reorder(tf.SparseTensor([[1, 0], [0, 2]], x[:2], [2, 3]))
        sequence = tf.train.SequenceExample(
            feature_lists={"feature_list": {"a": {"feature": [{"int64_list": {"value": [4]}}]}}}
        )
        steps = {"a": tf.io.FixedLenSequenceFeature([], tf.int64)}
        window = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "SAME"}
        pooled = tf.raw_ops.MaxPoolV2(input=image, **window)
        return [
            *(resize(image, [6, 2], aligned) for resize in resizes for aligned in (False, True)),
            tf.image.crop_and_resize(image, boxes, [0, 0, 0], [2, 3]),
            *tf.image.non_max_suppression_with_scores(boxes, x[:3], 2),
            tf.nn.max_pool2d(image, 2, 1, "SAME"),
            tf.raw_ops.MaxPoolGradV2(orig_input=image, orig_output=pooled, grad=pooled, **window),
            tf.matmul(boxes, boxes, transpose_b=True, a_is_sparse=True),
            tf.strings.split([" a b", ""], maxsplit=0).to_tensor(),
            slope_of_branch(x),
            parts.concat(),
            rows.gather([1, 1, 0]),
            ragged.to_tensor(-1.0, shape=[4, None, 2, 2]),
            ragged.to_sparse().indices,
            tf.gather(ragged, [[2, 0]]).flat_values,
            tf.ragged.range([0.0, 5.0], [2.0, 3.0], [0.75, -1.0]).to_tensor(),
            tf.math.bincount(tf.ragged.constant([[1, 1], [], [2]]), axis=-1),
            sparse.values,
            tf.sparse.to_dense(tf.sparse.slice(sparse, [0, 1], [5, 2])),
            tf.raw_ops.SparseSegmentSqrtNGrad(grad=boxes, indices=[3, 1, 0], segment_ids=[0, 0, 2], output_dim0=5),
            *tf.nn.compute_accidental_hits([[1, 2], [0, 1]], [1, 5], 2),
            tf.sort(tf.random.log_uniform_candidate_sampler([[1]], 1, 4, True, 4)[0]),
            tf.random.uniform_candidate_sampler([[1]], 1, 2, False, 8)[1],
            tf.sparse.segment_mean(x, [3, 1, 0], [0, 0, 2], num_segments=4),
            tf.switch_case(tf.size(x) // 6, [lambda k=k: x * k for k in range(5)]),
            tf.random.uniform([3], seed=5),
            tf.random.normal([3], seed=6),
            v1.raw_ops.StatelessRandomUniform(shape=[2], seed=[1, 2]),
            tf.reduce_sum(tf.sort(tf.random.shuffle(x)) - tf.sort(x)),
            *map(
                tf.shape, [tf.random.gamma([2], x * x), tf.random.poisson([2], x * x), tf.random.categorical(boxes, 2)]
            ),
            tf.shape(tf.random.stateless_binomial([2], [1, 2], 3.0, 0.5) + tf.random.uniform([2], 0, 5, tf.int32)),
            tf.strings.unicode_transcode(TEXTS, "UTF-8", "UTF-16-BE"),
            tf.strings.to_hash_bucket_strong([b"a" * n for n in range(18)], 999, [1, 2]),
            tf.strings.to_hash_bucket([b"a" * n for n in range(18)], 999),
            tf.io.parse_single_sequence_example(sequence.SerializeToString(), None, steps)[1]["a"],
            tf.debugging.check_numerics(x, "x"),
        ]

    return from_module(path, tf.__internal__.tracking.AutoTrackable(), serve, ([12], tf.float32), floats(12))


def frozen(path):
    """A recurrent model as a GraphDef with its loops lowered to Switch and Merge, a request and the reply."""
    [request, _] = masked_recurrent(path)
    loaded = tf.saved_model.load(path)
    choices = [lambda: 1.0, lambda: tf.cond(tf.size(request["x"]) > 0, lambda: 2.0, lambda: 3.0), lambda: 4.0]
    function = tf.function(lambda x: loaded.serve(x) * tf.switch_case(x[0, 1], choices))
    function = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec([None, None], "int32")))
    return (
        function.graph.as_graph_def().SerializeToString(),
        request["x"],
        function(tf.constant(request["x"]))[0].numpy(),
    )


def from_session(path, build, *requests):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            inputs, outputs = build()
            session.run(v1.global_variables_initializer())
            builder = v1.saved_model.Builder(path)
            builder.add_meta_graph_and_variables(
                session,
                ["serve"],
                {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)},
                v1.get_collection("asset_filepaths"),
                main_op=tf.group(v1.tables_initializer(), v1.local_variables_initializer()),
            )
            builder.save()
    finally:
        v1.enable_control_flow_v2()
    return list(requests)


def nested_loops(path):
    def build():
        x, n = v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.int32, [])
        w = v1.Variable(floats(3, 3) / 2, use_resource=True, name="w")

        def inner(j, h):
            choices = [(j < 1, lambda: h @ w), (j < 2, lambda: tf.cond(n > 3, lambda: h + 1, lambda: -h))]
            return j + 1, tf.tanh(v1.case(choices, lambda: h * 2))

        def outer(i, h, grown, steps):
            h = tf.cond(i % 3 > 0, lambda: tf.while_loop(lambda j, h: j <= i, inner, [0, h])[1], lambda: h + x)
            with tf.control_dependencies([tf.Assert(i < 99, [i])]):
                return i + 1, h, tf.concat([grown, h[:1]], 0), steps.write(i, tf.reduce_sum(h, 0))

        start = [0, x, x, tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False)]
        shapes = [tf.TensorShape([]), x.shape, x.shape, tf.TensorShape(None)]
        _, h, grown, steps = tf.while_loop(lambda i, *_: i < n, outer, start, shapes)
        mapped = tf.map_fn(lambda row: tf.scan(lambda a, b: a * 0.5 + b, row), h)
        return {"x": x, "n": n}, {"grown": grown, "steps": steps.stack(), "joined": steps.concat(), "mapped": mapped}

    return from_session(path, build, *[{"x": floats(k % 2 + 1, 3), "n": np.int32(k)} for k in (5, 2, 1)])


def reference_variables(path):
    def build():
        x, training = v1.placeholder(tf.float32, [None, 2]), v1.placeholder(tf.bool, [])
        w, mean, calls = (v1.Variable(a, use_resource=False) for a in (floats(2, 2), floats(2), 0))
        local = v1.Variable(10.0, collections=["local_variables"], use_resource=False)

        def learn():
            with tf.control_dependencies([v1.assign_sub(mean, 0.5 * (mean - tf.reduce_mean(x, 0)))]):
                return tf.identity(x)

        def count(i):
            with tf.control_dependencies([v1.assign_add(calls, 1)]):
                return i + 1

        y = tf.cond(training, learn, lambda: x - mean) @ w
        y = tf.cond(training, lambda: y, lambda: y + local)
        with tf.control_dependencies([*tf.while_loop(lambda i: i < 3, count, [0]), y]):
            counted = v1.assign_add(calls, 1) + 0
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y), var_list=[w])
        return {"x": x, "training": training}, {"y": y, "calls": counted}

    return from_session(path, build, *[{"x": floats(3, 2), "training": np.bool_(k == 1)} for k in range(3)])


def word_embeddings(path):
    def build():
        x = v1.placeholder(tf.string, [None])
        found = v1.parse_example(x, {"tags": v1.VarLenFeature(tf.string), "age": v1.FixedLenFeature([], "float32", 0)})
        words = tf.lookup.TextFileInitializer(f"{folder}/tokens.txt", tf.string, -2, tf.int64, -1)
        ids = v1.lookup.StaticVocabularyTable(words, 4).lookup(found["tags"])
        table = v1.get_variable("table", [7, 3], partitioner=v1.fixed_size_partitioner(3), use_resource=False)
        y = v1.nn.embedding_lookup_sparse(table, ids, None, "div", combiner="mean")
        return {"x": x}, {"y": y, "age": found["age"]}

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokens.txt").write_text("c\nx\na\n")
        return from_session(path, build, {"x": EXAMPLES})


def record(name, path):
    """The requests, the replies in turn, and the gradients of the first reply's squares by variable."""
    keras.utils.set_random_seed(0)
    requests = globals()[name](path)
    if name == "frozen":
        return requests
    if name in ("reference_variables", "word_embeddings", "nested_loops"):
        with tf.Graph().as_default(), v1.Session() as session:
            signature = v1.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
            fetches = {key: info.name for key, info in signature.outputs.items()}
            feeds = [{signature.inputs[key].name: x for key, x in request.items()} for request in requests]
            return requests, [session.run(fetches, feed) for feed in feeds], None
    loaded = tf.saved_model.load(path)
    serve = loaded.signatures["serving_default"]
    tensors = [{key: tf.constant(x) for key, x in request.items()} for request in requests]
    replies = [{key: y.numpy() for key, y in serve(**request).items()} for request in tensors]
    if name in ("training_step", "seldom_traced"):
        return requests, replies, None
    with tf.GradientTape() as tape:
        total = sum(tf.reduce_sum(y * y) for y in serve(**tensors[0]).values() if y.dtype.is_floating)
    gradients = tape.gradient(total, list(loaded.trainable_variables), unconnected_gradients="zero")
    return requests, replies, [tf.convert_to_tensor(g).numpy() for g in gradients]
