"""Seeded random programs, for comparing compiled code with eager ops.

A program is drawn by running it eagerly: each step picks operands that it can take, and is kept as a function of
the list of values so far. So it can be replayed in any mode, also where the shapes are not known.
"""

import math

import numpy as np

import tensorgraph as tf

SIZES = [1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33, 40]
STEPS = []


def step(weight=1):
    return lambda function: STEPS.extend([function] * weight) or function


def fit(x, shape):
    """Any tensor as one of a given shape."""
    count = math.prod(shape)
    flat = tf.concat([tf.reshape(x, [-1]), tf.ones([1], x.dtype)], 0)
    return tf.reshape(tf.gather(flat, tf.range(count) % tf.size(flat)), shape)


class Program:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = self.pick(["float64", "float64", "float32", "int32", "int64"])
        self.floating, self.precise = self.dtype[0] == "f", self.dtype != "float32"
        shape = self.shape()
        self.inputs = [self.data(shape), self.data(self.pick([shape, shape[1:], self.shape()]))]
        self.initial = [self.data(shape), self.data(self.shape())]
        self.variables = [tf.Variable(value) for value in self.initial]
        self.depth, self.log = 0, []
        self.differentiate = self.floating and rng.random() < 0.5
        self.steps, values = self.draw([*map(tf.constant, self.inputs)], rng.integers(3, 14))
        self.results = [len(values) - 1, *rng.integers(len(values), size=2)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self):
        while True:
            shape = [self.pick(SIZES) for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3, 4]))]
            if shape and self.rng.random() < 0.1:
                shape[self.rng.integers(len(shape))] = self.pick([0, 130, 700, 5000, 40000])
            if math.prod(shape) < 150_000:
                return shape

    def data(self, shape):
        return np.asarray(self.rng.normal(size=shape) * (1 if self.floating else 4)).astype(self.dtype)

    def draw(self, values, count):
        steps, values = [], list(values)
        while len(steps) < count:
            k = len(values) - 1 - min(len(values) - 1, int(self.rng.exponential(1.5)))
            kind = self.pick(STEPS)
            if function := kind(self, values, values[k].shape.as_list()):
                self.log.append("  " * self.depth + f"{kind.__name__} of {k} {values[k].shape}")
                steps.append((k, function))
                values.append(function(values[k], values))
        return steps, values

    def block(self, values, shape):
        """A function from the values to one of a given shape, for a branch or a loop's body."""
        self.depth += 1
        steps, drawn = self.draw(values, self.rng.integers(1, 4))
        self.depth -= 1
        same = drawn[-1].shape == shape
        return lambda values: (lambda y: y if same else fit(y, shape))(replay(steps, values)[-1])

    def partner(self, values, shape):
        """A function that gives a value which broadcasts against a shape."""
        fitting = [k for k, v in enumerate(values) if broadcasts(v.shape.as_list(), shape)]
        if self.rng.random() < 0.75:
            k = self.pick(fitting)
            return lambda values: values[k]
        constant = self.data([self.pick([1, size]) for size in shape[self.rng.integers(len(shape) + 1) :]])
        return lambda values: tf.constant(constant)

    def tame(self, x):
        return tf.tanh(x) if self.floating else x % 17 - 8

    def reset(self):
        for variable, value in zip(self.variables, self.initial):
            variable.assign(value)

    def __call__(self, *inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs if self.differentiate else [])
            values = replay(self.steps, inputs)
            results = [values[k] for k in self.results]
            if not self.differentiate:
                return results
            loss = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in (*results, inputs[0])])
        gradients = tape.gradient(loss, [*inputs, *self.variables], unconnected_gradients="zero")
        return results + [tf.convert_to_tensor(gradient) for gradient in gradients]


def replay(steps, values):
    values = list(values)
    for k, function in steps:
        values.append(function(values[k], values))
    return values


def broadcasts(a, b):
    pairs = list(zip(a[::-1], b[::-1]))
    return all(1 in pair or pair[0] == pair[1] for pair in pairs) and math.prod(np.broadcast_shapes(a, b)) < 300_000


@step(4)
def unary(p, values, shape):
    smooth = [tf.tanh, tf.sigmoid, tf.sin, tf.nn.softsign, lambda x: tf.exp(-x * x), lambda x: tf.math.log1p(x * x)]
    kinked = [tf.abs, tf.nn.relu, lambda x: tf.cast(tf.cast(x * 3, tf.int32), x.dtype)]
    op = p.pick([tf.negative, lambda x: x * 2 + 1, *smooth * p.floating, *kinked * p.precise])
    return lambda x, values: op(x)


@step(6)
def binary(p, values, shape):
    other, divide = p.partner(values, shape), tf.divide if p.floating else tf.math.floordiv
    ops = [tf.add, tf.subtract, lambda x, y: x * p.tame(y), lambda x, y: divide(x, p.tame(y) ** 2 + 1)]
    op = p.pick(ops + [tf.maximum, lambda x, y: tf.where(y > 1, x, -y)] * p.precise)
    return lambda x, values: op(x, other(values))


@step(4)
def reduction(p, values, shape):
    axes, keep = [axis for axis in range(len(shape)) if p.rng.random() < 0.5], p.rng.random() < 0.6
    filled = 0 not in shape
    op = p.pick([tf.reduce_sum, *[tf.reduce_mean] * filled, *[tf.reduce_max, tf.reduce_min] * (filled and p.precise)])
    return lambda x, values: op(x, axes, keep)


@step(2)
def along_an_axis(p, values, shape):
    if shape and 0 not in shape:
        axis, reverse = int(p.rng.integers(len(shape))), p.rng.random() < 0.5
        ops = [lambda x: p.tame(tf.cumsum(x, axis, reverse, reverse))] * p.precise + [lambda x: tf.reverse(x, [axis])]
        ops += [lambda x: tf.nn.softmax(x, axis), lambda x: tf.nn.log_softmax(x)] * p.floating
        ops += [lambda x: tf.sort(x, axis), lambda x: tf.cast(tf.argmax(x, axis), x.dtype)] * (not p.floating)
        op = p.pick(ops)
        return lambda x, values: op(x)


@step(2)
def transpose(p, values, shape):
    order = p.rng.permutation(len(shape)).tolist()
    return lambda x, values: tf.transpose(x, order)


@step(2)
def reshape(p, values, shape):
    count, sizes = math.prod(shape), []
    for _ in range(p.rng.integers(3)):
        sizes.append(p.pick([n for n in SIZES if count % n == 0]))
        count //= sizes[-1]
    sizes.insert(p.rng.integers(len(sizes) + 1), p.pick([count, -1]))
    return lambda x, values: tf.reshape(x, sizes)


@step(2)
def slicing(p, values, shape):
    def key(size):
        start = int(p.rng.integers(size + 1))
        return p.pick(
            [
                slice(None),
                slice(None),
                slice(start // 2, None, p.pick([1, 2, -1])),
                slice(start),
                *[start - 1] * (size > 0),
            ]
        )

    keys = tuple(map(key, shape))
    return lambda x, values: x[keys]


@step(2)
def growing(p, values, shape):
    if shape and math.prod(shape) < 20_000:
        axis, amounts = int(p.rng.integers(len(shape))), p.rng.integers(3, size=(len(shape), 2)).tolist()
        ops = [
            lambda x: tf.pad(x, amounts, constant_values=1),
            lambda x: tf.concat([x, -x], axis),
            lambda x: tf.tile(x, [2 if k == axis else 1 for k in range(len(shape))]),
            *[lambda x: tf.stack([x, x + 1], axis)] * (len(shape) < 4),
        ]
        op = p.pick(ops)
        return lambda x, values: op(x)


@step(2)
def indexing(p, values, shape):
    if shape and 0 not in shape and math.prod(shape) < 20_000:
        axis = int(p.rng.integers(len(shape)))
        along, rows = (p.rng.integers(shape[k], size=p.pick([1, 3, 9])) for k in (axis, 0))
        scatter = p.pick([tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_update])
        ops = [lambda x: tf.gather(x, along, axis=axis), lambda x: scatter(x, rows[:, None], -tf.gather(x, rows[::-1]))]
        op = p.pick(ops)
        return lambda x, values: op(x)


@step(1)
def data_dependent_size(p, values, shape):
    if p.precise:
        return lambda x, values: tf.reduce_sum(p.tame(tf.boolean_mask(tf.reshape(x, [-1]), tf.reshape(x, [-1]) > 1)))


@step(3)
def matmul(p, values, shape):
    if len(shape) == 2 or (len(shape) > 2 and max(shape) < 1000):
        flip_a, flip_b = map(bool, p.rng.random(2) < 0.4)
        inner, columns = shape[-2 if flip_a else -1], p.pick(SIZES)
        if math.prod(shape) // max(inner, 1) * columns < 300_000:
            w = p.data([*p.pick([[], shape[:-2]]), *([columns, inner] if flip_b else [inner, columns])])
            return lambda x, values: tf.matmul(p.tame(x), w + tf.reduce_sum(p.tame(values[1])) * 0, flip_a, flip_b)


@step(3)
def windows(p, values, shape):
    if p.floating and len(shape) == 4 and min(shape[1:]) > 0 and math.prod(shape) < 30_000:
        kernel = [int(p.rng.integers(1, min(size, 4) + 1)) for size in shape[1:3]]
        strides, padding = [p.pick([1, 1, 2, 3]) for _ in range(2)], p.pick(["SAME", "VALID"])
        if p.rng.random() < 0.4:
            pool = tf.nn.max_pool2d if p.precise and p.rng.random() < 0.6 else tf.nn.avg_pool2d
            return lambda x, values: pool(x, kernel, strides, padding)
        groups = p.pick([n for n in (1, 1, 1, 2, 3, shape[3]) if shape[3] % n == 0])
        w = p.data([*kernel, shape[3] // groups, groups * p.pick([1, 2, 5, 16] if groups < 4 else [1, 2])])
        dilations = p.pick([1, 2]) if padding == "SAME" else 1
        return lambda x, values: tf.nn.conv2d(
            x, w * tf.cos(tf.reduce_sum(values[1]) / 1000), strides, padding, dilations=dilations
        )


@step(3)
def variables(p, values, shape):
    v = p.pick(p.variables)
    same = v.shape == shape

    def update(x, values):
        before = v.read_value()
        v.assign(p.tame(x if same else fit(x, v.shape)))
        return before

    def accumulate(x, values):
        v.assign_add(p.tame(x if same else fit(x, v.shape)))
        return v + 1

    def mirror(x, values):
        v.assign(tf.reverse(v, list(range(v.shape.rank))))
        return x

    def scatter(x, values):
        before = v[0]
        v.scatter_nd_add([[0]], p.tame(fit(x, [1, *v.shape[1:]])))
        return before

    has_rows = v.shape.rank > 0 and v.shape[0] > 0
    return p.pick([lambda x, values: v.read_value(), update, accumulate, mirror, *[scatter] * has_rows])


@step(1)
def branch(p, values, shape):
    if p.depth < 2:
        sides, limit = [p.block(values, shape) for _ in range(2)], p.pick([-1, 1]) * (0.123 if p.floating else 1)
        return lambda x, values: tf.cond(
            tf.reduce_sum(values[0]) > limit, lambda: sides[0](values), lambda: sides[1](values)
        )


@step(1)
def loop(p, values, shape):
    if p.depth < 2 and math.prod(shape) < 20_000:
        body, count, swap = p.block([*values, tf.zeros(shape, p.dtype)], shape), p.pick([0, 1, 3]), p.rng.random() < 0.5

        def run(x, values):
            def iterate(i, a, b, history):
                y = p.tame(body([*values, a]))
                return i + 1, *((b, y) if swap else (y, b + a)), history.write(i + 1, a)

            history = tf.TensorArray(x.dtype, count + 1).write(0, x)
            _, a, b, history = tf.while_loop(lambda i, *_: i < count, iterate, (0, x, -x, history))
            return a + b + tf.reduce_sum(history.stack(), 0)

        return run
