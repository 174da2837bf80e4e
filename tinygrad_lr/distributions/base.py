"""What all distributions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Shape, Wrapper, check_range
from ..core.tensor import Tensor
from ..ops.creation import get_default_dtype, tensor
from ..ops.grad_modes import no_grad


class Distribution:
    """A batch of distributions, one for each element of `batch_shape`.

    One outcome has `event_shape`. `validate_args=False` skips the checks of parameters and values.
    """

    has_rsample = False

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        self._validates = validate_args is not False

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, outside the graph."""
        with no_grad():
            return self._draw((*sample_shape, *self.batch_shape, *self.event_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """`sample`, as a function of the parameters and of noise, so that it has a gradient."""
        if not self.has_rsample:
            raise NotImplementedError(
                f"a draw from {type(self).__name__} has no gradient: use sample() and log_prob()"
            )
        return self._draw((*sample_shape, *self.batch_shape, *self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the probability of `value`, or of the density there."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The mean of -log_prob over all outcomes."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    @property
    def stddev(self: Any) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def _draw(self, shape: Shape) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} cannot be sampled")

    def _divergence(self, q: Any) -> Tensor:
        raise NotImplementedError(f"there is no kl_divergence for {type(self).__name__}")

    def _require(self, holds: Tensor, what: str) -> None:
        message = f"{type(self).__name__} needs {what}, and no NaN"
        if self._validates and isinstance(holds._array, Wrapper):  # vmap and the jit cannot branch
            check_range((~holds).sum()._array, 0, 1, f"{message}. Count of others:")
        elif self._validates and not holds._array.all():
            raise ValueError(message)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape}, event_shape={self.event_shape}"
        return f"{type(self).__name__}({shapes})"


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of log p(x) - log q(x) over draws x from p, for two distributions of one kind."""
    if not (isinstance(p, type(q)) or isinstance(q, type(p))):
        kinds = f"{type(p).__name__} and {type(q).__name__}"
        raise NotImplementedError(f"kl_divergence needs two distributions of one kind, not {kinds}")
    return p._divergence(q)


def broadcast_all(*values: Any) -> list[Tensor]:
    """Numbers and tensors, as float tensors of one shape."""
    like = next((x for x in values if isinstance(x, Tensor)), None)
    device = None if like is None else like.device
    dtype = like.dtype if like is not None and like.is_floating_point() else get_default_dtype()
    tensors = [
        x if isinstance(x, Tensor) else tensor(x, dtype=dtype, device=device) for x in values
    ]
    tensors = [x if x.is_floating_point() else x.to(dtype) for x in tensors]
    shape = np.broadcast_shapes(*[x.shape for x in tensors])
    return [x if x.shape == shape else x.expand(shape) for x in tensors]
