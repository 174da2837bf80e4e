"""Kernels and launches as CUDA C. It includes no header, so NVRTC alone can compile it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...kernels.fusion import Access, Member, literal, parameters
from ...kernels.statements import Buffer
from .grids import THREADS, Grid
from .stages import Launch

OPTIONS = ("--fmad=false",)  # each step is rounded, as it is eagerly
WHOLE = {1: "char", 2: "short", 4: "int", 8: "long long"}

# Each function of a Loop, on its arguments in order.
ANY_DTYPE = {
    **{"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "negative": "-{}"},
    **{"equal": "{} == {}", "not_equal": "{} != {}", "less": "{} < {}", "greater": "{} > {}"},
    **{"less_equal": "{} <= {}", "greater_equal": "{} >= {}", "square": "{0} * {0}"},
    **{"logical_and": "{} && {}", "logical_or": "{} || {}", "logical_not": "!{}"},
    **{"bitwise_and": "{} & {}", "bitwise_or": "{} | {}", "bitwise_xor": "{} ^ {}"},
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "absolute": "{0} <= 0 ? 0 - {0} : {0}",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
    "isnan": "{0} != {0}",
    "copy": "{}",
    "where": "{} ? {} : {}",
    "outside": "{0} < {1} || {0} >= {2}",
}
FROM_C = str.split(
    "exp expm1 log log1p log2 log10 sqrt floor ceil rint isinf isfinite "
    "sin cos tan arcsin arccos arctan sinh cosh tanh"
)
INTEGERS = {**ANY_DTYPE, "invert": "~{}", "remainder": "modulo({}, {})"}
FUNCTIONS = {
    "b": {**ANY_DTYPE, "invert": "!{}"},
    "i": INTEGERS,
    "u": {**INTEGERS, "right_shift": "{1} < 8 * sizeof({0}) ? {0} >> {1} : 0"},
    "f": {
        **ANY_DTYPE,
        **{name: name.replace("arc", "a") + "({})" for name in FROM_C},
        **{"divide": "{} / {}", "power": "pow({}, {})", "logaddexp": "logaddexp({}, {})"},
    },
}

HEADER = f"""\
template <class T> __device__ T logaddexp(T a, T b) {{
  return (a > b ? a : b) + log1p(exp(a == b ? T(0) : -fabs(a - b)));
}}

template <class T> __device__ T modulo(T a, T b) {{
  T rest = b == 0 || (b < 0 && b == T(-1)) ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}}

// A bad index raises later. Until then it must do no harm.
__device__ long long within(long long index, long long size) {{
  index += index < 0 ? size : 0;
  return 0 <= index && index < size ? index : 0;
}}

// Gives lane 0 the combined value of `lanes` threads, `step` apart. The whole block must call it.
// In each round the lower half reads what the upper half wrote before the last barrier.
__shared__ double shared_memory[{THREADS}];
template <int lanes, int step, class T, class F>
__device__ T across(T value, int lane, F combine) {{
  T* shown = (T*)shared_memory + threadIdx.x;
  for (int half = lanes / 2; half > 0; half /= 2) {{
    *shown = value;
    __syncthreads();
    if (lane < half) value = combine(value, shown[half * step]);
    __syncthreads();
  }}
  return value;
}}
"""
FUNCTION = """\
(int block{parameters}) {{
  {index} start = block / {grid.parts} * ({index}){share}, part = block % {grid.parts};
  {index} end = start + {share} < {grid.elements} ? start + {share} : {grid.elements};
{loops}
}}
"""
MAP = """\
  for ({index} element = start + threadIdx.x; element < end; element += {threads}) {{
    {kept}
    {body}
  }}"""
REDUCTION = """\
  auto combine = []({kind} a, {kind} b) -> {kind} {{ return {combine}; }};
  int lane = threadIdx.x / {step} % {grid.lanes}, seat = threadIdx.x / {apart} % {seats};
  for (; start < end; start += {seats}) {{
    {index} element = start + seat, length = element < end ? {grid.length} : 0;
    {kept}
    {kind} total = {initial};
    for ({index} turn = part * {grid.lanes} + lane; turn < length; turn += {stride}) {{
      {reduced}
      {body}
    }}
    total = across<{grid.lanes}, {step}>(total, lane, combine);
    if (element < end && lane == 0) {target} = total;
  }}"""


def supports(ufunc: np.ufunc, dtypes: Sequence[Any]) -> bool:
    """Whether a kernel gives what NumPy gives."""
    known = ufunc.__name__ in FUNCTIONS.get(dtypes[0].kind, ())
    return known and ufunc is getattr(np, ufunc.__name__, None) and len(set(dtypes)) == 1


def _type(dtype: Any) -> str:
    if dtype.kind in "iu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {WHOLE[dtype.itemsize]}"
    return {"?": "bool", "f": "float", "d": "double"}[dtype.char]


def _number(value: Any, dtype: Any) -> str:
    if dtype.kind != "f":
        return f"({_type(dtype)}){int(value) % 2**64}ull"
    if math.isfinite(value):
        return f"({_type(dtype)}){float(value)!r}"
    return f"({_type(dtype)})__longlong_as_double({np.float64(value).view(np.uint64):#x}ull)"


def _declared(buffer: Buffer, name: str) -> str:
    return f"{_type(buffer.array.dtype)}{'' if buffer.kind == 'number' else '*'} {name}"


class Writer:
    """Writes `text`: the parameters and body of the function that one block of a grid runs."""

    def __init__(self, grid: Grid, blocks: int) -> None:
        kernel = grid.kernel
        self.grid, self.kernel, self.root = grid, kernel, kernel.members[-1]
        self.names = {buffer: f"p{i}" for i, buffer in enumerate(parameters(kernel))}
        self.values: dict[Buffer, str] = {}  # the results of this turn
        reaches = [x.offset + np.abs(x.strides) @ kernel.sizes for x in kernel.accesses]
        largest = max(math.prod(kernel.sizes), *reaches)
        self.index = "int" if largest < 2**30 else "long long"  # a GPU's own words have 32 bits
        self.text = self._filled(
            FUNCTION,
            parameters="".join(f", {_declared(x, name)}" for x, name in self.names.items()),
            share=math.ceil(grid.elements / (blocks // grid.parts)),
            loops=self._reduction() if kernel.starts else self._map(),
        )

    def _map(self) -> str:
        lines = self._turn()
        if self.root.loop.combine:  # other threads may have the same place
            lines.append(self._atomic())
        return self._filled(MAP, body="\n    ".join(lines), threads=THREADS)

    def _atomic(self) -> str:
        dtype, value = self.root.target.buffer.array.dtype, self.values[self.root.target.buffer]
        place = self._element(self.root.target, self.root)
        if self.root.loop.combine == "maximum":
            return f"atomicMax(&{place}, {value});"
        kind = _type(np.dtype(np.uint64) if dtype == np.int64 else dtype)  # it adds the same
        return f"atomicAdd(({kind}*)&{place}, ({kind}){value});"

    def _reduction(self) -> str:
        grid, target = self.grid, self.root.target
        dtype, seats = target.buffer.array.dtype, THREADS // grid.lanes
        lines = [*self._turn(), f"total = combine(total, {self.values[target.buffer]});"]
        return self._filled(
            REDUCTION,
            body="\n      ".join(lines),
            kind=_type(dtype),
            combine=ANY_DTYPE[str(self.root.loop.combine)].format("a", "b"),
            initial=_number(self.root.loop.initial, dtype),
            seats=seats,
            step=1 if grid.lanes_first else seats,
            apart=grid.lanes if grid.lanes_first else 1,
            stride=grid.parts * grid.lanes,
            reduced=self._counters("turn", grid.reduced),
            target=f"{self.names[target.buffer]}[part * {grid.elements} + {self._place(target)}]",
        )

    def _filled(self, template: str, **fields: Any) -> str:
        kept = self._counters("element", self.grid.kept)
        return template.format(grid=self.grid, index=self.index, kept=kept, **fields)

    def _counters(self, flat: str, loops: list[int]) -> str:
        """The index of each of these loops, from one that counts through them all."""
        sizes = [self.kernel.sizes[i] for i in loops]
        return " ".join(
            f"{self.index} i{i} = {flat} / {math.prod(sizes[n + 1 :])} % {sizes[n]};"
            for n, i in enumerate(loops)
        )

    def _turn(self) -> list[str]:
        """Stores come last, because a result may overwrite a source."""
        lines = []
        for i, member in enumerate(self.kernel.members):
            made = member.target.buffer
            lines.append(f"{_type(made.array.dtype)} v{i} = {self._expression(member)};")
            self.values[made] = f"v{i}"
        stored = [m.target for m in self.kernel.members if m.stored and not m.loop.combine]
        return lines + [f"{self._element(x)} = {self.values[x.buffer]};" for x in stored]

    def _expression(self, member: Member) -> str:
        loop = member.loop
        if loop.indirect:
            return self._read(member.sources[0], None if loop.combine else member)
        dtypes = [np.dtype(dtype) for dtype in loop.dtypes]
        args = [f"(({_type(dtype)}){self._read(x)})" for x, dtype in zip(member.sources, dtypes)]
        return FUNCTIONS[dtypes[-1].kind][loop.function].format(*args)

    def _read(self, access: Access, indexed_by: Member | None = None) -> str:
        buffer = access.buffer
        if buffer in self.values:
            return self.values[buffer]
        if literal(buffer) is not None:
            return _number(literal(buffer), buffer.array.dtype)
        if buffer.kind == "counting":
            return f"({self._place(access)})"
        return self.names[buffer] if buffer.kind == "number" else self._element(access, indexed_by)

    def _element(self, access: Access, indexed_by: Member | None = None) -> str:
        place = self._place(access)
        if indexed_by and indexed_by.loop.indirect:
            stride, size = indexed_by.loop.indirect
            place += f" + within({self._read(indexed_by.sources[-1])}, {size}) * {stride}"
        return f"{self.names[access.buffer.memory]}[{place}]"

    def _place(self, access: Access) -> str:
        terms = [f"i{i} * {stride}" for i, stride in enumerate(access.strides) if stride]
        return " + ".join([*terms, str(access.offset)] if access.offset or not terms else terms)


def module(launches: list[Launch]) -> str:
    """The source of `launch0`, `launch1`... Each takes a struct, with 8 bytes for each buffer."""
    functions: dict[str, str] = {}  # kernels with one text share one function

    def call(grid: Grid, first: int, blocks: int, slots: dict[Buffer, int]) -> str:
        name = functions.setdefault(Writer(grid, blocks).text, f"kernel{len(functions)}")
        args = "".join(f", given.b{slots[buffer]}" for buffer in parameters(grid.kernel))
        return f"{name}(blockIdx.x - {first}{args});"

    texts = []
    for number, launch in enumerate(launches):
        slots, branches, end = {buffer: i for i, buffer in enumerate(launch.buffers)}, [], 0
        for chain, blocks in launch.chains.items():
            calls = "\n    __syncthreads();\n    ".join(call(x, end, blocks, slots) for x in chain)
            end += blocks
            branches.append(f"if (blockIdx.x < {end}) {{\n    {calls}\n  }}")
        fields = " ".join(f"alignas(8) {_declared(x, f'b{i}')};" for x, i in slots.items())
        texts.append(
            f"struct Given{number} {{ {fields} }};\n"
            f'extern "C" __global__ void __launch_bounds__({THREADS}) '
            f"launch{number}(const Given{number} given) {{\n  {' else '.join(branches)}\n}}\n"
        )
    kernels = [f"__device__ void {name}{text}" for text, name in functions.items()]
    text = "\n".join([HEADER, *kernels, *texts])
    return re.sub(r"(?m)^( *)for ", r"\1#pragma unroll 1\n\g<0>", text)  # it halves NVRTC's time
