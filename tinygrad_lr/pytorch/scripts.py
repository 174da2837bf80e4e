"""Run a PyTorch script as Python would."""

import sys
from pathlib import Path
from types import ModuleType

from .imports import as_torch
from .names import PACKAGE, lacking


def run_script(argv: list[str]) -> int:
    """Make the file `argv[0]` the main module of this process, and return its exit status."""
    path = Path(argv[0]).absolute()
    source = path.read_bytes()
    as_torch()
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, sys.argv = str(path), argv
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    try:
        exec(compile(source, path, "exec"), vars(main))
    except (Exception, KeyboardInterrupt) as error:
        _explain(error)
        frames = error.__traceback__ and error.__traceback__.tb_next  # from the script's own on
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _explain(error: BaseException) -> None:
    """Where a tensor, a layer or another of our objects lacks a name, say whose it is."""
    if isinstance(error, AttributeError) and error.name and PACKAGE not in str(error):
        kind = error.obj if hasattr(error.obj, "__name__") else type(error.obj)
        if str(getattr(kind, "__module__", "")).startswith(PACKAGE):
            error.add_note(lacking(f"{PACKAGE}.{kind.__name__}", error.name))
