"""Distributions over classes and counts. Most take either `probs` or their `logits`."""

import math
from typing import Any

import numpy as np

from ..backend import Shape
from ..core.tensor import Tensor
from ..nn.functional import logsigmoid
from ..ops.creation import like, tensor
from ..ops.random import rand, randint
from .base import Distribution, broadcast_all


def _one_of(probs: Any, logits: Any) -> Tensor:
    if (probs is None) == (logits is None):
        raise ValueError("give either probs or logits, and not both")
    return broadcast_all(logits if probs is None else probs)[0]


def _log(probs: Tensor) -> Tensor:
    """The logarithm, kept off 0 and 1 so that it and its gradient are finite."""
    eps = float(np.finfo(probs.dtype).eps)
    return probs.clamp(eps, 1 - eps).log()


def _weighted(weights: Tensor, logs: Tensor) -> Tensor:
    """weights * logs, where 0 * log(0) is 0."""
    return weights * logs.masked_fill((weights == 0) & logs.isinf(), 0)


def _relative(p: Tensor, log_p: Tensor, q: Tensor, log_q: Tensor) -> Tensor:
    """p * log(p / q)"""
    return (_weighted(p, log_p) - _weighted(p, log_q)).masked_fill((q == 0) & (p > 0), math.inf)


class Bernoulli(Distribution):
    """1 with the probability `probs`, which is sigmoid(logits), and otherwise 0."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        given = _one_of(probs, logits)
        super().__init__(given.shape, (), validate_args)
        self.probs = self.mean = given if logits is None else given.sigmoid()
        self.logits = _log(given) - _log(1 - given) if logits is None else given
        self._require((self.probs >= 0) & (self.probs <= 1), "probabilities from 0 to 1")

    @property
    def variance(self) -> Tensor:
        """probs * (1 - probs)"""
        return self.probs * (1 - self.probs)

    def _draw(self, shape: Shape) -> Tensor:
        return (rand(shape, **like(self.probs, {})) < self.probs).to(self.probs.dtype)

    def _mean_log(self, ones: Tensor, zeros: Tensor) -> Tensor:
        return _weighted(ones, logsigmoid(self.logits)) + _weighted(zeros, logsigmoid(-self.logits))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require((value == 0) | (value == 1), "values of 0 or 1")
        return self._mean_log(value, 1.0 - value)

    def entropy(self) -> Tensor:
        return -self._mean_log(self.probs, 1 - self.probs)

    def _divergence(self, q: Any) -> Tensor:
        ones = _relative(self.probs, logsigmoid(self.logits), q.probs, logsigmoid(q.logits))
        no_p, no_q = logsigmoid(-self.logits), logsigmoid(-q.logits)
        return ones + _relative(1 - self.probs, no_p, 1 - q.probs, no_q)


class Categorical(Distribution):
    """A position along the last axis: in proportion to `probs`, or by softmax(logits)."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        given = _one_of(probs, logits)
        if not given.ndim:
            raise ValueError("Categorical needs an axis of classes, and got one number")
        super().__init__(given.shape[:-1], (), validate_args)
        self.probs = given / given.sum(-1, keepdim=True) if logits is None else given.softmax(-1)
        self.logits = _log(self.probs) if logits is None else given.log_softmax(-1)
        self._require(self.probs >= 0, "probabilities of at least 0 that are not all 0")

    def _draw(self, shape: Shape) -> Tensor:
        sums = self.probs.cumsum(-1)  # divided by their last, they end in exactly 1
        return (sums / sums[..., -1:] <= rand((*shape, 1), **like(sums, {}))).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        classes, labels = self.logits.shape[-1], value.long()
        whole = (labels == value) & (labels >= 0) & (labels < classes)
        self._require(whole, f"whole values from 0 to {classes - 1}")
        shape = np.broadcast_shapes(value.shape, self.batch_shape)
        rows = self.logits.expand(*shape, classes)
        return rows.gather(-1, labels.expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -_weighted(self.probs, self.logits).sum(-1)

    def _divergence(self, q: Any) -> Tensor:
        return _relative(self.probs, self.logits, q.probs, q.logits).sum(-1)


class _Counts(Distribution):
    """NumPy draws these on the CPU, so a step that uses one is not compiled."""

    mean: Tensor

    def _from_numpy(self, name: str, size: Shape, *parameters: Any) -> Tensor:
        generator = np.random.default_rng(randint(2**62, (2,), device="cpu").tolist())
        arrays = [x.cpu().numpy() if isinstance(x, Tensor) else x for x in parameters]
        return tensor(getattr(generator, name)(*arrays, size), **like(self.mean, {}))

    def _log_factorial(self, counts: Tensor) -> Tensor:
        self._require((counts >= 0) & (counts == counts.floor()), "counts that it can produce")
        logs = np.vectorize(math.lgamma, [float])(counts.detach().cpu().numpy() + 1.0)
        return tensor(logs, **like(self.mean, {}))


class Binomial(_Counts):
    """How many of `total_count` Bernoulli draws are 1."""

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, validate_args: Any = None
    ) -> None:
        self._trial = Bernoulli(probs, logits, validate_args)
        self.probs, self.total_count = broadcast_all(self._trial.probs, total_count)
        super().__init__(self.probs.shape, (), validate_args)
        self.mean = self.total_count * self.probs
        self.variance = self.total_count * self._trial.variance

    def _draw(self, shape: Shape) -> Tensor:
        return self._from_numpy("binomial", shape, self.total_count.long(), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        zeros, log = self.total_count - value, self._log_factorial
        return log(self.total_count) - log(value) - log(zeros) + self._trial._mean_log(value, zeros)


class Multinomial(_Counts):
    """How often each class comes up in `total_count` Categorical draws."""

    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: Any = None
    ) -> None:
        trial = Categorical(probs, logits, validate_args)
        self.total_count, self.probs, self.logits = total_count, trial.probs, trial.logits
        super().__init__(trial.batch_shape, self.probs.shape[-1:], validate_args)
        self.mean = total_count * self.probs
        self.variance = self.mean * (1 - self.probs)

    def _draw(self, shape: Shape) -> Tensor:
        probs = self.probs.double()  # NumPy wants a sum of 1 to its own precision
        probs = probs / probs.sum(-1, keepdim=True)
        return self._from_numpy("multinomial", shape[:-1], self.total_count, probs)

    def log_prob(self, value: Tensor) -> Tensor:
        terms = _weighted(value, self.logits) - self._log_factorial(value)
        return self._log_factorial(value.sum(-1)) + terms.sum(-1)


class Poisson(_Counts):
    """How many independent events happen, when `rate` are expected."""

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self.rate = self.mean = self.variance = broadcast_all(rate)[0]
        super().__init__(self.rate.shape, (), validate_args)
        self._require(self.rate >= 0, "a rate of at least 0")

    def _draw(self, shape: Shape) -> Tensor:
        return self._from_numpy("poisson", shape, self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        return _weighted(value, self.rate.log()) - self.rate - self._log_factorial(value)
