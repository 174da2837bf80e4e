"""Modules that hold other modules. Each is kept as an attribute, named by its position or key."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from .module import Module


class _Container(Module):
    def _held(self) -> dict[str, Module]:
        return {name: x for name, x in self.__dict__.items() if isinstance(x, Module)}

    def add_module(self, name: str, module: Module | None) -> None:
        """Add or replace the module of this name."""
        if not isinstance(module, Module):
            raise TypeError(
                f"{type(self).__name__} holds modules, such as nn.ReLU() or nn.Identity(), and "
                f"got {module!r}. To pass a list to Sequential, write Sequential(*layers)."
            )
        super().add_module(name, module)

    def __len__(self) -> int:
        return len(self._held())


class _Row(_Container):
    def __iter__(self) -> Iterator[Module]:
        return iter(self._held().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(list(self._held().items())[index])
        return list(self)[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(list(self._held())[index], module)

    def _part(self, named: list[tuple[str, Module]]) -> Module:
        return ModuleList(module for _, module in named)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        position = len(self)
        while hasattr(self, str(position)):  # a slice keeps its names, so this one may be taken
            position += 1
        self.add_module(str(position), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in modules:
            self.append(module)
        return self

    __iadd__ = extend


class ModuleList(_Row):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class Sequential(_Row):
    """Modules applied one after another. To name them, pass one dict."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], dict)
        for name, module in modules[0].items() if named else enumerate(modules):
            self.add_module(str(name), module)

    def _part(self, named: list[tuple[str, Module]]) -> Module:
        return Sequential(dict(named))

    def forward(self, input: Any) -> Any:
        for module in self.__dict__.values():
            if isinstance(module, Module):
                input = module(input)
        return input


class ModuleDict(_Container):
    """A dict of modules, which are also its attributes."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        self.update(modules or {})

    def __getitem__(self, key: str) -> Any:
        return self._held()[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __iter__(self) -> Iterator[str]:
        return iter(self._held())

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._held().keys()

    def values(self) -> ValuesView[Module]:
        """The modules."""
        return self._held().values()

    def items(self) -> ItemsView[str, Module]:
        """The (name, module) pairs."""
        return self._held().items()

    def update(self, modules: Mapping[str, Module]) -> None:
        """Add or replace modules."""
        for key, module in dict(modules).items():
            self[key] = module
