"""From an LLVM module to machine code in this process, by way of the cache."""

import ctypes
import functools
import hashlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from . import cache

FAST_CALL = 0x80  # METH_FASTCALL: the function is given (self, arguments, how many)


class MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = [
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


class MachineCode:
    """The functions of the module that `write()` returns. They last as long as this object.

    `description` holds all that the module depends on, beside the compiler's own source.
    """

    def __init__(self, description: str, write: Callable[[], Any], names: list[str]) -> None:
        # Ctrl-C only reaches the main thread. In the middle of llvmlite it could free an object
        # twice, or be swallowed, so LLVM gets a thread of its own while this one only waits.
        worker = ThreadPoolExecutor(1)
        try:
            self.engine, self.addresses = worker.submit(_load, description, write, names).result()
        finally:
            worker.shutdown(wait=False)

    def builtin(self, name: str) -> Callable[..., Any]:
        """A function as a Python builtin, whose calls cost far less than those of ctypes."""
        definition = MethodDefinition(name.encode(), self.addresses[name], FAST_CALL)
        takes = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *takes)(("PyCFunction_NewEx", ctypes.pythonapi))
        return new(ctypes.byref(definition), (self, definition), None)  # which it keeps alive


@functools.cache
def features() -> str:
    """The instruction sets that code is made for, as in "+avx2,-avx512f"."""
    return binding.get_host_cpu_features().flatten()


def optimised(module: Any, machine: Any) -> Any:
    """A module after LLVM's passes."""
    parsed = binding.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    # Kernels come with their vectors. LLVM's whole pipeline gains a few percent, but it takes
    # longer, and its rewriting of short vectors can abort the process.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    options = binding.create_pipeline_tuning_options()
    passes.run(parsed, binding.create_pass_builder(machine, options))
    return parsed


def _load(description: str, write: Callable[[], Any], names: list[str]) -> tuple[Any, Any]:
    machine = _machine()
    identity = [_own_source(), sys.version, llvmlite.__version__, machine.triple]
    identity += [binding.get_host_cpu_name(), features(), description]
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        code = machine.emit_object(optimised(write(), machine))
        cache.write(key, code)
    for name in ("PyLong_FromLongLong", "PyLong_AsLongLong"):
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        binding.add_symbol(name, address)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, {name: engine.get_function_address(name) for name in names}


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.check_jit_execution()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), features(), opt=3, jit=True)


@functools.cache
def _own_source() -> str:
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
