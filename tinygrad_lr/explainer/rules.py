"""A rule's formula, read from its source, so that a user's op shows just as a built-in does."""

import ast
import contextlib
import copy
import functools
import inspect
import re
import textwrap
from typing import Any

from ..core.op import Body
from ..core.rules import Rule
from ..core.sites import is_ours

# The package's helpers, as the mathematics that they stand for.
HELPERS = {
    "keep": "({0}) * ({1})",
    "total": "sum({0}, {1})",
    "add.reduce": "sum({0}, {1})",
    "total_of_products": "sum(({0}) * ({1}), {2})",
    "minus_one_hot": "({0}) - one_hot({1})",
    "as_rows": "{0}",
    "_restored": "{0}",
    "cast": "{0}",
    "_count": "count({0}, {1})",
    "_power": "({0}) ** ({1})",
    "matmul": "({0}) @ ({1})",
    "_mean": "mean({0}, {1})",
    "matmul.forward": "({0}) @ ({1})",
    "_softmax.forward": "softmax({0}, {1})",
}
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
    # A name, perhaps with ".shape", that is no attribute, called function or keyword argument.
    variable = r"(?<![\w.])[^\W\d]\w*(\.shape)?\b(?!\(|=[^=])"
    return re.sub(variable, lambda name: terms.get(name[0], name[0]), formula)


def grad_name(rule: Rule) -> str:
    """What the rule calls its incoming gradient."""
    return rule.function.__code__.co_varnames[0]


@functools.lru_cache(1024)
def source(function: Body) -> str | None:
    """The function's code. There is none for one that was typed at a prompt."""
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except OSError:
        return None


def formula(rule: Rule, known: dict[str, Any]) -> str:
    """What the rule returns, as one expression, following the branches that `known` selects."""
    outcomes = []
    for test, code in _parse(rule.function)[1]:
        # A test that needs more than the rule's arguments stays in the formula.
        with contextlib.suppress(Exception):
            outcomes.append((test, bool(eval(code, rule.function.__globals__, dict(known)))))
    found = _formula(rule.function, tuple(outcomes))
    return found or f"rule({', '.join([grad_name(rule), *rule.needs])})"


@functools.lru_cache(1024)
def _parse(function: Body) -> tuple[list[ast.stmt], list[tuple[str, Any]]]:
    """The statements of a function, and the conditions in them that only read its arguments."""
    try:
        nodes = list(ast.walk(ast.parse(source(function) or "")))
    except SyntaxError:  # a lambda in the middle of a longer statement
        return [], []
    kind = ast.Lambda if function.__code__.co_name == "<lambda>" else ast.FunctionDef
    found: list[Any] = [node for node in nodes if isinstance(node, kind)]
    if len(found) != 1:
        return [], []
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    tests = [ast.unparse(node.test) for node in nodes if isinstance(node, (ast.If, ast.IfExp))]
    usable = [test for test in tests if assigned.isdisjoint(re.findall(r"\w+", test))]
    body = [ast.Return(found[0].body)] if kind is ast.Lambda else found[0].body
    return body, [(test, compile(test, "<rule>", "eval")) for test in usable]


@functools.lru_cache(1024)
def _formula(function: Body, outcomes: tuple[tuple[str, bool], ...]) -> str | None:
    """Walk the statements as far as the `return`. None if they are more than a formula can say."""
    doc = (function.__doc__ or "").strip()
    with contextlib.suppress(SyntaxError):  # a docstring that is a formula speaks for the code
        if function.__code__.co_varnames[0] in doc:
            return ast.unparse(ast.parse(doc, mode="eval"))
    inliner = Inliner(dict(outcomes), HELPERS if is_ours(function.__code__) else {})
    todo = copy.deepcopy(_parse(function)[0])
    while todo:
        match todo.pop(0):
            case ast.Return(value=ast.expr() as value):
                text = ast.unparse(inliner.visit(value))
                return text if len(text) <= LONGEST else None
            case ast.If(test, body, orelse) if ast.unparse(test) in inliner.outcomes:
                todo[:0] = body if inliner.outcomes[ast.unparse(test)] else orelse
            case ast.Assign([ast.Name(name)], value):
                inliner.known[name] = inliner.visit(value)
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                inliner.known |= dict(zip(map(ast.unparse, names), map(inliner.visit, values)))
            case ast.Expr(ast.Constant()):
                pass
            case _:
                break
    return None


class Inliner(ast.NodeTransformer):
    """Writes out local variables and helpers, takes known branches, and drops "np."."""

    def __init__(self, outcomes: dict[str, bool], helpers: dict[str, str]) -> None:
        self.outcomes, self.helpers = outcomes, helpers
        self.known: dict[str, ast.expr] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self.known.get(node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        library = ast.unparse(node.value) in ("np", "numpy", "math", "backend", "np.linalg")
        return ast.Name(node.attr) if library else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        taken = self.outcomes.get(ast.unparse(node.test))
        if taken is None:
            return self.generic_visit(node)
        return self.visit(node.body if taken else node.orelse)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:  # in our own rules, reshaping a result is mere bookkeeping
            case ast.Attribute(ast.BinOp() as result, "reshape") if self.helpers:
                return result
        template = self.helpers.get(ast.unparse(node.func))
        if not template or template.count("{") > len(node.args):
            return node
        return ast.parse(template.format(*map(ast.unparse, node.args)), mode="eval").body
