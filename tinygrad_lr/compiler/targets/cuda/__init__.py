"""The GPU's back end: the lowering and fusion of `kernels`, written out as CUDA C for CuPy.

`host` takes out what the CPU computes first, `stages` packs kernels into few launches, `grids` and
`source` write them, `products` calls cuBLAS, and `runtime` runs it all.
"""

from .runtime import build
