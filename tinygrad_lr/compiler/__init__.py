"""`tl.jit`: trace a training step once, then replay it as plain NumPy or as native code.

Read `function.py` first, then `cache.py`.
The folders are the stages: `tracing`, `guards`, `ir`, `kernels`, `targets`.
"""

from .building import CompileWarning
from .cache import EagerWarning
from .function import jit
from .guards.audit import AuditError
from .modules import compile
