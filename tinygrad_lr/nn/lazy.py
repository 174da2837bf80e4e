"""Layers that leave out their first argument, the size of the input, and learn it when called.

Until then a lazy layer is the ordinary one for no inputs. Its parameters stay the same objects, so
an optimizer can be made first.
"""

import warnings
from collections.abc import Mapping
from typing import Any, NoReturn

from ..autograd.watchers import unwatched
from ..core.tensor import Tensor
from ..views.links import set_data
from .convolution import Conv1d, Conv2d, ConvTranspose2d
from .layers import Linear
from .module import Module
from .normalization import BatchNorm1d, BatchNorm2d
from .parameter import Parameter

TOO_EARLY = "a lazy layer has no weights until it has seen an input: call the model once first"


class UninitializedParameter(Parameter):
    """A parameter of a lazy layer that has not been called yet."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise, as there is nothing to count or to overwrite."""
        raise RuntimeError(TOO_EARLY)

    def _data(self) -> Tensor:
        """Programs that PyTorch runs write to this, although it is lost there too."""
        warnings.warn(f"a write to .data will be lost, as {TOO_EARLY}", stacklevel=2)
        return self.detach()

    copy_ = fill_ = zero_ = numel = _refuse
    data = property(_data, set_data)

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


class _Lazy(Module):
    _becomes: Any  # the ordinary layer
    _size: str  # the name of its first argument
    _axis: int  # where an input has that size

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._becomes.__init__(self, 0, *args, **kwargs)
        self._arguments = args, kwargs
        for parameter in self.parameters():
            parameter.__class__ = UninitializedParameter

    def forward(self, input: Tensor) -> Tensor:
        forward = self._becomes.forward
        self._grow(input.size(self._axis))
        return forward(self, input)

    def _make_room(self, state: Mapping[str, Any], prefix: str) -> None:
        saved = state.get(f"{prefix}weight", state.get(f"{prefix}running_mean"))
        shape: Any = getattr(saved, "shape", ())
        if len(shape) > 1 and not isinstance(self, ConvTranspose2d):
            self._grow(shape[1] * getattr(self, "groups", 1))
        elif shape:
            self._grow(shape[0])

    @unwatched()  # or `checkpoint` and `explain` would undo the starting weights
    def _grow(self, size: int) -> None:
        if "_arguments" not in vars(self) or not size:
            return
        args, kwargs = self._arguments
        for name, new in self._becomes(size, *args, **kwargs)._tensors():
            old = getattr(self, name)
            if isinstance(old, UninitializedParameter):
                old.__class__ = Parameter  # type: ignore[assignment]
            elif isinstance(old, Parameter):  # the user's own, in its place
                continue
            old.data = new.detach().to(old)
        setattr(self, self._size, size)
        del self._arguments
        if type(self).__module__ == __name__:  # a subclass keeps its own methods
            self.__class__ = self._becomes


class LazyLinear(_Lazy, Linear):
    """`Linear` without `in_features`."""

    _becomes, _size, _axis = Linear, "in_features", -1


class LazyConv1d(_Lazy, Conv1d):
    """`Conv1d` without `in_channels`."""

    _becomes, _size, _axis = Conv1d, "in_channels", -2


class LazyConv2d(_Lazy, Conv2d):
    """`Conv2d` without `in_channels`."""

    _becomes, _size, _axis = Conv2d, "in_channels", -3


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""

    _becomes, _size, _axis = ConvTranspose2d, "in_channels", -3


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""

    _becomes, _size, _axis = BatchNorm1d, "num_features", 1


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""

    _becomes, _size, _axis = BatchNorm2d, "num_features", 1
