"""`tl.jit`: trace a training step once, then replay it as plain NumPy or as native code.

Read `function.py` first.
The folders are the stages: `tracing`, `guards`, `ir`, `kernels`, `targets`.
"""

from .function import EagerWarning, jit
