"""PyTorch's names for mixed precision. Here all ops keep their dtype, so nothing needs scaling."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .core.tensor import Tensor


@contextlib.contextmanager
def autocast(device_type: Any = None, dtype: Any = None, enabled: bool = True) -> Iterator[None]:
    """PyTorch may round to `dtype` inside this block, for speed. Here no precision is given up."""
    yield


class GradScaler:
    """Scales the loss by 1, as PyTorch's does when it is disabled."""

    def __init__(self, device: str = "cuda", *, enabled: bool = True) -> None:
        pass

    def scale(self, outputs: Tensor) -> Tensor:
        """The loss as it is."""
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        """The gradients have their true size already."""

    def step(self, optimizer: Any) -> Any:
        """`optimizer.step()`"""
        return optimizer.step()

    def update(self) -> None:
        """The scale stays 1."""
