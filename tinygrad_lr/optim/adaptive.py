"""Optimizers that divide each element's step by the usual size of its gradient."""

from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from ..core.tensor import Tensor
from .optimizer import Group, Optimizer, Params, average, buffer, count_step, options


class RMSprop(Optimizer):
    """param -= lr * grad / (sqrt(v) + eps), where v is a running average of grad².

    `centered` takes the square of the average gradient from v, which leaves the variance.
    """

    _buffers = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        own = options(lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)
        super().__init__(params, {**own, "centered": centered, "maximize": maximize})

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        state, alpha = self.state[param], group["alpha"]
        count_step(state)
        if group["weight_decay"]:
            grad = param._array * group["weight_decay"] + grad
        v = average(buffer(state, "square_avg", grad), grad * grad, alpha)
        if group["centered"]:
            v = v - np.square(average(buffer(state, "grad_avg", grad), grad, alpha))
            v = np.maximum(v, 0)  # rounding can leave the variance of a steady gradient below 0
        change = grad / (np.sqrt(v) + group["eps"])
        if group["momentum"]:
            velocity = buffer(state, "momentum_buffer", grad)
            velocity._array *= group["momentum"]
            velocity._array += change
            change = velocity._array
        param._array -= change * group["lr"]


class Adam(Optimizer):
    """param -= lr * m / (sqrt(v) + eps), where m and v are running averages of grad and grad².

    They start at 0, so after t steps each is divided by 1 - beta^t to take out that bias.
    `amsgrad` uses the largest v so far.
    """

    _buffers = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    _decoupled = False  # whether weight decay bypasses the gradient

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {betas}")
        own = options(lr=lr, eps=eps, weight_decay=weight_decay)
        super().__init__(params, {**own, "betas": betas, "amsgrad": amsgrad, "maximize": maximize})

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        state, (beta1, beta2) = self.state[param], group["betas"]
        t = count_step(state)
        if group["weight_decay"] and self._decoupled:
            param._array *= 1 - group["lr"] * group["weight_decay"]
        elif group["weight_decay"]:
            grad = param._array * group["weight_decay"] + grad
        m = average(buffer(state, "exp_avg", grad), grad, beta1)
        v = average(buffer(state, "exp_avg_sq", grad), grad * grad, beta2)
        if group["amsgrad"]:
            largest = buffer(state, "max_exp_avg_sq", grad)
            largest._array += np.maximum(v - largest._array, 0)
            v = largest._array
        # Correcting lr and eps, in place of m and v, gives the same step in fewer passes.
        root = (1 - beta2**t) ** 0.5
        change = m / (np.sqrt(v) + _scalar(group["eps"] * root, grad))
        change *= _scalar(group["lr"] * root / (1 - beta1**t), grad)
        param._array -= change


def _scalar(number: Array, like: Array) -> Array:
    """A float64 number, in a form that does not turn `like` into float64 too."""
    return float(number) if isinstance(number, float) else backend.cast(number, like.dtype)


class AdamW(Adam):
    """Adam, with the decay applied straight to the weights: param *= 1 - lr * weight_decay."""

    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **more: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **more)
