"""What happens when a body is not plain NumPy, is called oddly, or fails."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import backend
from ..backend import Array, Wrapper
from .errors import describe_site
from .graph import Node, call_site
from .memory import owner
from .tensor import Tensor, wrap

if TYPE_CHECKING:
    from .op import Body, Op, Rule


class ShapeError(RuntimeError, ValueError):
    """Inputs that an op cannot combine. PyTorch raises the first base, and NumPy the second."""


def positional(forward: Body, signature: inspect.Signature) -> tuple[Body, Any, int | None]:
    """The forward with positional parameters only, their defaults, and where `*inputs` starts."""
    parameters = list(signature.parameters.values())
    kinds = [parameter.kind for parameter in parameters]
    named = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    defaults = tuple(parameter.default for parameter in parameters)
    variadic = inspect.Parameter.VAR_POSITIONAL
    if inspect.Parameter.VAR_KEYWORD in kinds or variadic in kinds[:-1]:
        raise TypeError(f"{forward.__name__}: an op takes no **options, and nothing after *inputs")

    def by_position(*values: Any) -> Array:
        return forward(*values[: -len(named)], **dict(zip(named, values[-len(named) :])))

    start = len(kinds) - 1 if variadic in kinds else None
    return (by_position if named else forward), defaults, start


def bind(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Every argument of a call by position, with defaults filled in."""
    rest = dict(kwargs)
    missing = zip(op.parameters[len(args) :], op.defaults[len(args) :])
    values = args + tuple(rest.pop(name, default) for name, default in missing)
    if (
        rest
        or len(values) != len(op.parameters)
        or any(v is inspect.Parameter.empty for v in values)
    ):
        given = [f"{len(args)} by position", *kwargs]
        raise TypeError(f"{op.name} takes ({', '.join(op.parameters)}), but got {', '.join(given)}")
    return values


def own_array(op: Op, out: Any, values: list[Any]) -> Array:
    """The result of a user's forward, as an array that shares no memory with an input."""
    if isinstance(out, (int, float)) and not isinstance(out, np.generic):
        arrays = [value for value in values if hasattr(value, "dtype")]
        return backend.full(arrays[0], (), out, np.result_type(arrays[0].dtype, out))
    if isinstance(out, Tensor) or not hasattr(out, "dtype"):
        raise TypeError(f"the forward of {op.name} must return one array, not {type(out).__name__}")
    return backend.copy(out) if owner(out) in map(owner, values) else out


def missing_rule(op: Op, position: int) -> Body:
    """A stand-in that raises if backward ever needs the rule."""
    name = op.parameters[min(position, len(op.parameters) - 1)]

    def rule(grad: Array) -> Array:
        raise NotImplementedError(
            f"{op.name} has no rule for {name!r}, which requires grad: "
            f"declare one with @{op.name}.derivative({name!r}), or detach() that input"
        )

    return rule


def _is_special(value: Any) -> bool:
    return isinstance(value, Wrapper) or (
        hasattr(value, "shape") and backend.device_of(value) != "cpu"
    )


def on_one_device(op: Op, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """None if the tensors share a device. As in PyTorch, a 0-d one on the CPU may join the GPU."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if len({x.device for x in tensors}) < 2:
        return None
    backend.same_device(op.name, *[x for x in tensors if x.shape or x.device == "cuda"])
    return tuple(arg.to("cuda") if isinstance(arg, Tensor) else arg for arg in args)


def retry_forward(op: Op, values: list[Any], error: Exception) -> Array:
    """Run a forward that failed as foreign code, or raise an error that says why it failed."""
    arrays = [value for value in values if hasattr(value, "shape")]
    if not (op.built_in or isinstance(error, MemoryError)) and any(map(_is_special, values)):
        return backend.opaque(op.forward, *values)
    shapes = " and ".join(str(array.shape) for array in arrays)
    if type(error) is ValueError and op.built_in:
        advice = op.hints.get("expects") or str(error).strip()
        if "broadcast" in str(error) and "expects" not in op.hints:
            advice = "from the last axis back, sizes must be equal or 1 to broadcast"
        raise ShapeError(f"{op.name} cannot take shapes {shapes}: {advice}") from None
    error.add_note(f"in the forward of {op.name}, on shapes {shapes}")
    raise error


def retry_rule(node: Node, rule: Rule, grad: Array, saved: Any, error: Exception) -> Array:
    """Run a rule that failed as foreign code, or raise with the line of its op."""
    assert node.op is not None
    where = f"the rule for {rule.input!r} of {node.op.name} at {describe_site(node.site)}"
    if node.op.built_in or isinstance(error, (NotImplementedError, MemoryError)):
        error.add_note(f"in {where}")
        raise error

    @functools.wraps(rule.function)
    def checked(*values: Any) -> Array:
        result = rule.function(*values)
        if not hasattr(result, "shape"):
            raise TypeError(f"{where} must return an array, not {type(result).__name__}")
        return result

    values = [grad, *saved]
    try:
        out = backend.opaque(checked, *[v._array if isinstance(v, Tensor) else v for v in values])
    except Exception as again:
        again.add_note(f"in {where}")
        raise again from None
    return first_order_only(node.op, where, out, values) if isinstance(grad, Tensor) else out


def first_order_only(op: Op, where: str, out: Array, inputs: list[Any]) -> Tensor:
    """A gradient that foreign code computed. Differentiating it again raises."""
    from .op import Rule

    def refuse(grad: Array) -> Array:
        raise NotImplementedError(
            f"{where} calls code outside the NumPy subset, so it gives first derivatives only. "
            "Write it with np.* functions to get higher orders and forward mode."
        )

    edges = [
        (t._node, Rule(op, 0, refuse), ()) for t in inputs if isinstance(t, Tensor) and t._node
    ]
    return wrap(out, Node(out, op, edges, call_site()) if edges else None)
