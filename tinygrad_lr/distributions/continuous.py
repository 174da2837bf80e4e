"""Distributions over real numbers, and over vectors of them."""

import math
from typing import Any

import numpy as np

from ..backend import Shape
from ..core.tensor import Tensor
from ..ops.creation import like
from ..ops.linalg import cholesky, inv
from ..ops.random import rand, randn
from .base import Distribution, broadcast_all

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    has_rsample = True

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        self.mean = self.loc
        super().__init__(self.loc.shape, (), validate_args)
        self._require((self.scale > 0) & ~self.loc.isnan(), "scale > 0")

    @property
    def variance(self) -> Tensor:
        """scale ** 2"""
        return self.scale.square()

    def _draw(self, shape: Shape) -> Tensor:
        return self.loc + self.scale * randn(shape, **like(self.loc, {}))

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * ((value - self.loc) / self.scale).square() - self.scale.log() - LOG_SQRT_2PI

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below `value`."""
        return 0.5 + 0.5 * ((value - self.loc) / (self.scale * math.sqrt(2))).erf()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_SQRT_2PI)

    def _divergence(self, q: Any) -> Tensor:
        ratio, distance = self.scale / q.scale, (self.loc - q.loc) / q.scale
        return 0.5 * (ratio.square() + distance.square() - 1) - ratio.log()


class Uniform(Distribution):
    """Equally likely anywhere from `low` up to but not including `high`."""

    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require(self.low < self.high, "low < high")

    @property
    def mean(self) -> Tensor:
        """(low + high) / 2"""
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        """(high - low) ** 2 / 12"""
        return (self.high - self.low).square() / 12

    def _draw(self, shape: Shape) -> Tensor:
        return self.low + (self.high - self.low) * rand(shape, **like(self.low, {}))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require((self.low <= value) & (value <= self.high), "values from low to high")
        inside = (self.low <= value) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below `value`."""
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def _divergence(self, q: Any) -> Tensor:
        sticks_out = (self.low < q.low) | (self.high > q.high)
        return (q.entropy() - self.entropy()).masked_fill(sticks_out, math.inf)


class MultivariateNormal(Distribution):
    """loc + scale_tril @ standard normal noise, whose covariance is scale_tril @ scale_tril.mT.

    Give one of the three matrices. The precision is the inverse of the covariance.
    """

    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1 or not loc.ndim or given[0].shape[-2:] != loc.shape[-1:] * 2:
            shapes = f"{loc.shape} and {[x.shape for x in given]}"
            raise ValueError(f"expected a loc of (..., n) and one matrix (..., n, n), not {shapes}")
        matrix = given[0]
        batch_shape = np.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if scale_tril is None:
            self._require(matrix.isclose(matrix.mT, atol=1e-6), "a symmetric matrix")
            matrix = cholesky(matrix if precision_matrix is None else inv(matrix))
        else:
            self._require(matrix == matrix.tril(), "a lower triangular scale_tril")
            self._require(matrix.diagonal(0, -2, -1) > 0, "a positive diagonal in scale_tril")
        self._tril = matrix.tril()  # not expanded, so that a shared matrix is inverted once
        self.loc = self.mean = broadcast_all(loc)[0].expand(*batch_shape, -1)
        self.scale_tril = self._tril.expand(*batch_shape, -1, -1)

    @property
    def covariance_matrix(self) -> Tensor:
        """scale_tril @ scale_tril.mT"""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def variance(self) -> Tensor:
        """The diagonal of the covariance."""
        return self.scale_tril.square().sum(-1)

    def _draw(self, shape: Shape) -> Tensor:
        return self.loc + _times(self._tril, randn(shape, **like(self.loc, {})))

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape[-1:] != self.event_shape:
            raise ValueError(f"expected values that end in {self.event_shape}, not {value.shape}")
        noise = _times(inv(self._tril), value - self.loc)
        return 0.5 * (self.event_shape[0] - noise.square().sum(-1)) - self.entropy()

    def entropy(self) -> Tensor:
        return (self.scale_tril.diagonal(0, -2, -1).log() + (0.5 + LOG_SQRT_2PI)).sum(-1)

    def _divergence(self, q: Any) -> Tensor:
        spread = (inv(q._tril) @ self._tril).square().sum((-2, -1))
        return 0.5 * spread - q.log_prob(self.loc) - self.entropy()


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrices.mT).squeeze(-2)
