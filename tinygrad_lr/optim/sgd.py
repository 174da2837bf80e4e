"""Stochastic gradient descent."""

from .. import backend
from ..backend import Array
from ..core.tensor import Tensor, wrap
from .optimizer import Group, Optimizer, Params, has_momentum, options


class SGD(Optimizer):
    """param -= lr * grad, where grad includes weight_decay * param.

    With momentum, velocity = momentum * velocity + (1 - dampening) * grad takes the place of grad.
    Nesterov's form looks one step ahead, to grad + momentum * velocity.
    """

    _buffers = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("nesterov=True needs a momentum above 0, and no dampening")
        own = options(lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay)
        super().__init__(params, {**own, "nesterov": nesterov, "maximize": maximize})

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        if has_momentum(group):
            state, momentum = self.state[param], group["momentum"]
            if (velocity := state.get("momentum_buffer")) is None:
                velocity = state["momentum_buffer"] = wrap(backend.with_memory(backend.copy(grad)))
            else:
                velocity._array *= momentum
                velocity._array += grad * (1 - group["dampening"]) if group["dampening"] else grad
            grad = velocity._array * momentum + grad if group["nesterov"] else velocity._array
        param._array -= grad * group["lr"]
