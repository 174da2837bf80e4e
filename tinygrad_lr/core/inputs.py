"""Arguments that are not yet what an op takes: by keyword, not tensors, or of mixed kinds."""

import inspect
from typing import Any

import numpy as np

from .. import backend
from ..backend import dtypes
from .tensor import Tensor, wrap

NEED_CONVERTING = (np.ndarray, np.generic, list, complex, backend.Wrapper)


def parameters_of(forward: Any) -> tuple[list[str], tuple[Any, ...], int | None]:
    """The names of a function's parameters, their defaults, and where its `*inputs` start."""
    found = inspect.signature(forward).parameters
    starts = [i for i, x in enumerate(found.values()) if x.kind == x.VAR_POSITIONAL]
    return list(found), tuple(x.default for x in found.values()), min(starts, default=None)


def bind(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Every argument of a call by position, with defaults filled in."""
    given, rest = [f"{len(args)} by position", *kwargs], dict(kwargs)
    args += tuple(map(rest.pop, op.parameters[len(args) :], op.defaults[len(args) :]))
    if rest or len(args) > len(op.parameters) or id(inspect.Parameter.empty) in map(id, args):
        raise TypeError(f"{op.name} takes ({', '.join(op.parameters)}), but got {', '.join(given)}")
    return args


def reconcile(op: Any, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Any]]:
    """`prepare` in general. Only the inputs that have a rule are cast to one dtype."""
    device = backend.meeting_place(op.name, [x._array for x in args if isinstance(x, Tensor)])
    args = tuple([_converted(op, position, arg, device) for position, arg in enumerate(args)])
    arrays = [x._array if isinstance(x, Tensor) else x for x in args]
    later = range(len(op.parameters), len(args)) if op.variadic in op.rules else ()
    dtypes.promote(arrays, [*op.rules, *later], op.integers, device)
    return args, arrays


def _converted(op: Any, position: int, arg: Any, device: backend.Device) -> Any:
    if isinstance(arg, Tensor):
        return arg if arg.device == device else backend.transfer(arg, device)
    if isinstance(arg, list) and position in op.rules:
        raise TypeError(f"{op.name} takes tensors, not a list: wrap it in tl.tensor(...)")
    value = dtypes.as_operand(arg, device)  # a copy, which a later write to `arg` cannot reach
    return wrap(value) if backend.is_array(value) else value
