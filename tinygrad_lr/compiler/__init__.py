"""`tl.jit`: trace a training step once, then replay it as plain NumPy or as native code.

Read `function.py` first. Tracing: `tracer`, `tensors`. Guards: `code`, `purity`, `reach`,
`recording`, `planning`, `replay`. The program: `ir`, `passes`. Back ends: `printer` and `native/`.
"""

from .function import EagerWarning, jit
