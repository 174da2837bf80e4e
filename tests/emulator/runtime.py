"""The CUDA runtime and driver, on host memory."""

import ctypes
import functools
import re
import sys
from pathlib import Path

from cupy_backends.cuda.api import driver, runtime

from . import counts

CUPY = Path(runtime.__file__).parents[3] / "cupy"
MEMORY = 1 << 32  # the size of the largest block that can be allocated
UPLOAD, DOWNLOAD = 1, 2
ATTRIBUTES = {75: 9, 10: 32}  # the major compute capability, and the size of a warp
C_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
}
ANSWERS = {
    "getDevice": 0,
    "getDeviceCount": 1,
    "getDeviceProperties": {"name": b"emulator", "warpSize": 32},
    "driverGetVersion": 13000,
    "runtimeGetVersion": 13000,
    "_getCUDAMajorVersion": 13,
    "memGetInfo": (MEMORY, MEMORY),
    "pointerGetMemoryType": 0,
    "streamIsCapturing": 0,
    "eventCreateWithFlags": 1,
    "eventQuery": 0,  # all work is done by the time that a launch returns
    **dict.fromkeys(["setDevice", "_ensure_context", "streamSynchronize", "streamWaitEvent"]),
    **dict.fromkeys(["streamDestroy", "eventRecord", "eventSynchronize", "eventDestroy"]),
}


def _c_function(library, name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, library))


_libc, _python, _address = ctypes.CDLL(None), ctypes.pythonapi, ctypes.c_void_p
_aligned_alloc = _c_function(_libc, "aligned_alloc", _address, ctypes.c_size_t, ctypes.c_size_t)
_free = _c_function(_libc, "free", None, _address)
_signature_of = _c_function(_python, "PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_point = _c_function(_python, "PyCapsule_SetPointer", ctypes.c_int, ctypes.py_object, _address)
_keep_for_ever = _c_function(_python, "Py_IncRef", None, ctypes.py_object)


def as_c_code(function):
    """`function`, but tl.jit sees as little of it as of the C code that it stands for."""

    def hidden(*args, _is_finalizing=sys.is_finalizing, **options):
        if _is_finalizing():  # CuPy frees things even after this module has lost its globals
            return None
        if (tracer := sys.gettrace()) is None:
            return function(*args, **options)
        sys.settrace(lambda *event: None)  # far quicker than turning tracing off
        try:
            return function(*args, **options)
        finally:
            sys.settrace(tracer)

    hidden.__code__ = hidden.__code__.replace(co_filename=str(CUPY / "emulated"))
    return hidden


def replace(module, name, function):
    """Replace a function of a Cython module, for Python and for other Cython modules."""
    setattr(module, name, function := as_c_code(function))
    capsule = module.__pyx_capi__.get(name)
    if capsule is None:
        return
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", _signature_of(capsule).decode()).groups()
    used = [x for x in parameters.split(", ") if x != "void" and "__pyx_" not in x]
    callback = ctypes.PYFUNCTYPE(C_TYPES[result], *[C_TYPES.get(x, _address) for x in used])
    _keep_for_ever(pointer := callback(function))
    _point(capsule, ctypes.cast(pointer, _address))


def malloc(size, *flags):
    address = _aligned_alloc(512, size // 512 * 512 + 512)
    ctypes.memset(address, 0x7F, min(size, 1 << 24))  # a huge number, to show a read of it
    return address


def memcpy(target, source, size, direction, *stream):
    counts[{UPLOAD: "uploads", DOWNLOAD: "waits"}.get(direction, "copies")] += 1
    counts["uploaded bytes"] += size if direction == UPLOAD else 0
    ctypes.memmove(target, source, size)


def memset(target, value, size, *stream):
    counts["kernels"] += 1
    ctypes.memset(target, value, size)


def _limited(pool, size):
    if size > MEMORY:
        raise sys.modules["cupy"].cuda.memory.OutOfMemoryError(size, pool.total_bytes())
    return pool.malloc(size)


def install():
    for name, answer in ANSWERS.items():
        replace(runtime, name, lambda *args, answer=answer: answer)
    replace(runtime, "deviceGetAttribute", lambda attribute, device: ATTRIBUTES.get(attribute, 0))
    replace(runtime, "deviceSynchronize", lambda: counts.update(["waits"]))
    for names, function in [
        ("malloc hostAlloc", malloc),
        ("free freeHost", _free),
        ("memcpy memcpyAsync", memcpy),
        ("memset memsetAsync", memset),
    ]:
        for name in names.split():
            replace(runtime, name, function)

    from . import kernels

    replace(driver, "ctxGetCurrent", lambda: 1)
    replace(driver, "moduleLoadData", int)  # the "binary" is a place in `kernels.modules`
    replace(driver, "moduleUnload", lambda module: None)
    replace(driver, "moduleGetFunction", kernels.get_function)
    replace(driver, "launchKernel", kernels.launch)

    import cupy

    cupy.cuda.set_allocator(as_c_code(functools.partial(_limited, cupy.get_default_memory_pool())))
