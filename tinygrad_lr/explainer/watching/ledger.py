"""Whether each parameter gets a gradient, is updated by it, and has it cleared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...autograd.anomaly import numbers
from ...backend import owner
from ...core.tensor import Tensor
from ...nn import Module, Parameter
from ...optim import Optimizer
from ..account import listed
from ..recorder import last_write
from ..records import Snapshot
from ..why import CUTS, cut_after
from .findings import Finding
from .network import Network
from .objective import PATIENCE, Objective

UPDATES = 4  # how many are followed pass by pass, whenever a parameter is first seen to learn


@dataclass
class Account:
    """What happened to one parameter, since it was first seen with a gradient."""

    start: Any  # its numbers then
    objective: Objective
    version: tuple[int, int]  # at its latest gradient: changes with each update
    gradients: int = 0
    updates: int = 0  # attempts at one
    changes: int = 0  # of its version
    fed: bool = False  # whether any of those found a gradient
    silent: bool = False  # whether its latest gradient was zero, so that there was none to find
    moved: bool = False
    stale: bool = False  # whether .grad holds a gradient that an update has used already
    reuses: int = 0


class Ledger:
    """Follows the parameters closely for their first few updates, which show the loop's habits."""

    def __init__(self) -> None:
        self.accounts: dict[Tensor, Account] = {}
        self.by_memory: dict[int, Tensor] = {}
        self.own: list[Tensor] = []  # the parameters of the models that were given
        self.reached: set[int] = set()  # by id, all that ever got a gradient
        self.optimizers: list[Optimizer] = []
        self.passes_left = PATIENCE  # while above 0, it is told of every gradient and update

    def open_accounts(self, network: Network, objective: Objective) -> None:
        """Start on each parameter of a sampled step that is new."""
        for value, tensor in network.parameters.items():
            if tensor not in self.accounts and value.grad is not None and value.grad.any():
                self.accounts[tensor] = Account(value.array, objective, _version(tensor))
                self.by_memory[owner(tensor._array)] = tensor
                if isinstance(tensor, Parameter):  # a plain leaf may be new at every step
                    self.passes_left = PATIENCE

    def accumulating(self, tensor: Tensor, grad: Any) -> None:
        """backward() is about to add to this tensor's `.grad`."""
        if account := self.accounts.get(tensor):
            version = _version(tensor)
            updated, account.version = version != account.version, version
            account.reuses += updated and account.stale
            account.stale = (updated or account.stale) and _has_gradient(tensor)
            account.gradients += 1
            account.silent = not numbers(grad).any()
            account.changes += updated
            if updated and account.changes == UPDATES:
                self.passes_left = 1  # this one

    def updating(self, tensors: Iterable[Tensor | None]) -> None:
        """An optimizer or the program is about to update these."""
        for tensor in tensors:
            if tensor is not None and (account := self.accounts.get(tensor)):
                account.updates += 1
                account.fed = account.fed or account.silent or _has_gradient(tensor)

    def settle(self, models: list[Module]) -> None:
        """Note what has moved by now, and what the models hold."""
        for tensor, account in self.accounts.items():
            account.moved = not np.array_equal(numbers(tensor), account.start)
        self.own = [x for model in models for x in model.parameters() if x.requires_grad]

    def optimized(self) -> dict[Tensor, None]:
        """The parameters of the optimizers that have taken a step."""
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        return dict.fromkeys(tensor for group in groups for tensor in group["params"])

    def not_cleared(self, name: Callable[[Tensor], str]) -> Finding | None:
        """Updates use gradients that earlier updates have used."""
        found = [tensor for tensor, account in self.accounts.items() if account.reuses >= 2]
        if not found:
            return None
        account = self.accounts[found[0]]
        network = account.objective.latest
        return Finding(
            "gradients-not-cleared",
            "The gradients are not cleared between steps.",
            f"In {account.reuses} updates running, the .grad of {listed([*map(name, found)], 3)} "
            "still held what the update before had used. backward() adds to .grad.",
            "call optimizer.zero_grad() once for each optimizer.step(), before backward().",
            account.objective.line,
            network,
            _value_in(network, found),
        )

    def not_updated(self, name: Callable[[Tensor], str]) -> Finding | None:
        """A parameter gets gradients, and no update makes use of them."""
        optimized, any_moved = self.optimized(), any(x.moved for x in self.accounts.values())
        own = set(self.own)
        if not own and any(isinstance(x, Parameter) for x in optimized):
            own = {x for x in self.accounts if isinstance(x, Parameter)}
        idle = {
            tensor: x
            for tensor, x in self.accounts.items()
            if x.gradients >= 2 and not x.fed and (x.updates or not x.moved)
            # Others may be meant to stay: an input, or a network that only judges the model.
            if tensor in optimized or tensor in own or not any_moved
        }
        if not idle:
            return None
        account = next(iter(idle.values()))
        if account.updates:
            cause = f"At each of {account.updates} updates .grad was already empty."
            fix = "keep this order: zero_grad(), backward(), step()."
        elif optimized:
            cause = "No optimizer that takes steps holds these."
            fix = (
                "make the optimizer from model.parameters() once the model is complete, and call "
                "its step(). To keep a layer fixed, call requires_grad_(False) on it."
            )
        else:
            cause = "No optimizer took a step."
            fix = "call optimizer.step() after backward(), or update in place: p.data -= step."
        network = account.objective.latest
        return Finding(
            "not-updated",
            f"Gradients arrive, but never move {listed([*map(name, idle)], 3)}.",
            f"{account.objective.steps:,} steps gave gradients that went unused. {cause}",
            fix,
            account.objective.line,
            network,
            _value_in(network, idle),
        )

    def no_gradient(
        self, name: Callable[[Tensor], str], objectives: list[Objective]
    ) -> Finding | None:
        """A parameter is meant to learn, and no backward pass reaches it."""
        own, optimized = self.own, self.optimized()
        meant = [x for x in own if x in optimized or not optimized] if own else optimized
        cut = [x for x in meant if x.requires_grad and id(x) not in self.reached]
        if not cut:
            return None
        summary = f"No gradient reaches {listed([*map(name, cut)], 3)}."
        if not objectives:
            fix = "call loss.backward() before optimizer.step()."
            return Finding("no-gradient", summary, "backward() was never called.", fix, None)
        network, line = objectives[0].first, objectives[0].line
        measurement = f"Their .grad stayed None through {objectives[0].steps:,} steps."
        fix = (
            "check that forward() uses them, and not by way of item(), numpy() or tl.tensor(...). "
            "If they are not needed, remove them or call requires_grad_(False)."
        )
        value = _value_in(network, cut)
        if network and value and (culprit := cut_after(network.story, value)):
            line, fix, value = (
                culprit.line or line,
                f"what this line makes {CUTS[culprit.cut]}.",
                culprit,
            )
        return Finding("no-gradient", summary, measurement, fix, line, network, value)


def _value_in(network: Network | None, parameters: Iterable[Tensor]) -> Snapshot | None:
    """The first of these that took part in a step."""
    return next(filter(None, map(network.value_of, parameters)), None) if network else None


def _version(tensor: Tensor) -> tuple[int, int]:
    return id(tensor._array), last_write(tensor._array)


def _has_gradient(tensor: Tensor) -> bool:
    return tensor._grad is not None and bool(numbers(tensor._grad).any())
