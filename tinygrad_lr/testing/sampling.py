"""Valid arguments for an op, as a Hypothesis strategy. Hypothesis is imported on first use."""

import inspect
import re
import sys
from typing import Any

import numpy as np

from ..backend import Shape
from ..core.op import Op
from ..core.tensor import Tensor
from ..ops.creation import tensor

DOMAIN = (-3.0, 3.0)
LONGEST = 4  # of an axis


def strategies() -> Any:
    """`hypothesis.strategies`."""
    try:
        from hypothesis import strategies
    except ImportError as error:
        raise ImportError(
            "check_op needs Hypothesis: run `pip install hypothesis`, or install tinygrad-lr with "
            "its `testing` extra. gradcheck works without it."
        ) from error
    return strategies


class Draw:
    """The choices for one call. Hypothesis makes and shrinks those of shapes and options.

    The elements come from a seed, which is quicker, and keeps them off ties and corners.
    """

    def __init__(self, draw: Any) -> None:
        self.draw, self.st = draw, strategies()
        self.rng = np.random.default_rng(self.integer(0, 999))

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.draw(self.st.integers(low, high)))

    def pick(self, *choices: Any) -> Any:
        """One of the choices, with the simplest listed first."""
        return choices[self.integer(0, len(choices) - 1)]

    def shape(self, fewest: int = 0, most: int = 3) -> Shape:
        """A shape with that many axes."""
        return tuple(self.integer(1, LONGEST) for _ in range(self.integer(fewest, most)))

    def broadcasting_to(self, shape: Shape) -> Shape:
        """`shape`, perhaps with leading axes dropped and others cut to 1."""
        dropped = self.pick(0, *range(len(shape) + 1))  # a choice listed twice is twice as likely
        return tuple(self.pick(n, n, 1) for n in shape[dropped:])

    def floats(self, shape: Shape, low: float = DOMAIN[0], high: float = DOMAIN[1]) -> Tensor:
        """A float64 tensor."""
        return tensor(self.rng.uniform(low, high, shape), dtype=np.float64)

    def integers(self, shape: Shape, low: int, end: int) -> Tensor:
        """An int64 tensor, from `low` up to but not including `end`."""
        return tensor(self.rng.integers(low, end, shape), dtype=np.int64)

    def operands(self, count: int, signature: str | None = None) -> tuple[Tensor, ...]:
        """Tensors that broadcast, or that fit a signature of `shapes`."""
        return tuple(map(self.floats, self.shapes(signature, count)))

    def axes(self, ndim: int) -> Shape:
        """Some of so many axes: at least one, if there is one."""
        return tuple(axis for axis in range(ndim) if self.pick(True, False)) or tuple(range(ndim))

    def reduction(self, low: float = DOMAIN[0], high: float = DOMAIN[1]) -> tuple[Any, ...]:
        """A tensor, some of its axes, and whether to keep them."""
        x = self.floats(self.shape(), low, high)
        return x, self.axes(x.ndim), self.pick(False, True)

    def shapes(self, signature: str | None, count: int) -> list[Shape]:
        """Shapes that fit a signature such as "(...,n,k),(k,3)", or else that just broadcast."""
        groups = re.findall(r"\((.*?)\)", signature.partition("->")[0]) if signature else []
        batch = self.shape(0, 2 if signature else 3)
        shapes = []
        sizes: dict[str, Shape] = {}
        for group in groups + ["..."] * (count - len(groups)):
            names = re.findall(r"\.\.\.|\w+", group)
            sizes["..."] = self.broadcasting_to(batch) if count > 1 else batch
            for name in names:
                if name not in sizes:
                    sizes[name] = (int(name) if name.isdigit() else self.integer(1, LONGEST),)
            shapes.append(sum((sizes[name] for name in names), ()))
        return shapes


def arguments(op: Op, /, **hints: Any) -> Any:
    """A Hypothesis strategy of tuples `args` for which `op(*args)` is valid.

    Its tensors are new, on the default device, and do not require grad; the floating ones are
    float64. An input can be differentiated if it is floating and `has_rule(op, position)`.

    The hints add to those of `@tl.op(...)`:

    - `domain`: `(low, high)` for every input, or a dict of those by name. The default is (-3, 3).
    - `shapes`: one group for each input, as in "(...,n,k),(...,k,m)". Equal names have equal
      sizes, and `...` is axes that broadcast. The default is `(...)` for each.
    - the name of a parameter: its value, or a strategy of values.
    - `args`: a strategy of whole tuples, for arguments that depend on each other.
    - `sample`, on the op only: the same without Hypothesis, as a function of a `Draw`.
    """
    if not isinstance(op, Op):
        raise TypeError(f"expected an op made with @tl.op, not {op!r}: try gradcheck for that")
    st = strategies()
    sampler = sampler_of(op, hints)
    domain = hints.get("domain", op.hints.get("domain"))
    named = {*hints, *domain} if isinstance(domain, dict) else {*hints}
    if unknown := named - {*op.parameters, "domain", "shapes", "args"}:
        raise TypeError(f"{op.name} has no parameter {min(unknown)!r}, only {op.parameters}")
    hints = op.hints | hints
    if "args" in hints:
        return hints["args"]
    sample = sampler or (lambda draw: from_hints(draw, op, hints))
    return st.composite(lambda draw: sample(Draw(draw)))()


def sampler_of(op: Op, hints: dict[str, Any]) -> Any:
    """The op's own function from a `Draw` to arguments, unless the caller describes them."""
    return None if hints else op.hints.get("sample")


def domains_of(op: Op, hints: dict[str, Any]) -> dict[str, Any]:
    """The `domain` hint, by the name of each input that it restricts."""
    domain = hints.get("domain", {})
    return domain if isinstance(domain, dict) else dict.fromkeys(op.parameters, domain)


def has_rule(op: Op, position: int) -> bool:
    """Whether the op can differentiate the argument at `position`."""
    return min(position, len(op.parameters) - 1) in op.rules


def parameter_at(op: Op, position: int) -> str:
    """The name of the argument at `position`. Those of a `*parameter` all have its name."""
    return op.parameters[min(position, len(op.parameters) - 1)]


def from_hints(draw: Draw, op: Op, hints: dict[str, Any]) -> tuple[Any, ...]:
    """Arguments as the hints describe them. An input with a default is sometimes left out."""
    names, defaults = list(op.parameters), dict(zip(op.parameters, op.defaults))
    if op.variadic is not None:
        names += names[-1:] * draw.integer(0, 2)
    domains = domains_of(op, hints)
    required = {name for name in names if defaults[name] is inspect.Parameter.empty}
    inputs = [i for i, name in enumerate(names) if name in required or has_rule(op, i)]
    inputs = [i for i in inputs if names[i] not in hints]
    shapes = dict(zip(inputs, draw.shapes(hints.get("shapes"), len(inputs))))

    def argument(position: int, name: str) -> Any:
        if name in hints:
            value = hints[name]
            return draw.draw(value) if isinstance(value, draw.st.SearchStrategy) else value
        if position not in shapes or (name not in required and draw.pick(False, False, True)):
            return defaults[name]
        return draw.floats(shapes[position], *domains.get(name, DOMAIN))

    return tuple(argument(position, name) for position, name in enumerate(names))


def built_in_ops() -> list[Op]:
    """Every op of the package that has been imported and can be called alone, by name."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tinygrad_lr.")]
    ops = {x for module in modules for x in vars(module).values() if isinstance(x, Op)}
    return sorted((op for op in ops if op.hints.get("checkable", True)), key=lambda op: op.name)
