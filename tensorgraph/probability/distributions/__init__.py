"""Distributions alone, with TensorFlow Probability's names and parameters. No interceptor sees these."""

from tensorgraph.graph.absent import absent
from tensorgraph.probability.distributions.base import Distribution
from tensorgraph.probability.distributions.continuous import (
    Beta,
    Cauchy,
    Chi2,
    Exponential,
    Gamma,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Laplace,
    Logistic,
    LogNormal,
    Normal,
    Pareto,
    StudentT,
    TruncatedNormal,
    Uniform,
    Weibull,
)
from tensorgraph.probability.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Deterministic,
    Geometric,
    Multinomial,
    NegativeBinomial,
    Poisson,
)
from tensorgraph.probability.distributions.multivariate import (
    Dirichlet,
    MultivariateNormalDiag,
    MultivariateNormalFullCovariance,
    MultivariateNormalTriL,
)

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Deterministic", "Dirichlet", "Distribution",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "InverseGamma", "Laplace", "LogNormal",
    "Logistic", "Multinomial", "MultivariateNormalDiag", "MultivariateNormalFullCovariance", "MultivariateNormalTriL",
    "NegativeBinomial", "Normal", "Pareto", "Poisson", "StudentT", "TruncatedNormal", "Uniform", "Weibull",
]  # fmt: skip
__getattr__ = absent(__name__)
