"""Random numbers. One seed gives one stream on every device, with or without the jit.

What a training step draws comes from `splitmix`, on the device where it is used. Starting weights
and shuffles are rare, and come from NumPy's generator on the host.
"""

import functools
import threading
from typing import Any

import numpy as np

from .devices import CPU, CUDA, Device, module
from .dispatch import EFFECTS, Array, Shape, context, trait
from .primitives import transfer
from .splitmix import FORMULAS, bounds

PIECE = 1 << 14  # numbers that NumPy makes at a time, so that their bits stay in the cache
_one_at_a_time = threading.Lock()


class Generator:
    """A stream of random numbers with a seed of its own. Pass it as `generator=`."""

    def __init__(self, device: str = "cpu") -> None:
        self.device = Device(device)
        self._seed: int | None = None

    @functools.cached_property
    def _stream(self) -> Any:  # made on first use, because importing numpy.random takes a while
        return np.random.default_rng(self.initial_seed())

    @functools.cached_property
    def _counter(self) -> Array:  # always this one array, which compiled steps advance too
        return np.array(_counter_in(self._stream.bit_generator.state), np.uint64)

    def manual_seed(self, seed: int) -> "Generator":
        """Restart the stream from `seed`."""
        context.unrepeatable("it seeds a random generator")
        self._seed = int(seed) % 2**64
        self.set_state(np.random.PCG64(self._seed).state)
        return self

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        if self._seed is None:
            self._seed = int(np.random.default_rng().integers(2**63))
        return self._seed

    def get_state(self) -> dict[str, Any]:
        """Where the stream stands, for `set_state`."""
        return {**self._stream.bit_generator.state, "counter": int(self._counter)}

    def set_state(self, state: Any) -> None:
        """Go back to where the stream stood."""
        context.unrepeatable("it rewinds a random generator")
        self._stream.bit_generator.state = state
        self._counter[...] = _counter_in(state)

    def _reserve(self, count: int) -> int:
        """The first of `count` counters that no other draw will get."""
        with _one_at_a_time:
            first = int(self._counter)
            self._counter[...] = (first + count) % 2**64
        return first


default_generator = Generator()


def _counter_in(state: Any) -> int:
    """A state that has no counter yet starts one from NumPy's, which is well mixed."""
    return state.get("counter", state["state"]["state"] % 2**64)


def draw(
    shape: Shape, kind: str, dtype: Any, device: Device, source: Generator | None, *ends: int
) -> Array:
    """`sample`, in a way that `vmap` and `jit` can see."""
    return context.drawn(sample, shape, kind, dtype, device, source or default_generator, *ends)


@trait(EFFECTS)
def sample(shape: Shape, kind: str, dtype: Any, device: str, source: Generator, *ends: int) -> Any:
    """Draw from "random", "standard_normal" or "integers" (between `ends`); or, on the host, from
    "initial random", "initial standard_normal" or "permutation".
    """
    if kind not in FORMULAS:
        values = np.asarray(_from_numpy(shape, kind, dtype, source._stream), dtype, order="C")
        return values if device == CPU else transfer(values, Device(device))
    out, limits = module(device).empty(shape, dtype), bounds(*ends)
    fill = _fill_on_cpu if device == CPU else _fill_on_gpu
    fill(out.reshape(-1), source._reserve(out.size), kind, *limits)
    return out


def _fill_on_cpu(out: Array, first: int, kind: str, *ends: Any) -> None:
    for start in range(0, out.size, PIECE):
        counters = _places()[: out.size - start] + np.uint64((first + start) % 2**64)
        out[start : start + PIECE] = FORMULAS[kind](np, counters, out.dtype, *ends)


@functools.cache
def _places() -> Array:
    return np.arange(PIECE, dtype=np.uint64)


def _fill_on_gpu(out: Array, first: int, kind: str, *ends: Any) -> None:
    places = module(CUDA).arange(out.size, dtype=np.uint64)
    _fused(kind, out.dtype)(out, places, np.uint64(first), *ends)


@functools.cache
def _fused(kind: str, dtype: Any) -> Any:
    """A formula as one kernel."""
    cupy = module(CUDA)

    def fill(out: Array, places: Array, first: Array, *ends: Array) -> None:
        out[...] = FORMULAS[kind](cupy, places + first, dtype, *ends).astype(dtype)

    return cupy.fuse(fill)


def _from_numpy(shape: Shape, kind: str, dtype: Any, stream: Any) -> Array:
    if kind == "permutation":
        return stream.permuted(np.broadcast_to(np.arange(shape[-1]), shape), axis=-1)
    method = getattr(stream, kind.removeprefix("initial "))
    values = method(shape, np.promote_types(dtype, np.float32))
    if kind == "initial random" and dtype == np.float16:
        return np.floor(values * 2048) / 2048  # rounding to the nearest could give 1
    return values
