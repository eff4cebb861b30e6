"""The workloads in the TensorFlow 2 API. The same code runs on tensorgraph and on TensorFlow."""

import inputs


def build(name, tf, **options):
    """Returns (work, state). work() runs once; state() lists the parameters."""
    data, parameters = inputs.make(name)
    data, p = [tf.constant(d) for d in data], [tf.Variable(v) for v in parameters]

    def convolve(x, w, stride, channels, groups):
        if stride < 0:
            shape = [x.shape[0], x.shape[1] * -stride, x.shape[2] * -stride, channels]
            return tf.nn.conv2d_transpose(x, w, shape, -stride, "SAME")
        padding = [[0, 0], *[[(w.shape[0] - 1) // 2] * 2] * 2, [0, 0]]
        if groups == channels:
            return tf.nn.depthwise_conv2d(x, tf.reshape(w, [*w.shape[:2], -1, 1]), [1, stride, stride, 1], padding)
        return tf.nn.conv2d(x, w, stride, padding)

    def network(x):
        for k, (_, *layer) in enumerate(inputs.NETWORKS[name.split("_")[0]]):
            w, scale, shift = p[3 * k : 3 * k + 3]
            y = convolve(x, w, *layer)
            moments = tf.nn.moments(y, [0, 1, 2]) if name.endswith("_step") else (shift, scale)
            y = tf.nn.relu(tf.nn.batch_normalization(y, *moments, shift, scale, 1e-3))
            x = x + y if x.shape == y.shape else y
        return tf.reduce_mean(x, [1, 2]) @ p[-2] + p[-1]

    def embedding(words):
        return tf.reduce_mean(tf.gather(p[0], words), 1) @ p[1] + p[2]

    def mlp(x):
        return tf.tanh(tf.tanh(x @ p[0] + p[1]) @ p[2] + p[3]) @ p[4] + p[5]

    model = dict(embedding_step=embedding, float64_step=mlp).get(name, network)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        for v, g in zip(p, tape.gradient(loss, p)):
            if isinstance(g, tf.IndexedSlices):
                v.scatter_sub(tf.IndexedSlices(inputs.RATE * g.values, g.indices))
            else:
                v.assign_sub(inputs.RATE * g)
        return loss

    work = tf.function(step if name.endswith("_step") else lambda x, y: model(x), **options)
    return lambda: work(*data), lambda: [v.numpy() for v in p]
