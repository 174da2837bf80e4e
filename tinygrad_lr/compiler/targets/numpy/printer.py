"""The NumPy back end: a program as plain code that a student can read and run."""

import keyword
import math
import operator
import re
import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import backend
from ....backend import Array, primitives
from ....backend.dispatch import VIEWS
from ....core.mode import quiet
from ...ir.program import Body, Program, Value, filled, result

# Each operator with how tightly it binds. An atom, such as a name or a call, binds at 9.
INFIX: dict[Any, tuple[str, int]] = {
    **{np.equal: ("==", 1), np.not_equal: ("!=", 1), np.less: ("<", 1), np.greater: (">", 1)},
    **{np.less_equal: ("<=", 1), np.greater_equal: (">=", 1)},
    **{np.bitwise_or: ("|", 2), np.bitwise_and: ("&", 3), np.add: ("+", 4), np.subtract: ("-", 4)},
    **{np.multiply: ("*", 5), np.divide: ("/", 5), np.matmul: ("@", 5), np.power: ("**", 7)},
}
METHODS: dict[Any, str] = {np.reshape: "reshape", np.transpose: "transpose", backend.cast: "astype"}
SHOWN = 1024  # elements in a constant that is written out, and not passed as an argument
ATOM, LONGEST = 9, 48  # an expression longer than this gets a line of its own
PIECE = 1000  # statements that are compiled at once
BORROWING = (*VIEWS, backend.check_range)  # which returns the index that it checked


class Printer:
    """Writes `source`. Its function takes the program's inputs, then `objects`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        # Each name in use, and the last number that was added to it to make another.
        self.taken = dict.fromkeys(["np", "backend", "cupy", "slice", "range", "reversed"], 1)
        self.results: dict[Value, list[str]] = {}  # the code for each result of a loop
        self.text: dict[Value, tuple[str, int]] = {}
        self.objects: dict[str, Any] = {}  # large constants, generators and foreign functions
        self.constants: dict[Value, tuple[str, str]] = {}  # small ones: a name, and its code
        self.pending = dict(program.updates)  # those that have not been written yet
        self.phase = ""
        self.name = self._fresh(program.name)
        parameters = [self._bind(value) for value in program.inputs]
        self.body = self._steps(program, _overwrites(program)) + self._ending()
        self.parameters = [*parameters, *self.objects]
        signature = ", ".join(self.parameters)
        if len(signature) > 80:
            signature = "".join(f"\n    {name}," for name in signature.split(", ")) + "\n"
        lines = _block(self.body)
        self.header = self._header(lines)
        self.source = f"{self.header}\n\n\ndef {self.name}({signature}):\n{lines}\n"

    def _header(self, body: str) -> str:
        """The imports and the small constants that `body` uses."""
        lines = ["import cupy"] if "cupy." in body else []
        lines.append("import numpy as np")
        if "backend." in body:
            lines.append("from tinygrad_lr import backend")
        if self.constants:
            lines.append("")
            lines += [f"{name} = {code}" for name, code in self.constants.values()]
        return "\n".join(lines)

    def _fresh(self, wish: str) -> str:
        """A variable that is not in use. Whatever the user's name holds, this is an identifier."""
        stem = re.sub(r"[^0-9A-Za-z\uac00-\ud7a3]+", "_", wish).strip("_") or "value"
        stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else f"v_{stem}"
        name = stem
        while name in self.taken:
            self.taken[stem] += 1
            name = f"{stem}_{self.taken[stem]}"
        self.taken[name] = 1
        return name

    def _wish(self, value: Value) -> str:
        if value.name is None and value.gradient_of is not None:
            of = value.gradient_of
            known = self.text.get(of, ("", 0))[0]
            return "grad_" + (known if known.isidentifier() else of.name or of.made_by or "value")
        return value.name or value.made_by or "t"

    def _bind(self, value: Value) -> str:
        self.text[value] = (self._fresh(self._wish(value)), ATOM)
        return self.text[value][0]

    def _steps(self, program: Program, overwrites: dict[Value, Value]) -> list[str]:
        """A line for each step, except those that fit inside the expression that uses them."""
        lines: list[str] = []
        uses = Counter(program.used())
        uses.update(x for step in program.steps if step.body for x in step.operands)  # many turns
        waiting: list[Value] = []  # expressions that have no line yet
        for step in program.steps:
            self.text[step] = ("", ATOM) if step.body else self._expression(step)
            waiting = [value for value in waiting if value not in step.operands]
            if step not in overwrites and uses[step] == 1 and not self._needs_a_line(step):
                waiting.append(step)
                continue
            if step.phase != self.phase and program is self.program:
                self.phase = step.phase
                lines += ["", f"# {step.phase}"]
            if step in overwrites:
                lines += [self._assignment(value) for value in waiting]  # before memory changes
                lines.append(self._in_place(overwrites[step], step))
                waiting = []
            elif step.body:
                lines += self._loop(step, step.body)
            else:
                lines.append(self._assignment(step))
        return lines

    def _needs_a_line(self, step: Value) -> bool:
        named = step.name or step.gradient_of or step.made_by
        looping = step.function in (backend.loop, result)
        return bool(named) or step.has_effect or looping or len(self.text[step][0]) > LONGEST

    def _loop(self, step: Value, body: Body) -> list[str]:
        """A `for` statement, after the lines that set up its state and a list for each output."""
        program, i = body.program, self._fresh("i")
        state = {x: self._fresh("state") for x in program.updates}
        lists = {self._fresh("rows"): x for x in program.outputs}
        before = []
        for x, operand in zip(program.inputs, step.operands):
            code = self._show(operand, ATOM) + f"[{i}]" * (x in body.rows)
            self.text[x] = state.get(x, code), ATOM
            before += [f"{state[x]} = {code}"] if x in state else []
        turn = self._steps(program, {})
        turn += [f"{rows}.append({self._show(x)})" for rows, x in lists.items()]
        if state:
            new = ", ".join(map(self._show, program.updates.values()))
            turn.append(f"{', '.join(state.values())} = {new}")
        turns, order = f"range({body.turns})", ""
        if body.reverse:
            turns, order = f"reversed({turns})", "[::-1]"
        self.results[step] = [f"{name}.copy()" for name in state.values()]
        self.results[step] += [f"np.stack({rows}{order})" for rows in lists]
        return [*before, *(f"{x} = []" for x in lists), f"for {i} in {turns}:\n{_block(turn)}"]

    def _assignment(self, value: Value) -> str:
        expression = self.text[value][0]
        return f"{self._bind(value)} = {expression}"

    def _in_place(self, old: Value, new: Value) -> str:
        name, expression = self.text[old][0], self.text[new][0]
        self.text[new] = self.text[old]
        del self.pending[old]
        if new.args[0] is old and new.function in (np.add, np.subtract, np.multiply, np.divide):
            return f"{name} {INFIX[new.function][0]}= {self._show(new.args[1])}"
        return f"{name}[...] = {expression}"

    def _ending(self) -> list[str]:
        """Everything that is read after the last step is taken before the last writes."""
        lines, owned = [], set(self.program.updates.values())

        def kept(value: Value) -> str:
            fresh = value.function not in (None, *BORROWING) and value not in owned
            owned.add(value)
            if fresh and self.text[value][0].isidentifier():
                return self.text[value][0]
            name = self._fresh(self._wish(value))
            code = self._show(value) if fresh else f"{self._show(value, ATOM)}.copy()"
            lines.append(f"{name} = {code}")
            return name

        results = [kept(value) for value in self.program.outputs]
        writes = [f"{self.text[old][0]}[...] = {kept(new)}" for old, new in self.pending.items()]
        return ["", *lines, *writes, f"return [{', '.join(results)}]"]

    def _expression(self, step: Value) -> tuple[str, int]:
        function: Any = step.function
        args, show = step.args, self._show
        if function in INFIX:
            symbol, binding = INFIX[function]
            # ** groups from the right and comparisons chain, so those need brackets on the left.
            left = binding + 1 if symbol == "**" or binding == 1 else binding
            return f"{show(args[0], left)} {symbol} {show(args[1], binding + 1)}", binding
        if function is result:
            return self.results[args[0]][args[1]], ATOM
        if function is np.negative:
            return f"-{show(args[0], 7)}", 6
        if function is np.transpose and args[1] == (1, 0):
            return f"{show(args[0], ATOM)}.T", ATOM
        if function is operator.getitem:
            items = args[1][:-1] if args[1][-1:] == (...,) else args[1]
            return f"{show(args[0], ATOM)}[{', '.join(map(_index, items)) or '...'}]", ATOM
        if function in METHODS:
            option = show(args[1][0] if function is np.reshape and len(args[1]) == 1 else args[1])
            return f"{show(args[0], ATOM)}.{METHODS[function]}({option})", ATOM
        if function is primitives.reduce:
            return self._reduction(step, args[1]), ATOM
        if function is backend.total and args[0].size <= 1024:
            return self._reduction(step, "sum"), ATOM
        if function is filled:
            module = "np" if args[3] == "cpu" else "cupy"
            return f"{module}.full({', '.join(map(show, args[:3]))})", ATOM
        call = f"{self._function(function)}({', '.join(map(show, args))})"
        return (f"{call}.item()" if step.weak else call), ATOM

    def _reduction(self, step: Value, method: str) -> str:
        axes, keepdims = step.args[-2:]
        options = [f"axis={axes[0] if len(axes) == 1 else axes}"] if step.shape else []
        if keepdims:
            options.append("keepdims=True")
        return f"{self._show(step.args[0], ATOM)}.{method}({', '.join(options)})"

    def _function(self, function: Any) -> str:
        homes = {"np": np, "np.linalg": np.linalg, "backend": backend}
        homes |= {"backend.primitives": primitives, "backend.random": backend.random}
        for prefix, module in homes.items():
            if getattr(module, (name := function.__name__), None) is function:
                return f"{prefix}.{name}"
        return self._object(function, name)

    def _object(self, x: Any, wish: str) -> str:
        for name, known in self.objects.items():
            if known is x:
                return name
        self.objects[name := self._fresh(wish)] = x
        return name

    def _show(self, x: Any, binding: int = 0) -> str:
        """`x` as code that can stand where something that binds this tightly is needed."""
        if isinstance(x, Value):
            text, own = self.text[x] if x.array is None else (self._constant(x), ATOM)
        elif isinstance(x, float) and not math.isfinite(x):
            text, own = {"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan"}[str(x)], 6
        elif isinstance(x, (int, float)):
            text, own = repr(x), 6 if repr(x).startswith("-") else 8
        else:
            text, own = self._option(x), ATOM
        return f"({text})" if own < binding else text

    def _constant(self, value: Value) -> str:
        array, kind = value.array, f"np.{value.dtype.name}"
        if backend.device_of(array) != "cpu" or not 0 < value.size <= SHOWN:
            return self._object(array, value.name or "constant")
        if not value.shape:
            return f"{kind}({self._numbers(array)})"
        if value not in self.constants:
            if np.array_equal(array, np.arange(value.size)):
                code = f"np.arange({value.size}, dtype={kind})"
            elif array.tobytes() == array.flat[:1].tobytes() * value.size:  # -0.0 is not 0.0
                code = f"np.full({value.shape}, {self._numbers(array.flat[0])}, {kind})"
            else:
                code = f"np.array({self._numbers(array)}, {kind})"
            self.constants[value] = self._fresh(value.name or "constant"), code
        return self.constants[value][0]

    def _numbers(self, array: Array) -> str:
        if array.shape:
            return f"[{', '.join(map(self._numbers, array))}]"
        # A float32 is printed with the fewest digits that give it back.
        return self._show(float(str(array)) if array.dtype == np.float32 else array.item())

    def _option(self, x: Any) -> str:
        if isinstance(x, tuple):
            items = ", ".join(map(self._show, x))
            return f"({items},)" if len(x) == 1 else f"({items})"
        if isinstance(x, np.dtype):
            return f"np.{x.name}"
        if x is None or x is ... or isinstance(x, (str, slice)):
            return repr(str(x)) if isinstance(x, str) else repr(x)
        if x is backend.default_generator:
            return "backend.default_generator"
        return self._object(x, getattr(x, "__name__", type(x).__name__.lower()))


def _overwrites(program: Program) -> dict[Value, Value]:
    """The steps that can be written in place, as in `weight -= lr * grad`, each with its input.

    They are the updates of inputs that nothing comes back to, once no step can fail any more.
    """
    last_use = {_root(x): i for i, step in enumerate(program.steps) for x in step.operands}
    for x in [*program.outputs, *program.updates.values()]:
        last_use[_root(x)] = len(program.steps)
    safe = max((i for i, step in enumerate(program.steps) if step.can_fail), default=0)
    targets = {new: old for old, new in program.updates.items()}
    return {
        step: targets[step]
        for i, step in enumerate(program.steps)
        if step in targets
        and max(safe, last_use.get(targets[step], 0)) <= i
        and step.function not in (*BORROWING, result)  # a loop's next result may hold the input
    }


def _root(value: Value) -> Value:
    while value.function in BORROWING:
        value = value.args[0]
    return value


def _block(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines).strip("\n"), "    ")


def _index(item: Any) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else repr(item)
    ends = [item.start, item.stop] if item.step is None else [item.start, item.stop, item.step]
    return ":".join("" if end is None else str(end) for end in ends)


def _freeing(body: list[str]) -> list[str]:
    """The same statements with a `del` after each variable's last use, so that memory is reused."""
    code = [line.partition("#")[0] for line in body]
    last_use = {word: i for i, line in enumerate(code) for word in re.findall(r"\w+", line)}
    freeing = body.copy()
    for name in dict.fromkeys(re.findall(r"^ *(\w+) = ", "\n".join(body), re.MULTILINE)):
        if last_use[name] < len(body) - 1:
            freeing[last_use[name]] += f"\ndel {name}"
    return freeing


def _compiled(printer: Printer) -> Callable[..., list[Array]]:
    """The printed function. A long one goes in pieces: Python would need gigabytes for it."""
    scope: dict[str, Any] = {}
    exec(printer.header, scope)
    body, parameters = _freeing(printer.body), printer.parameters
    if len(body) <= PIECE:
        whole = f"def {printer.name}({', '.join(parameters)}):\n{_block(body)}"
        exec(compile(whole, "<tl.jit>", "exec"), scope)
        return scope[printer.name]
    *statements, ending = body
    pieces = [
        compile("\n".join(statements[start : start + PIECE]), "<tl.jit>", "exec")
        for start in range(0, len(statements), PIECE)
    ]
    returned = compile(ending.removeprefix("return "), "<tl.jit>", "eval")

    def step(*args: Any) -> list[Array]:
        variables = dict(zip(parameters, args))
        for piece in pieces:
            exec(piece, scope, variables)
        return eval(returned, scope, variables)

    return step


def build(printer: Printer, fixed: dict[Value, Array]) -> Callable[..., list[Array]]:
    """The printed code as a function of the inputs that are not `fixed`."""
    step, inputs = _compiled(printer), printer.program.inputs
    template = [fixed.get(value) for value in inputs] + list(printer.objects.values())
    places = [i for i, value in enumerate(inputs) if value not in fixed]

    def run(*passed: Array) -> list[Array]:
        args = template.copy()
        for place, array in zip(places, passed):
            args[place] = array
        return quiet.copy().run(step, *args)

    return run
