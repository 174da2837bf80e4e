"""A Module is a function with parameters. It finds them by looking through its attributes."""

from collections.abc import Iterator
from typing import Any

from ..core.tensor import Tensor
from ..ops.views import pin


class Parameter(Tensor):
    """A tensor that a Module trains. It shares the memory of `data`."""

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        pin(data)
        self._array, self._node, self._grad, self._alias = data._array, None, None, None
        pin(self)
        self.requires_grad_(requires_grad)


class Module:
    """Subclass this, keep layers and parameters in attributes, and write `forward`."""

    training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module and all below it, with dotted names."""
        yield prefix, self
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield from value.named_modules(f"{prefix}.{name}".lstrip("."))

    def modules(self) -> Iterator["Module"]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Every parameter, with its dotted name."""
        for prefix, module in self.named_modules():
            for name, value in vars(module).items():
                if isinstance(value, Parameter):
                    yield f"{prefix}.{name}".lstrip("."), value

    def parameters(self) -> Iterator[Parameter]:
        """Every parameter."""
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters by name."""
        return {name: p if keep_vars else p.detach() for name, p in self.named_parameters()}
