"""Raise at the op that makes a NaN or an infinity, and not many steps later."""

from typing import Any, Self

import numpy as np

from ..backend import Array, is_array, to_host
from ..backend.trees import leaves
from ..core.graph import Edge, Node, call_site
from ..core.mode import mode
from ..core.op import Op
from ..core.sites import describe_site
from ..core.tensor import Tensor
from .watchers import Watcher

OVERFLOW = "If the numbers grew too large, lower the learning rate or scale the inputs."
BAD_INPUT = "Check the data for missing values, and the parameters for a step that diverged."
MASKED = (
    "Masking a result does not protect its gradient, since 0 times NaN or infinity is NaN. Mask "
    "the input too, as in safe = tl.where(mask, x, 1.0), and give that to the masked branch."
)


def usual_fix(op: Op) -> str:
    """What to do when this op makes a NaN or an infinity."""
    return op.hints.get("advice", OVERFLOW)


def numbers(array: Array) -> Any:
    """An array's or a tensor's numbers, on the host. Inside `vmap`, that is the whole batch."""
    array = array._array if isinstance(array, Tensor) else array
    while getattr(array, "batches", ()):
        array = array.base
    return to_host(array)


def flaw(*values: Any) -> str | None:
    """The worst that these arrays, tensors or numbers hold: "NaN", "infinity" or None."""
    arrays = [numbers(x) for x in leaves(values) if isinstance(x, float) or is_array(x)]
    bad = [array for array in arrays if not np.isfinite(array).all()]
    if not bad:
        return None
    return "NaN" if any(np.isnan(array).any() for array in bad) else "infinity"


class AnomalyWatcher(Watcher):
    """Checks each result. An infinity that is only passed on, as from a mask, is no anomaly."""

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        made = flaw(result)
        if made is None:
            return
        given, where = flaw(*args), describe_site(call_site())
        if given is None or (made, given) == ("NaN", "infinity"):
            problem = f"{op.name} made {made} in the forward pass, at {where}."
            raise RuntimeError(f"{problem} {usual_fix(op)}")
        if made == "NaN" and any(x.requires_grad for x in leaves(result)):
            raise RuntimeError(f"{op.name} was given NaN at {where}. {BAD_INPUT}")

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        made = flaw(share)
        if made is None or node.op is None or not is_array(share):
            return
        if flaw(grad):
            fix = BAD_INPUT
        elif made == "NaN" and is_array(grad) and is_masked(numbers(grad), numbers(raw)):
            fix = MASKED
        else:
            fix = usual_fix(node.op)
        raise RuntimeError(
            f"the rule for {edge[1].input!r} of {node.op.name} returned {made} in the backward "
            f"pass. The op ran at {describe_site(node.site)}. {fix}"
        )


def is_masked(grad: Any, result: Any) -> bool:
    """Whether a rule's result is NaN only where the gradient that it was given is zero."""
    holes = np.isnan(result)
    return bool(grad.shape == holes.shape and holes.any() and not grad[holes].any())


WATCHER = AnomalyWatcher()


def _switch(on: bool) -> bool:
    """Turn the checks on or off in this thread, and say whether they were on."""
    was_on = WATCHER in mode.watchers
    WATCHER.__exit__()
    if on:
        WATCHER.__enter__()
    return was_on


class detect_anomaly:
    """Inside this `with` block, raise at the first op that makes NaN or infinity, in either pass.

    The message has the op's line and the usual fix. Every result is checked, which is slow.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self.on = check_nan

    def __enter__(self) -> Self:
        self.was_on = _switch(self.on)
        return self

    def __exit__(self, *error: object) -> None:
        _switch(self.was_on)


class set_detect_anomaly(detect_anomaly):
    """Switch `detect_anomaly` on or off from now on, or for one `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.was_on = _switch(mode and check_nan)

    def __enter__(self) -> Self:
        return self
