"""Probability distributions, whose parameters can be trained."""

from .base import Distribution, kl_divergence
from .continuous import MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Binomial, Categorical, Multinomial, Poisson
