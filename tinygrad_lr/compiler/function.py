"""The function that `tl.jit` returns: it tries each replay, and else asks its cache what to do."""

import functools
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any, overload

from ..core.mode import mode
from .cache import Cache
from .guards.planning import Plan
from .guards.replay import MISS
from .scan import scan


class Jitted:
    """A step with the same results and effects as `__wrapped__`, only faster."""

    __slots__ = ("_cache", "__dict__", "__weakref__")
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], cache: Cache) -> None:
        is_function = isinstance(function, types.FunctionType)
        functools.update_wrapper(self, function, updated=["__dict__"] if is_function else [])
        self._cache = cache

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.watchers:  # explain, anomaly detection or another trace has to see the real ops
            return mode.watchers[-1].compiled_call(self, self.__wrapped__, args, kwargs)
        cache = self._cache
        for replay in cache.replays:
            result = replay(args, kwargs)
            if result is not MISS:
                cache.hits += 1
                return result
        return cache.miss(self, args, kwargs)

    def scan(self, *sequences: Any, **kwargs: Any) -> Any:
        """The step on the first row of each argument, then the second, and so on.

        The results come stacked. Keyword arguments go to each call whole.
        """
        return scan(functools.partial(self._watched, (), kwargs), sequences)

    def _watched(self, first: Any, kwargs: Any, rows: Any, watch: Callable[..., Any]) -> Any:
        for replay in () if mode.watchers else self._cache.replays:
            if (result := replay((*first, *rows), kwargs, watch)) is not MISS:
                self._cache.hits += 1
                return result
        return self(*first, *rows, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> Any:
        """A copy starts afresh: the replays belong to the original's tensors."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self.__wrapped__, self._cache.empty()), vars(self)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """IPython's autoreload only updates functions. It gives them the new one's `__dict__`."""
        reloading = "autoreload" in sys._getframe(1).f_globals.get("__name__", "")
        return types.FunctionType if reloading else type(self)

    @property
    def source(self) -> str:
        """The latest trace as NumPy code: forward, backward and update."""
        if self._cache.source is None:
            reason = self._cache.reason
            raise RuntimeError(
                f"this step runs eagerly: {reason}" if reason else "call the step first"
            )
        return self._cache.source

    @property
    def constants(self) -> dict[str, Any]:
        """The last arguments of `source`, by name: large constants and foreign functions."""
        return self._cache.constants

    @property
    def traces(self) -> int:
        """How many times the step has been traced."""
        return self._cache.traces

    @property
    def eager_reason(self) -> str | None:
        """Why the step runs eagerly, or None if it does not."""
        return self._cache.reason


class Method(functools.partial[Any]):
    """A jitted method of one object. An ordinary bound method would not pass that on to `scan`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def scan(self, *sequences: Any, **kwargs: Any) -> Any:
        """As `Jitted.scan`."""
        return scan(functools.partial(self._watched, self.args, kwargs), sequences)


def cache_for(function: Any, planner: type[Plan], backend: str | None, audit: bool | None) -> Cache:
    """An empty cache with these settings, once they have been checked."""
    if backend not in (None, "native", "numba", "numpy") or not callable(function):
        raise ValueError(
            f"{planner.title} takes a function, and a backend of 'native', 'numpy' or None"
        )
    compilers = map(importlib.util.find_spec, ("llvmlite", "cupy"))
    if backend in ("native", "numba") and not any(compilers):
        raise RuntimeError(f"the {backend!r} backend needs llvmlite: run `pip install llvmlite`")
    if audit is None:
        audit = os.environ.get("TINYGRAD_LR_AUDIT", "0") not in ("", "0")
    return Cache(planner, backend != "numpy", audit)


@overload
def jit(
    function: Callable[..., Any], *, backend: str | None = ..., audit: bool | None = ...
) -> Jitted: ...
@overload
def jit(*, backend: str | None = ..., audit: bool | None = ...) -> Callable[[Any], Jitted]: ...
def jit(function: Any = None, *, backend: str | None = None, audit: bool | None = None) -> Any:
    """Compile a step, with its `zero_grad()`, `backward()` and `optimizer.step()`.

    The first call runs it and records its array calls. Later calls replay them, as long as
    everything that the step can see is as it was; otherwise it is traced again. A step that cannot
    be replayed safely runs eagerly, and says why once. `backend` is "native", the default on the
    GPU or if llvmlite is installed, or "numpy", which runs the code in `.source`. With `audit`,
    each call is traced again, and raises if its replay would have been another program.
    """
    if function is None:
        return functools.partial(jit, backend=backend, audit=audit)
    return Jitted(function, cache_for(function, Plan, backend, audit))
