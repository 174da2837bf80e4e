"""`tl.op`: a user's own op. Its bodies may be faulty, or call code outside the NumPy subset."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from .. import backend
from ..backend import HOST, Array, Shape, Wrapper, is_array, owner
from ..backend.dispatch import ArrayLike
from ..backend.trees import leaves, tree_map
from ..core.graph import Edge, Node
from ..core.op import Body, apply
from ..core.op import op as built_in
from ..core.rules import Rule
from ..core.tensor import Tensor, wrap
from ..ops.several import SeveralOp


class UserOp(SeveralOp):
    """An op whose results are checked, and whose bodies run as opaque calls where they must."""

    built_in = False

    def __init__(self, forward: Body, **options: Any) -> None:
        super().__init__(forward, **options)
        self.forward = _by_position(forward)
        self.run = self._run_forward

    def _run_forward(self, *values: Any) -> Any:
        out = call_body(self.forward, f"the forward of {self.name}", values)
        if any(isinstance(x, Tensor) for x in values):  # it is making its kept values again
            return out
        return (
            tuple(self._own(x, values) for x in out)
            if isinstance(out, tuple)
            else self._own(out, values)
        )

    def _own(self, out: Any, values: tuple[Any, ...]) -> Array:
        """One result of the forward, as an array that shares no memory with an input."""
        if isinstance(out, (int, float)) and not isinstance(out, np.generic):
            like = next(filter(is_array, values))
            return backend.full(like, (), out, np.result_type(like.dtype, out))
        if isinstance(out, Tensor) or not is_array(out):
            raise TypeError(
                f"the forward of {self.name} must return one array or a tuple of arrays, not "
                f"{type(out).__name__}"
            )
        return backend.copy(out) if owner(out) in map(owner, values) else out

    def runner(self, rule: Rule, names: tuple[str, ...]) -> Body:
        what = f"the rule for {' and '.join(map(repr, names))} of {self.name}"
        joint = len(names) > 1 or names[0].startswith("*")

        def run(grad: Array, *saved: Any) -> Array:
            found = call_body(rule.function, what, (grad, *saved))
            if not joint:
                return _checked(what, found, grad)
            if not isinstance(found, (tuple, list)):
                raise TypeError(f"{what} must return a tuple, not {type(found).__name__}")
            if len(found) != len(names) and not names[-1].startswith("*"):
                raise TypeError(f"{what} must return {len(names)} gradients, not {len(found)}")
            return [None if x is None else _checked(what, x, grad) for x in found]

        return run

    def may_broadcast(self, node: Node, edge: Edge, shape: Shape, axes: Shape) -> bool:
        """A user's rule may only bring in an axis that an output or another input has."""
        known = [node.shape, *(other.shape for other, _, _ in node.edges or ())]
        known += [layout[1] for layout in getattr(node, "layouts", ())]
        for name, value in zip(edge[1].needs, edge[2]):
            is_shape = name.endswith("_shape")
            known += [value] if is_shape else [x.shape for x in leaves(value) if is_array(x)]
        seen = {(axis - len(sizes), n) for sizes in known for axis, n in enumerate(sizes)}
        return all(shape[i] == 1 or (i - len(shape), shape[i]) in seen for i in axes)


@overload
def op(forward: Body, /) -> UserOp: ...
@overload
def op(*, integers: bool = False, **hints: Any) -> Callable[[Body], UserOp]: ...
def op(forward: Body | None = None, /, **options: Any) -> Any:
    """Turn a function of NumPy arrays, which returns one or a tuple, into an operation on tensors.

    The inputs that have a rule arrive in one dtype, a floating one unless `integers` is true.
    `keeps` names the values that the forward returns after its result, for its rules alone.
    The hints, such as `domain` and `shapes`, tell `tl.testing.check_op` what inputs to try.
    """
    return functools.partial(UserOp, **options) if forward is None else UserOp(forward, **options)


def _by_position(forward: Body) -> Body:
    """The same function, with its keyword-only parameters taken by position."""
    parameters = list(inspect.signature(forward).parameters.values())
    kinds = [parameter.kind for parameter in parameters]
    if inspect.Parameter.VAR_KEYWORD in kinds or inspect.Parameter.VAR_POSITIONAL in kinds[:-1]:
        raise TypeError(f"{forward.__name__}: an op takes no **options, and nothing after *inputs")
    named = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]

    @functools.wraps(forward)
    def by_position(*values: Any) -> Array:
        return forward(*values[: -len(named)], **dict(zip(named, values[-len(named) :])))

    return by_position if named else forward


def _checked(what: str, gradient: Any, grad: Array) -> Array:
    if not is_array(gradient):
        raise TypeError(f"{what} must return an array, not {type(gradient).__name__}")
    recorded = isinstance(leaves(grad)[0], Tensor)
    return wrap(gradient) if recorded and not isinstance(gradient, Tensor) else gradient


class AsArray(ArrayLike):
    """A tensor or a CuPy array, made to act as NumPy's arrays do.

    `x.std()` and `x.max(0)` differ in PyTorch, and CuPy wraps a bad index around.
    """

    depth = math.inf

    def __init__(self, inner: Tensor | Array) -> None:
        self.inner, self.shape, self.dtype = inner, inner.shape, inner.dtype
        self.device = backend.device_of(inner)

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        return AsArray(backend.call(function, *map(_inner, args)))

    def concrete(self) -> Array:
        return self.inner._array if isinstance(self.inner, Tensor) else self.inner

    def __bool__(self) -> bool:
        return bool(self.inner)


def _inner(x: Any) -> Any:
    return x.inner if isinstance(x, AsArray) else x


def call_body(body: Body, what: str, values: tuple[Any, ...]) -> Any:
    """`body(*values)`. If it fails on anything but NumPy's own arrays, it is given those."""
    others = [x for x in leaves(values) if not isinstance(x, HOST) and is_array(x)]
    tensors = [x for x in others if isinstance(x, Tensor)]
    on_gpu = [x for x in others if not isinstance(x, Wrapper)]
    hidden = tensors or (on_gpu if any(x.dtype.kind in "iu" for x in on_gpu) else [])
    try:
        if not hidden:
            return backend.context.called(body, *values)
        shown = tree_map(lambda x: AsArray(x) if any(x is y for y in hidden) else x, values)
        return tree_map(_inner, backend.context.called(body, *shown))
    except (MemoryError, NotImplementedError):
        raise
    except Exception:
        if not others:
            raise
    out = _opaque(body, tree_map(lambda x: x._array if isinstance(x, Tensor) else x, values))
    if not tensors:
        return out
    return tree_map(lambda x: first_order_only(what, wrap(x), tensors) if is_array(x) else x, out)


def _opaque(body: Body, values: tuple[Any, ...]) -> Any:
    """`backend.opaque` takes and gives plain arrays, so several results travel as one vector."""
    slots = [i for i, x in enumerate(leaves(values)) if is_array(x)]
    last: list[Any] = []

    @functools.wraps(body)
    def flat(*arrays: Array) -> Array:
        given, places = dict(zip(slots, arrays)), itertools.count()
        out = body(*tree_map(lambda x: given.get(next(places), x), values))
        if not isinstance(out, (tuple, list)):
            return out
        layouts = [None if x is None else (np.shape(x), np.result_type(x)) for x in out]
        if last and layouts != last:  # vmap or the jit has called it before, and counts on those
            raise RuntimeError(f"the shapes of what {flat.__name__} returns depend on values")
        last[:] = layouts
        return np.concatenate([np.ravel(x) for x in out if x is not None], dtype=np.float64)

    packed = backend.opaque(flat, *[x for x in leaves(values) if is_array(x)])
    results, start = [], 0
    for layout in last:
        end = start + (math.prod(layout[0]) if layout else 0)
        results.append(layout and backend.cast(packed[start:end].reshape(layout[0]), layout[1]))
        start = end
    return tuple(results) if last else packed


def first_order_only(what: str, value: Tensor, inputs: list[Tensor]) -> Tensor:
    """A value that foreign code computed from `inputs`. Differentiating it raises."""
    return apply(_foreign, (value, what, *[x for x in inputs if x.requires_grad]))


@built_in(integers=True, checkable=False)
def _foreign(value: Array, what: str, *inputs: Array) -> Array:
    return value


@_foreign.derivative("inputs")
def foreign_grad(grad: Array, what: str) -> Array:
    raise NotImplementedError(
        f"{what} calls code outside the NumPy subset, so it gives first derivatives only. "
        "Write it with np.* functions to get higher orders and forward mode."
    )
