"""Stochastic gradient descent."""

from collections.abc import Iterable
from typing import Any

from ..core.memory import note_write
from ..core.tensor import Tensor


class SGD:
    """parameter -= lr * gradient"""

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-3) -> None:
        self.param_groups: list[dict[str, Any]] = [
            {"params": list(dict.fromkeys(params)), "lr": lr}
        ]

    def zero_grad(self) -> None:
        """Forget the gradients."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter._grad = None

    def step(self) -> None:
        """Move each parameter against its gradient."""
        written = []
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter._grad is not None:
                    parameter._array -= group["lr"] * parameter._grad._array
                    written.append(parameter._array)
        note_write("optimizer.step()", written)
