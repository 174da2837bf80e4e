"""The plainest layers. A layer holds settings and parameters; its formula is in `functional`."""

from typing import Any, Unpack

from ..core.errors import ShapeError
from ..core.op import apply
from ..core.tensor import Tensor
from ..ops.creation import Options, zeros
from . import functional as F
from . import init
from .module import Module, Parameter


class Weighted(Module):
    """A layer with a weight of `shape`, and perhaps a bias for each of its outputs."""

    def __init__(self, shape: tuple[int, ...], outputs: int, bias: bool, options: Options) -> None:
        self.weight = Parameter(zeros(shape, **options))
        self.bias = Parameter(zeros(outputs, **options)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw from ±1 / sqrt(the number of inputs to one output)."""
        bound = max(init.fans(self.weight)[0], 1) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Weighted):
    """input @ weight.T + bias"""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        options: Options = {"device": device, "dtype": dtype}
        super().__init__((out_features, in_features), out_features, bias, options)

    def forward(self, input: Tensor) -> Tensor:
        try:
            return apply(F.linear, (input, self.weight, self.bias))
        except ShapeError:
            if input.shape[-1:] == self.weight.shape[1:]:
                raise
            raise ShapeError(
                f"Linear(in_features={self.in_features}) takes (..., {self.in_features}), not "
                f"shape {input.shape}: set in_features to the size of the last axis, or flatten "
                "or transpose the input so that the features come last"
            ) from None


class Embedding(Module):
    """A table with a trained row for each integer. Row `padding_idx` stays at zero."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight = Parameter(zeros(num_embeddings, embedding_dim, **options))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class Dropout(Module):
    """In training, zero each element with probability `p` and scale the rest by 1 / (1 - p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = F.basic.probability("dropout's p", p), inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    """`Dropout` of whole channels, from (batch, channels, ...)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class CosineSimilarity(Module):
    """The cosine of the angle between vectors that lie along `dim`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class Flatten(Module):
    """Merge axes: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Split the axis `dim` into several."""

    def __init__(self, dim: int, unflattened_size: tuple[int, ...]) -> None:
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class Identity(Module):
    """The input itself. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input
