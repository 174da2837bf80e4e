"""The engine's checks and messages, kept here so that its loops stay short."""

import functools
import linecache
from typing import Any

from ..backend import Shape
from .graph import Edge, Node, Site, locate
from .tensor import Tensor


def describe_site(site: Site | None) -> str:
    """A site as "file:line (`source`)"."""
    if site is None:
        return "an unknown line"
    filename, line = locate(site)
    source = linecache.getline(filename, line).strip()
    return f"{filename}:{line}" + (f" (`{source}`)" if source else "")


def graph_was_freed(node: Node) -> RuntimeError:
    return RuntimeError(
        f"backward is going through {node} at {describe_site(node.site)} a second time, but the "
        "first pass freed its saved values. Compute the loss again, detach() what carries over "
        "from the last step, or pass retain_graph=True to the first backward()."
    )


def check_seed(output: Tensor, gradient: Any) -> None:
    """Raise unless `gradient` can start a pass from `output`."""
    if gradient is None:
        raise RuntimeError(
            f"backward needs a scalar, but this tensor has shape {output.shape}: reduce it with "
            ".sum() or .mean(), or pass a gradient of that shape"
        )
    if not isinstance(gradient, Tensor):
        raise TypeError(f"the gradient must be a Tensor, not {type(gradient).__name__}")
    if (gradient.shape, gradient.device) != (output.shape, output.device):
        fix = f": move it with .to('{output.device}')" if gradient.device != output.device else ""
        raise RuntimeError(
            f"the gradient has shape {gradient.shape} on {gradient.device}, but the tensor it "
            f"belongs to has shape {output.shape} on {output.device}{fix}"
        )


def broadcast_axes(shape: Shape, node: Node, edge: Edge) -> Shape:
    """The axes along which an input was broadcast, given the shape of its rule's result."""
    parent, rule, saved = edge
    axes = _stretched(parent.shape, shape)
    assert node.op is not None
    if axes is not None and (node.op.built_in or shape == node.shape):
        return axes
    # A user's rule may only bring in an axis that the output or another input has.
    known = [node.shape, *(other[0].shape for other in node.edges or ())]
    for name, value in zip(rule.needs, saved):
        known.append(value if name.endswith("_shape") else getattr(value, "shape", ()))
    seen = {(axis - len(sizes), n) for sizes in known for axis, n in enumerate(sizes)}
    if axes is not None and all(shape[i] == 1 or (i - len(shape), shape[i]) in seen for i in axes):
        return axes
    raise RuntimeError(
        f"the rule for {rule.input!r} of {node} at {describe_site(node.site)} returned shape "
        f"{shape}, but that input has shape {parent.shape}"
        + (": it looks transposed" if sorted(shape) == sorted(parent.shape) else "")
    )


@functools.lru_cache(1024)
def _stretched(small: Shape, large: Shape) -> Shape | None:
    padded = (None,) * (len(large) - len(small)) + small
    if len(small) > len(large) or any(n not in (None, 1, m) for n, m in zip(padded, large)):
        return None
    return tuple(axis for axis, n in enumerate(padded) if n != large[axis])
