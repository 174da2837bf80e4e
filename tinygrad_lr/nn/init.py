"""Starting values for parameters. Each function overwrites its tensor, and records nothing."""

import math

import numpy as np

from ..backend import Array, Device, draw
from ..core.tensor import Tensor
from ..ops.creation import like
from ..ops.grad_modes import no_grad
from ..ops.random import Source, _draw

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_GAINS |= dict.fromkeys(["linear", "conv1d", "conv2d", "conv_transpose2d", "sigmoid"], 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Source = None) -> Tensor:
    """Uniform on [a, b)."""
    return _overwrite(tensor, "initial random", b - a, a, generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source = None
) -> Tensor:
    """Normal, with this mean and standard deviation."""
    if std < 0:
        raise ValueError(f"normal_ needs a std of at least 0, not {std}")
    return _overwrite(tensor, "initial standard_normal", std, mean, generator)


def _overwrite(tensor: Tensor, kind: str, scale: float, shift: float, generator: Source) -> Tensor:
    return _put(tensor, _draw(tensor.shape, kind, generator, like(tensor, {})) * scale + shift)


def _put(tensor: Tensor, values: Array) -> Tensor:
    with no_grad():
        return tensor.copy_(values)


def _on_host(kind: str, shape: tuple[int, ...], generator: Source) -> Array:
    return draw(shape, f"initial {kind}", np.dtype(np.float64), Device("cpu"), generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Source = None,
) -> Tensor:
    """Normal, but drawn again while outside [a, b]. The bounds are values, not multiples of std."""
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a <= b, not {std}, {a} and {b}")
    values = np.empty(0)
    while missing := tensor.numel() - len(values):
        values = np.append(values, _between((a - mean) / std, (b - mean) / std, missing, generator))
    return _put(tensor, values.reshape(tensor.shape) * std + mean)


def _between(low: float, high: float, tries: int, generator: Source) -> Array:
    """Standard normal values from `low` to `high`: as many as these tries bring."""
    if math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.5:
        z = _on_host("standard_normal", (tries,), generator)
        return z[(low <= z) & (z <= high)]
    # Few normal values would land there, so draw evenly and keep each by its density.
    peak = min(max(low, 0), high)
    reach = math.hypot(peak, 7)  # beyond this, the density is under 1e-10 of the peak's
    low, high = max(low, -reach), min(high, reach)
    place, chance = _on_host("random", (2, tries), generator)
    z = low + (high - low) * place
    return z[chance < np.exp((peak**2 - z**2) / 2)]


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Source = None) -> Tensor:
    """Random orthogonal rows of length `gain`, or columns if those are fewer."""
    rows, columns = tensor.shape[0], fans(tensor)[0]
    shape = (max(rows, columns), min(rows, columns))
    q, r = np.linalg.qr(_on_host("standard_normal", shape, generator))
    q *= np.sign(r.diagonal()) * gain  # or QR's own choice of signs would favour some matrices
    return _put(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Every element `val`."""
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Every element 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Every element 1."""
    return constant_(tensor, 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for how much an activation shrinks its input."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ValueError(f"no gain is known for {nonlinearity!r}, only for {list(gains)}")
    return gains[nonlinearity]


def fans(weight: Tensor) -> tuple[int, int]:
    """How many inputs reach one output, and how many outputs one input reaches."""
    if weight.ndim < 2:
        raise ValueError(f"expected a weight with 2 or more axes, not shape {weight.shape}")
    window = math.prod(weight.shape[2:])
    return weight.shape[1] * window, weight.shape[0] * window


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Normal, with std = gain * sqrt(2 / (fan_in + fan_out))."""
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(fans(tensor))), generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Uniform, with the standard deviation of `xavier_normal_`."""
    bound = gain * math.sqrt(6 / sum(fans(tensor)))
    return uniform_(tensor, -bound, bound, generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans(tensor)[mode == "fan_out"] or 1)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Normal, with std = gain / sqrt(fan). `a` is the negative slope of a leaky ReLU."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Uniform, with the standard deviation of `kaiming_normal_`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)
