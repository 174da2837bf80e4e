"""Calling a module with the functions that are to run before and after it, and in backward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..autograd.function import Function
from ..core.mode import mode
from ..core.tensor import Tensor

Values = tuple[Any, ...]


@dataclass
class Hook:
    """A user's function, and when to call it."""

    when: str
    function: Callable[..., Any]
    with_kwargs: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def call_with_hooks(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`module(...)`, for a module that has hooks."""
    for hook in _hooks(module, "before forward"):
        new = hook(module, args, *[kwargs] * hook.with_kwargs)
        if new is not None:
            args, kwargs = new if hook.with_kwargs else (_as_tuple(new), kwargs)
    backward = _Backward(module)
    inputs = backward.tapped(args, backward.leave)
    nodes = [getattr(x, "_node", None) for x in inputs]
    result = module.forward(*inputs, **kwargs)
    for given, x, node in zip(args, inputs, nodes):
        if x is not given and x._node is not node:  # it was a copy that forward wrote to
            given.copy_(x)
    for hook in _hooks(module, "after forward"):
        new = hook(module, inputs, *[kwargs] * hook.with_kwargs, result)
        result = result if new is None else new
    outputs = backward.tapped(_as_tuple(result), backward.enter)
    if not isinstance(result, tuple):
        return outputs[0]
    return result if outputs is result else getattr(result, "_make", tuple)(outputs)


def _hooks(module: Any, when: str) -> list[Hook]:
    return [hook for hook in module._hooks.values() if hook.when == when]


def _as_tuple(x: Any) -> Values:
    return x if isinstance(x, tuple) else (x,)


class _Backward:
    """The backward hooks of one call, and the gradients that reached its outputs."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.before = _hooks(module, "before backward")
        self.after = _hooks(module, "after backward")
        self.grad_output: Values = ()
        self.no_grad_input: Values | None = None  # if backward will never get to the inputs

    def tapped(self, values: Values, tap: Callable[[Values], Values]) -> Values:
        """`values`, with their gradients led through `tap`."""
        if not (mode.recording and (self.before or self.after)):
            return values
        places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
        if not places:
            self.no_grad_input = (None,) * len(values) if tap == self.leave else None
            return values

        def on_grads(grads: Values) -> list[Tensor | None]:
            new = tap(_spread(grads, places, (None,) * len(values)))
            return [new[i] for i in places]

        return _spread(BackwardHook.apply(on_grads, *[values[i] for i in places]), places, values)

    def enter(self, grads: Values) -> Values:
        for hook in self.before:
            grads = _replaced(grads, hook(self.module, grads))
        self.grad_output = grads
        if self.no_grad_input is not None:
            self.leave(self.no_grad_input)
        return grads

    def leave(self, grads: Values) -> Values:
        for hook in self.after if self.grad_output else ():
            grads = _replaced(grads, hook(self.module, grads, self.grad_output))
        self.grad_output = ()
        return grads


def _spread(values: Values, places: list[int], others: Values) -> Values:
    found = dict(zip(places, values))
    return tuple(found.get(i, other) for i, other in enumerate(others))


def _replaced(grads: Values, new: Any) -> Values:
    if new is not None and not (isinstance(new, (tuple, list)) and len(new) == len(grads)):
        raise TypeError(f"a backward hook returns None, or a tuple of {len(grads)} gradients")
    return grads if new is None else tuple(new)


class BackwardHook(Function):
    """The identity, but backward shows all its gradients at once to a function."""

    @staticmethod
    def forward(ctx: Any, on_grads: Callable[[Values], Any], *tensors: Tensor) -> Values:
        ctx.on_grads = on_grads
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Values:
        return None, *ctx.on_grads(grads)
