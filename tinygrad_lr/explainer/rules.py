"""A rule's formula, read from its source, so that a user's op shows just as a built-in does."""

import ast
import contextlib
import copy
import functools
import inspect
import re
import textwrap
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..backend.dispatch import READINGS
from ..core.op import Body, Op
from ..core.rules import Rule
from ..core.sites import is_ours

LONGEST = 160  # a longer formula says less than the source does


def term(value: Any) -> str:
    """A number, or another saved value, as it stands in a formula."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return f"({value:.4g})" if value < 0 else f"{value + 0:.4g}"
    if isinstance(value, int) and value < 0:
        return f"({value})"
    if isinstance(value, (int, str, tuple, type(None))) and len(repr(value)) <= 40:
        return repr(value)
    return "const" if value is ... else "..."


def fill(formula: str, terms: dict[str, str]) -> str:
    """The formula with `terms` in place of its variables."""
    # The longest of the names that is no attribute, called function or keyword argument.
    names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    variable = rf"(?<![\w.])({names})(?![\w(]|=[^=])"
    return re.sub(variable, lambda name: terms[name[0]], formula) if terms else formula


class Written:
    """One use of a rule as its author wrote it: the function, and its arguments by their names."""

    def __init__(self, op: Op, rule: Rule, grad: Any, saved: dict[str, Any]) -> None:
        self.function, self.index, self.title = rule.function, rule.index, "rule"
        self.context: dict[str, Any] = {}  # what a condition may read beside the arguments
        grads = {_parameters(self.function)[0]: grad}
        if kind := op.hints.get("written_as"):  # an autograd.Function, whose rule is its backward
            self.function, self.title = kind.backward, f"{kind.__name__}.backward"
            ctx, *names = _parameters(self.function)
            call = saved["call"]
            wanted = call.ctx.needs_input_grad
            self.index = [i for i, tracked in enumerate(wanted) if tracked][rule.index]
            self.context = {ctx: SimpleNamespace(needs_input_grad=wanted)}
            grads = {name: x._array for name, x in zip(names, call.spread(grad)) if x is not None}
            outputs, kept = call.spread(saved["out"]), iter(saved["saved_tensors"])
            tensors = [
                outputs[x]._array if isinstance(x, int) else next(kept)
                for x in call.saved
                if x is not None
            ]
            saved = {f"{ctx}.saved_tensors": tuple(tensors)}
        elif rule.function.__code__.co_argcount <= len(saved):  # it was saved more than it names
            saved = {name: saved[name] for name in _parameters(self.function)[1:]}
        self.grads, self.saved = self._unpacked(grads), self._unpacked(saved)
        self.context |= grads | saved

    def _unpacked(self, given: dict[str, Any]) -> dict[str, Any]:
        """With each array of a tuple under the name that the rule gives it, as in `q, r = out`."""
        found: dict[str, Any] = {}
        for name, value in given.items():
            if isinstance(value, tuple) and value and hasattr(value[0], "dtype"):
                names = _parse(self.function).unpacks.get(name)
                found.update(zip(names or [f"{name}[{i}]" for i in range(len(value))], value))
            else:
                found[name] = value
        return found

    @property
    def arguments(self) -> dict[str, Any]:
        """All that it was called with."""
        return self.grads | self.saved

    def run(self, grad: Any) -> Any:
        """What it gives for another gradient."""
        found = self.function(grad, *list(self.context.values())[1:])
        return np.asarray(found[self.index] if isinstance(found, (tuple, list)) else found)

    def formula(self) -> str:
        """What it returns, as one expression, following the branches that its arguments select."""
        outcomes = []
        for test, code in _parse(self.function).tests:
            # A test that needs more than the rule's arguments stays in the formula.
            with contextlib.suppress(Exception):
                outcome = eval(code, self.function.__globals__, dict(self.context))
                outcomes.append((test, bool(outcome)))
        found = _formula(self.function, tuple(outcomes), self.index)
        names = [*self.arguments][:4] + ["..."] * (len(self.arguments) > 4)
        return found or f"{self.title}({', '.join(names)})"


def _parameters(function: Body) -> tuple[str, ...]:
    code = inspect.unwrap(function).__code__
    return code.co_varnames[: code.co_argcount] or ("grad",)


@functools.lru_cache(1024)
def source(function: Body) -> str | None:
    """The function's code. There is none for one that was typed at a prompt."""
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except OSError:
        return None


class Parsed(NamedTuple):
    """A function's statements."""

    body: list[ast.stmt]
    tests: list[tuple[str, Any]]  # the conditions that only read its arguments, and their code
    unpacks: dict[str, list[str]]  # {"out": ["q", "r"]} for `q, r = out`


@functools.lru_cache(1024)
def _parse(function: Body) -> Parsed:
    try:
        nodes = list(ast.walk(ast.parse(source(function) or "")))
    except SyntaxError:  # a lambda in the middle of a longer statement
        nodes = []
    kind = ast.Lambda if function.__code__.co_name == "<lambda>" else ast.FunctionDef
    found: list[Any] = [node for node in nodes if isinstance(node, kind)]
    if len(found) != 1:
        return Parsed([], [], {})
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    tests = [ast.unparse(node.test) for node in nodes if isinstance(node, (ast.If, ast.IfExp))]
    usable = [test for test in tests if assigned.isdisjoint(re.findall(r"\w+", test))]
    body = [ast.Return(found[0].body)] if kind is ast.Lambda else found[0].body
    unpacks = {
        ast.unparse(node.value): list(map(ast.unparse, node.targets[0].elts))
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], (ast.Tuple, ast.List))
    }
    return Parsed(body, [(test, compile(test, "<rule>", "eval")) for test in usable], unpacks)


@functools.lru_cache(1024)
def _formula(function: Body, outcomes: tuple[tuple[str, bool], ...], index: int) -> str | None:
    """The rule's result, or the one at `index` of several. None if a formula cannot say it."""
    result, doc = None, (function.__doc__ or "").strip().partition("\n")[0]
    with contextlib.suppress(
        SyntaxError
    ):  # a docstring that opens with a formula speaks for the code
        if any(name in doc for name in _parameters(function)[:1]):
            result = ast.parse(doc, mode="eval").body
    result = result or Inliner(function, dict(outcomes)).result()
    if isinstance(result, (ast.Tuple, ast.List)):
        result = result.elts[index] if index < len(result.elts) else None
    text = ast.unparse(result) if result else ""
    return text if 0 < len(text) <= LONGEST else None


class Inliner(ast.NodeTransformer):
    """Writes out local variables and helpers, takes known branches, and drops "np."."""

    def __init__(self, function: Body, outcomes: dict[str, bool]) -> None:
        self.function, self.outcomes = function, outcomes
        self.known: dict[str, ast.expr] = {}

    def result(self) -> ast.expr | None:
        """Walk the statements as far as the `return`."""
        todo = copy.deepcopy(_parse(self.function).body)
        while todo:
            match todo.pop(0):
                case ast.Return(value=ast.expr() as value):
                    return self.visit(value)
                case ast.If(test, body, orelse) if ast.unparse(test) in self.outcomes:
                    todo[:0] = body if self.outcomes[ast.unparse(test)] else orelse
                case ast.Assign(names, value) if all(isinstance(x, ast.Name) for x in names):
                    self.known |= dict.fromkeys(map(ast.unparse, names), self.visit(value))
                case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                    self.known |= dict(zip(map(ast.unparse, names), map(self.visit, values)))
                case ast.Assign([ast.Tuple() | ast.List()], ast.Name() | ast.Attribute()):
                    pass  # the parts of an argument keep these names
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    break
        return None

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self.known.get(node.id) or ast.Name(node.id.lstrip("_") or node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        library = ast.unparse(node.value) in ("np", "numpy", "math", "backend", "np.linalg")
        return ast.Name(node.attr) if library else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        taken = self.outcomes.get(ast.unparse(node.test))
        if taken is None:
            return self.generic_visit(node)
        return self.visit(node.body if taken else node.orelse)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        template = self._reading_of(node)
        self.generic_visit(node)
        match node.func:  # in our own rules, reshaping a result is mere bookkeeping
            case ast.Attribute(ast.BinOp() as result, "reshape") if is_ours(self.function.__code__):
                return result
        if not template or template.count("{") > len(node.args):
            return node
        return ast.parse(template.format(*map(ast.unparse, node.args)), mode="eval").body

    def _reading_of(self, call: ast.Call) -> str | None:
        """What a helper says that it stands for, by `backend.reads_as`; or an op's own name."""
        first, *attributes = ast.unparse(call.func).removesuffix(".forward").split(".")
        found = self.function.__globals__.get(first)
        for name in attributes:
            found = inspect.getattr_static(found, name, None)
        if isinstance(found, Op):
            symbol, places = (
                found.hints.get("operator"),
                [f"({{{i}}})" for i in range(len(call.args))],
            )
            return f" {symbol} ".join(places) if symbol else f"{found.name}({', '.join(places)})"
        return READINGS.get(found) if inspect.isfunction(found) else None
