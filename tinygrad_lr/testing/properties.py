"""What an op promises, each as a check on one call."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import backend, func
from ..backend import Array, ForeignCall, is_array, owner, to_host
from ..backend.dispatch import ArrayLike
from ..backend.trees import leaves, rebuild, tree_map
from ..core.op import Op
from ..core.rules import Rule, rule_for
from ..core.tensor import Tensor, wrap
from ..ops.grad_modes import enable_grad
from ..ops.several import node_of_op
from .checker import GradcheckError, OwnSums
from .diagnosis import describe_rule, diagnose
from .differences import Tolerance, Trial, is_float, signed
from .ranges import surely_wrong
from .sampling import has_rule, parameter_at

Change = Callable[[Array], Array]


class Case:
    """One call of an op. Each check is a method, which returns False if it does not apply."""

    def __init__(self, op: Op, args: Any, tolerance: Tolerance, note: Callable[[str], None]):
        self.op, self.args, self.tolerance, self.note = op, args, tolerance, note
        self.args = self.changed(lambda x: x.astype(np.float64))
        self.names = [parameter_at(op, i) for i in range(len(args))]
        self.floats = [i for i, x in enumerate(args) if is_float(x)]
        self.variables = [i for i in self.floats if has_rule(op, i)]
        self.rng = np.random.default_rng(0)
        self.first_order_only = False
        self.steepest = 0.0  # the largest element of any gradient

    def changed(self, floats: Change = backend.copy, others: Change = backend.copy) -> list[Any]:
        """The arguments, with a new array in each tensor."""
        return [
            wrap((floats if is_float(x) else others)(x._array)) if isinstance(x, Tensor) else x
            for x in self.args
        ]

    def noise(self, like: Any) -> Any:
        """Random tensors with the shapes and device of `like`, a tensor or a tuple of them."""
        return tree_map(lambda x: wrap(backend.transfer(signed(self.rng, x.shape), x.device)), like)

    def rule(self, position: int) -> Rule:
        """The rule for the argument at `position`."""
        return rule_for(self.op, position)

    def results(self, grad: Any, *args: Any) -> list[Tensor]:
        """The outputs, then the gradient of each variable."""
        if not self.variables:
            return leaves(self.op(*args))
        of_variables = _of_some(self.op, args, self.variables)
        out, pullback = func.vjp(of_variables, *[args[i] for i in self.variables])
        return [*leaves(out), *pullback(tree_map(lambda x, y: x.to(y.device), grad, out))]

    def expect(self, actual: Any, expected: Any, rtol: float = 1e-9) -> None:
        """Fail unless two lists of results are equal."""
        names = ["the output"] * self.outputs
        names += [f"the gradient of {self.names[i]!r}" for i in self.variables]
        for name, a, b in zip(names, map(to_host, actual), map(to_host, expected)):
            atol = rtol * (1 + np.max(abs(b), initial=0, where=np.isfinite(b)))
            if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=atol, equal_nan=True):
                raise GradcheckError(f"{name} is\n{a}\nbut should be\n{b}")

    def bodies(self, args: list[Any], grad: Any) -> list[tuple[str, Any, list[Any]]]:
        """The forward and each rule: a name, a function, and NumPy copies of its arguments."""
        found = [("the forward", self.op.forward, _host_copies(args))]
        if not self.variables:
            return found
        tracked = list(args)
        for i in self.variables:
            tracked[i] = args[i].clone().requires_grad_()
        with enable_grad():
            node = node_of_op(self.op(*tracked))
        for _, rule, saved in node.edges or ():
            named = saved[: len(inspect.signature(rule.function).parameters) - 1]
            given = _host_copies([grad, *named])
            found.append((describe_rule(self.op, rule), rule.function, given))
        return found

    def differentiate(self, f: Any, args: list[Any], causes: dict[int, str]) -> Trial:
        """Test the gradient of `f` by some arguments. A kink that we land on is no fault."""
        variables = {i: args[i].requires_grad_() for i in causes}
        trial = Trial(f, args, self.tolerance)
        for i, x in variables.items():
            if trial.suspect(x) and (found := trial.compare(x)).wrong.any():
                raise GradcheckError(f"cause: {causes[i]}\n{diagnose(trial, x, found)}")
        return trial

    def forward(self) -> None:
        """It runs and is finite, and a floating result has rules."""
        try:
            self.out = self.op(*self.changed())
        except Exception as error:
            error.add_note("If this input is not valid, pass shapes=, or a value for each option.")
            raise
        self.outputs = len(leaves(self.out))
        if not all(np.isfinite(to_host(y)).all() for y in leaves(self.out)):
            raise GradcheckError("the output is not finite: if that is right, pass a domain=")
        self.grad = self.noise(self.out)
        bare = [self.names[i] for i in self.floats if i not in self.variables]
        if not any(map(is_float, leaves(self.out))):
            self.variables = []
        elif not self.op.rules:
            raise GradcheckError(f"it has no rule: declare one with @{self.op.name}.derivative")
        elif bare and not self.op.built_in:
            self.note(f"there is no rule for {bare[0]!r}, so that input cannot require grad")

    def mutation(self) -> None:
        """No body writes to what it is given, and the output has memory of its own."""
        args = self.changed()
        out = self.op(*args)
        if _overlap(out, self.out):
            raise GradcheckError("two calls returned the same memory: return a new array each time")
        is_view = "put_back" in self.op.hints or self.op.hints.get("view")
        if not is_view and any(_overlap(out, x) for x in args if isinstance(x, Tensor)):
            raise GradcheckError("the output shares memory with an input")
        for name, body, before in self.bodies(self.changed(), self.grad):
            after = _on_arrays(np.copy, before)
            with contextlib.suppress(Exception):  # the next check reports it, through the engine
                body(*after)
            for old, new in zip(leaves(before), leaves(after)):
                if is_array(old) and not np.array_equal(old, new, equal_nan=True):
                    raise GradcheckError(f"{name} writes to an argument: use x = x * y, not x *= y")

    def first_order(self) -> bool:
        """Each rule agrees with central differences."""
        self.expected = self.results(self.grad, *self.changed())
        if causes := {i: describe_rule(self.op, self.rule(i)) for i in self.variables}:
            gradients = self.differentiate(self.op, self.changed(), causes).gradients.values()
            self.steepest = max(np.max(abs(gradient), initial=0) for gradient in gradients)
        return bool(causes)

    def surely_wrong(self, width: float) -> GradcheckError | None:
        """`first_order` for inputs in a range of this width, where differences can mislead."""
        args = self.changed()
        variables = {i: args[i].requires_grad_() for i in self.variables}
        trial = Trial(self.op, args, self.tolerance)
        for i, x in variables.items():
            if (
                trial.suspect(x)
                and (found := trial.compare(x)).wrong.any()
                and surely_wrong(trial, x, found, width)
            ):
                cause = describe_rule(self.op, self.rule(i))
                return GradcheckError(f"cause: {cause}\n{diagnose(trial, x, found)}")
        return None

    def own_sums(self) -> None:
        """Each rule returns its input's shape, with no help from the engine."""
        with OwnSums(self.op):
            self.results(self.grad, *self.changed())

    def subset(self) -> bool:
        """Every body stays inside the NumPy subset."""
        inside = True
        for name, body, given in self.bodies(self.changed(), self.grad):
            try:
                body(*_on_arrays(Probe, given))
            except Exception as error:
                self.note(f"{name} leaves the NumPy subset, so it runs as an opaque call: {error}")
                inside = False
        return inside

    def second_order(self) -> bool:
        """The gradient can be differentiated in turn, by the inputs and by `grad`."""
        if not self.variables:
            return False
        count = len(self.args)
        names = {i: self.names[i] for i in self.variables}
        names |= dict.fromkeys(range(count, count + self.outputs), "grad")
        causes = {i: f"the slope of the gradient by {name!r}" for i, name in names.items()}

        def gradients(*args_and_grad: Any) -> list[Tensor]:
            args, grad = args_and_grad[:count], rebuild(self.grad, args_and_grad[count:])
            return self.results(grad, *args)[self.outputs :]

        try:
            grads = [grad.clone() for grad in leaves(self.grad)]
            trial = self.differentiate(gradients, [*self.changed(), *grads], causes)
        except NotImplementedError as error:
            if "first derivatives only" not in str(error):
                raise
            self.note(f"a rule calls foreign code, so {self.op.name} has first derivatives only")
            self.first_order_only = True
            return False
        self.expect(
            [*leaves(self.out), *trial.run({})], self.expected, 1e-6
        )  # recorded equals plain
        return True

    def forward_mode(self) -> bool:
        """<grad, jvp(tangent)> = <vjp(grad), tangent>, which ties it to the rules just checked."""
        if not self.variables or self.first_order_only:
            return False
        primals = tuple(self.args[i] for i in self.variables)
        tangents = tuple(map(self.noise, primals))
        pushed = func.jvp(_of_some(self.op, self.args, self.variables), primals, tangents)[1]
        pulled = self.expected[self.outputs :]
        self.expect([_inner(leaves(pushed), leaves(self.grad))], [_inner(pulled, tangents)], 1e-5)
        return True

    def vmap(self) -> None:
        """Mapping over two samples equals a loop, with some of the inputs batched."""
        tensors = [i for i, x in enumerate(self.args) if isinstance(x, Tensor)]
        # The shapes choose, so that the same input always fails in the same way.
        turn = sum(y.numel() + y.ndim for y in leaves(self.out)) % (2 * len(tensors))
        chosen = [tensors[turn]] if turn < len(tensors) else tensors
        batched = [0, *(i + 1 for i in chosen)]  # `results` takes grad before the arguments
        first = [self.grad, *self.args]
        negated = tree_map(Tensor.neg, self.grad)
        second = [negated, *self.changed(lambda x: x * 0.99, lambda x: np.flip(x).copy())]
        of_batched = _of_some(self.results, first, batched)
        mapped = func.vmap(of_batched)(*[tree_map(_pair, first[i], second[i]) for i in batched])
        self.expect([y[0] for y in mapped], self.expected)
        self.expect([y[1] for y in mapped], of_batched(*[second[i] for i in batched]))

    def layout(self) -> None:
        """Inputs that are transposed in memory, with gaps, give the same results."""

        def scattered(x: Array) -> Array:
            return np.stack([x.T, x.T], -1).copy()[..., 0].T

        grad = tree_map(lambda x: wrap(scattered(x._array)), self.grad)
        self.expect(self.results(grad, *self.changed(scattered, scattered)), self.expected)

    def dtypes(self) -> None:
        """float32 stays float32 and gives the same numbers, and so do integers."""
        args, grad = self.changed(lambda x: x.astype(np.float32)), tree_map(Tensor.float, self.grad)
        results = self.results(grad, *args)
        same = self.changed(lambda x: x.astype(np.float32).astype(np.float64))
        self.expect(results, self.results(self.grad, *same), 1e-3)
        if self.variables and not any(isinstance(x, np.dtype) for x in args):  # it is no cast
            cure = "Use Python numbers, as in math.sqrt(2), *_like for new arrays, or np.astype."
            for y in filter(is_float, results[: self.outputs]):
                if y.dtype != np.float32:
                    raise GradcheckError(f"the forward turns float32 into {y.dtype}. {cure}")
            for name, body, given in self.bodies(args, grad)[1:]:
                if any(getattr(x, "dtype", "") == "float64" for x in leaves(body(*given))):
                    self.note(f"{name} turns float32 into float64, which is slow. {cure}")
        if self.op.integers and self.variables:
            whole = self.changed(lambda x: np.ceil(abs(x)))
            integers = [x.long() if is_float(x) else x for x in whole]
            self.expect(leaves(self.op(*integers)), leaves(self.op(*whole)), 1e-6)

    def devices(self) -> bool:
        """The GPU and the CPU agree."""
        if not backend.cuda_is_available():
            return False
        other = backend.CPU if leaves(self.out)[0].device == "cuda" else backend.CUDA
        args = [x.to(other) if isinstance(x, Tensor) else x for x in self.args]
        args = [other if isinstance(x, backend.Device) else x for x in args]
        self.expect(self.results(self.grad, *args), self.expected, 1e-7)
        return True


# In this order: each may rely on those before it.
PROPERTIES: dict[str, Callable[[Case], bool | None]] = {
    "the forward pass": Case.forward,
    "mutation and aliasing": Case.mutation,
    "first order": Case.first_order,
    "the NumPy subset": Case.subset,
    "second order": Case.second_order,
    "forward mode": Case.forward_mode,
    "vmap": Case.vmap,
    "non-contiguous inputs": Case.layout,
    "dtypes": Case.dtypes,
    "devices": Case.devices,
}


class Probe(ArrayLike):
    """An array that only the NumPy subset works on."""

    depth = 0

    def __init__(self, base: Array) -> None:
        self.base, self.shape, self.dtype = base, base.shape, base.dtype
        self.device = backend.device_of(base)

    def __repr__(self) -> str:
        return "an argument"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"arrays have no .{name} there")

    def concrete(self) -> Array:
        raise ForeignCall("the values of an argument cannot steer the code")

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        from_elsewhere = isinstance(function, np.ufunc) and not hasattr(np, function.__name__)
        if from_elsewhere or function is backend.opaque:
            raise ForeignCall(f"{function.__name__} is not NumPy's")
        if any(isinstance(x, np.ndarray) and x.ndim and x.dtype.kind == "f" for x in args):
            raise ForeignCall("it makes an array on the CPU, where a *_like function would do")
        return Probe(function(*[x.base if isinstance(x, Probe) else x for x in args]))


def _of_some(f: Callable[..., Any], args: Any, positions: list[int]) -> Callable[..., Any]:
    """`f` as a function of the arguments at `positions`, with the others fixed."""

    def of_chosen(*chosen: Any) -> Any:
        given = dict(zip(positions, chosen))
        return f(*[given.get(i, fixed) for i, fixed in enumerate(args)])

    return of_chosen


def _on_arrays(change: Change, tree: Any) -> Any:
    return tree_map(lambda x: change(x) if is_array(x) else x, tree)


def _host_copies(tree: Any) -> Any:
    return _on_arrays(lambda x: np.array(to_host(x)), tree)


def _overlap(a: Any, b: Any) -> bool:
    arrays = [[x._array for x in leaves(y) if not isinstance(x._array, np.generic)] for y in (a, b)]
    return not set(map(owner, arrays[0])).isdisjoint(map(owner, arrays[1]))


def _inner(first: Any, second: Any) -> Any:
    return sum((a * b).sum() for a, b in zip(first, second))


def _pair(first: Tensor, second: Tensor) -> Any:
    return np.stack([first, second])
