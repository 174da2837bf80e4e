"""A Module is a function with parameters. It finds them by looking through its attributes."""

from __future__ import annotations

import contextvars
import functools
import inspect
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from ..core.mode import mode
from ..core.tensor import Tensor
from ..ops.attributes import Handle
from ..ops.creation import zeros
from .hooks import Hook, call_with_hooks
from .loading import IncompatibleKeys, load
from .parameter import Parameter
from .staleness import lend

# The modules whose train() is running, so that a child's link to its parent is not followed.
_switching: contextvars.ContextVar[tuple[Module, ...]] = contextvars.ContextVar("", default=())


class Module:
    """Subclass this, keep layers and parameters in attributes, and write `forward`.

    They are also found inside plain lists, tuples and dicts.
    """

    training = True
    _persistent: Mapping[str, bool] = {}  # the names of the buffers, and whether each is saved
    _hooks: Mapping[object, Hook] | None = None
    _tensor_settings = 0  # how many of the constructor's first arguments may be tensors

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        data = any(isinstance(x, Tensor) and x.ndim for x in args[cls._tensor_settings :])
        if data and cls.__init__.__module__.startswith(f"{__package__}."):
            raise TypeError(
                f"{cls.__name__}(...) takes settings, and was given a tensor. Make the module "
                f"first and then call it: module = {cls.__name__}(...); result = module(tensor)"
            )
        return super().__new__(cls)

    def __init__(self) -> None:
        """There is nothing to set up, so forgetting `super().__init__()` does no harm."""

    if TYPE_CHECKING:
        __call__: Callable[..., Any]
        forward: Callable[..., Any]
    else:

        @property
        def __call__(self) -> Callable[..., Any]:
            """`module(x)` is `module.forward(x)`, with no call in between unless it has hooks."""
            return functools.partial(call_with_hooks, self) if self._hooks else self.forward

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """What the module computes."""
            raise NotImplementedError(
                f"{type(self).__name__} cannot be called: it has no forward(self, ...) method. "
                "Check its spelling and its indentation; to chain layers, use nn.Sequential."
            )

        def __setattr__(self, name: str, value: Any) -> None:
            old = self.__dict__.get(name)
            if isinstance(old, Parameter) and not (value is None or isinstance(value, Parameter)):
                raise TypeError(
                    f"{name!r} is a Parameter, and a {type(value).__name__} in its place would "
                    f"not be trained or saved. Under tl.no_grad(), write {name} -= step or "
                    f"{name}.copy_(values); or assign an nn.Parameter."
                )
            for watcher in mode.watchers:
                watcher.assigning(self, name, old)
            super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not trained, but moves with the model and is saved with it."""
        self._register(name, tensor, Tensor)
        self._persistent = {**self._persistent, name: persistent}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """`self.name = param`"""
        self._register(name, param, Parameter)

    def add_module(self, name: str, module: Module | None) -> None:
        """`self.name = module`"""
        self._register(name, module, Module)

    def _register(self, name: str, value: Any, kind: type) -> None:
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__}, not {value!r}")
        if not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"the name {name!r} is empty, has a dot or is taken: choose another")
        setattr(self, name, value)

    # Hooks. What one returns, unless it is None, replaces what it was shown.

    def register_forward_pre_hook(self, hook: Any, *, with_kwargs: bool = False) -> Handle:
        """Call `hook(module, args)` before each call."""
        return self._hang(Hook("before forward", hook, with_kwargs))

    def register_forward_hook(self, hook: Any, *, with_kwargs: bool = False) -> Handle:
        """Call `hook(module, args, output)` after each call."""
        return self._hang(Hook("after forward", hook, with_kwargs))

    def register_full_backward_pre_hook(self, hook: Any) -> Handle:
        """Call `hook(module, grad_output)` when backward gets to the outputs."""
        return self._hang(Hook("before backward", hook))

    def register_full_backward_hook(self, hook: Any) -> Handle:
        """Call `hook(module, grad_input, grad_output)` when backward gets to the inputs."""
        return self._hang(Hook("after backward", hook))

    register_backward_hook = register_full_backward_hook

    def _hang(self, hook: Hook) -> Handle:
        if not callable(hook.function):
            raise TypeError(f"a hook is a function, not {hook.function!r}")
        return Handle(vars(self).setdefault("_hooks", {}), hook)

    # Finding what a module holds

    @property
    def _modules(self) -> Mapping[str, Any]:
        """PyTorch keeps these two as dicts, and programs read them."""
        return MappingProxyType({k: x for k, x in self._members().items() if isinstance(x, Module)})

    @property
    def _parameters(self) -> Mapping[str, Any]:
        return MappingProxyType(dict(self._tensors(Parameter, recurse=False)))

    def _members(self, above: tuple[Module, ...] = ()) -> dict[str, Any]:
        """The children, parameters and buffers by name, but for links back to those `above`."""
        path, direct = (*above, self), {}
        loose: list[tuple[str, Any]] = []
        for name, value in vars(self).items():
            below = isinstance(value, Module) and id(value) not in map(id, path)
            if below or isinstance(value, Parameter) or name in self._persistent:
                direct[name] = value
            elif isinstance(value, (list, tuple, dict)):
                loose += _inside(name, value)
        if not loose:
            return direct
        # A list may only repeat what has a name already, which PyTorch's keys keep.
        known = {*map(id, path), *map(id, direct.values())}
        for child in (value for value in direct.values() if isinstance(value, Module)):
            for _, _, members in child._tree("", path):
                known.update(map(id, members.values()))
        return direct | {name: value for name, value in loose if id(value) not in known}

    def _tree(
        self, prefix: str, above: tuple[Module, ...] = (), recurse: bool = True
    ) -> Iterator[tuple[str, Module, dict[str, Any]]]:
        """The dotted name and the members of this module, and then of each below it."""
        members = self._members(above)
        yield prefix, self, members
        for name, value in members.items():
            if recurse and isinstance(value, Module):
                yield from value._tree(_dotted(prefix, name), (*above, self))

    def _tensors(
        self, kind: type[Tensor] = Tensor, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The members of this kind, here and below, with their dotted names."""
        for path, _, members in self._tree(prefix, recurse=recurse):
            for name, value in members.items():
                if isinstance(value, kind):
                    yield _dotted(path, name), value

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Every parameter once, with its dotted name."""
        return _once(self._tensors(Parameter, prefix, recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Every buffer once, with its dotted name."""
        tensors = self._tensors(Tensor, prefix, recurse)
        return _once((name, x) for name, x in tensors if not isinstance(x, Parameter))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, with their names."""
        return _once(x for x in self._members().items() if isinstance(x[1], Module))

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all below it, with dotted names."""
        return _once((name, module) for name, module, _ in self._tree(prefix))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Every parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Every buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    # Acting on all of it

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, children before their parent."""

        def visit(module: Module, above: tuple[Module, ...]) -> None:
            for _, child in _once(module._members(above).items()):
                if isinstance(child, Module):
                    visit(child, (*above, module))
            fn(module)

        visit(self, ())
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch normalisation to training, or with False to evaluation."""
        self.training = mode
        above, context = _switching.get(), contextvars.copy_context()
        context.run(_switching.set, (*above, self))
        for child in self._members(above).values():
            if isinstance(child, Module):
                context.run(child.train, mode)  # a subclass may have its own
        return self

    def eval(self) -> Self:
        """`train(False)`"""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of the parameters."""
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach_().zero_()

    def to(self, *targets: Any, **options: Any) -> Self:
        """Move to a device or a floating dtype. The parameters stay the same objects."""
        if not (probe := zeros(0, device="cpu").to(*targets, **options)).is_floating_point():
            raise TypeError(f"a module can only be cast to a floating dtype, not {probe.dtype}")
        for _, tensor in _once(self._tensors()):
            moved = tensor.detach().to(*targets, **options)
            if not tensor.is_floating_point():  # counters and masks only change device
                moved = tensor.detach().to(moved.device)
            tensor.data = moved
            if tensor._grad is not None:
                tensor.grad = tensor._grad.to(moved)
        return self

    def cpu(self) -> Self:
        """`to("cpu")`"""
        return self.to("cpu")

    def cuda(self) -> Self:
        """`to("cuda")`"""
        return self.to("cuda")

    def float(self) -> Self:
        """`to(tl.float32)`"""
        return self.to(dtype="float32")

    def double(self) -> Self:
        """`to(tl.float64)`"""
        return self.to(dtype="float64")

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and buffers by name. They follow the model: deepcopy makes a snapshot."""
        state = {}
        for path, module, members in self._tree(""):
            for name in sorted(members, key=module._persistent.__contains__):  # buffers last
                if isinstance(x := members[name], Tensor) and module._persistent.get(name, True):
                    state[prefix + _dotted(path, name)] = x
        return state if keep_vars else lend(state)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values in by name: all of them or, on any error, none."""
        for path, module in self.named_modules() if isinstance(state_dict, Mapping) else ():
            module._make_room(state_dict, _dotted(path, ""))
        return load(self.state_dict(keep_vars=True), state_dict, strict)

    def _make_room(self, state: Mapping[str, Any], prefix: str) -> None:
        """A lazy layer takes its sizes from what is about to be loaded."""

    def extra_repr(self) -> str:
        """The settings that `repr` shows: the constructor's arguments that it kept."""
        settings = []
        for name in inspect.signature(type(self).__init__).parameters:
            value = vars(self).get(name, ...)
            if name == "bias" and value is not ...:
                value = value is not None and value is not False
            if isinstance(value, (int, float, str, tuple)) and not any(_inside(name, value)):
                settings.append(f"{name}={value!r}")
        return ", ".join(settings)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = [f"({name}): {x!r}" for name, x in self._modules.items()]
        inside = self.extra_repr()
        if lines:
            inside = "\n" + textwrap.indent("\n".join([inside, *lines]).lstrip(), "  ") + "\n"
        return f"{type(self).__name__}({inside})"


def _inside(name: str, value: Any, above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The modules and parameters in nested lists, tuples and dicts, named by position or key."""
    if isinstance(value, (Module, Parameter)):
        yield name, value
    elif isinstance(value, (list, tuple, dict)) and id(value) not in above:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, (Module, Parameter, list, tuple, dict)):
                yield from _inside(f"{name}.{key}", item, (*above, id(value)))


def _once(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each object under the first of its names."""
    seen = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
