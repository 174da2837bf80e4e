"""Derivatives as functions. All of them are built on `vjp`, and that on the backward pass."""

from collections.abc import Callable
from typing import Any

from .. import autograd
from ..autograd.walks import ancestors
from ..backend.trees import leaves, rebuild, tree_map
from ..core.mode import clock, mode
from ..core.tensor import Tensor, wrap
from ..ops.creation import eye, ones_like, zeros_like
from ..ops.grad_modes import enable_grad, set_grad_enabled
from .blocked import Blocked
from .mapping import vmap

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _variable(x: Any) -> Tensor:
    """`x` under a node of its own, so that only this transform differentiates by it."""
    if not isinstance(x, Tensor):
        raise TypeError(f"can only differentiate by tensors, not by {type(x).__name__}")
    return x.clone() if x.requires_grad and mode.recording else wrap(x._array).requires_grad_()


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from a gradient for that result to one for each primal."""
    start = next(clock)
    variables = tree_map(_variable, primals)
    with enable_grad():
        result = func(*variables)
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError("with has_aux=True the function must return (output, aux)")
    output = result[0] if has_aux else result
    if not all(isinstance(x, Tensor) for x in leaves(output)):
        raise TypeError(f"the function must return tensors, but it returned {output!r}")
    # The results stay in a graph only if something outside this call may differentiate them.
    nodes = [x._node for x in leaves(result) if isinstance(x, Tensor) and x._node]
    nested = mode.recording and any(node.time < start for node in ancestors(nodes, start))

    def pullback(cotangents: Any) -> Any:
        pairs: list[tuple[Tensor, Tensor]] = []
        tree_map(lambda x, seed: pairs.append((x, seed)), output, cotangents)
        pairs = [(x, seed) for x, seed in pairs if x.requires_grad]
        outputs, seeds = [x for x, _ in pairs], [seed for _, seed in pairs]
        record = mode.recording and (nested or any(seed.requires_grad for seed in seeds))
        grads = autograd.grad(
            outputs,
            leaves(variables),
            seeds,
            retain_graph=True,
            create_graph=record,
            materialize_grads=True,
        )
        return rebuild(primals, grads)

    shown = result if nested else tree_map(_detached, result)
    return (shown[0], pullback, shown[1]) if has_aux else (shown, pullback)


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) else x


def _pushforward(output: Any, pullback: Function) -> Function:
    """Forward mode. The pullback is linear in its seed, so its own pullback is the Jacobian."""
    with enable_grad():
        _, transposed = vjp(pullback, tree_map(zeros_like, output))

    def push(tangents: tuple[Any, ...]) -> Any:
        tracked = any(x.requires_grad for x in leaves((output, tangents)))
        with set_grad_enabled(mode.recording and tracked):
            return transposed(tangents)[0]

    return push


def _unblocked(func: Function, has_aux: bool, argnums: Argnums | None = None) -> Function:
    """`func`, which raises if `no_grad` hides how its result depends on these arguments."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        chosen = args if argnums is None else [args[i] for i in leaves(argnums)]
        with Blocked() as blocked:
            blocked.moving.update(x._node for x in leaves(chosen))
            result = func(*args, **kwargs)
        blocked.check(result[0] if has_aux and isinstance(result, tuple) else result)
        return result

    return checked


def jvp(
    func: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and how fast it changes as the primals move along `tangents`."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise TypeError("jvp takes its primals and tangents as tuples: jvp(f, (x,), (v,))")
    output, pullback, *aux = vjp(_unblocked(func, has_aux), *primals, has_aux=has_aux)
    return output, _pushforward(output, pullback)(tangents), *aux


def _vjp_by(func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> Any:
    """The chosen arguments as one primal, followed by what `vjp` returns for that primal."""
    positions = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= i < len(args) for i in positions):
        raise IndexError(f"argnums is {argnums}, but there are {len(args)} positional arguments")

    def of_chosen(chosen: Any) -> Any:
        full = list(args)
        for i, value in zip(positions, (chosen,) if isinstance(argnums, int) else chosen):
            full[i] = value
        return func(*full, **kwargs)

    primal = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
    return primal, *vjp(of_chosen, primal, has_aux=has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of the scalar `func`, and what `func` returned."""

    def both(*args: Any, **kwargs: Any) -> Any:
        _, output, pullback, *aux = _vjp_by(func, argnums, has_aux, args, kwargs)
        if not isinstance(output, Tensor) or output.ndim:
            raise RuntimeError("grad needs a function that returns one 0-d tensor: try jacrev")
        return pullback(ones_like(output))[0], (output, *aux) if has_aux else output

    return both


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of the scalar `func` by the arguments `argnums`."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def _on_basis(linear: Function, tree: Any, index: int) -> Any:
    """A linear map on every unit vector of one leaf of `tree`, stacked on a new first axis."""
    parts = leaves(tree)
    x = parts[index]
    basis = eye(x.numel(), dtype=x.dtype, device=x.device).reshape(x.numel(), *x.shape)

    def on_unit(unit: Tensor) -> Any:
        vector = [unit if i == index else zeros_like(y) for i, y in enumerate(parts)]
        return linear(rebuild(tree, vector))

    return vmap(on_unit)(basis)


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    """A function that returns the Jacobian, by rows. Best with fewer outputs than inputs."""

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        primal, output, pullback, *aux = _vjp_by(func, argnums, has_aux, args, kwargs)
        blocks = []
        for index, y in enumerate(leaves(output)):
            rows = zip(leaves(_on_basis(pullback, output, index)), leaves(primal))
            blocks.append(rebuild(primal, [block.reshape(y.shape + x.shape) for block, x in rows]))
        return (rebuild(output, blocks), *aux) if has_aux else rebuild(output, blocks)

    return jacobian


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the Jacobian, by columns. Best with fewer inputs than outputs."""

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        checked = _unblocked(func, has_aux, argnums)
        primal, output, pullback, *aux = _vjp_by(checked, argnums, has_aux, args, kwargs)
        push, inputs = _pushforward(output, pullback), leaves(primal)
        columns = [leaves(_on_basis(push, (primal,), i)) for i in range(len(inputs))]
        blocks = []
        for j, y in enumerate(leaves(output)):
            row = [c[j].movedim(0, -1).reshape(y.shape + x.shape) for c, x in zip(columns, inputs)]
            blocks.append(rebuild(primal, row))
        return (rebuild(output, blocks), *aux) if has_aux else rebuild(output, blocks)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the matrix of second derivatives."""
    return jacrev(jacrev(func, argnums), argnums)
