"""Distributions of one real number."""

import math
from typing import Any, ClassVar

import numpy as np

import tensorgraph as tf
from tensorgraph.math import digamma, expm1, lgamma, log, log1p, log_sigmoid
from tensorgraph.probability.distributions import numerics, supports
from tensorgraph.probability.distributions.base import Distribution, cast
from tensorgraph.probability.distributions.numerics import LOG_ROOT_TWO_PI, log1p_square, log_ndtr, ndtr, times, uniform

NEARLY_NORMAL = 1e7  # Degrees of freedom, beyond which rounding costs more than the difference is worth.


class _LocationScale(Distribution):
    """`loc + scale * z`, for a `z` of fixed distribution."""

    loc: Any
    scale: Any
    _standard_moments: ClassVar[tuple[float, float]]
    _standard_entropy: ClassVar[float]

    def _standard_log_prob(self, z: Any) -> Any:
        raise NotImplementedError

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        raise NotImplementedError

    def _log_prob(self, x: Any) -> Any:
        return self._standard_log_prob((x - self.loc) / self.scale) - log(self.scale)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return self.loc + self.scale * tf.cast(self._standard_sample(shape, seed), self._float)

    def _moments(self) -> tuple[Any, Any]:
        return self.loc + self.scale * self._standard_moments[0], tf.square(self.scale) * self._standard_moments[1]

    def _standard_cdf(self, z: Any) -> Any:
        raise NotImplementedError

    def _cdf(self, x: Any) -> Any:
        return self._standard_cdf((x - self.loc) / self.scale)

    def _entropy(self) -> Any:
        return self._standard_entropy + log(self.scale)

    def _mode(self) -> Any:
        return self.loc


class Normal(_LocationScale):
    """The bell curve with the mean `loc` and the standard deviation `scale`."""

    _standard_moments = 0.0, 1.0
    _standard_entropy = LOG_ROOT_TWO_PI + 0.5

    def _standard_log_prob(self, z: Any) -> Any:
        return -0.5 * z * z - LOG_ROOT_TWO_PI

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        return tf.random.stateless_normal(shape, seed, dtype=self._float)

    def _standard_cdf(self, z: Any) -> Any:
        return ndtr(z)


class Cauchy(_LocationScale):
    """Tails so heavy that there is no mean. The quartiles are `loc - scale` and `loc + scale`."""

    _standard_moments = math.nan, math.nan
    _standard_entropy = math.log(4 * math.pi)

    def _standard_log_prob(self, z: Any) -> Any:
        return -math.log(math.pi) - log1p_square(z)

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        return tf.tan(math.pi * (uniform(shape, seed) - 0.5))

    def _standard_cdf(self, z: Any) -> Any:
        return tf.atan2(tf.ones_like(z), -z) / math.pi


class HalfCauchy(_LocationScale):
    """The half of a Cauchy distribution above `loc`."""

    _standard_moments = math.nan, math.nan
    _standard_entropy = math.log(2 * math.pi)
    support = property(lambda self: supports.Above(self.loc))

    def _standard_log_prob(self, z: Any) -> Any:
        return math.log(2 / math.pi) - log1p_square(z)

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        return tf.tan(math.pi / 2 * uniform(shape, seed))

    def _standard_cdf(self, z: Any) -> Any:
        return 2 / math.pi * tf.atan(z)


class Laplace(_LocationScale):
    """A density that falls exponentially on both sides of `loc`."""

    _standard_moments = 0.0, 2.0
    _standard_entropy = math.log(2) + 1

    def _standard_log_prob(self, z: Any) -> Any:
        return -abs(z) - math.log(2)

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        u = uniform(shape, seed)
        return tf.where(u < 0.5, log(2 * u), -log(2 - 2 * u))

    def _standard_cdf(self, z: Any) -> Any:
        return tf.where(z < 0, tf.exp(z) / 2, 1 - tf.exp(-z) / 2)


class Logistic(_LocationScale):
    """The distribution whose cumulative function is a sigmoid."""

    _standard_moments = 0.0, math.pi**2 / 3
    _standard_entropy = 2.0

    def _standard_log_prob(self, z: Any) -> Any:
        return log_sigmoid(z) + log_sigmoid(-z)

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        u = uniform(shape, seed)
        return log(u / (1 - u))

    def _standard_cdf(self, z: Any) -> Any:
        return tf.sigmoid(z)


class Gumbel(_LocationScale):
    """The distribution of the largest of many samples."""

    _standard_moments = np.euler_gamma, math.pi**2 / 6
    _standard_entropy = np.euler_gamma + 1

    def _standard_log_prob(self, z: Any) -> Any:
        return -tf.maximum(z, -1e3) - tf.exp(-z)  # Not infinity less infinity.

    def _standard_sample(self, shape: Any, seed: Any) -> Any:
        return -log(-log(uniform(shape, seed)))

    def _standard_cdf(self, z: Any) -> Any:
        return tf.exp(-tf.exp(-z))


class StudentT(Distribution):
    """Like a normal distribution, with tails that are heavier the smaller `df` is."""

    df: Any
    loc: Any
    scale: Any

    def _log_prob(self, x: Any) -> Any:
        df = tf.minimum(self.df, 1e30)  # From there on it is normal.
        wide = tf.cast(df, tf.float64)
        peak = tf.cast(numerics.log_rising(wide / 2, 0.5) - 0.5 * log(math.pi * wide), x.dtype) - log(self.scale)
        return peak - (df + 1) / 2 * log1p_square((x - self.loc) / (self.scale * tf.sqrt(df)))

    def _sample(self, shape: Any, seed: Any) -> Any:
        first, second = numerics.split(seed)
        half = tf.minimum(tf.cast(self.df, tf.float64), 1e18) / 2
        spread = tf.sqrt(half) * tf.exp(-0.5 * numerics.log_gamma(shape, first, half))
        z = tf.random.stateless_normal(shape, second, dtype=tf.float64) * spread
        return self.loc + self.scale * tf.cast(z, self._float)

    def _moments(self) -> tuple[Any, Any]:
        variance = tf.where(self.df > 2, tf.square(self.scale) / (1 - 2 / self.df), math.inf)
        return tf.where(self.df > 1, self.loc, math.nan), tf.where(self.df > 1, variance, math.nan)

    def _cdf(self, x: Any) -> Any:
        df, z = tf.minimum(self.df, NEARLY_NORMAL), (x - self.loc) / self.scale
        tail = tf.math.betainc(df / 2, 0.5, df / (df + z * z)) / 2
        # Near the middle, where that has lost its digits and its slope, the curve is a straight line.
        middle = 0.5 + z * tf.exp(-numerics.log_beta(df / 2, cast(0.5, df.dtype))) / tf.sqrt(df)
        return tf.where(abs(z) < 1e-4, middle, tf.where(z < 0, tail, 1 - tail))

    def _entropy(self) -> Any:
        a = tf.minimum(self.df, NEARLY_NORMAL) / 2
        width = log(2 * math.pi * a) / 2 - numerics.log_rising(a, 0.5) + log(self.scale)
        return width + (a + 0.5) * (digamma(a + 0.5) - digamma(a))

    def _mode(self) -> Any:
        return self.loc


class HalfNormal(Distribution):
    """The magnitude of a normal number of mean 0."""

    scale: Any
    support = property(lambda self: supports.Above())

    def _log_prob(self, x: Any) -> Any:
        return 0.5 * math.log(2 / math.pi) - log(self.scale) - 0.5 * tf.square(x / self.scale)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return abs(tf.random.stateless_normal(shape, seed, dtype=self._float)) * self.scale

    def _moments(self) -> tuple[Any, Any]:
        return self.scale * math.sqrt(2 / math.pi), tf.square(self.scale) * (1 - 2 / math.pi)

    def _cdf(self, x: Any) -> Any:
        return tf.math.erf(x / self.scale * math.sqrt(0.5))

    def _entropy(self) -> Any:
        return 0.5 * math.log(math.pi * math.e / 2) + log(self.scale)

    def _mode(self) -> Any:
        return 0.0


class LogNormal(Distribution):
    """A number whose logarithm is `Normal(loc, scale)`."""

    loc: Any
    scale: Any
    support = property(lambda self: supports.Above(closed=False))

    def _log_prob(self, x: Any) -> Any:
        return self._unconstrained_log_prob(u := log(x), x) - u

    def _unconstrained_log_prob(self, u: Any, x: Any) -> Any:
        return Normal(self.loc, self.scale).log_prob(u)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return tf.exp(Normal(self.loc, self.scale)._sample(shape, seed))

    def _moments(self) -> tuple[Any, Any]:
        mean = tf.exp(self.loc + tf.square(self.scale) / 2)
        return mean, expm1(tf.square(self.scale)) * mean * mean

    def _cdf(self, x: Any) -> Any:
        return ndtr((log(x) - self.loc) / self.scale)

    def _entropy(self) -> Any:
        return Normal(self.loc, self.scale)._entropy() + self.loc

    def _mode(self) -> Any:
        return tf.exp(self.loc - tf.square(self.scale))


class Uniform(Distribution):
    """The same density everywhere from `low` to `high`."""

    low: Any = 0.0
    high: Any = 1.0
    support = property(lambda self: supports.Between(self.low, self.high))

    def _rules(self) -> dict[str, Any]:
        return {"low must be less than high": self.low < self.high}

    def _log_prob(self, x: Any) -> Any:
        return -log(self.high - self.low)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return self.low + (self.high - self.low) * tf.random.stateless_uniform(shape, seed, dtype=self._float)

    def _moments(self) -> tuple[Any, Any]:
        return (self.low + self.high) / 2, tf.square(self.high - self.low) / 12

    def _cdf(self, x: Any) -> Any:
        return (x - self.low) / (self.high - self.low)

    def _entropy(self) -> Any:
        return log(self.high - self.low)


class TruncatedNormal(Distribution):
    """The part of `Normal(loc, scale)` between `low` and `high`, either of which may be infinite."""

    loc: Any
    scale: Any
    low: Any
    high: Any
    support = property(lambda self: supports.Between(self.low, self.high))

    def _rules(self) -> dict[str, Any]:
        return {**super()._rules(), "low must be less than high": self.low < self.high}

    def _standard(self, x: Any) -> Any:
        x, loc, scale = (tf.cast(y, tf.float64) for y in (x, self.loc, self.scale))
        return tf.clip_by_value((x - loc) / scale, -1e100, 1e100)

    def _interval(self) -> tuple[Any, Any, Any, Any]:
        """The standard bounds, mirrored by a sign into the lower tail, where the digits are. Then the log mass."""
        low, high = self._standard(self.low), self._standard(self.high)
        sign = tf.where(low > 0, cast(-1, tf.float64), 1)
        a, b = tf.where(low > 0, -high, low), tf.where(low > 0, -low, high)
        return sign, a, b, (upper := log_ndtr(b)) + log(-expm1(log_ndtr(a) - upper))

    def _log_prob(self, x: Any) -> Any:
        standard = -0.5 * tf.square(self._standard(x)) - (self._interval()[3] + LOG_ROOT_TWO_PI)
        return tf.cast(standard, x.dtype) - log(self.scale)

    def _sample(self, shape: Any, seed: Any) -> Any:
        sign, a, b, log_mass = self._interval()
        target = (upper := log_ndtr(b)) + log1p(-uniform(shape, seed) * tf.exp(log_mass - upper))
        far = -tf.sqrt(-2 * target - log(-4 * math.pi * target))
        z = tf.stop_gradient(tf.where(target < -600, far, tf.math.ndtri(tf.exp(target))))
        # One step of Newton's method gives the last digits, and the gradient.
        z -= ((reached := log_ndtr(z)) - target) * tf.exp(reached + z * z / 2 + LOG_ROOT_TWO_PI)
        x = self.loc + self.scale * tf.cast(sign * tf.clip_by_value(z, a, b), self._float)
        return tf.minimum(tf.maximum(x, self.low), self.high)

    def _moments(self) -> tuple[Any, Any]:
        sign, a, b, log_mass = self._interval()
        at_a, at_b = (tf.exp(-z * z / 2 - LOG_ROOT_TWO_PI - log_mass) for z in (a, b))
        mean = at_a - at_b
        variance = tf.cast(1 + (a - mean) * at_a - (b - mean) * at_b, self._float)
        return self.loc + self.scale * tf.cast(sign * mean, self._float), tf.square(self.scale) * variance

    def _cdf(self, x: Any) -> Any:
        sign, a, _, log_mass = self._interval()
        below = tf.exp(log_ndtr(sign * self._standard(x)) - log_mass) - tf.exp(log_ndtr(a) - log_mass)
        return tf.where(sign > 0, below, 1 - below)

    def _entropy(self) -> Any:
        mean, variance = self._moments()
        square = (variance + tf.square(mean - self.loc)) / tf.square(self.scale)
        return square / 2 + self._interval()[3] + LOG_ROOT_TWO_PI + log(self.scale)

    def _mode(self) -> Any:
        return tf.minimum(tf.maximum(self.loc, self.low), self.high)


class Exponential(Distribution):
    """The wait for an event that comes at a constant rate."""

    rate: Any
    support = property(lambda self: supports.Above())

    def _log_prob(self, x: Any) -> Any:
        return log(self.rate) - self.rate * x

    def _sample(self, shape: Any, seed: Any) -> Any:
        return tf.cast(-log(uniform(shape, seed)), self._float) / self.rate

    def _moments(self) -> tuple[Any, Any]:
        return 1 / self.rate, 1 / tf.square(self.rate)

    def _cdf(self, x: Any) -> Any:
        return -expm1(-self.rate * x)

    def _entropy(self) -> Any:
        return 1 - log(self.rate)

    def _mode(self) -> Any:
        return 0.0


class _Gamma(Distribution):
    _wide = True
    support = property(lambda self: supports.Above())

    def _shape_and_rate(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def _log_prob(self, x: Any) -> Any:
        a, rate = self._shape_and_rate()
        return times(a - 1, log(x)) - rate * x + (a * log(rate) - lgamma(a))

    def _unconstrained_log_prob(self, u: Any, x: Any) -> Any:
        (a, rate), u = self._as(tf.float64)._shape_and_rate(), tf.cast(u, tf.float64)
        return self._if_valid(a * u - rate * tf.exp(u) + (a * log(rate) - lgamma(a)))

    def _sample(self, shape: Any, seed: Any) -> Any:
        return tf.random.stateless_gamma(shape, seed, *self._shape_and_rate(), dtype=self._float)

    def _moments(self) -> tuple[Any, Any]:
        a, rate = self._shape_and_rate()
        return a / rate, a / rate / rate

    def _cdf(self, x: Any) -> Any:
        a, rate = self._shape_and_rate()
        return tf.math.igamma(a, rate * x)

    def _entropy(self) -> Any:
        a, rate = self._shape_and_rate()
        return a - log(rate) + lgamma(a) + (1 - a) * digamma(a)

    def _mode(self) -> Any:
        a, rate = self._shape_and_rate()
        return tf.where(a > 1, (a - 1) / rate, math.nan)


class Gamma(_Gamma):
    """A positive number of mean `concentration / rate`."""

    concentration: Any
    rate: Any = None
    log_rate: Any = None
    _either = "rate", "log_rate"

    def _shape_and_rate(self) -> tuple[Any, Any]:
        return self.concentration, tf.exp(self.log_rate) if self.rate is None else self.rate


class Chi2(_Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    df: Any

    def _shape_and_rate(self) -> tuple[Any, Any]:
        return self.df / 2, cast(0.5, self._float)


class InverseGamma(Distribution):
    """The reciprocal of `Gamma(concentration, rate=scale)`."""

    concentration: Any
    scale: Any
    _wide = True
    support = property(lambda self: supports.Above(closed=False))

    def _log_prob(self, x: Any) -> Any:
        a = self.concentration
        return a * log(self.scale) - lgamma(a) - (a + 1) * log(x) - self.scale / x

    def _unconstrained_log_prob(self, u: Any, x: Any) -> Any:
        return Gamma(self.concentration, self.scale)._unconstrained_log_prob(-u, None)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return 1 / Gamma(self.concentration, self.scale)._sample(shape, seed)

    def _moments(self) -> tuple[Any, Any]:
        a = self.concentration
        mean = tf.where(a > 1, self.scale / (a - 1), math.nan)
        return mean, tf.where(a > 2, mean * mean / (a - 2), math.nan)

    def _cdf(self, x: Any) -> Any:
        return tf.math.igammac(self.concentration, self.scale / x)

    def _entropy(self) -> Any:
        a = self.concentration
        return a + log(self.scale) + lgamma(a) - (1 + a) * digamma(a)

    def _mode(self) -> Any:
        return self.scale / (self.concentration + 1)


class Beta(Distribution):
    """A number between 0 and 1, of mean `concentration1 / (concentration1 + concentration0)`."""

    concentration1: Any
    concentration0: Any
    _wide = True
    support = property(lambda self: supports.Between(cast(0, self._float), cast(1, self._float)))

    def _log_prob(self, x: Any) -> Any:
        a, b = self.concentration1, self.concentration0
        return times(a - 1, log(x)) + times(b - 1, log1p(-x)) - numerics.log_beta(a, b)

    def _unconstrained_log_prob(self, u: Any, x: Any) -> Any:
        a, b, u = (tf.cast(y, tf.float64) for y in (self.concentration1, self.concentration0, u))
        return self._if_valid(a * log_sigmoid(u) + b * log_sigmoid(-u) - numerics.log_beta(a, b))

    def _sample(self, shape: Any, seed: Any) -> Any:
        pairs = zip(numerics.split(seed), (self.concentration1, self.concentration0))
        a, b = (numerics.log_gamma(shape, own, tf.cast(concentration, tf.float64)) for own, concentration in pairs)
        below_one = 1 - float(np.finfo(self._float.as_numpy_dtype).epsneg)
        return tf.clip_by_value(tf.sigmoid(a - b), numerics.tiny(self._float), below_one)

    def _moments(self) -> tuple[Any, Any]:
        total = self.concentration1 + self.concentration0
        mean = self.concentration1 / total
        return mean, mean * (self.concentration0 / total) / (total + 1)

    def _cdf(self, x: Any) -> Any:
        return tf.math.betainc(self.concentration1, self.concentration0, x)

    def _entropy(self) -> Any:
        a, b = self.concentration1, self.concentration0
        return numerics.log_beta(a, b) - sum((c - 1) * (digamma(c) - digamma(a + b)) for c in (a, b))

    def _mode(self) -> Any:
        a, b = self.concentration1 - 1, self.concentration0 - 1
        return tf.where((a > 0) & (b > 0), a / (a + b), math.nan)


class Weibull(Distribution):
    """A lifetime whose hazard is a power of the age."""

    concentration: Any
    scale: Any
    support = property(lambda self: supports.Above())

    def _log_prob(self, x: Any) -> Any:
        k, logarithm = self.concentration, log(x / self.scale)
        return log(k / self.scale) + times(k - 1, logarithm) - tf.exp(k * logarithm)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return self.scale * tf.exp(tf.cast(log(-log(uniform(shape, seed))), self._float) / self.concentration)

    def _moments(self) -> tuple[Any, Any]:
        own = self._as(tf.float64)
        first, second = (tf.exp(lgamma(1 + n / own.concentration)) for n in (1, 2))
        return own.scale * first, tf.square(own.scale) * (second - first * first)

    def _cdf(self, x: Any) -> Any:
        return -expm1(-((x / self.scale) ** self.concentration))

    def _entropy(self) -> Any:
        return np.euler_gamma * (1 - 1 / self.concentration) + log(self.scale / self.concentration) + 1

    def _mode(self) -> Any:
        return self.scale * tf.maximum(1 - 1 / self.concentration, 0) ** (1 / self.concentration)


class Pareto(Distribution):
    """A power law that starts at `scale`."""

    concentration: Any
    scale: Any = 1.0
    support = property(lambda self: supports.Above(self.scale))

    def _log_prob(self, x: Any) -> Any:
        return log(self.concentration / self.scale) - (self.concentration + 1) * log(x / self.scale)

    def _sample(self, shape: Any, seed: Any) -> Any:
        return self.scale * tf.exp(tf.cast(-log(uniform(shape, seed)), self._float) / self.concentration)

    def _moments(self) -> tuple[Any, Any]:
        a = self.concentration
        variance = tf.square(self.scale / (a - 1)) * a / (a - 2)
        return tf.where(a > 1, a * self.scale / (a - 1), math.inf), tf.where(a > 2, variance, math.inf)

    def _cdf(self, x: Any) -> Any:
        return -expm1(self.concentration * log(self.scale / x))

    def _entropy(self) -> Any:
        return log(self.scale / self.concentration) + 1 + 1 / self.concentration

    def _mode(self) -> Any:
        return self.scale
