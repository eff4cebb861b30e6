"""Programs with Python's control flow. Python itself, running them eagerly, gives the expected values."""

import contextlib
import dataclasses
import functools
import itertools

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.context import using

pytestmark = pytest.mark.filterwarnings("error::tensorgraph.function.notices.TracingWarning")
PROGRAMS = []
INTS = [0, 1, 4, 9]
VECTORS = [[3.0, -1.0, 4.0, 1.5], [-2.0, -7.0, 0.5, 0.0], [1.0, 2.0]]


def program(inputs):
    def register(function):
        PROGRAMS.append(pytest.param(function, inputs, id=function.__name__))
        return function

    return register


@program(INTS)
def loop_else(n):
    for i in tf.range(n):
        if i * i > 10:
            found = i
            break
    else:
        found = tf.constant(-1)
    while n > 5:
        n -= 2
        if n == 100:
            break
    else:
        n *= 10
    return found, n


@program(INTS)
def while_true(n):
    steps = 0
    while True:
        steps += 1
        if n < 2:
            return n + steps
        n //= 2


@program(INTS)
def return_from_nested_loops(n):
    for i in tf.range(n):
        for j in tf.range(i):
            if i * j == 6:
                return i, j
            if j > 3:
                continue
    return -1, -1


@program(INTS)
def python_loop_left_on_a_tensor(n):
    total = 0
    for weight in [1, 2, 3, 4]:
        if n == weight:
            continue
        total += weight * n
        if total > 20:
            break
    return total


@program(INTS)
def walrus(n):
    total = tf.constant(0)
    while (half := n // 2) > 0:
        total, n = total + half, half
    if (twice := total * 2) > 4:
        total = twice
    return total + half


@program(INTS)
def match_values(n):
    match n % 5:
        case 0:
            y = n + 100
        case 1 | 2 if n < 100:
            return -n
        case _:
            y = n * n
    return y


@program(INTS)
def match_structures(n):
    match {"kind": "scale", "by": (n, 2)}:
        case {"kind": "scale", "by": (value, factor)}:
            if value > 2:
                return value * factor
    return n


@program(INTS)
def try_and_with(n):
    log = []
    try:
        with contextlib.suppress(KeyError):
            if n > 3:
                n = n * 2
            n = {}["missing"]
        if n > 10:
            return n + 1000
    except ValueError:
        n = -n
    else:
        n += 1
    finally:
        log.append("done")
    return n + len(log)


@program(INTS)
def raise_that_is_not_reached(n):
    def checked(k):
        if k > 3:
            raise ValueError("too large")
        return k + 1

    return checked(tf.minimum(n, 3))


@program(INTS)
def generators(n):
    def halves(k):
        for scale in (1, 2, 3):
            if k > 2:
                k = k // 2
            if scale == 3:
                return
            yield k * scale

    return sum(halves(n)), [k for k in halves(n + 1)]  # noqa: C416


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@twice
def collatz(n):
    return n // 2 if n % 2 == 0 else 3 * n + 1


@program(INTS)
def decorators_and_partials(n):
    def clip(x, top):
        return top if x > top else x

    return collatz(n), functools.partial(clip, top=3)(n), functools.reduce(clip, [n, 5])


class Base(tf.Module):
    __step = 2

    @tf.Module.with_name_scope
    def __call__(self, n):
        while n < 5:
            n += self.__step
        return n

    @staticmethod
    def sign(n):
        return 1 if n > 0 else 0

    @classmethod
    def bump(cls, n):
        if cls.sign(n) == 1:
            n += 1
        return n


class Derived(Base):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    @property
    def cap(self):
        return self.limit if self.limit > 2 else tf.constant(2)

    def __call__(self, n):
        for _ in tf.range(2):
            n = super().__call__(n) + self.bump(n)
        return n + self.cap


@program(INTS)
def classes(n):
    return Derived(n)(n)


@program(INTS)
def closure_called_under_a_condition(n):
    total = 0

    def add(k):
        nonlocal total
        total += k

    for i in tf.range(n):
        if i % 3 == 0:
            add(i)
    return total


@program(INTS)
def temporaries_in_closures(n):
    total = tf.constant(0)
    for i in tf.range(n):
        y = i * 2
        total += tf.cond(i > 1, lambda: y, lambda: -y)  # noqa: B023
    for i in tf.range(n):
        y = tf.cast(i, tf.float32)
        total += tf.cond(i > 2, lambda: tf.cast(y, tf.int32), lambda: i)  # noqa: B023
    return total


@program([1, 4])
def first_set_in_the_loop(n):
    previous = None
    for i in tf.range(n):
        last = i * 3
        previous = last if previous is None else previous * 2 + last
    return previous, last, i


@program(INTS)
def ranges(n):
    digits = tf.constant(0, tf.int64)
    for i in range(n, -3, -4):
        digits = digits * 7 + tf.cast(i, tf.int64)
    for i in tf.range(2, n + 2, 3, dtype=tf.int64):
        digits += i
    for i in reversed(range(n)):
        digits = digits * 2 + tf.cast(i, tf.int64)
    area = 0.0
    for t in tf.range(0.0, 1.0, 0.25):
        area += t
    return digits, area


@program(INTS)
def membership_and_chains(n):
    return n in (1, 9), n not in [0], 0 < n < 5 <= n + 4, any(n == k for k in (4, 5)), all([n > 0, n < 9])


@program(INTS)
def and_or_give_an_operand(n):
    return n or 7, n and 3, max(n, 2), min([n, 5, n + 1])


@program(INTS)
def stacked_state(n):
    layers, totals = [tf.constant(1), tf.constant(2)], {"sum": 0, "name": "kept", "width": 2}
    for i in tf.range(n):
        for k in range(totals["width"]):
            layers[k] = layers[k] + layers[k - 1] % 5 + i
        totals["sum"] += layers[0]
    return layers, totals["sum"]


@dataclasses.dataclass
class Body:
    position: object
    speed: object


@program(INTS)
def dataclass_state(n):
    body = Body(tf.constant(0.0), tf.constant(4.0))
    for _ in tf.range(n):
        body = Body(body.position + body.speed, body.speed)
        if body.position > 6:
            body.speed = -body.speed * 0.5
    return body.position, body.speed


@program(VECTORS)
def lists_that_grow(xs):
    kept, pairs, history = [xs[0]], [], {"x": []}
    for x in xs:
        if x > 0:
            kept.append(x + kept[-1])
        pairs += [(x, -x)]
        history["x"].append([x, x][0] * tf.ones(2))
    total = 0.0
    for a, b in pairs:
        total += a * b
    rows = history["x"]
    return kept, len(kept), total, tf.stack(rows, axis=1), tf.concat(rows, 0), tf.add_n(rows), kept[::-1][1:]


@program(VECTORS)
def comprehensions(xs):
    positive = [x * 2 for x in xs if x > 0]
    products = [a * b for a, b in zip(xs[:-1], xs[1:] + 1)]
    grid = [xs[i] * xs[j] for i in tf.range(len(xs)) for j in tf.range(i)]
    return tf.stack(positive), sum(x * x for x in xs), tf.stack(products), grid, sum(positive)


@program(VECTORS)
def enumerate_zip_reversed(xs):
    total = 0
    for i, (a, b) in enumerate(zip(xs, reversed(xs)), 1):
        total = total * 2 + a * tf.cast(i, tf.float32) - b
    return total, max(xs), sum(xs)


@program(VECTORS)
def sliding_window(xs):
    window = [0.0, 0.0]
    for x in xs:
        window.append(x + window[0])
        window.pop(0)
    return window


@program(VECTORS)
def dataset_loop(xs):
    last, total = None, 0.0
    for i, x in enumerate(tf.data.Dataset.from_tensor_slices(xs)):
        last = x
        if x < 0:
            continue
        total += x
        if i == 2:
            break
    return last, total


@program(VECTORS)
def gradient_through_lists_and_returns(xs):
    def score(xs):
        states = [xs[0]]
        for x in xs:
            states.append(tf.sin(states[-1]) * x)
            if x > 3.5:
                return tf.reduce_sum(tf.stack(states))
        return states[-1]

    with tf.GradientTape() as tape:
        tape.watch(xs)
        y = score(xs)
    return tf.convert_to_tensor(tape.gradient(y, xs))


@program(VECTORS)
def lists_that_start_empty(xs):
    totals, rows, holder = [], [], tf.Module()
    holder.seen = []
    for i in tf.range(len(xs)):
        totals.append(xs[i] if i == 0 else totals[-1] + xs[i])
    for x in xs:
        holder.seen.insert(0, x)
        rows.append([x * y for y in xs if y > -100])
    totals[0] = 0.0
    return list(reversed(totals)), holder.seen, tf.convert_to_tensor(rows)


@program([0, 3])
def python_numbers_and_tables(n):
    table, k, total = [1.0, 2.0, 4.0], 0, 0.0
    while k < tf.cast(n, tf.int64):
        total += table[k]
        k += 1
    for i, x in enumerate(iter(tf.data.Dataset.range(3)), 1):
        k += i * x
    return total, k


@program(INTS)
def datasets_that_are_made_in_the_header_of_a_loop(n):
    n = tf.cast(n, tf.int64)
    total, half = n, 0.0
    for x in tf.data.Dataset.range(n):
        total += x
    for y in tf.data.Dataset.range(3, output_type=tf.float32):
        half += y / 2
    for a, b in tf.data.Dataset.zip(tf.data.Dataset.range(n), tf.data.Dataset.range(2, 5)):
        total += a * b
    return total, half, tf.stack([x * n for x in tf.data.Dataset.range(3)])


@program(INTS)
def own_functions_with_the_names_of_builtins(n):
    def reversed(x):
        return -x

    total = 0
    for x in reversed(tf.range(n)):
        total += x
    return tf.convert_to_tensor(total)


@program(VECTORS)
def lists_with_other_names(xs):
    kept, pair = [], []
    alias = pair

    def keep(x):
        if x > 0:
            kept.append(x)

    keep(xs[0])
    for x in xs:
        keep(x)
    if xs[0] > 0:
        pair.append(xs[0])
    else:
        pair.append(xs[1])
    return kept, alias


@program([0.5, 2.0])
def adaptive_ode_solver(rate):
    def rk4(y, h):
        k1 = -rate * y
        k2 = -rate * (y + h / 2 * k1)
        k3 = -rate * (y + h / 2 * k2)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 - rate * (y + h * k3))

    with tf.GradientTape() as tape:
        tape.watch(rate)
        t, h, y, times = 0.0, tf.constant(1.0), tf.ones(2), []
        while t < 2.0:
            h = min(h, 2.0 - t)
            coarse, fine = rk4(y, h), rk4(rk4(y, h / 2), h / 2)
            if tf.reduce_max(tf.abs(coarse - fine)) > 1e-3:
                h /= 2
                continue
            t, y = t + h, fine
            times.append(t)
    return y, tf.stack(times), tape.gradient(y, rate)


SCORES = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)


@program([[0, 2, 1, 3, 3], [1, 0]])
def viterbi(observed):
    table = tf.constant(SCORES)
    score, pointers = table[observed[0]], []
    for symbol in observed[1:]:
        candidates = score[:, None] + table
        pointers.append(tf.argmax(candidates, 0))
        score = tf.reduce_max(candidates, 0) + table[symbol]
    path = [tf.argmax(score)]
    for back in reversed(pointers):
        path.append(back[path[-1]])
    return tf.stack(path[::-1])


@program([2, 6])
def beam_search(length):
    table = tf.nn.log_softmax(SCORES)
    tokens, scores = tf.zeros([1, 1], tf.int32), tf.zeros([1])
    for _ in tf.range(length):
        total = scores[:, None] + tf.gather(table, tokens[:, -1])
        scores, best = tf.math.top_k(tf.reshape(total, [-1]), 3)
        tokens = tf.concat([tf.gather(tokens, best // 4), best[:, None] % 4], 1)
        if tf.reduce_all(tokens[:, -1] == 3):
            break
    return tokens, scores


@program([0, 3])
def maml(steps):
    x, start = tf.constant(SCORES), [tf.constant(SCORES[:, :2] / 4), tf.zeros(2)]

    def loss(weights):
        return tf.reduce_mean((tf.tanh(x @ weights[0] + weights[1]) - 0.5) ** 2)

    with tf.GradientTape() as outer:
        outer.watch(start)
        weights = start
        for _ in tf.range(steps):
            with tf.GradientTape() as inner:
                inner.watch(weights)
                value = loss(weights)
            weights = [w - 0.3 * g for w, g in zip(weights, inner.gradient(value, weights))]
        value = loss(weights)
    return outer.gradient(value, start)


@program(INTS)
def tensor_array_of_pieces(n):
    pieces = tf.TensorArray(tf.int32, 0, dynamic_size=True, infer_shape=False).write(0, [7])
    for i in tf.range(n):
        pieces = pieces.write(i + 1, tf.range(i))
    parts = tf.TensorArray(tf.int32, 2, infer_shape=False).split(tf.range(n + 1), [1, n])
    spread = tf.TensorArray(tf.int32, 3).scatter([2, 0], [n, 5])
    return pieces.concat(), parts.read(1), spread.stack(), spread.read(1)


@program(INTS)
def tensor_array_of_unequal_pieces_or_none(n):
    rows = tf.TensorArray(tf.int32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 2])
    for i in tf.range(n):
        rows = rows.write(i, tf.fill([i, 2], i))
    tf.debugging.assert_equal(tf.shape(rows.concat()), [n * (n - 1) // 2, 2])
    return rows.concat(), tf.TensorArray(tf.int32, 2).split(tf.range(n + 2), [2, n]).read(1)


@program(INTS)
def zeros_of_both_signs(n):
    chosen, flipped = 0.0 if n > 1 else -0.0, 0.0
    for _ in tf.range(n):
        flipped = -0.0
    return 1 / tf.convert_to_tensor([chosen, flipped])


@program([1, 4])
def operators_of_a_list_that_has_grown(n):
    xs, ones = [], tf.ones([n], tf.int32)
    for i in tf.range(n):
        xs.append(i)
    total, rest = xs[:], xs + xs + [7]
    total += ones
    popped = rest.pop(0), rest.pop(-2), rest.pop()
    equal = xs == [], xs[n:] == [], xs == [0, 1, 2, 3], xs != [0, 1, 2, 4], xs == xs[::-1], xs == ones
    return 2 * xs, xs * len(xs), xs * -1, xs * n, xs + ones, np.array(1, "i4") + xs, total, popped, rest, equal


def leaves(result):
    return [np.asarray(leaf) for leaf in tf.nest.flatten(result)]


def assert_same(actual, expected):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("function,inputs", PROGRAMS)
def test_traced_with_known_sizes(function, inputs):
    traced = tf.function(function)
    for x in map(tf.constant, inputs):
        with using(interpreting=True):
            assert_same(traced(x), function(x))


@pytest.mark.parametrize("function,inputs", PROGRAMS)
def test_compiled_with_unknown_sizes(function, inputs):
    first = tf.constant(inputs[0])
    traced = tf.function(function, input_signature=[tf.TensorSpec([None] * first.ndim, first.dtype)])
    for x in map(tf.constant, inputs):
        assert_same(traced(x), function(x))


def one_branch_only(n):
    if n > 0:
        y = n
    return y


def dtypes_differ(n):
    y = n
    if n > 0:
        y = tf.cast(n, tf.float32)
    return y


def falls_off_the_end(n):
    if n > 0:
        return n


def structure_changes(n):
    state = (n, n)
    for _ in tf.range(n):
        state = state[0]
    return state


def loop_that_did_not_run(n):
    for i in tf.range(n - 1):
        y = i
    return y


def vector_condition(n):
    return 1 if tf.stack([n, n]) > 0 else 0


def endless_python_loop(n):
    for i in itertools.count():
        if n == i:
            break


def grown_by_another_name(n):
    found = []
    alias = found
    for i in tf.range(n):
        found.append(i)
    return tf.stack(alias)


def plain_recursion(n):
    return n if n < 1 else plain_recursion(n - 1)


@pytest.mark.parametrize(
    "function,error,words",
    [
        (one_branch_only, ValueError, "`y` is set in only one branch"),
        (dtypes_differ, TypeError, "`y` is float32 in one branch .* int32 in the other"),
        (falls_off_the_end, ValueError, "return value is a tensor in one branch .* None in the other"),
        (structure_changes, ValueError, "`state` is tuple.* before a loop .* a tensor after"),
        (loop_that_did_not_run, tf.errors.InvalidArgumentError, "`y` is first set inside a loop"),
        (vector_condition, ValueError, r"must be a scalar, but its shape is \(2,\)"),
        (endless_python_loop, ValueError, "Loop over tf.range"),
        (grown_by_another_name, TypeError, "added by another name"),
        (plain_recursion, RecursionError, "plain_recursion is recursive"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_errors_name_the_cause(function, error, words):
    with pytest.raises(error, match=words):
        tf.function(function)(tf.constant(1))


def test_a_range_is_a_counted_loop():
    def total(n):
        result = 0
        for i in tf.range(n):
            result += i
        return result

    graph = tf.function(total).get_concrete_function(tf.TensorSpec([], tf.int32)).graph
    kinds = {node.type for node in graph.walk()}
    assert "While" in kinds and not kinds & {"Iota", "Slice", "Check"}


def test_maximum_iterations():
    @tf.function
    def count(n):
        while n > 0:
            tf.autograph.experimental.set_loop_options(maximum_iterations=3)
            n -= 1
        return n

    @tf.function
    def by_position(n):
        while n > 0:
            tf.autograph.experimental.set_loop_options(10, False, 3)
            n -= 1
        return n

    for function in (count, by_position):
        assert [int(function(tf.constant(n))) for n in (2, 10)] == [0, 7]


def test_each_raise_keeps_its_own_branch():
    @tf.function
    def pick(n):
        for i in tf.range(n):
            if i == 2:
                if n > 5:
                    raise KeyError("long")
                raise IndexError("short")
        return n

    assert int(pick(tf.constant(2))) == 2
    for n, error in (9, KeyError), (3, IndexError):
        with pytest.raises(error):
            pick(tf.constant(n))


def test_layer_built_inside_a_loop():
    model = tf.Module()
    model.w = None

    @tf.function
    def run(x, n):
        for _ in tf.range(n):
            if model.w is None:
                model.w = tf.Variable(tf.ones([2]) * 3)
            x = x * model.w
        return x

    assert run(tf.ones(2), tf.constant(2)).numpy().tolist() == [9, 9]
    assert isinstance(model.w, tf.Variable)


def test_a_loop_over_a_range_makes_no_tensor_of_it():
    @tf.function
    def first_above(limit):
        for i in tf.range(tf.constant(2**60, tf.int64)):
            if i > limit:
                break
        return i

    assert int(first_above(tf.constant(3, tf.int64))) == 4
