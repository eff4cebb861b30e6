"""Probabilistic programs: a model is a function that makes named random variables, as in Edward2."""

from tensorgraph.graph.absent import absent
from tensorgraph.probability import distributions
from tensorgraph.probability.draws import Draws
from tensorgraph.probability.interceptors import (
    CollectVariablesInfo,
    Interceptor,
    condition,
    interceptable,
    interception,
    tape,
)
from tensorgraph.probability.maximising import find_map
from tensorgraph.probability.model import Model, make_log_joint_fn
from tensorgraph.probability.random_variable import RandomVariable, constructor_of
from tensorgraph.probability.sampling import sample
from tensorgraph.probability.variational import MeanField, fit

Bernoulli = constructor_of(distributions.Bernoulli)
Beta = constructor_of(distributions.Beta)
Binomial = constructor_of(distributions.Binomial)
Categorical = constructor_of(distributions.Categorical)
Cauchy = constructor_of(distributions.Cauchy)
Chi2 = constructor_of(distributions.Chi2)
Deterministic = constructor_of(distributions.Deterministic)
Dirichlet = constructor_of(distributions.Dirichlet)
Exponential = constructor_of(distributions.Exponential)
Gamma = constructor_of(distributions.Gamma)
Geometric = constructor_of(distributions.Geometric)
Gumbel = constructor_of(distributions.Gumbel)
HalfCauchy = constructor_of(distributions.HalfCauchy)
HalfNormal = constructor_of(distributions.HalfNormal)
InverseGamma = constructor_of(distributions.InverseGamma)
Laplace = constructor_of(distributions.Laplace)
LogNormal = constructor_of(distributions.LogNormal)
Logistic = constructor_of(distributions.Logistic)
Multinomial = constructor_of(distributions.Multinomial)
MultivariateNormalDiag = constructor_of(distributions.MultivariateNormalDiag)
MultivariateNormalFullCovariance = constructor_of(distributions.MultivariateNormalFullCovariance)
MultivariateNormalTriL = constructor_of(distributions.MultivariateNormalTriL)
NegativeBinomial = constructor_of(distributions.NegativeBinomial)
Normal = constructor_of(distributions.Normal)
Pareto = constructor_of(distributions.Pareto)
Poisson = constructor_of(distributions.Poisson)
StudentT = constructor_of(distributions.StudentT)
TruncatedNormal = constructor_of(distributions.TruncatedNormal)
Uniform = constructor_of(distributions.Uniform)
Weibull = constructor_of(distributions.Weibull)

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "CollectVariablesInfo", "Deterministic",
    "Dirichlet", "Draws", "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Interceptor",
    "InverseGamma", "Laplace", "LogNormal", "Logistic", "MeanField", "Model", "Multinomial", "MultivariateNormalDiag",
    "MultivariateNormalFullCovariance", "MultivariateNormalTriL", "NegativeBinomial", "Normal", "Pareto", "Poisson",
    "RandomVariable", "StudentT", "TruncatedNormal", "Uniform", "Weibull", "condition", "distributions", "find_map",
    "fit", "interceptable", "interception", "make_log_joint_fn", "sample", "tape",
]  # fmt: skip
__getattr__ = absent(__name__)
