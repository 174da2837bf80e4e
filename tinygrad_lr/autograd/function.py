"""PyTorch's way to write an op, for tutorials that use it. `@tl.op` is shorter and does more."""

from typing import Any, ClassVar

from ..core.mode import mode, no_grad
from ..core.op import Op
from ..core.tensor import Tensor, wrap
from .joint import Packing, joint_op, record


class Context:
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


class Function:
    """Subclass this with static `forward(ctx, ...)` and `backward(ctx, grad)`, and call `apply`."""

    forward: ClassVar[Any]
    backward: ClassVar[Any]
    setup_context: ClassVar[Any] = None
    _op: ClassVar[Op]

    def __init_subclass__(cls) -> None:
        cls._op = joint_op(cls.__name__)

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and record it so that `backward` gives its gradient."""
        tracked = [mode.recording and getattr(arg, "requires_grad", False) for arg in args]
        ctx = Context(tuple(tracked))
        with no_grad():
            if cls.setup_context:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
            else:
                result = cls.forward(ctx, *args)
        outputs = result if isinstance(result, tuple) else (result,)
        packing = Packing([None if id(x) in ctx._constant else x for x in outputs])
        if not any(tracked) or not packing.layout:
            return result

        # A saved output comes back from the node, so that it can be differentiated again. The
        # others are copied as they are now, since a recorded write would change the same object.
        places = {id(outputs[i]): i for i in packing.layout}
        saved = [
            x if x is None else places.get(id(x), wrap(x._array, x._node))
            for x in ctx.saved_tensors
        ]
        blanks = [None] * len(outputs)

        def backward(grad: Tensor, out: Tensor) -> list[Any]:
            values = packing.unpack(out, blanks)
            ctx.saved_tensors = tuple(values[x] if isinstance(x, int) else x for x in saved)
            grads = cls.backward(ctx, *packing.unpack(grad, blanks))
            ctx.saved_tensors = ()
            grads = grads if isinstance(grads, tuple) else (grads,)
            if not all(x is None or isinstance(x, Tensor) for x in grads):
                raise TypeError(f"{cls.__name__}.backward must return a Tensor or None per input")
            if len(grads) < len(tracked) or any(x is not None for x in grads[len(tracked) :]):
                raise RuntimeError(
                    f"{cls.__name__}.backward returned {len(grads)} gradients for {len(tracked)} "
                    "inputs: return None for an input that has none"
                )
            return [gradient for gradient, wanted in zip(grads, tracked) if wanted]

        inputs = [arg._node for arg, wanted in zip(args, tracked) if wanted]
        tensors = [x for x in saved if isinstance(x, Tensor)]
        packed = record(cls._op, packing.pack(outputs), inputs, backward, tensors)
        unpacked = packing.unpack(packed, outputs)
        return tuple(unpacked) if isinstance(result, tuple) else unpacked[0]
