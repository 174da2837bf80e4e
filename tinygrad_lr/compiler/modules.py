"""`tl.compile`: a model or a function whose forward and backward passes are both compiled."""

import functools
from collections.abc import Callable
from typing import Any, cast

from ..nn import Module
from .function import Jitted, cache_for
from .graphs import ForwardPlan

REPORTS = ("source", "constants", "traces", "eager_reason")


def compile[Model: Callable[..., Any]](
    model: Model | None = None,
    *,
    backend: str | None = None,
    audit: bool | None = None,
    disable: bool = False,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool = False,
) -> Model:
    """Compile a module or a function of tensors, for use in any ordinary loop.

    Each call is one node of the graph, whose backward pass is compiled too. A compiled module is
    the same module in all else: it has the same attributes, parameters and state dict. What cannot
    be replayed safely runs eagerly, and says why once. `backend` and `audit` are as in `tl.jit`.
    With `disable`, the model comes back as it is. PyTorch's other options change no result here.
    """
    if model is None:
        return cast(
            Model, functools.partial(compile, backend=backend, audit=audit, disable=disable)
        )
    if disable:
        return model
    plain: Any = model
    while isinstance(plain, (Jitted, CompiledModule)):
        plain = getattr(plain, "_compiled", plain).__wrapped__
    backend = None if backend == "inductor" else backend  # which is PyTorch's default
    return _compiled(plain, cache_for(plain, ForwardPlan, backend, audit))


def _compiled(model: Any, cache: Any) -> Any:
    function = Jitted(model, cache)
    if not isinstance(model, Module):
        return function
    function.__name__ = type(model).__name__  # type: ignore[attr-defined]
    kind: type = type(model)
    twin: Any = object.__new__(_compiled_class(kind))
    object.__setattr__(twin, "__dict__", vars(model))  # so that a change to one is to both
    object.__setattr__(twin, "_compiled", function)
    return twin


class CompiledModule:
    """Goes before a module's class, and changes only how the module is called."""

    __slots__ = ()
    _compiled: Jitted

    @property
    def __call__(self) -> Jitted:
        return self._compiled

    @property
    def _orig_mod(self) -> Any:
        """The module that was compiled, under PyTorch's name for it."""
        return self._compiled.__wrapped__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled if name in REPORTS else self._orig_mod, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _compiled, (self._orig_mod, self._compiled._cache.empty())


@functools.cache
def _compiled_class(kind: type) -> type:
    members = {"__slots__": ("_compiled",), "__module__": __name__, "__doc__": kind.__doc__}
    return type(kind)(kind.__name__, (CompiledModule, kind), members)
