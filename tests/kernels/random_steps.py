"""The kinds of step that random programs are made of.

A step takes `Choices` and an operand, and returns one tensor, or None if the operand does not suit it. It finds the
operand's shape in `c.shape`, since a trace may not know it. A new primitive or rewrite rule needs a row here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tensorgraph as tf

SIZES = [1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33, 40]
ANY, NUMBERS, REALS, INEXACT, INTEGERS = "biufc", "iufc", "iuf", "fc", "iu"
ALL_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64"
ALL_DTYPES = [*map(tf.as_dtype, ALL_DTYPES.split()), tf.complex128]
ANY_RANK, WITH_AXES = range(6), range(1, 6)


class Kind(NamedTuple):
    name: str
    function: Callable
    dtypes: str
    ranks: range
    weight: float
    heavy: bool


KINDS = []


def steps(weight, dtypes, ranks=ANY_RANK, heavy=False, **functions):
    """Adds kinds that share a weight."""
    KINDS.extend(Kind(name, f, dtypes, ranks, weight / len(functions), heavy) for name, f in functions.items())


def step(weight, dtypes=ANY, ranks=ANY_RANK, heavy=False, turns=1):
    """Adds a kind, with which so many seeds in each round start."""

    def register(function):
        for _ in range(turns):
            steps(weight / turns, dtypes, ranks, heavy, **{function.__name__: function})

    return register


def tame(x):
    """A value of moderate size. That of a float is below 1."""
    if x.dtype.is_complex:
        return x / tf.cast(tf.abs(x) + 1, x.dtype)
    return tf.tanh(x) if x.dtype.is_floating else x


def positive(x):
    return tame(x) + 2 if x.dtype.is_complex else tf.abs(x) + 0.5


def inside_one(x):
    return tame(x) * 0.875


def unary(op, domain=None):
    """A wild program may leave the domain, unless the operand is complex."""
    return lambda c, x: op(x if domain is None or (c.wild and c.dtype.is_floating and c.chance(0.7)) else domain(x))


def binary(op, domain=None):
    return lambda c, x: unary(lambda y: op(x, y), domain)(c, c.partner())


def nonzero(x):
    return tf.where(x == 0, tf.ones_like(x), x) if x.dtype.is_integer else positive(x)


def real(x):
    return tf.math.real(x) if x.dtype.is_complex else x


def flags(x):
    return x if x.dtype.is_bool else real(x) > 0


def number(x, limit):
    """An int32 scalar below a limit that depends on the data."""
    return tf.reduce_sum(tf.cast(flags(tf.reshape(x, [-1])[:7]), tf.int32)) % limit


# Elementwise

steps(5, NUMBERS, add=binary(tf.add), subtract=binary(tf.subtract), multiply=binary(tf.multiply))
steps(2, NUMBERS, negative=unary(tf.negative), square=unary(tf.square), affine=unary(lambda x: x * 2 + 1))
steps(1, NUMBERS, absolute=unary(tf.abs), sign=unary(tf.sign))
steps(3, REALS, maximum=binary(tf.maximum), minimum=binary(tf.minimum), relu=unary(tf.nn.relu))
steps(1, REALS, floordiv=binary(tf.math.floordiv, nonzero), floormod=binary(tf.math.floormod, nonzero))
steps(2, INEXACT, divide=binary(tf.divide, nonzero), no_nan=binary(tf.math.multiply_no_nan))
steps(2, INEXACT, tanh=unary(tf.tanh), sigmoid=unary(tf.sigmoid), exp=unary(tf.exp, tame))
steps(1.5, INEXACT, **{name: unary(getattr(tf.math, name), positive) for name in ("log", "log1p", "sqrt", "rsqrt")})
steps(1.5, INEXACT, **{name: unary(getattr(tf.math, name), tame) for name in "expm1 sinh cosh tan".split()})
steps(1, INEXACT, **{name: unary(getattr(tf.math, name), inside_one) for name in "asin acos atanh atan asinh".split()})
steps(0.5, INEXACT, acosh=unary(tf.acosh, lambda x: positive(x) + 1), power=lambda c, x: power(c, x))
steps(0.5, "c", complex_sin=unary(tf.sin, tame), complex_cos=unary(tf.cos, tame))
steps(3, "c", imag=unary(tf.math.imag), conj=unary(tf.math.conj), real=unary(real))
steps(2, "f", **{name: unary(getattr(tf.math, name)) for name in "sin cos erf erfc floor rint ceil".split()})
steps(1, "f", lgamma=unary(tf.math.lgamma, positive), atan2=binary(tf.atan2, nonzero), softplus=unary(tf.nn.softplus))
steps(4, INTEGERS, **{n: binary(getattr(tf.bitwise, n)) for n in tf.bitwise.__all__ if n != "invert"})
steps(1, INTEGERS, invert=unary(tf.bitwise.invert), integer_power=binary(tf.pow, lambda y: y % 5))
steps(6, "b", both=binary(tf.logical_and), either=binary(tf.logical_or), differ=binary(tf.math.logical_xor))
steps(0.5, ANY, identity=unary(tf.identity), stop_gradient=unary(tf.stop_gradient))


def power(c, x):
    if c.chance():
        return unary(lambda x: x ** c.pick(0.5, -1.0, 3.0, 1.5, 0.0), positive)(c, x)
    return unary(lambda x: x ** tame(c.partner()), positive)(c, x)


def compared(op):
    def run(c, x):
        holds = op(x, y := c.partner())
        return holds if c.chance(0.2) else tf.where(holds, x, c.pick(y, c.constant([])))

    return run


steps(2, REALS, less=compared(tf.less), greater_equal=compared(tf.greater_equal))
steps(1, ANY, equal=compared(tf.equal), not_equal=compared(tf.not_equal))


@step(2.5, turns=4)
def cast(c, x):
    y = c.cast(x, c.choice([dtype for dtype in ALL_DTYPES if dtype is not c.dtype]))
    return tf.cast(y, c.dtype) if c.chance(0.4) and not c.dtype.is_complex else y


@step(0.3, "f")
def make_complex(c, x):
    wide = tf.complex128 if c.dtype is tf.float64 else tf.complex64
    part = tf.math.real(c.cast(x, wide))
    return tf.complex(part, 1 - part)


@step(0.5, REALS)
def bitcast(c, x):
    if c.dtype.is_floating:  # The bits of a NaN are not promised.
        return tf.bitcast(tf.stop_gradient(tf.where(x == x, x, tf.ones_like(x))), f"int{8 * c.dtype.size}")
    return tf.bitcast(x, f"{'' if c.dtype.is_unsigned else 'u'}int{8 * c.dtype.size}")


# What the rewrite rules look for, and near misses that they must leave alone.

steps(
    2,
    NUMBERS,
    by_one=lambda c, x: c.pick(lambda y: x * y, lambda y: y * x, lambda y: x**y)(tf.ones(c.pick([], [1]), c.dtype)),
    by_zero=lambda c, x: c.pick(lambda: x + 0, lambda: 0 + x, lambda: x - 0, lambda: 0 - x, lambda: x * 0)(),
    negated_twice=lambda c, x: -tf.negative(x),
    repeated_first=lambda c, x: tf.broadcast_to(c.constant(c.shape[-1:]) + tf.reduce_sum(x), tf.shape(x)) * x,
    known_side=lambda c, x: tf.where(c.chance(), x, c.partner()),
    against_itself=lambda c, x: tf.where(tf.equal(x, x), x, tf.ones_like(x)),
)
steps(0.5, INTEGERS, integer_zero=lambda c, x: x + 0, integer_against_itself=lambda c, x: tf.where(x <= x, x, x + 1))
steps(0.3, "f", by_a_constant=lambda c, x: tf.math.multiply_no_nan(x, tf.constant(c.pick(2, -1), c.dtype)))
steps(0.3, ANY, WITH_AXES, lone_part=lambda c, x: tf.stack([x])[0], whole_slice=lambda c, x: x[0 : c.shape[0]])


@step(0.3, "f", turns=2)
def signed_zeros(c, x):
    y = c.partner()
    of_one = [lambda z: z + 0, lambda z: 0 - z, tf.nn.relu, tf.sqrt, lambda z: z**0.5, lambda z: z % y]
    of_two = [lambda z, op=op: op(z, y * 0) for op in (tf.add, tf.maximum, tf.minimum, tf.math.multiply_no_nan)]
    return c.choice([*of_one, *of_two, *of_one[:1] * 3])(x * 0)


@step(0.5, REALS, turns=2)
def round_trip(c, x):
    return tf.cast(tf.cast(x, c.choice([dtype for dtype in ALL_DTYPES if dtype.kind == c.dtype.kind])), c.dtype)


# Reductions


def reduction(op, longest=math.inf, empty=True):
    def run(c, x):
        axes = [axis for axis in range(len(c.shape)) if c.chance()] or ([c.axis()] if c.shape else [])
        count = math.prod(c.shape[axis] for axis in axes)
        return op(x, axes, c.chance(0.6)) if count <= longest and (count or empty) else None

    return run


def along(op, longest=math.inf):
    return lambda c, x: op(c, x, axis) if 0 < c.shape[axis := c.axis()] <= longest else None


def near_one(x):
    """So that a product overflows in no order."""
    return x if x.dtype.is_integer else tame(x) * 0.25 + 1


steps(4, NUMBERS, sum=reduction(tf.reduce_sum))
steps(1, INEXACT, mean=reduction(tf.reduce_mean, empty=False))
steps(0.5, NUMBERS, product=reduction(lambda x, *how: tf.reduce_prod(near_one(x), *how), 40))
steps(2, REALS, largest=reduction(tf.reduce_max, empty=False), smallest=reduction(tf.reduce_min, empty=False))
steps(3, "b", any=reduction(tf.reduce_any), all=reduction(tf.reduce_all))
steps(
    0.6,
    NUMBERS,
    WITH_AXES,
    cumsum=along(lambda c, x, axis: tf.cumsum(x, axis, c.chance(), c.chance())),
    cumprod=along(lambda c, x, axis: tf.math.cumprod(near_one(x), axis, c.chance(), c.chance()), 40),
)
steps(
    1,
    REALS,
    WITH_AXES,
    argmax=along(lambda c, x, axis: tf.argmax(x, axis)),
    argmin=along(lambda c, x, axis: tf.argmin(x, axis, tf.int32)),
    sort=along(lambda c, x, axis: tf.sort(x, axis, c.pick("ASCENDING", "DESCENDING")), 1000),
    top_k=lambda c, x: tf.math.top_k(x, c.randint(0, min(c.shape[-1], 4)))[c.chance(0.3)],
)
steps(
    2.5,
    "f",
    WITH_AXES,
    softmax=along(lambda c, x, axis: tf.nn.softmax(x, c.pick(axis, -1))),
    log_softmax=along(lambda c, x, axis: tf.nn.log_softmax(x, c.pick(axis, -1))),
    centred=along(lambda c, x, axis: x - tf.reduce_mean(x, axis, keepdims=True)),
)
steps(0.1, "f", WITH_AXES, logcumsumexp=along(lambda c, x, axis: tf.math.cumulative_logsumexp(x, axis), 40))


# Views and indices


@step(2, turns=2)
def transpose(c, x):
    for _ in range(c.pick(1, 1, 2)):
        x = tf.transpose(x, c.sample(range(len(c.shape)), len(c.shape)))
    return x


@step(2, turns=2)
def reshape(c, x):
    count, sizes = c.size, []
    for _ in range(c.randrange(4)):
        sizes.append(c.choice([n for n in SIZES if count % n == 0]))
        count //= sizes[-1]
    sizes.insert(c.randint(0, len(sizes)), c.pick(count, -1))
    return tf.reshape(tf.reshape(x, [-1]) if c.chance(0.3) else x, sizes)


@step(2.5, ANY, WITH_AXES, turns=2)
def slicing(c, x):
    def key(size):
        start = c.randint(0, size)
        windows = [slice(None), slice(None), slice(start // 2, None, c.pick(1, 2, -1)), slice(start)]
        return c.choice(windows + [start - 1] * (size > 0))

    return x[tuple(map(key, c.shape))]


def growing(op):
    return lambda c, x: op(c, x, c.axis()) if c.size <= c.most // 4 else None


steps(
    4,
    ANY,
    range(1, 5),
    pad=growing(lambda c, x, _: tf.pad(x, [c.choices(range(3), k=2) for _ in c.shape], "CONSTANT", c.constant([]))),
    concat=growing(lambda c, x, axis: tf.concat([x, c.constant(c.shape), x][: c.pick(2, 3)], axis)),
    tile=growing(lambda c, x, axis: tf.tile(x, [c.pick(2, 3) if k == axis else 1 for k in range(len(c.shape))])),
    stack=growing(lambda c, x, axis: tf.stack([x, tf.reverse(x, [axis])], axis)),
    broadcast=growing(lambda c, x, _: tf.broadcast_to(x, [c.pick(1, 2), *c.shape])),
    roll=along(lambda c, x, axis: tf.roll(x, c.randint(-3, 3), axis)),
)
steps(0.5, REALS, WITH_AXES, iota=lambda c, x: x + tf.cast(tf.range(tf.shape(x)[-1]), c.dtype))


def indices(c, x, size, count):
    """Constants, or else positions that depend on the data."""
    dtype, known = c.pick(tf.int32, tf.int64), np.array(c.choices(range(size), k=count))
    return tf.cast(known if c.chance() else (number(x, size) + known.astype(np.int32)) % size, dtype)


@step(1.5, ANY, WITH_AXES, turns=2)
def gather(c, x):
    axis, count = c.axis(), c.pick(0, 1, 3, 9, 20)
    if c.shape[axis] and c.size // c.shape[axis] * count <= c.most:
        return tf.gather(x, indices(c, x, c.shape[axis], count), axis=axis)


def scatter(op):
    def run(c, x):
        if c.size and c.size // c.shape[0] * 9 <= c.most:
            rows = indices(c, x, c.shape[0], count := c.pick(1, 3, 9))
            return op(x, rows[:, None], tf.gather(x, rows[::-1]) if c.chance() else c.constant([count, *c.shape[1:]]))

    return run


def segment_product(x, rows, updates):
    return tf.math.unsorted_segment_prod(near_one(updates), rows[:, 0], tf.shape(x)[0])


steps(0.6, ANY, WITH_AXES, scatter_update=scatter(tf.tensor_scatter_nd_update))
steps(0.8, NUMBERS, WITH_AXES, scatter_add=scatter(tf.tensor_scatter_nd_add), scatter_mul=scatter(segment_product))
steps(0.4, REALS, WITH_AXES, **{f"scatter_{n}": scatter(getattr(tf, f"tensor_scatter_nd_{n}")) for n in ("max", "min")})


@step(0.7, NUMBERS, WITH_AXES, turns=2)
def masked(c, x):
    """The number of rows depends on the data."""
    if c.size:
        rows = tf.boolean_mask(x, flags(tf.reshape(x, [c.shape[0], -1])[:, 0]))
        return tf.reduce_sum(c.pick(tf.square, lambda y: y - y[::-1] * 2)(rows), 0)


@step(0.7, ANY, WITH_AXES, turns=2)
def cut_at_run_time(c, x):
    cut = number(x, c.shape[0] + 1)
    return tf.reshape(tf.concat([x[cut:], x[:cut]], 0), tf.shape(x))


# Products and windows


@step(4, NUMBERS, range(2, 5), turns=4)
def matmul(c, x):
    flip_a, flip_b = c.chance(0.3), c.chance(0.3)
    inner, columns = c.shape[-2 if flip_a else -1], c.choice(SIZES)
    if max(c.size // max(inner, 1), math.prod(c.shape[:-2]) * inner) * columns > c.most:
        return None
    if c.chance(0.2) and c.size * max(c.shape[-2:]) <= c.most:
        return tf.matmul(x, x, flip_a, not flip_a)
    w = c.weights(*c.pick([], [], c.shape[:-2]), *([columns, inner] if flip_b else [inner, columns]))
    return tf.matmul(x, w, flip_a, flip_b)


def convolved(c, x, shape, outputs):
    """In one to three dimensions: strided, padded, dilated, grouped or depthwise."""
    *space, channels = shape[1:]
    kernel, padding = [c.randint(1, min(size, c.pick(3, 3, 5))) for size in space], c.pick("SAME", "VALID")
    strides = c.pick([1] * len(space), [2] * len(space), [c.randint(1, 3) for _ in space])
    dilations = c.pick(1, 1, 2) if padding == "SAME" and set(strides) == {1} else 1
    if len(space) == 2 and c.chance(0.25):
        w = c.weights(*kernel, channels, c.pick(1, 1, 2))
        return tf.nn.depthwise_conv2d(x, w, [1, *strides[:1] * 2, 1], padding, dilations=[dilations] * 2)
    groups = c.choice([n for n in (1, 1, 1, 2, 3, 4) if channels % n == 0])
    w = c.weights(*kernel, channels // groups, groups * -(-outputs // groups))
    return tf.nn.convolution(x, w, strides, padding, dilations=dilations)


def pooled(c, x, shape, op):
    kernel = [c.randint(1, min(size, 4)) for size in shape[1:-1]]
    return op(x, kernel, c.pick(kernel, [c.randint(1, 3) for _ in kernel]), c.pick("SAME", "VALID"))


def windowed(op):
    return lambda c, x: op(c, x) if min(c.shape[1:]) and c.size * max(2, 16 // c.shape[-1]) <= c.most else None


steps(
    6,
    "f",
    range(3, 6),
    convolution=windowed(lambda c, x: convolved(c, x, c.shape, c.pick(1, 2, 5, 16))),
    max_pool=windowed(lambda c, x: pooled(c, x, c.shape, tf.nn.max_pool)),
    avg_pool=windowed(lambda c, x: pooled(c, x, c.shape, tf.nn.avg_pool)),
)


def derivative(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tf.convert_to_tensor(tape.gradient(y, x, y, unconnected_gradients="zero"))


def differentiated(op, order=1):
    """Where the program is differentiated too, that is one order more."""

    def run(c, x):
        return derivative(lambda x: op(c, x) if order == 1 else differentiated(op, order - 1)(c, x), x)

    return windowed(run)


steps(
    0.5,
    "f",
    range(3, 5),
    convolution_gradient=differentiated(lambda c, x: convolved(c, x, c.shape, 3)),
    avg_pool_gradient=differentiated(lambda c, x: pooled(c, x, c.shape, tf.nn.avg_pool)),
    max_pool_curvature=differentiated(lambda c, x: pooled(c, x, c.shape, tf.nn.max_pool), 2),
)


@step(0.3, "f", WITH_AXES, turns=2)
def split_gradient(c, x):
    """The parts may overlap, or leave a gap."""
    axis = c.axis()
    cut, slack = c.shape[axis] // 2, c.pick(0, 0, 0, 1, -1) if c.program.seed >= len(KINDS) else 0

    def gated(x):
        first, second = (x[(slice(None),) * axis + (part,)] for part in (slice(cut), slice(cut + slack, None)))
        return tf.concat([second * second, tf.tanh(first)], axis)

    return derivative(gated, tf.reshape(x, c.shape)) if cut else None


# Layers that are large enough to be tiled, packed, split and shared among threads.


def large(c, *sizes):
    return c.choice(sizes) if c.most > 1000 else c.randint(1, 4)


def activated(c, x):
    return c.pick(tf.nn.relu, tf.tanh, tf.sigmoid, tf.identity)(x)


def spread(c, x, *shape):
    """The operand in a large shape, without its period."""
    return c.fit(x, shape) + c.constant(shape)


@step(0.1, "f", heavy=True, turns=5)
def dense(c, x):
    rows, inner, columns = (large(c, 1, 5, 32, 64, 70, 128, 131, 200) for _ in range(3))
    if c.chance(0.3):
        rows, inner, columns = c.sample([large(c, 600, 1100, 4200), large(c, 3, 16, 20), large(c, 7, 10, 24)], 3)
    flip_a, flip_b, batch = c.chance(0.2), c.chance(0.3), c.pick([], [], [], [2])
    x = spread(c, x, *batch, *([inner, rows] if flip_a else [rows, inner]))
    w = c.weights(*c.pick([], batch), *([columns, inner] if flip_b else [inner, columns]))
    return activated(c, tf.matmul(x, w, flip_a, flip_b) + c.weights(columns))


@step(0.1, "f", heavy=True, turns=6)
def convolutional(c, x):
    shape = [large(c, 1, 3, 8), large(c, 7, 12, 15), large(c, 8, 13, 20), large(c, 1, 3, 8, 16, 20, 32)]
    y = convolved(c, spread(c, x, *shape), shape, large(c, 4, 8, 16, 24, 32, 35))
    y = activated(c, y + c.weights(c.once(lambda: y.shape[-1])))
    return tf.nn.max_pool2d(y, 2, 2, "SAME") if c.chance(0.3) else y


@step(0.1, "f", heavy=True, turns=3)
def normalised(c, x):
    """Over the batch, or over each row."""
    shape = [*c.pick([large(c, 3, 130, 700)], [large(c, 4, 9), large(c, 8, 11), 7]), large(c, 8, 20, 64, 100)]
    x = spread(c, x, *shape)
    mean, variance = tf.nn.moments(x, c.pick([-1], list(range(len(shape) - 1))), keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, c.weights(shape[-1]), c.weights(shape[-1]), 0.01)


@step(0.1, "f", heavy=True, turns=2)
def embedding(c, x):
    rows, width, count = large(c, 10, 500), large(c, 5, 32, 48), large(c, 7, 300, 2000)
    table, ids = c.weights(rows, width), indices(c, x, rows, count)
    found = tf.nn.embedding_lookup(table, ids)
    table.scatter_sub(tf.IndexedSlices(found * 0.125, ids))
    c.program.writes = True
    return found


@step(0.1, "f", heavy=True, turns=4)
def recurrent(c, x):
    if not c.nests():
        return None
    length, batch, width = c.pick(1, 2, 5), large(c, 1, 4, 16, 33), large(c, 8, 32, 48, 70)
    inputs, w, gated = spread(c, x, length, batch, width), c.weights(width, width), c.chance(0.3)
    gate = c.weights(2 * width, width) if gated else None
    learns = c.chance(0.2)  # Then the weights are not the same in each iteration.
    c.program.writes |= learns

    def iterate(t, h, outputs):
        new = tf.tanh(inputs[t] + h @ w)
        new = new * tf.sigmoid(tf.concat([inputs[t], h], 1) @ gate) if gated else new
        if learns:
            w.assign(w * 0.5)
        return t + 1, new, outputs.write(t, new)

    start = 0, tf.zeros([batch, width], c.dtype), tf.TensorArray(c.dtype, length)
    _, h, outputs = tf.while_loop(lambda t, *_: t < length, iterate, start)
    return h if c.chance() else outputs.stack()


# Ops that run on the host, and random numbers


def on_a_matrix(op):
    """It is symmetric and far from singular, and its eigenvalues are far apart."""

    def run(c, x):
        if c.dtype.size >= 4 and not c.wild:
            m = tf.sin(tf.stop_gradient(c.fit(x, [3, 3]))) / 16
            m = tf.where(m == m, m, tf.zeros_like(m))
            return op(m + tf.transpose(m) + tf.constant(np.diag([1, 2, 3]), c.dtype))

    return run


steps(
    0.2,
    "f",
    cholesky=on_a_matrix(tf.linalg.cholesky),
    solve=on_a_matrix(lambda m: tf.linalg.solve(m, m * m)),
    triangular_solve=on_a_matrix(lambda m: tf.linalg.triangular_solve(m, m * m)),
    determinant=on_a_matrix(lambda m: tf.linalg.slogdet(m)[1]),
    lu=on_a_matrix(lambda m: tf.linalg.lu(m)[0]),
    qr=on_a_matrix(lambda m: tf.abs(tf.linalg.qr(m)[1])),
    svd=on_a_matrix(lambda m: tf.linalg.svd(m, compute_uv=False)),
    eigh=on_a_matrix(tf.linalg.eigvalsh),
    eig=on_a_matrix(lambda m: tf.reduce_max(tf.abs(tf.linalg.eigvals(m)))),
)
steps(0.5, "c", WITH_AXES, fft=lambda c, x: c.pick(tf.signal.fft, tf.signal.ifft)(x) if c.size else None)


@step(0.1, "f", WITH_AXES)
def real_fft(c, x):
    if c.size and c.dtype.size >= 4 and not c.wild:
        return tf.signal.irfft(tf.signal.rfft(tame(x), c.shape[-1:]) * 0.5, c.shape[-1:])


@step(0.2, "f")
def stateless_noise(c, x):
    return x + tf.random.stateless_uniform(tf.shape(x), [number(x, 5), 7], dtype=c.dtype)


@step(0.1, "f")
def noise(c, x):
    def make():
        c.program.initial.append(np.array([2**63 - 300, 1, 2]))
        c.program.variables.append(tf.Variable(c.program.initial[-1]))
        return tf.random.Generator(state=c.program.variables[-1], alg="philox")

    c.program.writes = True
    return x * c.once(make).uniform(tf.shape(x), dtype=c.dtype)


# Variables


@step(1.5, turns=2)
def assign(c, x):
    v, value = c.variable()
    before = v.read_value()
    v.assign(value)
    return c.pick(before, before, c.choice(c.program.in_reach).read_value())


@step(1.5, NUMBERS, turns=2)
def accumulate(c, x):
    v, value = c.variable()
    if v.dtype.is_bool:
        return v.assign(v ^ value)
    before = v * 2
    v.assign_add(value) if c.chance() else v.assign(v * tame(value) - v)
    return c.pick(before, v + 1)


@step(0.5)
def aliased(c, x):
    """An assignment shows under each other name of the variable."""
    if c.program.passed:
        v, value = c.variable()
        before = [other.read_value() for other in c.program.in_reach]
        v.assign(tf.reverse(value, list(range(v.shape.rank))))
        return tf.concat([tf.reshape(other, [-1])[:50] for other in (*before[:2], *c.program.in_reach[:2])], 0)


@step(1, turns=2)
def rearrange_in_place(c, x):
    v, _ = c.variable()
    axes, other = list(range(v.shape.rank)), c.choice(c.program.in_reach)
    if other.shape == v.shape and c.chance():
        old = v.read_value()
        v.assign(other)
        other.assign(old)
    else:
        v.assign(tf.reverse(v, axes) if c.chance() else tf.reshape(tf.transpose(v), v.shape))
    return c.pick(x, other.read_value())


@step(1, turns=3)
def assign_part(c, x):
    v, value = c.variable()
    if v.shape.rank and v.shape[0]:
        before, row = v[0], number(x, v.shape[0])
        c.pick(
            lambda: v[row].assign(value[0]),
            lambda: v[1:].assign(v[:-1]),
            lambda: v.scatter_nd_update([[row], [0]], tf.stack([before, value[-1]])),
        )()
        return before


# Control flow


@step(1.5, turns=5)
def branch(c, x):
    if c.nests():
        then, otherwise = c.block(), c.block() if c.chance(0.6) else tf.identity
        return tf.cond(number(x, 2) == c.pick(0, 1), lambda: then(x), lambda: otherwise(x))


@step(0.2)
def switch(c, x):
    if c.nests():
        blocks = [c.block(), tf.identity, c.block()]
        return tf.switch_case(number(x, 4), [lambda block=block: block(x) for block in blocks])


@step(1.2, turns=5)
def loop(c, x):
    if c.nests():
        body, count, swaps = c.block(), c.pick(0, 2, 3, None, None), c.chance(0.3)
        count = number(x, 4) if count is None else count

        def iterate(i, a, b):
            y = tame(body(a))
            return (i + 1, b, y) if swaps else (i + 1, y, a)

        _, a, b = tf.while_loop(lambda i, *_: i < count, iterate, (0, x, x))
        return a if c.dtype.is_bool or c.chance() else a - b


@step(0.3, NUMBERS, turns=2)
def updating_loop(c, x):
    """Nothing but a variable differs from one iteration to the next."""
    if c.nests():
        v, value = c.variable()

        def iterate(i, total):
            seen = v * 2 if v.dtype.is_numeric else ~v
            v.assign(tame(seen - value) if v.dtype.is_numeric else seen)
            return i + 1, seen

        return tf.while_loop(lambda i, _: i < 3, iterate, (0, v.read_value()))[1]


@step(0.3, NUMBERS, turns=2)
def guarded_loop(c, x):
    """The body is the same each time, and would fail if it ran."""
    if c.nests() and c.size:
        flat, count = tf.reshape(x, [-1]), number(x, 2)
        position = (1 - count) * 2**28
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y + tf.gather(flat, position)), (0, x))[1]


@step(0.3, ANY, WITH_AXES, turns=2)
def growing_loop(c, x):
    if c.nests():
        count, loose = number(x, 3), tf.TensorShape([None] * len(c.shape))
        _, y = tf.while_loop(
            lambda i, _: i < count,
            lambda i, y: (i + 1, tf.concat([y[::-1], x], 0)),
            (0, x),
            (tf.TensorShape([]), loose),
        )
        return tf.reshape(y[: c.shape[0]], c.shape)


@step(0.4, NUMBERS, WITH_AXES, turns=3)
def over_rows(c, x):
    if 0 < c.shape[0] <= 12 and c.nests():
        return c.pick(
            lambda: tf.map_fn(lambda row: row * row, x),
            lambda: tf.scan(lambda total, row: tame(total) + row, x),
            lambda: tf.vectorized_map(lambda row: row - tf.reduce_sum(row), x),
        )()


@step(0.1, "f", WITH_AXES)
def list_gradient(c, x):
    """The list is read twice, so that its cotangents are added."""

    def read(x):
        rows = tf.TensorArray(c.dtype, c.shape[0], clear_after_read=False).unstack(x)
        return rows.stack() * rows.read(0) + rows.stack()

    return derivative(read, x) if 0 < c.shape[0] <= 12 and c.nests() else None


@step(0.2, "f")
def custom_gradient(c, x):
    return tf.custom_gradient(lambda x: (x * 2, lambda cotangent: cotangent * 3))(x)


@tf.extend.scalar_op
def gap_if_positive(x, y):
    return x - y if x > 0 else y


@gap_if_positive.gradient
def _(upstream, result, x, y):
    return tf.where(x > 0, upstream, 0), tf.where(x > 0, -upstream, upstream)


@tf.extend.array_op("(n)->(n)")
def mirrored_row(x, out):
    for i in range(len(x)):
        out[i] = x[len(x) - 1 - i]


mirrored_row.gradient(lambda upstream, result, x: mirrored_row(upstream))


@step(0.2, "f", turns=2)
def custom_scalar_op(c, x):
    return gap_if_positive(x, c.partner()) if c.dtype.size >= 4 else None


@step(0.2, "f", WITH_AXES, turns=2)
def custom_array_op(c, x):
    return mirrored_row(x) if c.dtype.size >= 4 else None
