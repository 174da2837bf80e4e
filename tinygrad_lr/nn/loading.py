"""Copying a state dict into a model, completely or not at all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core.tensor import Tensor
from ..ops.creation import tensor
from ..ops.grad_modes import no_grad
from .staleness import check_fresh, is_lent


class IncompatibleKeys(NamedTuple):
    """The names that only the model has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(targets: dict[str, Tensor], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Check everything, and only then overwrite each target with the value of its name."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"expected a dict, not a {type(given).__name__}: pass model.state_dict() or "
            "tl.load(path)"
        )
    shared = [name for name in targets if name in given]
    filled = {targets[name] for name in shared}  # a tied weight needs only one of its names
    keys = IncompatibleKeys(
        [name for name, target in targets.items() if target not in filled],
        [name for name in given if name not in targets],
    )
    labels = ("missing keys", "unexpected keys")
    faults = [f"{label}: {names}" for label, names in zip(labels, keys) if names and strict]
    for name in shared:
        check_fresh(name, given[name])
        if not hasattr(given[name], "shape"):
            faults.append(f"{name} is a {type(given[name]).__name__}, not a tensor")
        elif (shape := tuple(given[name].shape)) != targets[name].shape:
            faults.append(f"size mismatch: {name} is {shape}, the model's {targets[name].shape}")
    if faults:
        raise RuntimeError("\n  ".join(["the state dict does not fit this model:", *faults]))
    new = [name for name in shared if not is_lent(given[name], targets[name])]
    with no_grad():
        _overwrite([(targets[name], _copy(given[name], targets[name])) for name in new])
    return keys


def _copy(value: Any, like: Tensor) -> Tensor:
    """A copy, since the value may share memory with a tensor that is overwritten before it."""
    value = value.detach() if hasattr(value, "detach") else value
    return tensor(value, dtype=like.dtype, device=like.device)


def _overwrite(pairs: list[tuple[Tensor, Tensor]]) -> None:
    undo = []
    try:
        for target, value in pairs:
            old = target.clone()
            target.copy_(value)
            undo.append((target, old))
    except BaseException:
        for target, old in reversed(undo):
            target.copy_(old)
        raise
