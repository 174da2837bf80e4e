"""Probability distributions, whose parameters can be trained."""

import sys

from ..pytorch import answer_for
from .base import Distribution, kl_divergence
from .continuous import MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Binomial, Categorical, Multinomial, Poisson

answer_for(sys.modules[__name__])
