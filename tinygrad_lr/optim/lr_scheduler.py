"""Schedules for the learning rate. Call `scheduler.step()` after the optimizer's steps."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from .optimizer import Optimizer

Factor = Callable[[int], float]


class LRScheduler:
    """Subclass this and write `get_lr`. `last_epoch` counts the calls of `step`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch = optimizer, last_epoch
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume from last_epoch, load the optimizer's state dict first")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        """The learning rate that each group should have at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr method")

    def step(self) -> None:
        """Go on to the next epoch's learning rates."""
        self.last_epoch += 1
        self._step_count += 1
        self._last_lr = [float(lr) for lr in self.get_lr()]
        for group, lr in zip(self.optimizer.param_groups, self._last_lr):
            group["lr"] = lr

    def get_last_lr(self) -> list[float]:
        """The learning rates that the last `step` set."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. The learning rates themselves are in the optimizer's."""
        return {k: v for k, v in vars(self).items() if k not in ("optimizer", "lr_lambdas")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from `state_dict`."""
        if missing := [name for name in self.state_dict() if name not in state_dict]:
            raise ValueError(f"the state dict lacks {missing}: is it from {type(self).__name__}?")
        vars(self).update(copy.deepcopy({name: state_dict[name] for name in self.state_dict()}))

    def _scaled(self, factor: float) -> list[float]:
        # Schedules build on the current rate, so that several can act on one optimizer.
        return [group["lr"] * factor for group in self.optimizer.param_groups]


class StepLR(LRScheduler):
    """lr *= gamma, every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if step_size <= 0:
            raise ValueError(f"step_size must be 1 or more, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if due else 1)


class ExponentialLR(LRScheduler):
    """lr *= gamma, every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self._step_count > 1 else 1)


class CosineAnnealingLR(LRScheduler):
    """lr = eta_min + (initial lr - eta_min) * (1 + cos(π * epoch / T_max)) / 2"""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_max <= 0:
            raise ValueError(f"T_max must be 1 or more, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, low, rates = self.last_epoch, self.eta_min, self._scaled(1)
        before, now = [(1 + math.cos(math.pi * t / self.T_max)) / 2 for t in (epoch - 1, epoch)]
        if self._step_count == 1:
            return rates
        if before == 0:  # leaving the bottom, where there is nothing to scale
            return [lr + (base - low) * now for lr, base in zip(rates, self.base_lrs)]
        return [low + (lr - low) * now / before for lr in rates]


class LambdaLR(LRScheduler):
    """lr = initial lr * lr_lambda(epoch), with one function for all groups or one for each."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * count if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != count:
            raise ValueError(f"got {len(self.lr_lambdas)} functions for {count} parameter groups")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * f(self.last_epoch) for base, f in zip(self.base_lrs, self.lr_lambdas)]
