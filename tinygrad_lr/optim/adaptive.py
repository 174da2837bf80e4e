"""Optimizers that divide each element's step by the usual size of its gradient."""

from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from ..core.tensor import Tensor
from .optimizer import Group, Optimizer, Params, average, buffer, count_step, has_momentum, options


class Adagrad(Optimizer):
    """param -= lr * grad / (sqrt(s) + eps), where s is the sum of every grad² so far.

    After t steps, lr is divided by 1 + t * lr_decay.
    """

    _buffers = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        own = options(
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
        )
        super().__init__(params, {**own, "maximize": maximize})

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        state = self.state[param]
        lr = _scalar(group["lr"] / (1 + (count_step(state) - 1) * group["lr_decay"]), grad)
        squares = buffer(state, "sum", grad, group["initial_accumulator_value"])
        backend.elementwise(_adagrad, (lr, group["eps"]), squares, grad, param._array)


def _adagrad(numbers: Any, squares: Array, grad: Array, param: Array) -> None:
    lr, eps = numbers
    squares += np.square(grad)
    param -= grad / (np.sqrt(squares) + eps) * lr


class Adadelta(Optimizer):
    """param -= lr * delta, where delta = grad * sqrt(u + eps) / sqrt(v + eps).

    u and v are running averages of delta² and grad², so a step has the units of its parameter.
    """

    _buffers = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        own = options(lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)
        super().__init__(params, {**own, "maximize": maximize})

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        state = self.state[param]
        count_step(state)
        v = average(buffer(state, "square_avg", grad), np.square(grad), group["rho"])
        u = buffer(state, "acc_delta", grad)
        delta = grad * np.sqrt((u + group["eps"]) / (v + group["eps"]))
        average(u, np.square(delta), group["rho"])
        param._array -= delta * group["lr"]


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
        v = average(buffer(state, "square_avg", grad), grad * grad, alpha)
        if group["centered"]:
            v = v - np.square(average(buffer(state, "grad_avg", grad), grad, alpha))
            v = np.maximum(v, 0)  # rounding can leave the variance of a steady gradient below 0
        change = grad / (np.sqrt(v) + group["eps"])
        if has_momentum(group):
            velocity = buffer(state, "momentum_buffer", grad)
            velocity *= group["momentum"]
            velocity += change
            change = velocity
        param._array -= change * group["lr"]


class Adam(Optimizer):
    """param -= lr * m / (sqrt(v) + eps), where m and v are running averages of grad and grad².

    They start at 0, so after t steps each is divided by 1 - beta^t to take out that bias.
    `amsgrad` uses the largest v so far.
    """

    _buffers = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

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
        betas = float(betas[0]), float(betas[1])
        super().__init__(params, {**own, "betas": betas, "amsgrad": amsgrad, "maximize": maximize})

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        state, (beta1, beta2) = self.state[param], group["betas"]
        t = count_step(state)
        # Correcting lr and eps, in place of m and v, gives the same step in fewer passes.
        root = (1 - beta2**t) ** 0.5
        lr, eps = group["lr"] * root / (1 - beta1**t), group["eps"] * root
        m, v = buffer(state, "exp_avg", grad), buffer(state, "exp_avg_sq", grad)
        largest = [buffer(state, "max_exp_avg_sq", grad)] if group["amsgrad"] else []
        numbers = _scalar(lr, grad), _scalar(eps, grad), beta1, 1 - beta1, beta2, 1 - beta2
        backend.elementwise(_adam, numbers, m, v, grad, param._array, *largest)


def _adam(
    numbers: Any, m: Array, v: Array, grad: Array, param: Array, largest: Array = None
) -> None:
    lr, eps, beta1, rest1, beta2, rest2 = numbers
    m *= beta1
    m += grad * rest1
    v *= beta2
    squares = np.square(grad)
    squares *= rest2
    v += squares
    if largest is not None:
        largest[...] = v = np.maximum(v, largest)
    size = np.sqrt(v)
    size += eps
    change = m / size
    change *= lr
    param -= change


def _scalar(number: Array, like: Array) -> Array:
    """A float64 number, in a form that does not turn `like` into float64 too."""
    return float(number) if isinstance(number, float) else backend.cast(number, like.dtype)


class AdamW(Adam):
    """Adam, with the decay applied straight to the weights: param *= 1 - lr * weight_decay."""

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

    def _decay(self, param: Tensor, grad: Array, group: Group) -> Array:
        param._array *= 1 - group["lr"] * group["weight_decay"]
        return grad
