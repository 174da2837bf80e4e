"""L-BFGS, which learns the curvature of the loss from how the gradient changed on recent steps."""

from collections.abc import Callable
from typing import Any

from .. import backend
from ..backend import Array
from ..core.mode import quiet
from ..core.tensor import Tensor, wrap
from ..ops.creation import zeros_like
from ..ops.grad_modes import enable_grad, no_grad
from ..ops.joining import cat
from .line_search import Point, strong_wolfe
from .optimizer import Group, Optimizer, Params, options


class LBFGS(Optimizer):
    """param -= lr * H @ grad, where H estimates the inverse Hessian from `history_size` steps.

    One `step(closure)` takes up to `max_iter` of these. With `line_search_fn="strong_wolfe"`, lr is
    only the first length tried. The state has PyTorch's names: `d` and `t` are the last direction
    and length, `old_stps` the steps, and `old_dirs` what each did to the gradient.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn is 'strong_wolfe' or None, not {line_search_fn!r}")
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        limits = options(lr=lr, max_iter=max_iter, max_eval=max_eval, history_size=history_size)
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        choices = {"line_search_fn": line_search_fn, "maximize": maximize}
        super().__init__(params, {**limits, **tolerances, **choices})

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS moves all parameters as one vector, so it takes one group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """`closure` zeroes the gradients, calls backward and gives the loss. Returns the first."""
        if closure is None:
            raise TypeError(
                "LBFGS needs step(closure), with a function that calls zero_grad(), computes the "
                "loss, calls backward() and returns the loss"
            )
        with no_grad():
            return self._minimise(enable_grad()(closure))

    def _minimise(self, closure: Callable[[], Any]) -> Any:
        group, state = self.param_groups[0], self.state[self._params()[0]]
        for name in ("func_evals", "n_iter"):
            state.setdefault(name, 0)
        budget, tolerance = state["func_evals"] + group["max_eval"], group["tolerance_change"]
        sign = -1 if group["maximize"] else 1

        def evaluate() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            if (loss := closure()) is None:
                raise TypeError("the closure given to LBFGS must return the loss")
            grad = _joined([zeros_like(p) if p.grad is None else p.grad for p in params])
            return loss, grad if sign == 1 else -grad

        def try_length(t: float) -> Point:
            self._place(start + t * d)
            loss, grad = evaluate()
            return Point(t, sign * float(loss), grad.dot(d).item(), grad)

        params = group["params"]
        first_loss, grad = evaluate()
        loss = sign * float(first_loss)
        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            d, t = _next_step(state, grad, group)
            state.update(d=d, t=t, prev_flat_grad=grad, prev_loss=loss)
            start, here = _joined(params), Point(0, loss, grad.dot(d).item(), grad)
            if here.slope > -tolerance:
                break
            if group["line_search_fn"]:
                finest, tries = 1e-9 / d.abs().max().item(), budget - state["func_evals"]
                state["t"], loss, _, grad = strong_wolfe(try_length, here, t, finest, tries)
                self._place(start + state["t"] * d)
            elif remaining:
                _, loss, _, grad = try_length(t)
            else:  # the next call starts by finding the loss there
                self._place(start + t * d)
            settled = abs(loss - here.loss) < tolerance or state["t"] * d.abs().max() <= tolerance
            if settled or state["func_evals"] >= budget:
                break
        return first_loss

    def _place(self, vector: Tensor) -> None:
        params = self._params()
        for param, part in zip(params, vector.split([p.numel() for p in params])):
            if param.requires_grad or param.grad is not None:  # old steps must not move the frozen
                param.copy_(part.reshape(param.shape))


def _joined(tensors: list[Tensor]) -> Tensor:
    return wrap(backend.widened(cat([x.reshape(-1) for x in tensors])._array))


def _next_step(state: dict[str, Any], grad: Tensor, group: Group) -> tuple[Tensor, float]:
    """A direction, and the length to try along it."""
    state["n_iter"] += 1
    if state["n_iter"] == 1:  # nothing is known of the curvature yet, so go carefully
        state.update(old_stps=[], old_dirs=[], ro=[], H_diag=1)
        return -grad, float(group["lr"]) / max(1, grad.abs().sum().item())
    s, y = state["d"] * state["t"], grad - state["prev_flat_grad"]
    if (curvature := y.dot(s)) > 1e-10:  # else H would not stay positive definite
        for name, latest in [("old_stps", s), ("old_dirs", y), ("ro", 1 / curvature)]:
            kept = [*state[name], latest]
            state[name] = kept[max(0, len(kept) - group["history_size"]) :]
        state["H_diag"] = (curvature / y.dot(y)).item()
    direction = quiet.copy().run(_inverse_hessian_times, -grad._array, state)
    return wrap(direction), float(group["lr"])


def _inverse_hessian_times(vector: Array, state: dict[str, Any]) -> Array:
    """The two-loop recursion, which never forms H. It overwrites `vector`."""
    columns = [[x._array for x in state[name]] for name in ("old_stps", "old_dirs", "ro")]
    history, alphas = list(zip(*columns)), []
    for s, y, rho in reversed(history):
        alphas.append(rho * (s @ vector))
        vector -= alphas[-1] * y
    vector *= state["H_diag"]
    for s, y, rho in history:
        vector += (alphas.pop() - rho * (y @ vector)) * s
    return vector
