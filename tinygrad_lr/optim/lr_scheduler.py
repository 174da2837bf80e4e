"""Schedules for the learning rate. Call `scheduler.step()` after the optimizer's steps."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .optimizer import Group, Optimizer

Factor = Callable[[int], float]


class LRScheduler:
    """Subclass this and write `get_lr`. `last_epoch` counts the calls of `step`."""

    _restarts = True  # whether a new one starts from the initial rate, whatever another one left

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch, groups = optimizer, last_epoch, optimizer.param_groups
        if last_epoch != -1 and "initial_lr" not in groups[0]:
            raise KeyError("to resume from last_epoch, load the optimizer's state dict first")
        self.base_lrs: list[Any] = [g.setdefault("initial_lr", g["lr"]) for g in groups]
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        """The learning rate that each group should have at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr method")

    def step(self) -> None:
        """Go on to the next epoch's learning rates."""
        if len(self.optimizer.param_groups) != len(self.base_lrs):
            raise RuntimeError(
                "a parameter group was added after this scheduler was made. Add it before, or put "
                "it on the schedule by making that again, with last_epoch=scheduler.last_epoch - 1."
            )
        self.last_epoch += 1
        self._step_count += 1
        self._set(self.get_lr())
        for i, lr in enumerate(self._last_lr):
            if self._step_count > 1:
                self.optimizer._scheduled[i] = self.last_epoch, lr
            self.optimizer._scheduled.setdefault(i, None)

    def get_last_lr(self) -> list[float]:
        """The learning rates that the last `step` set."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of where the schedule stands."""
        return copy.deepcopy({**self._own_state(), "rates": self._rates()})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from `state_dict`, whether the optimizer's is loaded before or after."""
        if missing := [name for name in self._own_state() if name not in state_dict]:
            raise ValueError(f"the state dict lacks {missing}: is it from {type(self).__name__}?")
        if len(last := state_dict["_last_lr"]) != len(now := self._rates()):
            raise ValueError(f"the state dict is for {len(last)} parameter groups, not {len(now)}")
        # Making a schedule sets the rates. Unless they have been set again since, take that back.
        if now == self._last_lr:
            self._set(state_dict.get("rates", last if self._restarts else now))
        vars(self).update(copy.deepcopy({name: state_dict[name] for name in self._own_state()}))

    def _own_state(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("optimizer", "lr_lambdas")}

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[float]) -> None:
        self._last_lr = [float(lr) for lr in rates]
        for group, lr in zip(self.optimizer.param_groups, self._last_lr):
            group["lr"] = lr


_LRScheduler = LRScheduler


class _Scaling(LRScheduler):
    """lr = eta_min + (initial lr - eta_min) * factor(epoch).

    Each step scales the current rate, so that several schedules can act on one optimizer.
    """

    _restarts = False
    eta_min = 0.0

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        rates, low, now = [], self.eta_min, self._factor(self.last_epoch)
        for i, base in enumerate(self.base_lrs):
            lr, before = self._previous(i, base)
            # At a factor of 0 there is nothing left to scale.
            rates.append(low + (lr - low) * (now / before) if before else lr + (base - low) * now)
        return rates

    def _previous(self, i: int, base: float) -> tuple[float, float]:
        """The rate that group `i` goes on from, and the factor that is in it already."""
        lr = self.optimizer.param_groups[i]["lr"]
        if self._step_count > 1:
            return lr, self._factor(self.last_epoch - 1)
        if (scheduled := self.optimizer._scheduled.get(i, (None, lr))) is None:
            return lr, 1  # it joins another new schedule
        epoch, left = scheduled
        if self.last_epoch > 0:  # it resumes
            return (base, 1) if epoch is None else (lr, self._factor(epoch))
        restarts = lr == left and (self._restarts or lr == 0)  # a rate set by hand is kept
        return base if restarts else lr, 1


class StepLR(_Scaling):
    """lr *= gamma, every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = _positive("step_size", step_size), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    """lr *= gamma, at each epoch in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(milestone <= epoch for milestone in self.milestones)


class ExponentialLR(_Scaling):
    """lr *= gamma, every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class LinearLR(_Scaling):
    """lr is scaled by a factor that goes in a straight line for `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError("expected 0 < start_factor <= 1 and 0 <= end_factor <= 1")
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _positive("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _linear(self.start_factor, self.end_factor, min(epoch / self.total_iters, 1))


class CosineAnnealingLR(_Scaling):
    """lr = eta_min + (initial lr - eta_min) * (1 + cos(π * epoch / T_max)) / 2"""

    _restarts = True

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = _positive("T_max", T_max), eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _cosine(1, 0, epoch / self.T_max)


class LambdaLR(LRScheduler):
    """lr = initial lr * lr_lambda(epoch), with one function for all groups or one for each."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = _for_each_group(optimizer, lr_lambda, "functions")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * f(self.last_epoch) for base, f in zip(self.base_lrs, self.lr_lambdas)]


class OneCycleLR(LRScheduler):
    """lr rises to `max_lr` and then falls far below its start, while momentum does the opposite.

    Step it after every batch. `three_phase` comes down as quickly as it rose, and then tails off.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self.total_steps = _positive("total_steps, or epochs * steps_per_epoch,", total)
        if not 0 <= pct_start <= 1 or anneal_strategy not in CURVES:
            raise ValueError(f"expected 0 <= pct_start <= 1 and anneal_strategy in {list(CURVES)}")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(f"{type(optimizer).__name__} has no momentum: cycle_momentum=False")
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        # The corners of the schedule: a step, and which options give the rate and momentum there.
        peak = pct_start * total - 1
        rise = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        back = [(2 * peak, "initial_lr", "max_momentum")] if three_phase else []
        self.corners = [*rise, *back, (total - 1, "min_lr", "max_momentum")]
        given = [_for_each_group(optimizer, x) for x in (max_lr, base_momentum, max_momentum)]
        for group, top, low, high in zip(optimizer.param_groups, *given):
            start = top / div_factor
            group.update(initial_lr=start, max_lr=top, min_lr=start / final_div_factor)
            if cycle_momentum:
                group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was made for {self.total_steps} steps, and this is more")
        self._set_momentum()
        return [self._value(group, 1) for group in self.optimizer.param_groups]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._set_momentum()

    def _set_momentum(self) -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            if "betas" in group:
                group["betas"] = self._value(group, 2), group["betas"][1]
            else:
                group["momentum"] = self._value(group, 2)

    def _value(self, group: Group, column: int) -> float:
        """The rate or the momentum now, by its column in `corners`."""
        phases: list[Any] = list(zip(self.corners, self.corners[1:]))
        now = min(self.last_epoch, self.total_steps - 1)  # past the end, a line would go below 0
        start, end = next(phase for phase in phases if now <= phase[1][0])
        done = (now - start[0]) / (end[0] - start[0]) if end[0] > start[0] else 0
        return CURVES[self.anneal_strategy](group[start[column]], group[end[column]], done)


class ReduceLROnPlateau(LRScheduler):
    """lr *= factor, when the metric given to `step` has not improved for over `patience` epochs."""

    _restarts = False

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs") or factor >= 1:
            raise ValueError(
                "expected mode 'min' or 'max', threshold_mode 'rel' or 'abs' and a factor below 1, "
                f"not {mode!r}, {threshold_mode!r} and {factor}"
            )
        _for_each_group(optimizer, min_lr)
        self.optimizer, self.factor, self.min_lr, self.eps = optimizer, factor, min_lr, eps
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.patience, self.cooldown = patience, cooldown
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Take note of this epoch's metric, such as its validation loss."""
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(value := float(metrics)):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = _for_each_group(self.optimizer, self.min_lr)
            lower = [max(lr * self.factor, floor) for lr, floor in zip(rates, floors)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lower)]
        self._set(rates)

    def _improves(self, value: float) -> bool:
        relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * (abs(self.best) if relative else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin


def _linear(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


CURVES = {"cos": _cosine, "linear": _linear}


def _positive(name: str, count: int) -> int:
    if not count > 0:
        raise ValueError(f"{name} must be 1 or more, not {count}")
    return count


def _for_each_group(optimizer: Optimizer, given: Any, what: str = "values") -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(given) if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise ValueError(f"got {len(values)} {what} for {count} parameter groups")
    return values
