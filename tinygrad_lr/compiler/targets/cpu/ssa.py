"""The types, variables and loops that every writer of LLVM code needs."""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

INT, INDEX, BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
VOID = ir.VoidType()


def variable(builder: Any, start: Any) -> Any:
    """A pointer to a local variable, given its type or its first value."""
    is_type = isinstance(start, ir.Type)
    with builder.goto_entry_block():  # only there does LLVM keep it in a register
        pointer = builder.alloca(start if is_type else start.type)
    if not is_type:
        builder.store(start, pointer)
    return pointer


@contextlib.contextmanager
def loop(builder: Any, count: Any) -> Iterator[Any]:
    """`for i in range(count)`, where `count` is a Python integer or an INDEX."""
    count = count if isinstance(count, ir.Value) else INDEX(int(count))
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    i = builder.phi(INDEX)
    i.add_incoming(INDEX(0), before)
    builder.cbranch(builder.icmp_signed("<", i, count), body, after)
    builder.position_at_end(body)
    yield i
    i.add_incoming(builder.add(i, INDEX(1), flags=["nsw"]), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call a function of LLVM or of the C library by its full name."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, args)


def splat(kind: Any, number: Any) -> Any:
    """A vector of one number, in a form that is quicker to write and parse than a list."""
    vector = ir.FormattedConstant(kind.element, f"splat ({kind.element(number)})")
    vector.type = kind  # llvmlite would take the text for an element, and repeat it
    return vector


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    """Lanes picked from two vectors, those of `first` counted first."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(order))(order))
