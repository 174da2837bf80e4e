"""Forward mode is made of backward passes, so it cannot see through `no_grad`. PyTorch's can."""

import weakref
from typing import Any

from ..autograd.watchers import Watcher
from ..backend.trees import leaves
from ..core.graph import Node, call_site
from ..core.mode import mode
from ..core.op import Op
from ..core.sites import Site, describe_site
from ..core.tensor import Tensor
from ..views.links import root_of


class Blocked(Watcher):
    """Follows what is computed from some variables, and notes where `no_grad` hides a part."""

    def __init__(self) -> None:
        self.moving: set[Node | None] = set()  # the nodes that depend on the variables
        self.hidden: dict[int, tuple[weakref.ref[Tensor], Site]] = {}

    def _site(self, x: Tensor) -> Site | None:
        for tensor in (x, root_of(x)) if x._alias else (x,):
            reference, site = self.hidden.get(id(tensor), (None, None))
            if reference and reference() is tensor:
                return site
        return None

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        given = [x for x in args if isinstance(x, Tensor)]
        moves = any(x._node in self.moving for x in given)
        site = next(filter(None, map(self._site, given)), None)
        site = site or (call_site() if moves and not mode.recording else None)
        for y in leaves(result):
            if moves and y._node is not None:
                self.moving.add(y._node)
            if site and y.is_floating_point():
                self.hidden[id(y)] = weakref.ref(y), site

    def writing(self, target: Tensor, value: Tensor) -> None:
        self.forward(None, (value,), root_of(target))  # type: ignore[arg-type]

    def check(self, output: Any) -> None:
        """Raise if a part of the output's derivative is hidden."""
        for site in filter(None, (self._site(y) for y in leaves(output) if isinstance(y, Tensor))):
            raise RuntimeError(
                f"forward mode cannot follow what is computed under no_grad, at "
                f"{describe_site(site)}: remove the no_grad, or detach() what is to be a constant"
            )
