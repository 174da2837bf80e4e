"""Write ops.md from the source: `python docs/make_ops.py`."""

import ast
import importlib
import inspect
import itertools
import textwrap
from pathlib import Path

import tinygrad_lr as tl
from tinygrad_lr.testing.sampling import built_in_ops

PAGE = Path(__file__).with_name("ops.md")
HEAD = """# Op reference

Every built-in op, with its forward and the rule for each input's gradient, as they stand in the
source. `python docs/make_ops.py` writes this page.

`grad` is the gradient of the result, `out` is the result, and `x_shape` is the shape of `x`. The
engine then sums a rule's result over any axes that were broadcast. The bodies are written in the
[NumPy subset](adding-an-op.md#the-numpy-subset). An op whose name starts with `_` is reached
through a function or an operator: `_sum` through `tl.sum`, `_add` through `+`. The
[last section](#functions) lists the functions. They have no rules of their own.
"""


def code(text):
    return "`" + " ".join(text.split()).replace("|", "\\|") + "`"


def body(function):
    """A function's statements on one line of a table, without its docstring and last `return`."""
    source = textwrap.dedent(inspect.getsource(function))
    (tree,) = ast.parse(source).body
    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    statements[-1] = getattr(statements[-1], "value", statements[-1])
    lines = [ast.get_source_segment(source, statement).splitlines() for statement in statements]
    return "<br>".join(code(" ".join(s.partition("  # ")[0] for s in part)) for part in lines)


def summary(thing):
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def row(op):
    rules = [f"**{rule.input}**: {body(rule.function)}" for _, rule in sorted(op.rules.items())]
    name = code(f"{op.__name__}({', '.join(op.parameters)})")
    return f"| {name} | {body(op.__wrapped__)} | {'<br>'.join(rules) or 'none'} |"


def functions(module, prefix):
    for name, value in sorted(vars(module).items()):
        is_function = inspect.isfunction(value)
        rooms = ("tinygrad_lr.ops.", "tinygrad_lr.nn.functional")
        if is_function and value.__module__.startswith(rooms) and not name.startswith("_"):
            yield f"`{prefix}.{name}`"


def page():
    """The text of ops.md."""
    ops = built_in_ops()
    ops.sort(key=lambda op: (".ops." not in op.__module__, op.__module__))
    parts = [HEAD]
    for name, family in itertools.groupby(ops, lambda op: op.__module__):
        path = name.removeprefix("tinygrad_lr.").replace(".", "/") + ".py"
        rows = ["| Op | Forward | Gradient |", "|---|---|---|", *map(row, family)]
        parts += [f"## {path}\n", summary(importlib.import_module(name)) + "\n", *rows, ""]
    parts.append("## Functions\n\nEach has PyTorch's meaning, and `help()` gives its formula.\n")
    for module, prefix in ((tl, "tl"), (tl.linalg, "tl.linalg"), (tl.nn.functional, "F")):
        parts.append(textwrap.fill(", ".join(functions(module, prefix)), 100) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
