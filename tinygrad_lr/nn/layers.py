"""Layers."""

from typing import Any

from ..core.tensor import Tensor
from ..ops.creation import zeros
from . import functional as F
from .module import Module, Parameter


class Linear(Module):
    """input @ weight.T + bias"""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        bound = in_features**-0.5
        self.weight = Parameter(zeros(out_features, in_features).uniform_(-bound, bound))
        self.bias = Parameter(zeros(out_features).uniform_(-bound, bound)) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class ReLU(Module):
    """max(input, 0)"""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input)


class MSELoss(Module):
    """mean((input - target) ** 2)"""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target)


class Sequential(Module):
    """Modules applied one after another."""

    def __init__(self, *modules: Module) -> None:
        vars(self).update({str(i): module for i, module in enumerate(modules)})

    def forward(self, input: Any) -> Any:
        for module in vars(self).values():
            input = module(input)
        return input
