"""The tensors that a model trains."""

from ..core.tensor import Tensor
from ..views.links import pin


class Parameter(Tensor):
    """A tensor that a Module trains. It shares the memory of `data`."""

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter takes a Tensor, not {type(data).__name__}: use tl.tensor")
        self._array, self._node, self._grad, self._alias = data.detach()._array, None, None, None
        pin(self)
        self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
