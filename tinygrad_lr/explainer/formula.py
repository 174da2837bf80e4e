"""A typed formula as a story. It is parsed into a tree and walked, and never run as Python."""

import ast
import difflib
import json
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..core.tensor import Tensor
from ..ops import arithmetic, linalg, piecewise, reductions, smooth
from ..ops.creation import tensor
from .story import Story, tell

LONGEST = 400  # characters
CONSTANTS = {"pi": math.pi, "e": math.e}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.MatMult: linalg.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UNARY = {
    smooth: "exp log log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh sigmoid erf",
    piecewise: "abs relu",
    reductions: "sum mean",
}
FUNCTIONS = {name: (getattr(file, name), 1) for file in _UNARY for name in _UNARY[file].split()}
FUNCTIONS |= {"max": (piecewise.maximum, 2), "min": (piecewise.minimum, 2)}
FUNCTIONS |= {"pow": (arithmetic.pow, 2), "where": (piecewise.where, 3)}


def explain_formula(text: str, assignments: list[str]) -> Story:
    """The story of a formula such as "(w*x - y)**2", given values such as "w=2" or "x=[1,2]"."""
    if len(text) > LONGEST:
        raise ValueError(f"the formula has {len(text)} characters, and the limit is {LONGEST}")
    variables: dict[str, Tensor] = {}
    for name, value in map(_variable, assignments):
        if name in variables:
            raise ValueError(f"{name} is given two values: keep one")
        variables[name] = value
    story = tell(Formula(text, variables).evaluate, (), {}, variables)
    for record in story.values:
        record.line = None  # the formula is the only source there is
    return story


def _variable(assignment: str) -> tuple[str, Tensor]:
    name, _, text = (part.strip() for part in assignment.partition("="))
    try:
        if name.isidentifier():
            value = np.array(json.loads(text) if text.startswith("[") else text, np.float64)
            return name, tensor(value, requires_grad=True)
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    raise ValueError(f"cannot read {assignment!r}: write a value as w=2 or x=[1,2,3]")


class Formula:
    """Computes a formula with tensors. Anything but arithmetic is refused, with its place."""

    def __init__(self, text: str, variables: dict[str, Tensor]) -> None:
        self.text, self.variables = " ".join(text.split()), variables

    def evaluate(self) -> Tensor:
        """The value of the whole formula."""
        if "^" in self.text or "#" in self.text:  # Python would give these another meaning
            place = self.text.replace("#", "^").index("^")
            self.fail("write a power as **" if self.text[place] == "^" else "stray #", place, 1)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.text, mode="eval")
        except SyntaxError as error:
            problem = error.msg.replace("decimal literal", "number: write 2x as 2*x")
            self.fail(problem.split(". Perhaps")[0], (error.offset or len(self.text) + 1) - 1, 1)
        return _as_tensor(self.visit(tree.body))

    def visit(self, node: ast.expr) -> Any:
        """The value of one part: a tensor, or a plain number."""
        match node:
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                return float(str(value))  # by way of text, a huge integer is infinity and no error
            case ast.UnaryOp(ast.USub(), ast.Constant() as literal):
                return -self.visit(literal)
            case ast.Name(name) if name in self.variables or name in CONSTANTS:
                return self.variables.get(name, CONSTANTS.get(name))
            case ast.Name(name):
                self.refuse(f"{name} has no value: add one after the formula, as in {name}=2", node)
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return self.call(node, OPERATORS[type(op)], [operand])
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in OPERATORS
            ):
                return self.call(node, OPERATORS[type(sign)], [left, right])
            case ast.Call(ast.Name(name), args, []) if name in FUNCTIONS:
                function, count = FUNCTIONS[name]
                if len(args) != count:
                    self.refuse(f"{name} takes {count} argument(s), not {len(args)}", node)
                return self.call(node, function, args)
            case ast.Call(ast.Name(name) as callee, _, []):
                known = difflib.get_close_matches(name, FUNCTIONS, 1) or FUNCTIONS
                self.refuse(f"there is no function {name}: try {', '.join(known)}", callee)
        self.refuse("a formula has only numbers, variables, + - * / ** @ < > and functions", node)

    def call(self, node: ast.expr, function: Callable[..., Any], operands: list[ast.expr]) -> Any:
        """Apply a function to parts. Numbers alone become a tensor, so that 1/0 is infinity."""
        values = list(map(self.visit, operands))
        if function is linalg.matmul or not any(isinstance(x, Tensor) for x in values):
            values = list(map(_as_tensor, values))
        try:
            return function(*values)
        except (RuntimeError, TypeError, ValueError) as error:
            self.refuse(str(error), node)

    def refuse(self, problem: str, node: ast.expr) -> NoReturn:
        """Raise, pointing at a part. The tree counts its columns in bytes."""
        start = len(self.text.encode()[: node.col_offset].decode())
        self.fail(problem, start, len(ast.get_source_segment(self.text, node) or " "))

    def fail(self, problem: str, start: int, length: int) -> NoReturn:
        """Raise, with the formula and a mark under the place."""
        raise ValueError(f"{problem}\n  {self.text}\n  {' ' * start}{'^' * length}") from None


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else tensor(value, dtype=np.float64)
