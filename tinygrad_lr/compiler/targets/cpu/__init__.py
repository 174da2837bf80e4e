"""The native back end. `lowering` turns primitives into statements on strided memory, `fusion`
merges them into kernels, `loops`, `scalars` and `blas` write those out, and `entry` compiles all.
"""

from .runtime import build
