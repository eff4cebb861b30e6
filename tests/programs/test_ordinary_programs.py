"""Programs as tutorials and papers write them, run eagerly and compiled, against independent values."""

import itertools
import math

import numpy as np
import pytest

import tensorgraph as tf

pytestmark = pytest.mark.filterwarnings("error::tensorgraph.function.notices.TracingWarning")


@pytest.fixture(params=["eager", "compiled"], autouse=True)
def mode(request):
    tf.config.run_functions_eagerly(request.param == "eager")
    yield
    tf.config.run_functions_eagerly(False)


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def normal(*shape):
    return np.random.default_rng(math.prod(shape)).normal(size=shape).astype(np.float32)


def test_causal_attention_over_padded_sequences():
    @tf.function(input_signature=[tf.TensorSpec([None, None, 4]), tf.TensorSpec([None], tf.int32)])
    def attend(x, lengths):
        n = tf.shape(x)[1]
        ahead = 1 - tf.linalg.band_part(tf.ones((n, n)), -1, 0)
        padding = 1 - tf.sequence_mask(lengths, n, dtype=tf.float32)[:, tf.newaxis, :]
        scores = tf.matmul(x, x, transpose_b=True) / tf.math.sqrt(tf.cast(tf.shape(x)[-1], tf.float32))
        scores += tf.maximum(ahead, padding) * -1e9
        return tf.einsum("...ij,...jd->...id", tf.nn.softmax(scores), x)

    x, lengths = normal(2, 3, 4), [3, 2]
    result = attend(x, lengths)
    for row, step in itertools.product(range(2), range(3)):
        seen = x[row, : min(step + 1, lengths[row])]
        weights = np.exp(seen @ x[row, step] / 2)
        close(result[row, step], weights @ seen / weights.sum())


def test_a_beam_that_drops_nothing_finds_the_best_sequence():
    moves = normal(3, 3)

    @tf.function
    def search(steps):
        def extend(i, paths, scores):
            best, where = tf.math.top_k(tf.reshape(scores[:, None] + tf.gather(moves, paths[:, -1]), [-1]), k=9)
            return i + 1, tf.concat([tf.gather(paths, where // 3), (where % 3)[:, None]], axis=1), best

        start = [0, tf.zeros([9, 1], tf.int32), tf.constant([0.0] + [-np.inf] * 8)]
        shapes = [tf.TensorShape([]), tf.TensorShape([9, None]), tf.TensorShape([9])]
        return tf.while_loop(lambda i, *_: i < steps, extend, start, shapes)[1][0]

    paths = [(0, *rest) for rest in itertools.product(range(3), repeat=3)]
    close(search(tf.constant(3)), max(paths, key=lambda path: moves[path[:-1], path[1:]].sum()))


def test_viterbi_and_the_partition_function():
    emissions, moves = normal(4, 3), normal(3, 3)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def decode(x):
        log_z = tf.reduce_logsumexp(tf.foldl(lambda a, b: b + tf.reduce_logsumexp(a[:, None] + moves, 0), x))
        scores, pointers = x[0], []
        for row in x[1:]:
            pointers.append(tf.argmax(scores[:, None] + moves, 0))
            scores = row + tf.reduce_max(scores[:, None] + moves, 0)
        path = [tf.argmax(scores)]
        for back in reversed(pointers):
            path.append(back[path[-1]])
        return log_z, tf.stack(path[::-1])

    paths = list(itertools.product(range(3), repeat=4))
    scores = [emissions[range(4), path].sum() + moves[path[:-1], path[1:]].sum() for path in paths]
    log_z, path = decode(tf.constant(emissions))
    close(log_z, np.logaddexp.reduce(scores))
    close(path, paths[np.argmax(scores)])


def test_adaptive_steps_through_an_oscillator_have_its_gradient():
    @tf.function
    def solve(y, k):
        def slope(y):
            return tf.stack([y[1], -k * y[0]])

        t, h = tf.constant(0.0, tf.float64), tf.constant(0.5, tf.float64)
        with tf.GradientTape() as tape:
            tape.watch(k)
            while t < 1:
                h = tf.minimum(h, 1 - t)
                a = slope(y)
                b = slope(y + h / 2 * a)
                c = slope(y + 3 * h / 4 * b)
                z = y + h * (2 * a + 3 * b + 4 * c) / 9
                error = tf.norm(h * (-5 / 72 * a + b / 12 + c / 9 - slope(z) / 8), ord=np.inf)
                if error < 1e-6:
                    t, y = t + h, z
                h *= tf.stop_gradient(tf.clip_by_value(0.9 * (1e-6 / error) ** (1 / 3), 0.2, 5))
            end = y[0]
        return end, tape.gradient(end, k)

    close(solve(np.array([1.0, 0.0]), tf.constant(4.0, tf.float64)), [math.cos(2), -math.sin(2) / 4])


def test_the_residual_of_a_heat_equation_and_its_gradient():
    rate = tf.Variable(3.0)

    @tf.function
    def step(points):
        x, t = points[:, 0:1], points[:, 1:2]
        with tf.GradientTape() as outer:
            with tf.GradientTape(persistent=True) as tape:
                tape.watch([x, t])
                u = tf.exp(-rate * t) * tf.sin(x)
                u_x = tape.gradient(u, x)
            loss = tf.reduce_mean(tf.square(tape.gradient(u, t) - tape.gradient(u_x, x)))
        return loss, outer.gradient(loss, rate)

    x, t = np.abs(normal(2, 6))
    squares = (np.exp(-3 * t) * np.sin(x)) ** 2
    close(step(tf.stack([x, t], 1)), [4 * squares.mean(), ((4 - 8 * t) * squares).mean()])


def test_maml_differentiates_through_its_inner_steps():
    weight = tf.Variable(1.0)

    @tf.function
    def meta_gradient(targets):
        def adapted_loss(target):
            fast = tf.identity(weight)
            for _ in tf.range(2):
                with tf.GradientTape() as tape:
                    tape.watch(fast)
                    loss = (fast - target) ** 2
                fast -= 0.1 * tape.gradient(loss, fast)
            return (fast - target) ** 2

        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.map_fn(adapted_loss, targets))
        return tape.gradient(loss, weight)

    close(meta_gradient(tf.constant([2.0, 6.0])), 2 * 0.8**4 * (1 - 4))


def test_k_means_finds_clusters_that_lie_apart():
    groups = normal(3, 5, 2) + np.float32([[[0, 0]], [[20, 0]], [[0, 20]]])

    @tf.function
    def fit(points, centres):
        moved = True
        while moved:
            nearest = tf.argmin(tf.norm(points[:, None] - centres, axis=-1), 1, tf.int32)
            new = tf.stack([tf.reduce_mean(part, 0) for part in tf.dynamic_partition(points, nearest, 3)])
            moved, centres = tf.reduce_any(new != centres), new
        return centres

    close(fit(groups.reshape(-1, 2), groups[:, 0]), groups.mean(1))


def test_a_kalman_filter_of_a_constant_gives_its_posterior_mean():
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def estimate(readings):
        x, covariance = tf.zeros(2), tf.eye(2)
        for z in readings:
            gain = covariance @ tf.linalg.inv(covariance + np.eye(2))
            x += tf.linalg.matvec(gain, z - x)
            covariance -= gain @ covariance
        return x

    close(estimate(normal(5, 2)), normal(5, 2).sum(0) / 6)


def test_the_jacobian_of_a_coupling_layer_has_the_scales_as_its_determinant():
    @tf.function
    def log_determinant(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            kept, changed = tf.split(x, 2, axis=-1)
            y = tf.concat([kept, changed * tf.exp(tf.tanh(kept)) + kept[:, ::-1]], -1)
        return tf.linalg.slogdet(tape.batch_jacobian(y, x))[1]

    close(log_determinant(tf.constant(normal(3, 4))), np.tanh(normal(3, 4)[:, :2]).sum(1))


def test_adagrad_on_the_rows_of_an_embedding():
    table, squares = tf.Variable([[1.0], [2.0], [3.0]]), tf.Variable(tf.zeros([3, 1]))

    @tf.function
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(tf.nn.embedding_lookup(table, ids))
        gradient = tape.gradient(loss, table)
        rows, slots = tf.unique(gradient.indices)
        values = tf.math.unsorted_segment_sum(gradient.values, slots, tf.shape(rows)[0])
        squares.scatter_add(tf.IndexedSlices(values**2, rows))
        table.scatter_sub(tf.IndexedSlices(0.5 * values / tf.sqrt(tf.gather(squares, rows)), rows))

    step(tf.constant([2, 0, 2]))
    close(tf.concat([table, squares], 1), [[0.5, 1], [2, 0], [2.5, 36]])


def test_an_epoch_of_windows_with_momentum_slots_made_on_first_use():
    windows = tf.data.Dataset.range(7).window(3, shift=2, drop_remainder=True).flat_map(lambda w: w.batch(3))
    weight, slots = tf.Variable(0.0), {}

    @tf.function
    def epoch(data):
        total, count = 0.0, 0
        for window in data:
            with tf.GradientTape() as tape:
                loss = (weight - tf.reduce_mean(tf.cast(window, tf.float32))) ** 2 / 2
            if weight.ref() not in slots:
                slots[weight.ref()] = tf.Variable(0.0)
            speed = slots[weight.ref()]
            weight.assign_sub(speed.assign(0.5 * speed + tape.gradient(loss, weight)))
            total += loss
            count += 1
        return total / count

    close([epoch(windows), weight], [(1 + 2**2 + 1.5**2) / 6, 6.25])


def test_a_rollout_of_unknown_length_and_its_returns():
    @tf.function
    def returns(state):
        steps = []
        while state > 1:
            state = 3 * state + 1 if state % 2 else state // 2
            steps.append((state, float(state % 2 == 0)))
        states, rewards = zip(*steps)
        return tf.stack(states), tf.scan(lambda later, now: now + 0.5 * later, tf.stack(rewards), reverse=True)

    states, values = returns(tf.constant(5))
    close(states, [16, 8, 4, 2, 1])
    close(values, [1.875, 1.75, 1.5, 1, 0])
