"""Random tensors."""

from typing import Any, Unpack

import numpy as np

from .. import backend
from ..backend import Generator, Shape
from ..core.tensor import Tensor, wrap
from .creation import Options, get_default_dtype, like, settings, shape_of, tensor, zeros
from .declare import method

__all__ = [
    "bernoulli", "manual_seed", "multinomial", "normal", "rand", "rand_like", "randint", "randn",
    "randn_like", "randperm",
]  # fmt: skip

Source = Generator | None


def manual_seed(seed: int) -> Generator:
    """Restart the random numbers behind initialisation, dropout, shuffling and `rand`."""
    return backend.default_generator.manual_seed(seed)


def _draw(shape: Shape, kind: str, generator: Source, options: Options, *ends: int) -> Tensor:
    whole = kind in ("integers", "permutation")
    dtype, device, requires_grad = settings(np.int64 if whole else get_default_dtype(), **options)
    if not whole and dtype.kind != "f":
        raise TypeError(f"rand and randn make floats, not {dtype}: use randint")
    if ends:
        np.array([ends[0], ends[1] - 1], dtype)  # raises if the dtype cannot hold them
    array = backend.draw(shape, kind, dtype, device, generator, *ends)
    return wrap(array).requires_grad_(requires_grad)


def rand(
    *sizes: Any, size: Any = None, generator: Source = None, **options: Unpack[Options]
) -> Tensor:
    """Uniform on [0, 1)."""
    return _draw(shape_of(sizes, size), "random", generator, options)


def randn(
    *sizes: Any, size: Any = None, generator: Source = None, **options: Unpack[Options]
) -> Tensor:
    """Normal, with mean 0 and standard deviation 1."""
    return _draw(shape_of(sizes, size), "standard_normal", generator, options)


def rand_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    return rand(input.shape, **like(input, options))


def randn_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    return randn(input.shape, **like(input, options))


def randint(
    low: int = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Source = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers from `low` up to but not including `high`. `randint(high, size)` starts at 0."""
    if size is None:  # randint(high, size)
        low, high, size = 0, low, high
    elif high is None:  # randint(high, size=size)
        low, high = 0, low
    if not isinstance(size, (tuple, list)):
        raise TypeError("randint needs its size as a tuple, as in randint(0, 10, (3,))")
    return _draw(shape_of((size,)), "integers", generator, options, int(low), int(high))


def randperm(n: int, *, generator: Source = None, **options: Unpack[Options]) -> Tensor:
    """0 to n - 1 in a random order."""
    return _draw((n,), "permutation", generator, options)


def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Any = None,
    *,
    generator: Source = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal, with this mean and standard deviation: numbers and a `size`, or tensors."""
    if not isinstance(std, Tensor) and std < 0:
        raise ValueError(f"normal needs a std of at least 0, not {std}")
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    shape = np.broadcast_shapes(*[x.shape for x in tensors]) if size is None else size
    options = like(tensors[0], options) if tensors else options
    requires_grad = options.pop("requires_grad", False)
    values = randn(shape, generator=generator, **options) * std + mean
    return wrap(values._array).requires_grad_(requires_grad)


@method
def bernoulli(input: Tensor, *, generator: Source = None) -> Tensor:
    """1 with the probability that each element gives, and otherwise 0."""
    impossible = (~((input >= 0) & (input <= 1))).sum()
    backend.check_range(impossible._array, 0, 1, "bernoulli needs 0 <= p <= 1. Count of others:")
    return (rand(input.shape, generator=generator, **like(input, {})) < input).to(input.dtype)


@method
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Source = None
) -> Tensor:
    """Positions drawn from each row, with chances in proportion to its weights."""
    weights = np.atleast_2d(backend.to_host(input)).astype(np.float64)
    if input.ndim not in (1, 2) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("multinomial takes one or more rows of finite weights, none negative")
    fewest = np.count_nonzero(weights, axis=1).min(initial=weights.shape[1])
    if num_samples < 1 or fewest < (1 if replacement else num_samples):
        raise ValueError(f"cannot draw {num_samples} from a row with {fewest} positive weights")
    count = num_samples if replacement else weights.shape[1]
    uniform = rand(len(weights), count, generator=generator, dtype=np.float64, device="cpu").numpy()
    if replacement:
        sums = np.cumsum(weights, axis=1)
        drawn = np.array([np.searchsorted(s, u * s[-1], "right") for s, u in zip(sums, uniform)])
    else:  # a race: each position arrives after an exponential time, sooner if it is heavier
        with np.errstate(all="ignore"):
            drawn = np.argsort(-np.log(uniform) / weights, axis=1)[:, :num_samples]
    return tensor(drawn[0] if input.ndim == 1 else drawn, device=input.device)


@method
def uniform_(self: Tensor, a: float = 0, b: float = 1, *, generator: Source = None) -> Tensor:
    """Overwrite with values that are uniform on [a, b)."""
    return self.copy_(rand(self.shape, generator=generator, **like(self, {})) * (b - a) + a)


@method
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Source = None) -> Tensor:
    """Overwrite with normal values."""
    return self.copy_(normal(mean, std, self.shape, generator=generator, **like(self, {})))


@method
def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Source = None) -> Tensor:
    """Overwrite with 1 at probability `p`, and otherwise 0."""
    return self.copy_(bernoulli(zeros(self.shape, device=self.device) + p, generator=generator))
