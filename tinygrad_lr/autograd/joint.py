"""A node whose one Python function gives the gradients of all its inputs at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import backend
from ..backend import Array, Shape
from ..core.foreign import first_order_only
from ..core.graph import Node, call_site
from ..core.mode import mode
from ..core.op import Op, registry
from ..core.tensor import Tensor, wrap
from ..ops.shapes import cat

# From the gradient and the value of the output to a gradient, or None, for each input.
Backward = Callable[[Tensor, Tensor], Sequence[Tensor | None]]


class Joint:
    """The engine asks for one gradient at a time, so the others wait here for their turn."""

    def __init__(self, op: Op, backward: Backward, shapes: list[Shape]) -> None:
        self.op, self.backward, self.shapes = op, backward, shapes
        self.grad: Array = None
        self.waiting: dict[int, Tensor | None] = {}

    def gradient(self, grad: Array, out: Array, position: int) -> Array:
        """The gradient of the input at `position`: a tensor if `grad` is one, else an array."""
        tensors = [x if isinstance(x, Tensor) else wrap(x) for x in (grad, out)]
        seed, result = tensors
        if grad is not self.grad or position not in self.waiting:
            self.waiting = dict(enumerate(self.backward(seed.clone(), result)))
        found = self.waiting.pop(position)
        self.grad = grad if self.waiting else None
        if found is not None and seed.requires_grad and not found.requires_grad:
            return first_order_only(self.op, f"{self.op.name}.backward", found._array, tensors)
        found = seed.new_zeros(self.shapes[position]) if found is None else found
        return found if isinstance(grad, Tensor) else found._array


def joint_op(name: str) -> Op:
    """The op that such nodes show as theirs. It has no forward that could be run or checked."""

    def forward(joint: Joint, saved_tensors: Any, *inputs: Array) -> Array:
        raise NotImplementedError

    op = Op(forward)
    op.name = name
    registry.discard(op)

    @op.derivative("inputs")
    def _(grad: Array, joint: Joint, saved_tensors: Any, out: Array, position: int) -> Array:
        return joint.gradient(grad, out, position)  # naming saved_tensors guards them from writes

    return op


def record(
    op: Op, out: Tensor, inputs: list[Node], backward: Backward, saved: list[Tensor]
) -> Tensor:
    """A copy of `out` whose gradient goes to `inputs` by way of `backward`."""
    array = backend.copy(out._array)
    joint = Joint(op, backward, [node.shape for node in inputs])
    values = [joint, tuple(x._array for x in saved), array]
    # The inputs come after `joint` and `saved_tensors` among the forward's parameters.
    rules = [op.rules.get(i) or op.other_rule(i) for i in range(2, 2 + len(inputs))]
    edges = [(node, rule, rule.pick(values)) for node, rule in zip(inputs, rules)]
    result = wrap(array, Node(array, op, edges, call_site()))
    for watcher in mode.watchers:
        watcher.forward(op, (joint, ()), result)
    return result


class Packing:
    """A node has one output, so several floating ones travel as one vector."""

    def __init__(self, outputs: Sequence[Any]) -> None:
        self.layout = {
            i: (x.shape, x.dtype)
            for i, x in enumerate(outputs)
            if isinstance(x, Tensor) and x.is_floating_point()
        }

    def pack(self, outputs: Sequence[Any]) -> Tensor:
        """The floating outputs as one tensor."""
        parts = [outputs[i] for i in self.layout]
        return parts[0] if len(parts) == 1 else cat([x.reshape(-1) for x in parts])

    def unpack(self, packed: Tensor, others: Sequence[Any]) -> list[Any]:
        """`others`, with the floating outputs taken from `packed`."""
        outputs, start = list(others), 0
        single = len(self.layout) == 1
        for i, (shape, dtype) in self.layout.items():
            end = start + math.prod(shape)
            outputs[i] = packed if single else packed[start:end].reshape(shape).to(dtype).clone()
            start = end
        return outputs
