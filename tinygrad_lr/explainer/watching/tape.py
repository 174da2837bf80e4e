"""A cheap log of the latest ops, which becomes a story only for a step that is looked at."""

import collections
import math
from typing import Any

from ...backend import trees
from ...core.tensor import Tensor, wrap
from ...nn import Parameter
from ...ops.several import BUNDLE
from ..recorder import BackwardWatcher, Recorder, callers
from ..story import Story
from .network import Network

FIRST_ROOM, LEAST_ROOM = 2**29, 2**23  # bytes: before the size of a step is known, and after
LARGE = 50_000  # elements
ENTRY = 1_000  # about what an entry takes beside its array


class Tape:
    """Holds what ops made, and drops the oldest when that is far more than a step's worth."""

    def __init__(self) -> None:
        self.ops: collections.deque[tuple[Any, ...]] = collections.deque()
        self.rules: list[tuple[Any, ...]] = []  # the events of the backward pass
        self.batch: Any = None  # the latest from a DataLoader
        self.held, self.room, self.largest_step = 0, FIRST_ROOM, 0

    def add(self, op: Any, args: tuple[Any, ...], result: Any, site: Any) -> None:
        """Log an op. An in-place op may later give `result` another array and node."""
        first = result[0] if type(result) is tuple else result
        array, node = first._array, first._node
        size = array.size * 4 + ENTRY
        self.ops.append((size, op, args, result, array, node, node and node.edges, site))
        self.held += size
        while self.held > self.room:
            self.held -= self.ops.popleft()[0]

    def clear(self) -> None:
        """Forget the ops."""
        self.ops.clear()
        self.held = 0

    def network(self, step: int, loss: Tensor) -> Network | None:
        """The backward pass that has just ended, unless an op is missing or ran under vmap."""
        size = sum(math.prod(share.shape) * 4 + ENTRY for *_, share in self.rules)
        self.largest_step = max(self.largest_step, size)
        self.room = max(LEAST_ROOM, 8 * self.largest_step)
        recorder = Recorder()
        leaves: dict[Tensor, None] = {}
        batches = [x for x in trees.leaves(self.batch) if isinstance(x, Tensor)]
        for time, (op, args, result, site) in enumerate(self._leading_to(loss)):
            if op and op.name in ("index", "slice") and not result.requires_grad:
                batches += [result] * _gathers_rows(op, args)
                if args[0].numel() > max(LARGE, 8 * result.numel()):
                    continue  # a story starts at the batch, and has no copy of the data set
            for value in recorder.add_call(op, args, result, site):
                value.time = time  # the engine's clock has moved on since
            leaves |= {x: None for x in args if isinstance(x, Tensor) and x.grad_fn is None}
        watcher = BackwardWatcher(recorder)
        for event in self.rules:
            watcher.backward(*event)
        story = Story(loss, watcher, True)
        for value in story.values:
            if (value.op and not value.inputs) or getattr(value.array, "shape", 0) != value.shape:
                return None
        recorder.read_names(callers())
        found: list[Tensor] = [x for x in leaves if isinstance(x, Parameter)]
        found = found or [x for x in leaves if x.requires_grad]  # a model without modules
        parameters = {record: x for x in found if (record := recorder.find(x))}
        return Network(step, story, parameters, list(map(recorder.find, batches)))

    def _leading_to(self, loss: Tensor) -> list[tuple[Any, ...]]:
        """The calls that `loss` came from, with their tensors as they were at the time."""
        calls, wanted = [], {_key(loss)}
        for _, op, args, result, array, node, edges, site in reversed(self.ops):
            if isinstance(result, Tensor):
                result = result if result._node is node else wrap(array, node)
                if node and edges[0][1] is not BUNDLE:
                    nodes = {rule.position: parent for parent, rule, _ in edges}
                    args = tuple(_with_node(x, nodes.get(i)) for i, x in enumerate(args))
            if made := wanted.intersection(map(_key, trees.leaves(result))):
                wanted -= made
                wanted.update(_key(x) for x in args if isinstance(x, Tensor))
                calls.append((op, args, result, site or (node and node.site)))
        return calls[::-1]


def _gathers_rows(op: Any, args: tuple[Any, ...]) -> bool:
    """Whether this is data[rows]."""
    return op.name == "index" and args[1] == (0,) and args[2].ndim == 1


def _key(x: Tensor) -> Any:
    return x._node or id(x)


def _with_node(x: Any, node: Any) -> Any:
    return wrap(x._array, node) if isinstance(x, Tensor) and x._node is not node else x
