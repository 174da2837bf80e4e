"""A rule gives the gradient of one input. Its parameters say what the forward pass must save."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..backend import Array
from .tensor import wrap


@dataclass(eq=False)
class Rule:
    """The rule for the argument at `position`, whose name is `input`."""

    function: Callable[..., Array]  # as it was written
    run: Callable[..., Array]  # as the backward pass calls it: run(grad, *saved)
    needs: tuple[str, ...]  # the names of the saved values
    input: str
    position: int
    index: int = 0  # which of the inputs that `function` serves this is


def rule_from(op: Any, name: str, function: Callable[..., Array]) -> Rule:
    """`function` as the rule for the input `name`."""
    if name not in op.parameters:
        raise TypeError(f"{op.name} has no input {name!r}, only {op.parameters}")
    needs = tuple(inspect.signature(function).parameters)[1:]
    for need in needs:
        is_position = need == "position" and op.variadic is not None
        if not (need in op.values or need.removesuffix("_shape") in op.values or is_position):
            raise TypeError(
                f"the rule for {name!r} of {op.name} asks for {need!r}: after grad, it can name "
                f"any of {op.values}"
            )
    return Rule(function, function, needs, name, op.parameters.index(name))


def add(op: Any, rule: Rule) -> None:
    """Give an op a rule, in the place of any that it had for that input."""
    op.rules[rule.position] = rule
    needs = {name for rule in op.rules.values() for name in rule.needs}
    options = {name for i, name in enumerate(op.parameters) if i not in op.rules}
    op.shapes = {name for name in op.values if f"{name}_shape" in needs.difference(op.values)}
    op.saves = needs.intersection(op.values) - options


def rule_for(op: Any, position: int) -> Rule:
    """The rule for any argument, be it a later one of `*inputs` or one that has none."""
    first = min(position, len(op.parameters) - 1)
    if rule := op.rules.get(first):
        return replace(rule, position=position, index=rule.index + position - first)
    name = op.parameters[first]

    def refuse(grad: Array) -> Array:
        raise NotImplementedError(
            f"{op.name} has no rule for {name!r}, which requires grad: "
            f"declare one with @{op.name}.derivative({name!r}), or detach() that input"
        )

    return Rule(refuse, refuse, (), name, position)


def saved_as_tensors(op: Any, node: Any) -> dict[str, Any]:
    """What a node saved, back in the graph. Given these, a rule's own arithmetic is recorded."""
    nodes = {rule.position: parent for parent, rule, _ in node.edges} | {-1: node}
    places = dict(zip(op.parameters, range(len(op.parameters))), out=-1)

    def attach(value: Any, place: int) -> Any:
        if isinstance(value, list):  # the forward's *inputs
            return [attach(x, i) for i, x in enumerate(value, place)]
        return wrap(value, nodes.get(place)) if hasattr(value, "dtype") else value

    return {name: attach(x, places[name]) for name, x in node.saved().items() if name in places}
