"""The engine's checks and messages, kept here so that its loops stay short."""

import warnings
from typing import Any, NoReturn

from .sites import describe_site


class ShapeError(RuntimeError, ValueError):
    """Inputs that an op cannot combine. PyTorch raises the first base, and NumPy the second."""


def raise_from_forward(op: Any, arrays: list[Any], error: Exception) -> NoReturn:
    shapes = " and ".join(str(x.shape) for x in arrays if hasattr(x, "shape"))
    if type(error) is ValueError and op.built_in:
        broadcast = "from the last axis back, sizes must be equal or 1 to broadcast"
        advice = op.hints.get("expects", broadcast if "broadcast" in str(error) else error)
        raise ShapeError(f"{op.name} cannot take shapes {shapes}: {advice}".strip()) from None
    error.add_note(f"in the forward of {op.name}, on shapes {shapes}")
    raise error


def misfit(shape: tuple[int, ...], node: Any, edge: Any) -> RuntimeError:
    parent, rule, _ = edge
    guess = ": it looks transposed" if sorted(shape) == sorted(parent.shape) else ""
    problem = f"returned shape {shape}, but that input has shape {parent.shape}"
    return RuntimeError(f"the rule for {rule.input!r} of {node} {problem}{guess}")


def graph_was_freed(node: Any) -> RuntimeError:
    return RuntimeError(
        f"backward is going through {node} at {describe_site(node.site)} a second time, but the "
        "first pass freed its saved values. Compute the loss again, detach() what carries over "
        "from the last step, or pass retain_graph=True to the first backward()."
    )


def needs_grad(action: str) -> RuntimeError:
    return RuntimeError(
        f"{action}() needs a tensor that requires grad, and this one does not. Make an input with "
        "requires_grad=True, and check the way from there for no_grad(), detach(), item() or an "
        "op such as argmax."
    )


def check_scalar(output: Any) -> None:
    if output._array.size != 1:
        raise RuntimeError(
            f"backward needs a scalar, but this tensor has shape {output.shape}: reduce it with "
            ".sum() or .mean(), or pass a gradient of that shape"
        )


def check_gradient(what: str, gradient: Any, tensor: Any, *features: str) -> None:
    if not hasattr(gradient, "_node"):
        raise TypeError(f"{what} must be a Tensor, not {type(gradient).__name__}")
    for name in features:
        if (given := getattr(gradient, name)) != (expected := getattr(tensor, name)):
            fix = "reshape it" if name == "shape" else "convert it with .to(tensor)"
            raise RuntimeError(f"{what} has {name} {given}, but its tensor has {expected}: {fix}")


def check_can_switch(tensor: Any) -> None:
    if tensor._node is not None and tensor._node.op is not None:
        raise RuntimeError("only a leaf can stop requiring grad: use detach() on a result")
    if tensor.dtype.kind != "f":
        raise RuntimeError(
            f"only floating point tensors can require grad, and this one is {tensor.dtype}: "
            "write 1.0 for 1, or pass dtype=tl.float32"
        )


def warn_of_no_grad(node: Any) -> None:
    warnings.warn(
        f".grad is None because this tensor is not a leaf: it is the result of {node}, and "
        "backward() only fills .grad on leaves. Call retain_grad() on it before backward(), or "
        "call requires_grad_() after the arithmetic, not before.",
        stacklevel=3,
    )
