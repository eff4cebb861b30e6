"""Distributions of counts and choices."""

from typing import Any, ClassVar

import tensorgraph as tf
from tensorgraph.math import lgamma, log, log1p, log_sigmoid
from tensorgraph.probability.distributions import numerics, supports
from tensorgraph.probability.distributions.base import Distribution
from tensorgraph.probability.distributions.numerics import log_beta, times, uniform


class _Trials(Distribution):
    """Has a chance of success, given as `logits` or as `probs`."""

    _either = "logits", "probs"
    support = property(lambda self: supports.Counts())

    def logits_parameter(self: Any) -> Any:
        """The log odds, in whichever way the chance was given."""
        return log(self.probs) - log1p(-self.probs) if self.logits is None else tf.convert_to_tensor(self.logits)

    def probs_parameter(self: Any) -> Any:
        """The probability, likewise."""
        return tf.sigmoid(self.logits) if self.probs is None else tf.convert_to_tensor(self.probs)

    def _logs(self: Any) -> tuple[Any, Any]:
        """Of the probabilities of success and of failure."""
        if self.probs is None:
            return log_sigmoid(self.logits), log_sigmoid(-self.logits)
        return log(self.probs), log1p(-self.probs)

    def _chances(self: Any) -> tuple[Any, Any]:
        return self.probs_parameter(), tf.sigmoid(-self.logits) if self.probs is None else 1 - self.probs


class Bernoulli(_Trials):
    """1 for a success, and 0 for a failure."""

    logits: Any = None
    probs: Any = None
    dtype: Any = tf.int32
    support = property(lambda self: supports.Counts(1))

    def _log_prob(self, x: Any) -> Any:
        return log_sigmoid((2 * x - 1) * self.logits) if self.probs is None else tf.where(x == 1, *self._logs())

    def _sample(self, shape: Any, seed: Any) -> Any:
        return uniform(shape, seed) < self._as(tf.float64).probs_parameter()

    def _moments(self) -> tuple[Any, Any]:
        p, q = self._chances()
        return p, p * q

    def _cdf(self, x: Any) -> Any:
        return self._chances()[1]

    def _entropy(self) -> Any:
        return -sum(map(times, self._chances(), self._logs()))

    def _mode(self) -> Any:
        return self.logits_parameter() > 0


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    total_count: Any
    logits: Any = None
    probs: Any = None
    _wide = True
    support = property(lambda self: supports.Counts(self.total_count))

    def _log_prob(self, x: Any) -> Any:
        (log_p, log_q), rest = self._logs(), self.total_count - x
        return times(x, log_p) + times(rest, log_q) - (log1p(self.total_count) + log_beta(x + 1, rest + 1))

    def _sample(self, shape: Any, seed: Any) -> Any:
        own = self._as(tf.float64)
        return tf.random.stateless_binomial(shape, seed, own.total_count, own.probs_parameter(), tf.float64)

    def _moments(self) -> tuple[Any, Any]:
        p, q = self._chances()
        return self.total_count * p, self.total_count * p * q

    def _cdf(self, x: Any) -> Any:
        return tf.math.betainc(self.total_count - x, x + 1, self._chances()[1])

    def _mode(self) -> Any:
        return tf.minimum(tf.floor((self.total_count + 1) * self.probs_parameter()), self.total_count)


class Geometric(_Trials):
    """The number of failures before the first success."""

    logits: Any = None
    probs: Any = None

    def _log_prob(self, x: Any) -> Any:
        log_p, log_q = self._logs()
        return times(x, log_q) + log_p

    def _sample(self, shape: Any, seed: Any) -> Any:
        return tf.floor(log(uniform(shape, seed)) / self._as(tf.float64)._logs()[1])

    def _moments(self) -> tuple[Any, Any]:
        p, q = self._chances()
        return q / p, q / p / p

    def _cdf(self, x: Any) -> Any:
        return -tf.math.expm1((x + 1) * self._logs()[1])

    def _entropy(self) -> Any:
        return -sum(map(times, self._chances(), self._logs())) / self.probs_parameter()

    def _mode(self) -> Any:
        return 0.0


class NegativeBinomial(_Trials):
    """The number of successes before there have been `total_count` failures, which need not be whole."""

    total_count: Any
    logits: Any = None
    probs: Any = None
    _wide = True

    def _log_prob(self, x: Any) -> Any:
        (log_p, log_q), n = self._logs(), self.total_count
        return times(x, log_p) + n * log_q - tf.where(x == 0, 0, log(n + x) + log_beta(n, x + 1))

    def _sample(self, shape: Any, seed: Any) -> Any:
        own, (first, second) = self._as(tf.float64), numerics.split(seed)
        rate = tf.exp(numerics.log_gamma(shape, first, own.total_count) + own.logits_parameter())
        return tf.random.stateless_poisson(shape, second, rate, tf.float64)

    def _moments(self) -> tuple[Any, Any]:
        p, q = self._chances()
        return self.total_count * p / q, self.total_count * p / q / q

    def _cdf(self, x: Any) -> Any:
        return tf.math.betainc(self.total_count, x + 1, self._chances()[1])

    def _mode(self) -> Any:
        return tf.floor(tf.maximum(self.total_count - 1, 0) * tf.exp(self.logits_parameter()))


class Poisson(Distribution):
    """The number of independent events, of which `rate` are expected."""

    rate: Any = None
    log_rate: Any = None
    _either = "rate", "log_rate"
    _wide = True
    support = property(lambda self: supports.Counts())

    def _rate(self) -> Any:
        return tf.exp(self.log_rate) if self.rate is None else self.rate

    def _log_prob(self, x: Any) -> Any:
        return times(x, log(self.rate) if self.log_rate is None else self.log_rate) - self._rate() - lgamma(x + 1)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return tf.random.stateless_poisson(shape, seed, self._rate(), tf.float64)

    def _moments(self) -> tuple[Any, Any]:
        return self._rate(), self._rate()

    def _cdf(self, x: Any) -> Any:
        return tf.math.igammac(x + 1, self._rate())

    def _mode(self) -> Any:
        return tf.floor(self._rate())


class _Choices(Distribution):
    """Has a chance for each class, along the last axis of `logits` or of `probs`."""

    _either = "logits", "probs"
    _event_ranks: ClassVar = {"logits": 1, "probs": 1}

    def logits_parameter(self: Any) -> Any:
        """The logits, in whichever way the chances were given."""
        return log(self.probs) if self.logits is None else tf.convert_to_tensor(self.logits)

    def probs_parameter(self: Any) -> Any:
        """The probabilities, scaled to add up to 1."""
        return tf.nn.softmax(self.logits) if self.probs is None else self.probs / tf.reduce_sum(self.probs, -1, True)

    def _logs(self: Any) -> Any:
        return tf.nn.log_softmax(self.logits) if self.probs is None else log(self.probs_parameter())


class Categorical(_Choices):
    """The number of one class, from 0."""

    logits: Any = None
    probs: Any = None
    dtype: Any = tf.int32
    support = property(lambda self: supports.Counts(self._classes()[-1]))

    def _shapes(self, shapes: dict[str, Any], broadcast: Any, empty: Any) -> tuple[Any, Any]:
        return super()._shapes(shapes, broadcast, empty)[0], empty

    def _classes(self) -> Any:
        return tf.cast(tf.range(tf.shape(self.logits if self.probs is None else self.probs)[-1]), self._float)

    def _log_prob(self, x: Any) -> Any:
        return tf.reduce_sum(tf.where(x[..., None] == self._classes(), self._logs(), 0), -1)

    def _sample(self, shape: Any, seed: Any) -> Any:
        totals = tf.cumsum(self._as(tf.float64).probs_parameter(), -1)
        return tf.math.count_nonzero(totals < uniform(shape, seed)[..., None] * totals[..., -1:], -1)

    def _moments(self) -> tuple[Any, Any]:
        p, classes = self.probs_parameter(), self._classes()
        mean = tf.reduce_sum(p * classes, -1)
        return mean, tf.reduce_sum(p * tf.square(classes - mean[..., None]), -1)

    def _typical(self, shape: Any) -> Any:
        return tf.broadcast_to(self._mode(), shape)

    def _cdf(self, x: Any) -> Any:
        return tf.reduce_sum(tf.where(self._classes() > x[..., None], 0, self.probs_parameter()), -1)

    def _entropy(self) -> Any:
        return -tf.reduce_sum(times(self.probs_parameter(), self._logs()), -1)

    def _mode(self) -> Any:
        return tf.argmax(self.logits_parameter(), -1)


class Multinomial(_Choices):
    """How often each class is chosen in `total_count` trials."""

    total_count: Any
    logits: Any = None
    probs: Any = None
    _wide = True
    support = property(lambda self: supports.Partitions(self.total_count))

    def _log_prob(self, x: Any) -> Any:
        orders = lgamma(self.total_count + 1) - tf.reduce_sum(lgamma(x + 1), -1)
        return orders + tf.reduce_sum(times(x, self._logs()), -1)

    def _sample(self, shape: Any, seed: Any) -> Any:
        """Each class in turn takes a binomial share of the trials that are left."""
        own = self._as(tf.float64)
        p = own.probs_parameter()
        shares = tf.stop_gradient(tf.math.divide_no_nan(p, tf.cumsum(p, -1, reverse=True)))

        def take(left: Any, k: Any) -> Any:
            own_seed = tf.random.fold_in(seed, k)
            return left - tf.random.stateless_binomial(shape[:-1], own_seed, left, shares[..., k], tf.float64)

        total = tf.stop_gradient(tf.broadcast_to(own.total_count, shape[:-1]))
        left = tf.concat([total[None], tf.scan(take, tf.range(shape[-1]), total)], 0)
        return tf.einsum("k...->...k", left[:-1] - left[1:])

    def _moments(self) -> tuple[Any, Any]:
        mean = self.total_count[..., None] * (p := self.probs_parameter())
        return mean, mean * (1 - p)

    def covariance(self) -> Any:
        """The covariance matrix of the counts."""
        mean = self.mean()
        return tf.linalg.diag(mean) - mean[..., None] * self.probs_parameter()[..., None, :]

    def _typical(self, shape: Any) -> Any:
        totals = tf.round(tf.cumsum(self.mean(), -1))
        return tf.broadcast_to(totals - tf.concat([0 * totals[..., :1], totals[..., :-1]], -1), shape)


class Deterministic(Distribution):
    """Always `loc`. In a model it gives a name to a computed quantity, so that inference records it."""

    loc: Any
    support = property(lambda self: supports.Point(self.loc))

    def __post_init__(self) -> None:
        super().__post_init__()
        if tf.is_tensor(loc := self._given["loc"]) and not loc.dtype.is_floating:
            self.dtype = loc.dtype

    def _log_prob(self, x: Any) -> Any:
        return tf.zeros_like(self.loc)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return self._typical(shape)

    def _moments(self) -> tuple[Any, Any]:
        return self.loc, 0.0

    def _typical(self, shape: Any) -> Any:
        return tf.broadcast_to(self._mode(), shape)

    def _cdf(self, x: Any) -> Any:
        return tf.zeros_like(x)

    def _entropy(self) -> Any:
        return 0.0

    def _mode(self) -> Any:
        return self.loc if self.dtype.is_floating else self._given["loc"]
