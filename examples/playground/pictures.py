"""Finds the pages to show for a program: those of `tl.explain` and `tl.watch`."""

import collections
import functools

import tinygrad_lr as tl
from tinygrad_lr.autograd.watchers import Watcher, unwatched
from tinygrad_lr.backend.trees import leaves
from tinygrad_lr.core.graph import call_site
from tinygrad_lr.explainer.names import variables
from tinygrad_lr.explainer.watching.tape import Tape

MOST_PAGES = 6


class Pictures(Watcher):
    """Keeps the latest stories and runs that a program makes.

    Until it makes one, this also watches for its first backward(), so that a program which knows
    nothing of `explain` has a pass to step through too.

    A story names its tensors after its callers' variables. The underscores keep ours out of that.
    """

    def __init__(self):
        self._made = collections.deque(maxlen=MOST_PAGES)  # each with its title
        self._tape, self._loss = Tape(), None
        tl.explain = self.noting(tl.explain, "The backward pass")
        tl.watch = self.noting(tl.watch, "The training run")

    def noting(self, function, title):
        @functools.wraps(function)
        def noted(*_args, **_kwargs):
            self.__exit__()
            result = function(*_args, **_kwargs)
            self._made.append((title, result))
            return result

        return noted

    def forward(self, op, args, result):
        if self._loss is None and any(x.requires_grad for x in leaves(result)):
            self._tape.add(op, args, result, call_site())

    def backward_begins(self, outputs):
        self._loss = outputs[0]

    def backward(self, *event):
        if self._loss is not None:
            self._tape.rules.append(event)

    def backward_ends(self):
        self.__exit__()
        if network := self._tape.network(0, self._loss):
            self._made.append(("The first backward()", network.named(variables())))

    def compiled_call(self, compiled, function, args, kwargs):
        with unwatched():  # or tl.jit would not compile
            return compiled(*args, **kwargs)

    def pages(self):
        """The latest first."""
        numbered = reversed(list(enumerate(self._made, 1)))
        return [{"title": f"{n}. {title}", "html": made.html()} for n, (title, made) in numbered]
