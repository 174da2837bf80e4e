"""Compiles CUDA C with g++, and launches it."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

import platformdirs

from . import counts
from .runtime import CUPY, as_c_code

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("EMULATOR_CACHE") or platformdirs.user_cache_dir("tinygrad_lr-tests"))
FLAGS = ["-std=c++17", "-w", "-fPIC", "-fpermissive", "-fno-exceptions", "-fno-threadsafe-statics"]
INCLUDES = [f"-I{HERE / 'include'}", f"-I{CUPY / '_core' / 'include'}"]
ORDERS = ["backward", "forward", "shuffled"]  # in which blocks, and the threads of each, can run
ARCHITECTURES = ["sm_75", "sm_90"]
HOT = 3_000_000  # threads, after which a kernel has earned an optimised build

# Nearly all of the time would go to the barriers in the tree that ends each of CuPy's reductions.
# So one thread does the same operations, in the same order.
TREE = re.compile(
    r"(for \(unsigned int _block = [^)]*\)) {\s*if \(_tid < _block\) ({.*?}).*?}", re.S
)
ONE_THREAD_TREE = r"if (_tid == 0) \1 for (int _tid = 0; _tid < _block; _tid++) \2 __syncthreads();"

modules = []
functions = [None]  # a handle is a place in this list
order = ORDERS[0]


def _gcc(output, *arguments, source=None):
    """Make `output` unless it exists. Other processes may want it at the same time."""
    if output.exists():
        return output
    with open(f"{output}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            command = ["g++", *FLAGS, *INCLUDES, *map(str, arguments), "-o", f"{output}.draft"]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            if done.returncode:
                raise SystemError(f"g++ failed:\n{done.stderr[:3000]}\n{source}")
            os.replace(f"{output}.draft", output)
    return output


def _digest(*texts):
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:24]


@functools.cache
def _folder():
    """Where the builds go that were made with these headers."""
    paths = [HERE / "grid.cpp", *sorted((HERE / "include").rglob("*.*"))]
    paths += sorted((CUPY / "_core" / "include" / "cupy").glob("*.cuh"))
    folder = CACHE / _digest(FLAGS, *[path.read_text("utf-8") for path in paths])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def _grid():
    path = _gcc(_folder() / "grid.so", "-O2", "-fcf-protection=none", "-shared", HERE / "grid.cpp")
    run = ctypes.PyDLL(path, ctypes.RTLD_GLOBAL).run_grid  # holding the GIL, as it has one state
    run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_uint] * 8]
    return run


@functools.cache
def _precompiled(level):
    """Parsing the headers again would take most of each kernel's time."""
    header = _folder() / f"cuda{level}.h"
    _gcc(Path(f"{header}.gch"), level, "-x", "c++-header", HERE / "include" / "cuda_on_cpu.h")
    return header


@functools.cache
def _load(source, level):
    _grid()
    linking = ["-pipe", "-shared", "-nostdlib", "-Wl,-Bsymbolic"]
    arguments = [level, "-include", _precompiled(level), *linking, "-x", "c++", "-", "-lgcc"]
    return ctypes.CDLL(_gcc(_folder() / f"{_digest(source, level)}.so", *arguments, source=source))


class Function:
    """One kernel of a module."""

    def __init__(self, source, name):
        self.source, self.name, self.threads = source, f"enter_{name}", 0
        self.synchronises = bool(re.search("__sync|__shfl", source))
        self.is_one_loop = "CUPY_FOR" in source and not self.synchronises  # any grid will do

    def launch(self, grid, block, arguments):
        self.threads += grid[0] * grid[1] * grid[2] * block[0] * block[1] * block[2]
        entry = getattr(_load(self.source, "-O2" if self.threads > HOT else "-O0"), self.name)
        if self.is_one_loop:
            grid = block = (1, 1, 1)
        _grid()(entry, arguments, *grid, *block, self.synchronises, ORDERS.index(order))


def check_with_nvrtc(source, options):
    """Raise unless NVIDIA's compiler accepts this for an old and a new GPU. It needs no driver."""
    from cupy_backends.cuda.libs import nvrtc

    passed = _folder() / f"{_digest(source, options, ARCHITECTURES, nvrtc.getVersion())}.nvrtc"
    for architecture in [] if passed.exists() else ARCHITECTURES:
        program = nvrtc.createProgram(source, "step.cu", [], [])
        try:
            nvrtc.compileProgram(program, [f"-arch={architecture}", "--std=c++17", *options])
        except nvrtc.NVRTCError as error:
            raise SystemError(f"NVRTC failed:\n{nvrtc.getProgramLog(program)}\n{source}") from error
        finally:
            nvrtc.destroyProgram(program)
    passed.touch()


def compile_module(source, options=(), *, name_expressions=None, **unused):
    from cupy.cuda.function import Module

    if "#include" not in source:  # it is not one of CuPy's own
        check_with_nvrtc(source, options)
    plain = re.findall(
        r'extern "C"\s+__global__\s+void\s+(?:__launch_bounds__\S+\s+)?(\w+)', source
    )
    templates = {text: f"template{i}" for i, text in enumerate(name_expressions or ())}
    source = re.sub(r"extern __shared__ (.*?)\[\]", r"static \1[8192]", source)
    source = TREE.sub(ONE_THREAD_TREE, source)
    for text, name in [*zip(plain, plain), *templates.items()]:
        source += f'\nextern "C" void enter_{name}(void** given) {{ call_with({text}, given); }}'
    _load(source, "-O0")  # now, because an error during a launch could not be raised
    modules.append(source)
    module = Module()
    module.load(str(len(modules)).encode())
    module._set_mapping(templates)
    return module


def get_function(module, name):
    functions.append(Function(modules[module - 1], name))
    return len(functions) - 1


def launch(function, *configuration):
    *sizes, _shared_bytes, _stream, arguments, _extra = configuration
    counts["kernels"] += 1
    functions[function].launch(sizes[:3], sizes[3:], arguments)


@contextlib.contextmanager
def running(new_order):
    """Run threads in another of the `ORDERS`. A kernel without races gives the same results."""
    global order
    before, order = order, new_order
    try:
        yield
    finally:
        order = before


def install():
    from cupy.cuda import compiler

    compiler._compile_module_with_cache = as_c_code(compile_module)
