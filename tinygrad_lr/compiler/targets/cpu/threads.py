"""Splitting work over the cores, on the threads that OpenBLAS already has.

A second pool would fight that one for the cores, because both spin while they wait. With another
BLAS, only the matrix products run in parallel.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from scipy.linalg import cython_blas

from .ssa import BYTES, INDEX, INT, variable

WORTH_SPLITTING = 1 << 16  # turns of a loop
ROUTINES = ["gotoblas_pthread", "scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"]


@functools.cache
def addresses() -> list[int]:
    """Of the `ROUTINES`, or zeros if this BLAS lacks them."""
    library = ctypes.CDLL(cython_blas.__file__)
    found = [ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value for name in ROUTINES]
    return [address if address and all(found) else 0 for address in found]


@functools.cache
def count() -> int:
    """How many threads there are."""
    return ctypes.CFUNCTYPE(ctypes.c_int)(addresses()[1])() if addresses()[1] else 1


def parts_of(size: int) -> int:
    """Into how many equal parts to split a loop."""
    return max(parts for parts in range(1, count() + 1) if size % parts == 0)


def declare(module: Any, name: str, pointers: int) -> Any:
    """A function of the part to do, and of pointers to separate blocks of memory."""
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [INDEX, *[BYTES] * pointers]), name
    )
    function.linkage = "internal"
    for argument in function.args[1:]:
        argument.add_attribute("noalias")
    return function


def call(builder: Any, launch: Any, function: Any, parts: int, pointers: list[Any]) -> None:
    """Call `function(part, *pointers)` for each part, each on its own thread."""
    record = ir.LiteralStructType(function.function_type.args)
    name = builder.module.get_unique_name(f"{function.name}_worker")
    worker = ir.Function(
        builder.module, ir.FunctionType(ir.VoidType(), [record.as_pointer()]), name
    )
    worker.linkage = "internal"
    inside = ir.IRBuilder(worker.append_basic_block())
    given = inside.load(worker.args[0])
    inside.call(function, [inside.extract_value(given, i) for i in range(len(record))])
    inside.ret_void()

    records = variable(builder, ir.ArrayType(record, parts))
    for part in range(parts):
        for i, argument in enumerate([INDEX(part), *pointers]):
            builder.store(argument, builder.gep(records, [INT(0), INT(part), INT(i)]))
    _run(builder, launch, INT(parts), worker, records, INT(8 * len(record)))


@contextlib.contextmanager
def blas_on_one(builder: Any, get_count: Any, set_count: Any) -> Iterator[None]:
    """Keep BLAS from splitting products itself inside this code.

    From one of our parts it would wait for busy threads, and it splits products so small that
    moving their data between the cores takes longer than they do.
    """
    before = _run(builder, get_count)
    _run(builder, set_count, INT(1))
    yield
    _run(builder, set_count, before)


def _run(builder: Any, routine: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(INT, [argument.type for argument in arguments])
    return builder.call(builder.bitcast(routine, kind.as_pointer()), arguments)
