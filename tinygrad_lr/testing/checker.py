"""`gradcheck`: test the gradient of any function, and find the op to blame if it is wrong."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..autograd.watchers import Watcher
from ..backend import Array, default_generator, stretched_axes
from ..backend.trees import leaves
from ..core.graph import Edge, Node, call_site
from ..core.op import Op
from ..core.rules import Rule
from ..core.sites import describe_site, is_ours
from ..core.tensor import Tensor, wrap
from ..ops.several import node_of_op
from .diagnosis import describe_rule, diagnose
from .differences import NARROW, Tolerance, Trial, is_float


class GradcheckError(AssertionError, RuntimeError):
    """A failed check. Tests expect the first base, and PyTorch raises the second."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Iterable[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    strict: bool = False,
) -> bool:
    """Compare the gradient of `func(*inputs)` with central differences, in float64.

    It checks the inputs that require grad, or every floating one if none does. `func` may also
    reach them through a closure, as a model does its parameters. They end up as they were.

    Returns True if |backward - differences| <= atol + rtol * |differences| everywhere. Otherwise
    it raises with a diagnosis, or returns False if `raise_exception` is off. With `strict`, a rule
    or a `Function.backward` of yours also fails if it leaves a broadcast sum to the engine.
    """
    args = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    tensors = [x for x in leaves(args) if isinstance(x, Tensor)]
    floats = [x for x in tensors if is_float(x)]
    if not floats or not eps > 0:
        raise ValueError("gradcheck needs a floating tensor among its inputs, and an eps above 0")
    before = {x: (x._array, x._node, x._grad, x._alias) for x in tensors}
    draws = default_generator.get_state()
    try:
        if not any(x.requires_grad for x in floats):
            for x in floats:
                x.requires_grad_()
        with np.errstate(all="ignore"), OwnSums() if strict else contextlib.nullcontext():
            return _check(Trial(func, args, Tolerance(eps, atol, rtol)), raise_exception)
    except MissingSum:
        if raise_exception:
            raise
        return False
    finally:
        default_generator.set_state(draws)
        for x, state in before.items():
            x._array, x._node, x._grad, x._alias = state


def _check(trial: Trial, raise_exception: bool) -> bool:
    for position, x in trial.tensors.items():
        if not x.requires_grad:
            continue
        found = trial.compare(x)
        if found.disagrees.any():
            if not raise_exception:
                return False
            with Witness() as witness:
                trial.backward({})
            cause = witness.blame(trial.tolerance)
            cause = cause or "\n".join([diagnose(trial, x, found), *witness.suspects])
            raise GradcheckError(
                f"the gradient of input {position} disagrees with central differences\n{cause}"
            )
    return True


class MissingSum(GradcheckError):
    """A rule whose result is only right once the engine has summed it."""


class OwnSums(Watcher):
    """Raises if a rule of the user's, or of the one `op`, returns another shape than its input."""

    def __init__(self, op: Op | None = None) -> None:
        self.op = op

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        op, (parent, rule, _) = node.op, edge
        if op is None or raw.shape == parent.shape:
            return
        if function := op.hints.get("written_as"):
            cause = f"gradient {rule.index} that {function.__name__}.backward returns"
        elif op is self.op or not is_ours(rule.function.__code__):
            cause = describe_rule(op, rule)
        else:
            return
        if raw.shape != node.shape and np.prod(raw.shape) == np.prod(parent.shape):
            raise MissingSum(
                f"an axis of length 1 is left over in {cause}\nIt has shape {raw.shape}, but that "
                f"input has shape {parent.shape}. Sum without keepdims, or reshape it."
            )
        axes = stretched_axes(parent.shape, raw.shape) or ()
        axis = axes[0] if len(axes) == 1 else axes
        keep = ", keepdims=True" if len(raw.shape) == len(parent.shape) else ""
        raise MissingSum(
            f"a sum is missing in {cause}\nIt has shape {raw.shape}, but that input has shape "
            f"{parent.shape}. Broadcasting used each of its elements several times, so add up "
            f"the gradients of those uses: sum with axis={axis}{keep}."
        )


class Witness(Watcher):
    """Notes what each op was given and which rules ran, so that each can be tested alone."""

    def __init__(self) -> None:
        self.calls: dict[Node, tuple[Op, list[Any]]] = {}
        self.rules: dict[tuple[Node, Rule], None] = {}
        self.suspects: dict[str, None] = {}  # what could be the cause, but cannot be run alone

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        output = next((y for y in leaves(result) if y.requires_grad), None)
        if output is None:
            return
        if op.hints.get("checkable", True):
            self.calls.setdefault(node_of_op(result), (op, [_snapshot(arg) for arg in args]))
        elif "written_as" in op.hints:
            self._suspect(f"the backward of {op.name}")
        if output.dtype in NARROW and not op.built_in:
            self._suspect(f"{op.name} returns {output.dtype}, too coarse for differences,")

    def detached(self, source: Tensor, result: Tensor) -> None:
        if source.requires_grad:
            self._suspect("detach() or .data cuts the gradient")

    def _suspect(self, what: str) -> None:
        self.suspects[f"suspect: {what} at {describe_site(call_site())}"] = None

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        if node in self.calls and all(x.dtype not in NARROW for x in leaves(grad)):
            self.rules[node, edge[1]] = None

    def blame(self, tolerance: Tolerance) -> str | None:
        """A report on the first rule that is wrong alone, or failing that, one at a kink."""
        report = None
        # The user's own ops come first, as the likelier to be wrong.
        for node, rule in sorted(self.rules, key=lambda pair: self.calls[pair[0]][0].built_in):
            op, given = self.calls[node]
            args = [_snapshot(arg) for arg in given]
            x = args[rule.position].requires_grad_()
            trial = Trial(op, args, tolerance)
            if not trial.suspect(x):
                continue
            found = trial.compare(x)
            if not found.disagrees.any():
                continue
            if report is None or found.wrong.any():
                report = (
                    f"cause: {describe_rule(op, rule)}\n  called at {describe_site(node.site)}\n"
                    + diagnose(trial, x, found)
                )
            if found.wrong.any():
                break
        return report


def _snapshot(arg: Any) -> Any:
    """A copy outside the graph. Inside vmap, the first sample stands for the batch."""
    if not isinstance(arg, Tensor):
        return arg
    array = arg._array
    while hasattr(array, "batches"):
        array = array.base[0]
    return wrap(array.copy())
