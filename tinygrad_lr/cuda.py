"""The GPU, through CuPy."""

from . import amp, backend
from .backend import cuda_is_available as is_available
from .ops.random import manual_seed

__all__ = ["amp", "device_count", "is_available", "manual_seed", "manual_seed_all", "synchronize"]

manual_seed_all = manual_seed  # one stream of random numbers serves every device


def device_count() -> int:
    """How many GPUs there are."""
    return backend.module("cuda").cuda.runtime.getDeviceCount() if is_available() else 0


def synchronize(device: str | None = None) -> None:
    """Wait for the GPU to finish its work, for example before reading a clock."""
    backend.module("cuda").cuda.runtime.deviceSynchronize()
