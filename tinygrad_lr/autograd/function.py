"""PyTorch's way to write an op, for tutorials that use it. `@tl.op` is shorter and does more."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ..backend import Array, copy
from ..core.mode import mode, recording
from ..core.tensor import Tensor, wrap
from ..ops.several import SeveralOp
from ..views.borrowed import safe_to_keep
from .custom import first_order_only


class FunctionCtx:
    """What `forward` hands on to `backward`. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constant: set[int] = set()

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Leave these outputs out of the graph."""
        self._constant = set(map(id, outputs))

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep these for `backward`, as `saved_tensors`."""
        self.saved_tensors = tensors


def as_it_is(x: Any) -> Any:
    """A tensor as it is now. A recorded write would give the same object a new value."""
    return wrap(safe_to_keep(x._array), x._node) if isinstance(x, Tensor) else x


class FunctionCall:
    """One call of a Function, whose forward has run."""

    def __init__(
        self, function: type["Function"], ctx: FunctionCtx, outputs: Sequence[Any]
    ) -> None:
        self.function, self.ctx, self.count = function, ctx, len(outputs)
        self.places = [
            i
            for i, x in enumerate(outputs)
            if isinstance(x, Tensor) and x.is_floating_point() and id(x) not in ctx._constant
        ]
        self.arrays = [outputs[i]._array for i in self.places]
        # A saved output comes back from the node, so that it can be differentiated again.
        numbers = {id(outputs[i]): i for i in self.places}
        self.saved = [
            numbers[id(x)] if id(x) in numbers else as_it_is(x) for x in ctx.saved_tensors
        ]
        ctx.saved_tensors = ()

    def spread(self, values: Any, others: Sequence[Any] | None = None) -> list[Any]:
        """`values`, one for each output in the graph, as tensors at the places of those."""
        found = [None] * self.count if others is None else list(others)
        for i, x in zip(self.places, values if isinstance(values, tuple) else (values,)):
            found[i] = x if isinstance(x, Tensor) else wrap(x)
        return found

    def backward(self, grad: Any, out: Any) -> list[Array | None]:
        """The gradients of the inputs that require one: tensors if `grad` is, and else arrays."""
        name, ctx, outputs = self.function.__name__, self.ctx, self.spread(out)
        seeds = [x if x is None else x.clone() for x in self.spread(grad)]  # it may write to them
        ctx.saved_tensors = tuple(outputs[x] if isinstance(x, int) else x for x in self.saved)
        grads = self.function.backward(ctx, *seeds)
        ctx.saved_tensors, tracked = (), ctx.needs_input_grad
        grads = grads if isinstance(grads, tuple) else (grads,)
        if not all(x is None or isinstance(x, Tensor) for x in grads):
            raise TypeError(f"{name}.backward must return a Tensor or None per input")
        if len(grads) < len(tracked) or any(x is not None for x in grads[len(tracked) :]):
            raise RuntimeError(
                f"{name}.backward returned {len(grads)} gradients for {len(tracked)} inputs: "
                "return None for an input that has none"
            )
        sources = [x for x in (*seeds, *outputs) if x is not None]
        recorded = any(x is not None and x.requires_grad for x in seeds)

        def finished(x: Tensor) -> Array:
            if recorded and not x.requires_grad:
                return first_order_only(f"{name}.backward", x, sources)
            return x if mode.recording else x._array

        return [x if x is None else finished(x) for x, wanted in zip(grads, tracked) if wanted]


def _forward(call: FunctionCall, saved_tensors: tuple[Array, ...], *inputs: Array) -> Any:
    results, call.arrays = tuple(map(copy, call.arrays)), []
    return results[0] if len(results) == 1 else results


def function_grad(grad: Any, call: FunctionCall, saved_tensors: Any, out: Any) -> Any:
    return call.backward(grad, out)  # naming saved_tensors guards them from writes


class Function:
    """Subclass this with static `forward(ctx, ...)` and `backward(ctx, grad)`, and call `apply`."""

    forward: ClassVar[Any]
    backward: ClassVar[Any]
    setup_context: ClassVar[Any] = None
    _op: ClassVar[SeveralOp]

    def __init_subclass__(cls) -> None:
        cls._op = SeveralOp(_forward, checkable=False, written_as=cls)
        cls._op.name = cls.__name__.lstrip("_")
        cls._op.derivative("*inputs")(function_grad)

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and record it so that `backward` gives its gradient."""
        tracked = [mode.recording and getattr(arg, "requires_grad", False) for arg in args]
        ctx = FunctionCtx(tuple(tracked))
        with recording(False):
            result = cls.forward(*args) if cls.setup_context else cls.forward(ctx, *args)
            if cls.setup_context:
                cls.setup_context(ctx, args, result)
        outputs = result if isinstance(result, tuple) else (result,)
        call = FunctionCall(cls, ctx, outputs)
        if not any(tracked) or not call.places:
            return result
        saved = tuple(x._array for x in call.saved if isinstance(x, Tensor))
        made = cls._op(call, saved, *[arg for arg, wanted in zip(args, tracked) if wanted])
        return tuple(call.spread(made, outputs)) if isinstance(result, tuple) else made
