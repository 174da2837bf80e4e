"""What all optimizers share: groups of parameters, state for each one, and the loop over them."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from ..core.graph import call_site
from ..core.memory import note_write
from ..core.mode import mode, quiet
from ..core.tensor import Tensor, wrap
from ..nn.staleness import check_fresh, lend
from ..ops.grad_modes import enable_grad

Group = dict[str, Any]  # "params", and the options that apply to them, such as "lr"
Params = Iterable[Tensor] | Iterable[Group]
CYCLED = ("lr", "momentum", "betas")  # the options that OneCycleLR changes


class Optimizer:
    """Subclass this and write `step`, which reads `self.param_groups` and `self.state[param]`."""

    _buffers: tuple[str, ...] = ()  # the entries of the state that have their parameter's shape

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults, self.state = defaults, State()
        self.param_groups: list[Group] = []
        # For each group, the epoch and rate that a schedule left it at; None until that has run.
        self._scheduled: dict[int, tuple[int, float] | None] = {}
        given = _listed(params)
        if not given:
            raise ValueError("the optimizer got no parameters: pass it a fresh model.parameters()")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Train more parameters, as in `{"params": layer.parameters(), "lr": 0.1}`."""
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _listed(given)
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"expected tensors, as from model.parameters(), not {type(param)}")
            if not param.is_leaf:
                raise ValueError(
                    f"only a leaf can be trained, and this tensor is the result of {param.grad_fn}"
                    ": call requires_grad_() after the arithmetic or the .to(), not before"
                )
            if isinstance(param._array, np.generic):  # which could not be changed in place
                param._array = np.asarray(param._array)
        if not set(params).isdisjoint(self._params()):
            raise ValueError("a parameter is in two groups: keep it in one")
        # Tied weights may be listed twice, but they take one step.
        params = list(dict.fromkeys(params))
        self.param_groups.append({**self.defaults, **param_group, "params": params})

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, or with `set_to_none=False` fill them with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none or param._node is None:  # zeros would keep a frozen one moving
                    param._grad = None
                elif param._grad is not None:
                    param._grad.detach_().zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A `closure` runs first, and gives the loss."""
        loss = None if closure is None else enable_grad()(closure)()
        for watcher in mode.watchers:
            watcher.stepping(self)
        written = quiet.copy().run(self._update_all)
        if self.state:
            written += [
                x._array for s in self.state.values() for x in s.values() if type(x) is Tensor
            ]
        note_write("optimizer.step()", written, call_site())
        return loss

    def _update_all(self) -> list[Array]:
        """Returns the arrays of the parameters that moved."""
        moved = []
        for group in self.param_groups:
            # What a schedule changes is a variable to the jit, so that it needs no new trace.
            group = backend.context.variable(group, CYCLED if "max_momentum" in group else ("lr",))
            if type(group.get("lr")) is Tensor:
                group = {**group, "lr": group["lr"]._array.reshape(())[()]}
            maximize, decays = group.get("maximize"), group.get("weight_decay")
            for param in group["params"]:
                if param._grad is not None:
                    grad = param._grad._array
                    if type(grad) is not type(param._array):
                        backend.same_device("step, in a parameter and its .grad,", param, grad)
                    if grad.dtype.itemsize == 2:
                        grad = backend.widened(grad)
                    grad = -grad if maximize else grad
                    self._update(param, self._decay(param, grad, group) if decays else grad, group)
                    moved.append(param._array)
        return moved

    def _decay(self, param: Tensor, grad: Array, group: Group) -> Array:
        """grad + weight_decay * param, as if weight_decay * param² / 2 were part of the loss."""
        return backend.widened(param._array) * group["weight_decay"] + grad

    def _update(self, param: Tensor, grad: Array, group: Group) -> None:
        """Move one parameter. So that `jit` can trace it, this changes arrays only with `+=` and
        its kin, and never looks at their values or at those of the options in `CYCLED`."""
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with a number in place of each parameter."""
        numbers = {param: i for i, param in enumerate(self._params())}
        state = {i: lend(self.state[p]) for p, i in numbers.items() if self.state.get(p)}
        groups = [{**g, "params": [numbers[p] for p in g["params"]]} for g in self.param_groups]
        for i, left in self._scheduled.items():
            if left is not None:
                groups[i]["scheduled"] = left
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a copy of `state_dict`. If it does not fit, raise and change nothing."""
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"expected an optimizer's state dict, but got keys {list(state_dict)}")
        for entry in state_dict["state"].values():
            for name, value in entry.items():
                check_fresh(name, value)
        saved, state = copy.deepcopy(state_dict), State()
        groups = saved["param_groups"]
        given = [len(group["params"]) for group in groups]
        expected = [len(group["params"]) for group in self.param_groups]
        if given != expected:
            raise ValueError(f"the state dict has groups of {given} parameters, not {expected}")
        if missing := [name for group in groups for name in self.defaults if name not in group]:
            raise ValueError(f"the state dict lacks {missing}: is it from {type(self).__name__}?")
        for i, param in zip([i for group in groups for i in group["params"]], self._params()):
            for name, value in saved["state"].get(i, {}).items():
                if name in self._buffers and value is not None and value.shape != param.shape:
                    raise ValueError(
                        f"{name!r} of parameter {i} has shape {value.shape} in the state dict, "
                        f"but that parameter has shape {param.shape}: is it for another model?"
                    )
                state[param][name] = _moved(name, value, param)
        self.state = state
        self._scheduled = {i: g.pop("scheduled") for i, g in enumerate(groups) if "scheduled" in g}
        for group, options in zip(self.param_groups, groups):
            group.update(options, params=group["params"])

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"


class State(dict[Tensor, dict[str, Any]]):
    """A dict for each parameter, whose tensors follow it to another dtype or device.

    For a float16 parameter they are float32, which has the range for squared gradients.
    """

    def __init__(self) -> None:
        self.last_seen: dict[Tensor, tuple[Any, str]] = {}

    def __getitem__(self, param: Tensor) -> dict[str, Any]:
        array = param._array
        state, now = self.setdefault(param, {}), (array.dtype, backend.device_of(array))
        if self.last_seen.setdefault(param, now) != now:
            self.last_seen[param] = now
            state.update({name: _moved(name, value, param) for name, value in state.items()})
        return state


def _moved(name: str, value: Any, param: Tensor) -> Any:
    if isinstance(value, list):
        return [_moved(name, item, param) for item in value]
    if not isinstance(value, Tensor):
        return value
    if name == "step":
        return value.to("cpu", np.float64)
    dtype = np.promote_types(param.dtype, np.float32)
    return value.to(param.device, dtype if value.is_floating_point() else None)


def _listed(params: Any) -> list[Any]:
    if callable(params):
        raise TypeError(
            f"expected parameters, not a {type(params).__name__}: pass model.parameters()"
        )
    if isinstance(params, (Tensor, set, dict)):  # a set has no order for a state dict to rely on
        raise TypeError(f"expected a list of parameters or groups, not a {type(params).__name__}")
    return list(params)


def options(**values: Any) -> dict[str, Any]:
    """The defaults of an optimizer, none of which may be negative."""
    for name, value in values.items():
        if math.prod(getattr(value, "shape", ())) != 1 or not value >= 0:
            raise ValueError(f"{name} must be one number, 0 or more, not {value}")
        if name in ("alpha", "dampening", "rho") and value > 1:
            raise ValueError(f"{name} is a share, from 0 to 1, not {value}")
    return {**values, "lr": float(values["lr"])}


def has_momentum(group: Group) -> bool:
    """One that OneCycleLR changes counts whatever its value, at which the jit must not look."""
    return "max_momentum" in group or group["momentum"] != 0


def buffer(state: dict[str, Any], name: str, like: Array, start: float = 0) -> Array:
    """The array in `state[name]`, which is filled with `start` at first."""
    if name not in state:
        state[name] = wrap(backend.full(like, like.shape, start, like.dtype))
    return state[name]._array


def count_step(state: dict[str, Any]) -> Array:
    """Add one to `state["step"]` and return it. In float64, 1 - 0.999^step keeps its digits."""
    if "step" not in state:
        state["step"] = wrap(np.float64(0))
    step = state["step"]._array
    if type(step) is not np.ndarray:
        state["step"]._array += 1.0
        return state["step"]._array
    step[()] = count = step.item() + 1.0  # Python's arithmetic on one number beats NumPy's
    return count


def average(mean: Array, value: Array, decay: float) -> Array:
    """Update a running average: mean = decay * mean + (1 - decay) * value."""
    mean *= decay
    mean += value * (1 - decay)
    return mean
