"""Arguments that are not yet what an op takes: by keyword, not tensors, or of mixed kinds."""

import inspect
from typing import Any

from .. import backend
from ..backend import dtypes
from .tensor import Tensor, wrap

PLAIN = {int, float, bool, tuple, str, type(None)}  # the usual options, which stay as they are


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


def reconcile(op: Any, args: tuple[Any, ...], arrays: list[Any]) -> tuple[Any, ...]:
    """Bring `arrays` to one device, and those with a rule to one dtype. Returns `args`, moved."""
    device, moved = backend.meeting_place(op.name, args), list(args)
    for position, arg in enumerate(args):
        if isinstance(arg, list) and position in op.rules:
            raise TypeError(f"{op.name} takes tensors, not a list: wrap it in tl.tensor(...)")
        if not isinstance(arg, Tensor):  # an array is copied, so that no later write reaches it
            arrays[position] = arg = dtypes.as_operand(arg, device)
            moved[position] = wrap(arg) if backend.is_array(arg) else arg
        elif device != "cpu" and arg.device != device:
            moved[position] = backend.transfer(arg, device)
            arrays[position] = moved[position]._array
    later = range(len(op.parameters), len(args)) if op.variadic in op.rules else ()
    dtypes.promote(arrays, [*op.rules, *later], op.integers, device)
    return tuple(moved)
