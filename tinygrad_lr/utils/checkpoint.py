"""Trading time for memory: forget a part of the graph, and compute it again in backward."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..autograd.function import Function, as_it_is
from ..autograd.gradients import seeds_of
from ..autograd.walks import ancestors
from ..autograd.watchers import Undo
from ..backend import Wrapper, default_generator
from ..backend.trees import leaves, rebuild, tree_map
from ..core.graph import Edge, Node, edges_of, propagate
from ..core.mode import clock, mode, quiet, recording
from ..core.op import Op
from ..core.tensor import Tensor, wrap
from ..ops.comparisons import allclose


class Run(Undo):
    """The first call of a function: what it overwrote and drew, and the older tensors it used."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__()
        self.function, self.arguments = function, tree_map(as_it_is, (args, kwargs))
        self.start, self.random_state = next(clock), default_generator.get_state()
        self.sources: dict[Node, Tensor] = {}
        self.draws = False

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        for x in args:
            if isinstance(x, Tensor) and x._node is not None and x._node.time < self.start:
                self.sources.setdefault(x._node, as_it_is(x))

    def tracked(self, result: Any) -> list[Tensor]:
        """The tensors in a result that the function computed, and that require grad."""
        tensors = [x for x in leaves(result) if isinstance(x, Tensor)]
        return [x for x in tensors if x._node is not None and x._node.time > self.start]

    def gradients(self, first: Sequence[Tensor], grads: Sequence[Tensor]) -> list[Tensor]:
        """Call the function again from the state that it first saw, then put back today's."""
        with Undo() as today:
            self.restore()
        now = default_generator.get_state()
        try:
            if self.draws:
                default_generator.set_state(self.random_state)
            return self._again(first, grads)
        finally:
            today.restore()
            if self.draws:
                default_generator.set_state(now)

    def _again(self, first: Sequence[Tensor], grads: Sequence[Tensor]) -> list[Tensor]:
        create_graph, since = mode.recording, next(clock)
        args, kwargs = tree_map(as_it_is, self.arguments)
        with recording(True):
            outputs = self.tracked(self.function(*args, **kwargs))
        found = {}
        if len(outputs) == len(first) and all(map(_same, outputs, first)):
            found = _until(
                since, seeds_of(outputs, grads, create_graph), self.sources, create_graph
            )
        if found.keys() != self.sources.keys():
            raise RuntimeError(
                "the checkpointed function gave another result the second time: its inputs or "
                "parameters were changed before backward(), or it is not repeatable"
            )
        return [found[node] if create_graph else wrap(found[node]) for node in self.sources]


def _same(again: Tensor, first: Tensor) -> bool:
    return isinstance(first._array, Wrapper) or allclose(again, first, equal_nan=True)


def _until(since: int, seeds: Any, wanted: Iterable[Node], create_graph: bool) -> dict[Node, Any]:
    """A backward pass that ends at nodes older than `since`, and leaves their hooks for later."""
    ends: dict[Node, Node] = {}

    def end_at(node: Node) -> Node:
        if node.time < since and node not in ends:
            ends[node] = Node(node)
            ends[node].time = node.time
        return ends.get(node, node)

    def follow(node: Node) -> list[Edge]:
        return [(end_at(x), rule, saved) for x, rule, saved in edges_of(None, create_graph, node)]

    found = quiet.copy().run(propagate, seeds, follow, create_graph, set(map(end_at, wanted)))
    return {node: found[end] for node, end in ends.items() if end in found}


class _Checkpoint(Function):
    """Stands in the graph for all that the function computed."""

    @staticmethod
    def forward(ctx: Any, run: Run, outputs: list[Tensor], *sources: Tensor) -> Any:
        results = tuple(wrap(x._array) for x in outputs)
        given = [x for x in leaves(run.arguments) if isinstance(x, Tensor)]
        ctx.run = run
        ctx.save_for_backward(*results, *sources, *given)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, *ctx.run.gradients(ctx.saved_tensors[: len(grads)], grads)


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: Any = None, **kwargs: Any
) -> Any:
    """`function(*args, **kwargs)`, without keeping the values computed inside it.

    Backward calls it again with the same random numbers. What it writes in place, such as
    BatchNorm's statistics, moves once.
    """
    if not mode.recording:
        return function(*args, **kwargs)
    with Run(function, args, kwargs) as run:
        result = function(*args, **kwargs)
    run.draws = default_generator.get_state() != run.random_state
    outputs = run.tracked(result)
    used = set(ancestors([x._node for x in outputs if x._node], run.start))
    run.sources = {node: x for node, x in run.sources.items() if node in used}
    if not run.sources:
        return result
    new = dict(zip(map(id, outputs), _Checkpoint.apply(run, outputs, *run.sources.values())))
    return rebuild(result, [new.get(id(x), x) for x in leaves(result)])
