"""`explain`, and the story that it returns."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.tensor import Tensor
from ..ops.grad_modes import enable_grad
from ..utils.files import replacing
from . import account, drawing, page
from .names import name_values, variables
from .recorder import SECOND_FORM, BackwardWatcher, ForwardWatcher, Recorder, is_users
from .records import Step, Value
from .why import diagnose


def explain(subject: Tensor | Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> "Story":
    """Watch a backward pass, and return its story. No `.grad` changes, and the graph stays usable.

    `explain(loss)` shows what the graph of `loss` kept. `explain(fn, *args)` calls `fn` and keeps
    every value, so it also shows the forward pass, a `detach` or `no_grad`, and where a NaN began.
    """
    return tell(subject, args, kwargs, {})


def tell(subject: Any, args: Any, kwargs: dict[str, Any], names: dict[str, Tensor]) -> "Story":
    """`explain`, with `names` to use before those of the caller's variables."""
    recorder, here = Recorder(), sys._getframe()
    watcher = ForwardWatcher(recorder, here)
    roots = [*names.items(), *variables(here)]
    if callable(subject):
        with watcher, enable_grad():
            output = subject(*args, **kwargs)
        watcher.read_names(watcher.frames)
        if outermost := next(filter(is_users, watcher.frames), None):
            roots += [*outermost.f_locals.items(), *outermost.f_globals.items()]
        watcher.frames = []
    elif args or kwargs:
        raise TypeError(f"explain takes arguments only after a function: use {SECOND_FORM}")
    else:
        output = subject
    _check(output)
    nodes = recorder.read_graph(output)
    values = _history(recorder.of_tensor(output))
    steps = BackwardWatcher(recorder, nodes).run(output)
    name_values(recorder, values, roots, watcher.modules.values())
    recorder.copies.clear()
    return Story(values, steps, callable(subject), recorder.find)


def _check(output: Any) -> None:
    if not isinstance(output, Tensor):
        raise TypeError(
            "explain needs a tensor, or a function that returns one, but got "
            f"{type(output).__name__}: give it the loss itself, without item()"
        )
    if output.numel() != 1:
        raise ValueError(
            f"explain needs one number to differentiate, but the result has shape {output.shape}: "
            "reduce it with sum() or mean()"
        )


def _history(output: Value) -> list[Value]:
    """The values that `output` came from: ops as they ran, and each leaf before its first use."""
    found, stack = {output}, [output]
    while stack:
        new = set(stack.pop().parents) - found
        found |= new
        stack += new
    order: dict[Value, None] = {}
    for value in sorted((x for x in found if x.op or x is output), key=lambda x: x.time):
        order |= dict.fromkeys([*value.parents, value])
    return list(order)


class Story:
    """One backward pass. Print it, read its `steps`, ask it `why`, or `save` it as a page."""

    def __init__(
        self,
        values: list[Value],
        steps: list[Step],
        has_forward: bool,
        find: Callable[[Tensor], Value | None],
    ) -> None:
        self.values = values  # in the order of the forward pass
        self.steps = steps  # in the order of the backward pass
        self.output = values[-1]
        self.has_forward = has_forward  # whether the forward pass was watched too
        self._find = find

    def __getitem__(self, tensor: Tensor | str) -> Value:
        """The record of a tensor, given itself or its name: `story[w].grad`, `story["h"].array`."""
        if isinstance(tensor, Tensor):
            found = self._find(tensor)
        elif isinstance(tensor, str):
            found = next((value for value in self.values if value.name == tensor), None)
        else:
            raise TypeError(f"expected a tensor or its name, not {type(tensor).__name__}")
        if found is None:
            names = account.listed([value.name for value in self.values], 20)
            raise KeyError(f"{tensor!r} is not in this story, which has {names}")
        return found

    def why(self, tensor: Tensor | str) -> str:
        """Why the gradient of a tensor is what it is, in plain words."""
        if isinstance(tensor, Tensor) and self._find(tensor) is None:
            value = Value(tensor.shape, tensor.requires_grad, -1)
        else:
            value = self[tensor]
        names = (name for name, x in variables(sys._getframe()) if x is tensor and name[0] != "_")
        name = value.name or next(names, "This tensor")
        return account.Words(account.wrap(diagnose(self, value, name)))

    def html(self) -> str:
        """The interactive page, as one file that needs nothing else."""
        return page.render("story.html", page.Gatherer(self).data())

    def svg(self) -> str:
        """A still picture of the graph, with values and gradients."""
        return drawing.svg(self.values)

    def dot(self) -> str:
        """The graph in Graphviz's language."""
        return drawing.dot(self.values)

    def save(self, path: str | Path) -> None:
        """Write the page, the picture or the DOT graph, as `path` ends in .html, .svg or .dot."""
        writers = {".html": self.html, ".svg": self.svg, ".dot": self.dot}
        write = writers.get(Path(path).suffix.lower())
        if write is None:
            raise ValueError(
                f"cannot tell what to write to '{path}': end it in .html, .svg or .dot"
            )
        with replacing(path) as draft:
            draft.write_text(write(), encoding="utf-8")

    def __str__(self) -> str:
        return account.text(self)

    def __repr__(self) -> str:
        return f"<Story of {self.output.name} in {len(self.steps)} steps: print it to read it>"

    def _repr_html_(self) -> str:
        return page.inline(self.html(), "The backward pass")
