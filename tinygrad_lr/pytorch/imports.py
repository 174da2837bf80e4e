"""`import torch` and `import torchvision`, answered with our own modules."""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

from ..core.tensor import Tensor
from .names import METHODS, PACKAGE, Lacking, answer_for, lacking

ROOTS = {"torch": PACKAGE, "torchvision": f"{PACKAGE}.vision"}
# Lessons import these by habit and seldom use them, so it is the use that raises.
EMPTY = {"multiprocessing", "nn.parallel", "onnx", "utils.model_zoo"}


def as_torch() -> None:
    """From here on, `import torch` gives tinygrad_lr, and `import torchvision` its `vision`."""
    for root, ours in ROOTS.items():
        if sys.modules.get(root) not in (None, sys.modules.get(ours)):
            raise RuntimeError(
                f"the real {root} is already imported, and their tensors do not mix: restart "
                "Python, and call tl.as_torch() before anything imports it"
            )
    if Importer not in sys.meta_path:
        sys.meta_path.insert(0, Importer)
        for name in METHODS:
            setattr(Tensor, name, Lacking(name))


class Importer:
    """Python's import system asks this before it looks for files."""

    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Claim PyTorch's paths, and refuse with a reason those that we have nothing for."""
        root, dot, rest = name.partition(".")
        # `from torch import x` comes here by the module's own name, if the module has no x.
        if root in ROOTS or (root == PACKAGE and rest and not PathFinder.find_spec(name, path)):
            module = _ours(ROOTS.get(root, root) + dot + rest)
            return ModuleSpec(name, cls, loader_state=module)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Let Python make a blank module, as it would rename one of ours."""

    @staticmethod
    def exec_module(blank: Any) -> None:
        """Put our module in the blank one's place."""
        sys.modules[blank.__name__] = blank.__spec__.loader_state


def _ours(path: str) -> Any:
    """Our module at a path, made ready for imports from below it."""
    owner, _, name = path.rpartition(".")
    parent = _ours(owner) if owner else None
    if parent is None or PathFinder.find_spec(path, parent.__path__):
        module: Any = importlib.import_module(path)
    elif path.removeprefix(f"{PACKAGE}.") in EMPTY:
        module = vars(parent).setdefault(name, ModuleType(path))
    elif not isinstance(module := getattr(parent, name, None), (ModuleType, SimpleNamespace)):
        raise ModuleNotFoundError(lacking(owner, name))
    package: dict[str, Any] = {"__name__": path, "__path__": [], "__spec__": None}
    vars(module).update(package | vars(module))
    answer_for(module)
    return module
