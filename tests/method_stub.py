"""Writes `core/methods.pyi`, which shows editors the methods that `ops/` hangs on Tensor.

Run `python tests/method_stub.py` after adding a method.
"""

import inspect
from pathlib import Path

import tinygrad_lr as tl
from tinygrad_lr.core import methods
from tinygrad_lr.core.op import Op

PATH = Path(methods.__file__).with_suffix(".pyi")
HEADER = """\
# Written by tests/method_stub.py from what ops/ declares.
# mypy: disable-error-code="misc, override"
import builtins
from collections.abc import Iterator
from typing import Any

from .tensor import Tensor

class Methods:
"""
TYPES = {
    tl.Tensor: "Tensor",
    None: "None",
    tuple[tl.Tensor, ...]: "tuple[Tensor, ...]",
    str: "str",
    **{kind: f"builtins.{kind.__name__}" for kind in (bool, int, float)},
}
RETURNS = {"__iter__": "Iterator[Tensor]"}


def parameter(p):
    stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
    default = "" if p.default is p.empty else " = ..."
    return f"{stars}{p.name}: {TYPES.get(p.annotation, 'Any')}{default}"


def declaration(name, member):
    if isinstance(member, property):
        return f"{name}: {TYPES.get(member.fget.__annotations__['return'], 'Any')}"
    signature = inspect.signature(member)
    parameters = ["self", *map(parameter, list(signature.parameters.values())[1:])]
    is_op = isinstance(getattr(member, "__wrapped__", None), Op)
    if is_op or "<locals>" in member.__qualname__:
        returns = "Tensor"
    else:
        returns = TYPES.get(signature.return_annotation, "Any")
    return f"def {name}({', '.join(parameters)}) -> {RETURNS.get(name, returns)}: ..."


def stub():
    members = {k: x for k, x in vars(methods.Methods).items() if callable(x) or type(x) is property}
    return HEADER + "".join(f"    {declaration(name, members[name])}\n" for name in sorted(members))


if __name__ == "__main__":
    PATH.write_text(stub())
