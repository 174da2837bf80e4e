"""Calling a module with other parameters, so that it is a pure function of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..backend.trees import leaves, tree_map
from ..core.tensor import Tensor
from ..nn import Module

Named = Mapping[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Named | Sequence[Named],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """`module(*args, **kwargs)` with the named parameters and buffers replaced for this call."""
    dicts = parameter_and_buffer_dicts
    dicts = [dicts] if isinstance(dicts, Mapping) else dicts
    given = {name: value for named in dicts for name, value in named.items()}
    current = module.state_dict(keep_vars=True)
    if unknown := [name for name in given if name not in current]:
        raise KeyError(f"the module has no {unknown}: its tensors are {list(current)}")
    new = {id(current[name]): value for name, value in given.items()}  # by id, to keep ties

    def swapped(value: Any) -> Any:
        return new.get(id(value), value)

    undo = []
    try:
        for part in module.modules():
            for name, value in list(vars(part).items()):
                if any(id(leaf) in new for leaf in leaves(value)):
                    undo.append((part, name, value))
                    vars(part)[name] = tree_map(swapped, value)
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for part, name, value in undo:
            vars(part)[name] = value
