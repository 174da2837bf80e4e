"""The real CuPy, and its real kernels, on a machine with no GPU.

| File | Takes the place of |
|---|---|
| runtime.py | The CUDA runtime and driver: device memory is host memory |
| kernels.py, include/ | NVRTC: g++ compiles CUDA C for the CPU |
| grid.cpp | The GPU: it runs the threads of a launch one after another |
| libraries.py | cuBLAS, cuSOLVER and Thrust, by NumPy and LAPACK |

With `PATH` on Python's path, `import cupy` sets all this up, so programs that tests start get it
too. It needs Linux and g++, and shows nothing about speed or a GPU's rounding.
"""

import collections
import os
from pathlib import Path

PATH = Path(__file__).parent / "path"

# Of "kernels", "products", "copies" on the device, "uploads", "uploaded bytes" and "waits".
counts = collections.Counter()


def install():
    """Import CuPy, with everything that needs a GPU replaced."""
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions are compiled into the wheel
    from . import runtime

    runtime.install()  # first, as CuPy's modules copy its function pointers when they are imported
    from . import kernels, libraries

    kernels.install()
    libraries.install()
