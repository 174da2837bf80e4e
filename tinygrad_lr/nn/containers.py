"""Modules that hold modules or parameters, as attributes that are named by position or key."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from ..core.tensor import Tensor
from .module import Module, Parameter


class _Container(Module):
    _holds: type = Module

    def _held(self) -> dict[str, Any]:
        return {name: x for name, x in self.__dict__.items() if isinstance(x, self._holds)}

    def _register(self, name: str, value: Any, kind: type) -> None:
        if kind is Module and not isinstance(value, Module):
            raise TypeError(
                f"{type(self).__name__} holds modules, such as nn.ReLU() or nn.Identity(), and "
                f"got {value!r}. To pass a list to Sequential, write Sequential(*layers)."
            )
        super()._register(name, value, kind)

    def _put(self, name: str, item: Any) -> None:
        plain = self._holds is Parameter and type(item) is Tensor
        self._register(name, Parameter(item) if plain else item, self._holds)

    def __len__(self) -> int:
        return len(self._held())


class _Row(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._held().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(dict(list(self._held().items())[index]))
        return list(self)[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._held())[index], item)

    def _part(self, named: dict[str, Any]) -> Module:
        return (ModuleList if self._holds is Module else ParameterList)(named.values())

    def append(self, module: Any) -> Self:
        """Add one at the end."""
        position = len(self)
        while hasattr(self, str(position)):  # a slice keeps its names, so this one may be taken
            position += 1
        self._put(str(position), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add several at the end."""
        for module in modules:
            self.append(module)
        return self

    __iadd__ = extend


class ModuleList(_Row):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class ParameterList(_Row):
    """A list of parameters. A plain tensor is made one."""

    _holds = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(values or ())


class Sequential(_Row):
    """Modules applied one after another. To name them, pass one dict."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], dict)
        for name, module in modules[0].items() if named else enumerate(modules):
            self.add_module(str(name), module)

    def _part(self, named: dict[str, Any]) -> Module:
        return Sequential(named)

    def forward(self, input: Any) -> Any:
        for module in self.__dict__.values():
            if isinstance(module, Module):
                input = module(input)
        return input


class DataParallel(Module):
    """`module`, with the keys that PyTorch's wrapper gives it. It runs on one device."""

    def __init__(self, module: Module, device_ids: Any = None) -> None:
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class _Table(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._held()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __iter__(self) -> Iterator[str]:
        return iter(self._held())

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._held().keys()

    def values(self) -> ValuesView[Any]:
        """What it holds."""
        return self._held().values()

    def items(self) -> ItemsView[str, Any]:
        """The (name, value) pairs."""
        return self._held().items()

    def update(self, modules: Mapping[str, Any]) -> None:
        """Add or replace several."""
        for key, item in dict(modules).items():
            self[key] = item


class ModuleDict(_Table):
    """A dict of modules, which are also its attributes."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        self.update(modules or {})


class ParameterDict(_Table):
    """A dict of parameters, which are also its attributes. A plain tensor is made one."""

    _holds = Parameter

    def __init__(self, parameters: Mapping[str, Tensor] | None = None) -> None:
        self.update(parameters or {})
