"""The real CuPy, which imports with no driver, as the judge of what may be called."""

import functools
import importlib
import inspect
import operator
import re
import sys
from pathlib import Path


def _load():
    """The real packages. They stay in `sys.modules` until the stand-in takes their place."""
    path, shim = sys.path[:], Path(__file__).parent / "path"
    if Path(getattr(sys.modules.get("cupy"), "__file__", "")).parent == shim:
        del sys.modules["cupy"]
    sys.path[:] = [entry for entry in path if Path(entry) != shim]
    try:
        importlib.import_module("cupyx.scipy.special")
        return {name: importlib.import_module(name) for name in ("cupy", "cupyx")}
    except ImportError:
        return {}
    finally:
        sys.path[:] = path


PACKAGES = _load()


@functools.cache
def find(name):
    """The real object with a dotted name such as "cupy.linalg.inv", or None without CuPy."""
    package, rest = name.split(".", 1)
    return operator.attrgetter(rest)(PACKAGES[package]) if PACKAGES else None


def signature(function):
    """Compiled functions have none to inspect, but Cython starts their docstrings with it."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", function.__doc__.splitlines()[0])[1]
        untyped = re.sub(r"\w+ (?=\w)", "", listed)
        return inspect.signature(eval(f"lambda {untyped}: None"))


@functools.cache
def check_call(name, count, keywords):
    """Raise unless the real function takes `count` positional arguments and these keywords."""
    if (function := find(name)) is None:
        return
    try:
        signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
