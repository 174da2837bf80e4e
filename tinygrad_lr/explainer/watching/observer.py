"""Follows the engine through a run. It counts every step, and looks closely at a few."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...autograd.anomaly import flaw, numbers
from ...autograd.watchers import Watcher, unwatched
from ...backend import Array, is_array, owner
from ...core.graph import Edge, Node, call_site
from ...core.mode import mode
from ...core.op import Op
from ...core.tensor import Tensor
from ...nn import Parameter
from ..names import variables
from .compiled import Habit, OneThread
from .ledger import Ledger
from .modes import TRAINING_OPS, Modes
from .objective import Objective
from .tape import Tape

MOST_OBJECTIVES, MOST_VARIABLES = 32, 5_000
RECENT = 12  # an objective that has had no turn for this many passes is not waited for


class Observer(Watcher):
    """A step is a call of backward(). Every op of every step comes by, so little is done here."""

    wants_every_op = False

    def __init__(self) -> None:
        self.tape, self.ledger, self.modes = Tape(), Ledger(), Modes()
        self.objectives: list[Objective] = []
        self.known: dict[tuple[int, int, int], Objective] = {}  # by line and parameter
        self.variables: dict[tuple[str, int], Any] = {}  # the program's, to name things by
        self.turns: dict[Objective, int] = {}  # the latest pass of each recent objective
        self.passes = 0
        self.rate, self.warming_up = math.inf, False  # the learning rate, and whether it is rising
        self.sampling = True  # whether the next pass may be one to look at closely
        self.loss: Tensor | None = None  # during a backward pass
        self.taken: list[tuple[Objective, Tensor]] | None = None  # within a compiled function
        self.habits: weakref.WeakKeyDictionary[Any, dict[Any, Habit]] = weakref.WeakKeyDictionary()
        self.one_thread = OneThread()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self.one_thread.release()
        self.tape.clear()
        self.loss = self.tape.batch = None

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        if self.loss is not None:
            return  # an op of the backward pass itself
        if self.sampling:
            self.tape.add(op, args, result, call_site())
        elif mode.recording:
            self.tape.add(op, args, result, None)
        if self.modes.active:
            self.modes.carry(args, result)
        if op.name in TRAINING_OPS:
            self.modes.note(op, args, result, self.passes > 0)

    def detached(self, source: Tensor, result: Tensor) -> None:
        if self.sampling:
            self.tape.add(None, (source,), result, call_site())
        if self.modes.active:
            self.modes.carry((source,), result)

    def loaded(self, batch: Any) -> None:
        self.tape.batch = batch

    def backward_begins(self, outputs: Sequence[Tensor]) -> None:
        self.loss, self.tape.rules = outputs[0], []
        if self.modes.marks:
            self.modes.trained_on(self.loss)

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        if self.loss is not None:
            self.tape.rules.append((node, edge, grad, raw, share))

    def accumulating(self, tensor: Tensor, grad: Array) -> None:
        self.ledger.reached.add(id(tensor))
        if self.ledger.passes_left:
            self.ledger.accumulating(tensor, grad)

    def stepping(self, optimizer: Any) -> None:
        if optimizer not in self.ledger.optimizers:
            self.ledger.optimizers = [*self.ledger.optimizers[-MOST_OBJECTIVES:], optimizer]
            self.read_variables()
        rate = optimizer.param_groups[0].get("lr")
        if type(rate) is float:
            self.warming_up, self.rate = rate > self.rate, rate
        if self.ledger.passes_left:
            self.ledger.updating(x for group in optimizer.param_groups for x in group["params"])

    def writing(self, target: Tensor, value: Tensor) -> None:
        if self.ledger.passes_left:
            self.ledger.updating([self.ledger.by_memory.get(owner(target._array))])

    def backward_ends(self) -> None:
        loss, objective = self.loss, self._objective()
        if loss is not None and objective is not None:
            self._follow_updates()
            self._take_step(objective, loss)
            if self.taken is not None:
                self.taken.append((objective, loss))
        if self.ledger.passes_left:
            self.ledger.passes_left -= 1
        self.loss, self.tape.rules = None, []
        self._plan()
        if not self.sampling or len(self.turns) < 2:  # a GAN's next loss shares ops with this one
            self.tape.clear()

    def _objective(self) -> Objective | None:
        """The loss of this pass, told by its line and by the first parameter that it reaches."""
        code, offset = site = call_site()
        keys = []  # by the code's id, as hashing code is slow
        for event in self.tape.rules:
            node = event[1][0]
            if node.keeper and isinstance(node.keeper(), Parameter):
                keys.append((id(code), offset, node.time))
                if keys[0] in self.known:
                    break
        keys = keys or [(id(code), offset, 0)]
        if keys[0] not in self.known and len(self.objectives) < MOST_OBJECTIVES:
            self.objectives.append(Objective(site))
            self.known |= dict.fromkeys(keys, self.objectives[-1])
            self.read_variables()
        return self.known.get(keys[0])

    def read_variables(self) -> None:
        """Keep the program's variables, but for its data."""
        for name, x in variables():
            is_data = not (x.requires_grad and x.is_leaf) if isinstance(x, Tensor) else is_array(x)
            if not is_data and len(self.variables) < MOST_VARIABLES:
                self.variables[name, id(x)] = x

    def _follow_updates(self) -> None:
        for objective in self.turns:
            if objective.following:
                objective.follow()
        if not (self.sampling or self.ledger.passes_left):
            self.one_thread.release()

    def _take_step(self, objective: Objective, loss: Tensor) -> None:
        number = _number(loss)
        if objective.spoiled_at is None:
            # A NaN in any gradient runs on to the first layer's, which is the last to be found.
            if not math.isfinite(number) or _spoiled(self.tape.rules):
                objective.spoiled_at = objective.steps
                objective.spoiled = self.tape.network(objective.steps, loss)
            elif objective.steps >= objective.due:
                objective.sample(network := self.tape.network(objective.steps, loss))
                if network:
                    self.ledger.open_accounts(network, objective)
        self._count(objective, number)

    def _count(self, objective: Objective, loss: float | None) -> None:
        objective.count(loss)
        if len(self.turns) > 1:
            objective.alternates |= self.turns.get(objective, self.passes) != self.passes
            self.turns = {x: turn for x, turn in self.turns.items() if turn > self.passes - RECENT}
        self.passes = self.turns[objective] = self.passes + 1

    def _plan(self) -> None:
        self.sampling = False
        for objective in self.turns:
            if objective.steps >= objective.due and objective.spoiled_at is None:
                self.sampling = True

    def compiled_call(
        self, compiled: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Run a step eagerly if it is to be sampled, and else compiled, counting its passes."""
        if self.taken is not None or len(mode.watchers) > 1:
            return function(*args, **kwargs)
        habits = self.habits.setdefault(compiled, {})
        state = mode.recording, getattr(function, "training", None)
        habit, closely = habits.get(state), self.sampling or self.ledger.passes_left
        if habit is None or (closely and habit.trains) or self.modes.active:
            result, habits[state] = self._eagerly(function, args, kwargs)
            return result
        self._follow_updates()
        with unwatched():
            result = compiled(*args, **kwargs)
        for objective, loss in habit.losses(result):
            number = None if loss is None else _number(loss)
            if objective.spoiled_at is None and not math.isfinite(number or 0):
                objective.spoiled_at = objective.steps
            objective.following = False
            self._count(objective, number)
            self._plan()
        return result

    def _eagerly(self, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Habit]:
        self.one_thread.hold()
        self.taken = []
        try:
            result = function(*args, **kwargs)
            habit = Habit(self.taken, result)
        finally:
            self.taken = None
        if not habit.trains:
            self.one_thread.release()
        return result, habit


def _spoiled(events: list[tuple[Any, ...]]) -> bool:
    """Whether the last rule of a pass gave NaN or infinity."""
    share = events[-1][-1] if events else 0.0
    surely_finite = type(share) is np.ndarray and math.isfinite(np.vdot(share, share))
    return not surely_finite and bool(flaw(share))


def _number(loss: Tensor) -> float:
    array = loss._array
    return float(array if array.ndim == 0 else numbers(array).mean())
