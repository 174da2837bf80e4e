"""The switch between NumPy on the CPU and CuPy on the GPU."""

import functools
import os
import sys
from typing import Any

import numpy as np

from .dispatch import Array, Wrapper

# The C allocator of Linux hands large freed blocks back to the system, so each training step would
# fault its memory in again. Once it has seen one block this large freed, it keeps them for reuse.
np.empty(31 << 20, np.uint8)

HOST: Any = (np.ndarray, np.generic, int, float)


class Device(str):
    """Where a tensor lives: "cpu" or "cuda". It compares equal to its name."""

    def __new__(cls, type: str, index: int | None = None) -> "Device":
        name = type if index is None else f"{type}:{index}"
        if name not in ("cpu", "cuda", "cuda:0"):
            raise ValueError(
                f"unknown device {name!r}: expected 'cpu' or 'cuda' "
                "(choose among several GPUs with CUDA_VISIBLE_DEVICES)"
            )
        return super().__new__(cls, name.removesuffix(":0"))

    @property
    def type(self) -> str:
        """The name, as a plain string."""
        return str(self)

    def __repr__(self) -> str:
        return f"device(type='{self}')"


CPU, CUDA = Device("cpu"), Device("cuda")
default: Device | None = None
OLDER = (
    "A card from before 2018, such as a GTX 10xx or a V100, and any CUDA 12 driver need "
    "'tinygrad-lr[cuda12]', with no other CuPy installed."
)


@functools.cache
def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "device 'cuda' needs CuPy, which is not installed: run `pip install "
            f"'tinygrad-lr[cuda13]'`, or use device 'cpu'. {OLDER}"
        ) from error
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("no device")
    except RuntimeError as error:
        raise RuntimeError(
            f"device 'cuda' was asked for, but CuPy finds no GPU ({error}): install an NVIDIA "
            "driver that suits your CuPy and check it with nvidia-smi, or use device 'cpu'. "
            f"{OLDER}"
        ) from error
    if cupy.cuda.runtime.runtimeGetVersion() >= 13000 and _capability(cupy) < 75:
        raise RuntimeError(f"CUDA 13 cannot compile for this GPU. {OLDER}")
    cupy.cuda.set_allocator(functools.partial(_allocate, cupy.cuda.get_allocator()))
    return cupy


def _capability(cupy: Any) -> int:
    return int(cupy.cuda.Device().compute_capability)


def _allocate(allocator: Any, size: int) -> Any:
    try:
        return allocator(size)
    except MemoryError as error:
        error.add_note(
            "The GPU is out of memory: use a smaller batch or model, evaluate under tl.no_grad(), "
            "and keep loss.item(), not loss, which holds on to its graph."
        )
        raise


def cuda_is_available() -> bool:
    """Whether CuPy is installed and finds a GPU."""
    try:
        _cupy()
    except RuntimeError:
        return False
    return True


def module(device: str) -> Any:
    """`numpy` or `cupy`."""
    return np if device == "cpu" else _cupy()


def set_default_device(device: str | None) -> None:
    """Choose where new tensors are made. None goes back to TINYGRAD_LR_DEVICE, or the CPU."""
    global default
    chosen = Device(device or os.environ.get("TINYGRAD_LR_DEVICE") or "cpu")
    module(chosen)
    default = chosen


def get_default_device() -> Device:
    """Where new tensors are made."""
    if default is None:
        set_default_device(None)
    assert default is not None
    return default


def resolve(device: str | None) -> Device:
    """The device that a `device=` argument stands for."""
    return get_default_device() if device is None else Device(device)


def device_of(array: Array) -> Device:
    """Where an array lives."""
    if isinstance(array, HOST):
        return CPU
    return array.device if isinstance(array, Wrapper) else CUDA


def same_device(what: str, *arrays: Array) -> None:
    """Raise if the arrays or tensors, of which some may be None, are on two devices."""
    if "cupy" in sys.modules and len({device_of(x) for x in arrays if x is not None}) > 1:
        raise RuntimeError(
            f"{what} got tensors on two devices, cpu and cuda: move one with .to('cuda') or "
            ".to('cpu'). A model moves with model.to(device)."
        )


def meeting_place(what: str, args: tuple[Any, ...]) -> Device:
    """The device for an op on these tensors. As in PyTorch, a 0-d one may join the GPU."""
    if "cupy" not in sys.modules and default is not None:
        return CPU
    arrays = [x for x in args if isinstance(x, Wrapper)]
    devices = set(map(device_of, arrays))
    if len(devices) > 1:
        same_device(what, *[x for x in arrays if x.shape or device_of(x) == CUDA])
    return max(devices) if devices else get_default_device()  # "cuda" outranks "cpu"


def to_host(array: Array) -> Any:
    """The numbers in any kind of array, as a NumPy array. This waits for the GPU."""
    while isinstance(array, Wrapper):
        array = array.concrete()
    return np.asarray(array) if isinstance(array, HOST) else array.get()


def arange(count: int, like: Array) -> Array:
    """0, 1, ... count - 1 on the device of `like`."""
    return module(device_of(like)).arange(count, dtype=np.int64)
