"""`explain`, and the story that it returns."""

import contextlib
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..autograd.walks import ancestors
from ..autograd.watchers import Undo, unwatched
from ..backend import default_generator
from ..core.mode import recording
from ..core.tensor import Tensor
from ..nn import Module
from ..utils.files import replacing
from . import account, drawing, page
from .names import name_values, search, tensors_in, variables
from .recorder import (
    SECOND_FORM,
    BackwardReached,
    BackwardWatcher,
    ForwardWatcher,
    Recorder,
    is_users,
)
from .records import Snapshot
from .why import diagnose

Roots = list[tuple[str, Any]]  # variables, with their names


def explain(subject: Tensor | Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> "Story":
    """Watch a backward pass, and return its story. No `.grad` changes, and the graph stays usable.

    `explain(loss)` shows what the graph of `loss` kept. `explain(fn, *args)` calls `fn` and keeps
    every value, so it also shows the forward pass, a `detach` or `no_grad`, and where a NaN began.
    If `fn` calls backward(), it ends there, and that is the pass shown. Weights, buffers and the
    random stream are left as they were.
    """
    return tell(subject, args, kwargs, {})


def tell(subject: Any, args: Any, kwargs: dict[str, Any], names: dict[str, Tensor]) -> "Story":
    """`explain`, with `names` to use before those of the caller's variables."""
    roots = [*names.items(), *variables()]
    with unwatched():
        if not callable(subject):
            if args or kwargs:
                raise TypeError(f"explain takes arguments only after a function: use {SECOND_FORM}")
            return _story_of(subject, Recorder(), roots, None)
        watcher = ForwardWatcher(Recorder(), sys._getframe())
        with _changing_nothing([*roots, ("args", [subject, args, kwargs]), *_seen_by(subject)]):
            try:
                with watcher, recording(True):
                    output = subject(*args, **kwargs)
            except BackwardReached as reached:
                [output] = reached.args
            frames, watcher.frames = watcher.frames, []
            watcher.recorder.read_names(frames)
            if outermost := next(filter(is_users, frames), None):
                roots += [*outermost.f_locals.items(), *outermost.f_globals.items()]
            return _story_of(output, watcher.recorder, roots, list(watcher.modules.values()))


def _seen_by(function: Callable[..., Any]) -> Roots:
    """What a function can reach without being given it."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(plain := getattr(function, "__func__", function)):
        return []
    known = inspect.getclosurevars(plain)
    owner = getattr(function, "__self__", None)
    return [("self", owner), *known.nonlocals.items(), *plain.__globals__.items()]


@contextlib.contextmanager
def _changing_nothing(roots: Roots) -> Iterator[None]:
    """Afterwards, undo every write and draw, and reset the modules and tensors in `roots`."""
    found = list(search(roots))
    modules = [x for _, model in found if isinstance(model, Module) for x in model.modules()]
    attributes = [(vars(x), dict(vars(x))) for x in modules]
    tensors = [(x, x._array, x._node, x._grad) for _, x in tensors_in(found)]
    kinds = [(x, type(x)) for x in (*modules, *(x for x, *_ in tensors))]  # as of a lazy layer
    draws, undo = default_generator.get_state(), Undo()
    try:
        with undo:
            yield
    finally:
        undo.restore()
        default_generator.set_state(draws)
        for tensor, array, node, grad in tensors:
            tensor._array, tensor._node, tensor._grad = array, node, grad
        for now, before in attributes:
            now.clear()
            now.update(before)
        for x, kind in kinds:
            if type(x) is not kind:
                x.__class__ = kind


def _story_of(output: Any, recorder: Recorder, roots: Roots, ran: list[Module] | None) -> "Story":
    """Run the backward pass. `ran` are the modules seen running, if the forward pass was seen."""
    _check(output)
    nodes, watcher = recorder.read_graph(output), BackwardWatcher(recorder)
    watcher.run(output, nodes)
    story = Story(output, watcher, ran is not None)
    story.name_after(roots, ran or [])
    return story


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


def _history(output: Snapshot) -> list[Snapshot]:
    """The values that `output` came from: ops as they ran, and each leaf before its first use."""
    order: dict[Snapshot, None] = {}
    for value in ancestors([output], parents=operator.attrgetter("parents")):
        if value.op or value is output:
            order |= dict.fromkeys([*value.parents, value])
    return list(order)


class Story:
    """One backward pass. Print it, read its `steps`, ask it `why`, or `save` it as a page."""

    def __init__(self, output: Tensor, watcher: BackwardWatcher, has_forward: bool) -> None:
        self._recorder = recorder = watcher.recorder
        self.output = recorder.of_tensor(output)
        self.values = _history(self.output)  # in the order of the forward pass
        self.steps = list(watcher.steps.values())  # in the order of the backward pass
        self.has_forward = has_forward  # whether the forward pass was watched too
        self._outside: dict[str, Snapshot] = {}  # the program's tensors, which may have had no part
        for value, tensor in recorder.leaves():
            value.held = recorder.copy(tensor._grad)
        recorder.copies.clear()

    def name_after(self, roots: Roots, ran: list[Module]) -> None:
        """Give the values the names that these variables have for them."""
        name_values(self._recorder, self.values, roots, ran)
        for name, tensor in tensors_in(search(roots)):
            for key in (name, name.partition(".")[2]):  # as "model.fc.bias", and as "fc.bias"
                self._outside.setdefault(key, self._record_of(tensor))
        self._recorder.copies.clear()

    def _record_of(self, tensor: Tensor) -> Snapshot:
        return self._recorder.find(tensor) or Snapshot(tensor.shape, tensor.requires_grad, -1)

    def __getitem__(self, tensor: Tensor | str) -> Snapshot:
        """The record of a tensor, given itself or its name: `story[w].grad`, `story["h"].array`."""
        if isinstance(tensor, Tensor):
            found = self._recorder.find(tensor)
        elif isinstance(tensor, str):
            found = next((value for value in self.values if value.name == tensor), None)
        else:
            raise TypeError(f"expected a tensor or its name, not {type(tensor).__name__}")
        if found is None:
            names = account.listed([value.name for value in self.values], 20)
            raise KeyError(f"{tensor!r} is not in this story, which has {names}")
        return found

    def after(self, value: Snapshot) -> list[Snapshot]:
        """The values that were computed from this one, in order."""
        reached = {value: None}
        for later in self.values:
            if any(parent in reached for parent in later.parents):
                reached[later] = None
        return list(reached)[1:]

    def why(self, tensor: Tensor | str) -> str:
        """Why the gradient of a tensor is what it is, in plain words."""
        if isinstance(tensor, Tensor):
            value = self._record_of(tensor)
            names = (name for name, x in variables() if x is tensor and name[0] != "_")
            name = value.name or next(names, "This tensor")
        elif tensor in self._outside and all(value.name != tensor for value in self.values):
            value, name = self._outside[tensor], tensor
        else:
            value, name = self[tensor], tensor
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
