"""Random numbers. They are drawn on the host, so one seed gives one stream on every device."""

import functools
from typing import Any

import numpy as np

from .devices import CPU, Device
from .dispatch import Array, Shape, context
from .primitives import transfer


class Generator:
    """A stream of random numbers with a seed of its own. Pass it as `generator=`."""

    def __init__(self, device: str = "cpu") -> None:
        self.device = Device(device)
        self._seed: int | None = None

    @functools.cached_property
    def _stream(self) -> Any:  # made on first use, because importing numpy.random takes a while
        return np.random.default_rng(self.initial_seed())

    def manual_seed(self, seed: int) -> "Generator":
        """Restart the stream from `seed`."""
        context.unrepeatable("it seeds a random generator")
        self._seed = int(seed) % 2**64
        self._stream = np.random.default_rng(self._seed)
        return self

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        if self._seed is None:
            self._seed = int(np.random.default_rng().integers(2**63))
        return self._seed

    def get_state(self) -> dict[str, Any]:
        """Where the stream stands, for `set_state`."""
        return self._stream.bit_generator.state

    def set_state(self, state: dict[str, Any]) -> None:
        """Go back to where the stream stood."""
        context.unrepeatable("it rewinds a random generator")
        self._stream.bit_generator.state = state


default_generator = Generator()


def sample(shape: Shape, kind: str, dtype: Any, device: str, source: Generator, *ends: int) -> Any:
    """Draw from "random", "standard_normal", "integers" (between `ends`) or "permutation"."""
    if kind == "permutation":
        values = source._stream.permuted(np.broadcast_to(np.arange(shape[-1]), shape), axis=-1)
    elif kind == "integers":
        values = source._stream.integers(*ends, shape)
    else:
        values = getattr(source._stream, kind)(shape, np.promote_types(dtype, np.float32))
    if kind == "random" and dtype == np.float16:
        values = np.floor(values * 2048) / 2048  # rounding to the nearest could give 1
    values = np.asarray(values, dtype, order="C")
    return values if device == CPU else transfer(values, Device(device))


def draw(
    shape: Shape, kind: str, dtype: Any, device: Device, source: Generator | None, *ends: int
) -> Array:
    """`sample`, in a way that `vmap` and `jit` can see."""
    return context.drawn(sample, shape, kind, dtype, device, source or default_generator, *ends)
