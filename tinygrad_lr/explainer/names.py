"""The names that the program gave its tensors, and the module that each op belongs to.

The engine records none of this, so that it costs nothing until someone asks.
"""

import collections
import contextlib
import functools
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.tensor import Tensor
from ..nn import Module
from .recorder import Recorder, callers, is_users
from .records import Snapshot, Step

SEARCHED, EACH = 50_000, 1_000  # objects to look at, at most: in all, and in one container
DEPTH = 6  # as in net.layers[0].neurons[1].w[2]
OPAQUE = (Snapshot, Step, type, types.ModuleType, types.FunctionType)

Path = tuple[Module, ...]  # a module, after the modules that hold it


def variables() -> Iterator[tuple[str, Any]]:
    """The variables of the caller and then of its callers, and last its globals."""
    frames = list(filter(is_users, callers()))
    # What started the program, such as Jupyter, holds thousands of objects and no better names.
    frames[1:] = [f for f in frames[1:] if "-packages" not in f.f_code.co_filename]
    for space in [f.f_locals for f in frames] + [f.f_globals for f in frames[:1]]:
        yield from list(space.items())


def search(roots: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The tensors and modules in some variables and in what they hold, shortest name first."""
    queue = collections.deque((name, x, 0) for name, x in roots if _is_public(name))
    seen = set()
    while queue:
        name, item, depth = queue.popleft()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if issubclass(type(item), (Tensor, Module)):
            yield name.removeprefix("self."), item
        elif depth < DEPTH and len(seen) + len(queue) < SEARCHED:
            parts = itertools.islice(_parts(item), EACH)
            queue += [(name + key, part, depth + 1) for key, part in parts]


def _is_public(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_") and name != "Out"  # Jupyter's history


def _parts(item: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds. This runs none of its code, so a property or a proxy is not woken."""
    kind = type(item)
    if kind in (list, tuple):
        yield from ((f"[{i}]", part) for i, part in enumerate(item))
    elif kind in (dict, collections.OrderedDict):
        yield from ((f"[{k!r}]", part) for k, part in item.items() if type(k) in (str, int))
    elif kind.__dictoffset__ and not issubclass(kind, OPAQUE):
        with contextlib.suppress(AttributeError):  # some built-in types hide theirs
            attributes = list(object.__getattribute__(item, "__dict__").items())
            yield from ((f".{key}", part) for key, part in attributes if _is_public(str(key)))


def tensors_in(found: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Tensor]]:
    """The tensors that `search` found, and those in its modules, under their full names."""
    for name, item in found:
        if isinstance(item, Tensor):
            yield name, item
        else:
            yield from [*item.named_parameters(name), *item.named_buffers(name)]


def name_values(
    recorder: Recorder,
    values: list[Snapshot],
    roots: Iterable[tuple[str, Any]],
    ran: Iterable[Module],
) -> None:
    """Give each of `values` a name of its own, and a scope. `ran` are the modules seen running."""
    leaves = collections.Counter(value.name for value in values if not value.op)
    found = list(search((name, item) for name, item in roots if leaves[name] <= 1))
    first_use: dict[Snapshot, int] = {}
    for value in reversed(values):
        first_use |= dict.fromkeys(value.parents, value.time)
    for name, item in found:
        if isinstance(item, Tensor) and (known := recorder.find(item)):
            if not known.name or (not known.op and leaves[known.name] > 1):
                known.name = name  # weights[3] says more than the loop variable w does
            recorder.add_array(item, first_use.get(known, -1))
    modules = [(name, item) for name, item in found if isinstance(item, Module)]
    modules += [(type(module).__name__.lower(), module) for module in ran]
    running = {id(module) for module in ran}
    labels = _name_parameters(recorder, set(values), modules, running)
    if ran:
        _add_lists(values, [module for _, module in modules], running)
    else:
        _infer_scopes(recorder, values)
    for value in values:
        value.scope = tuple(labels[id(m)] for m in value.scope if labels.get(id(m)))
    _make_unique(values)


def _name_parameters(
    recorder: Recorder, values: set[Snapshot], modules: list[tuple[str, Module]], ran: set[int]
) -> dict[int, str]:
    """Name what modules hold as `state_dict` would, and return a label for each module."""
    models, inside = [], set()  # largest first, so that a part of a model is no model of its own
    for variable, model in sorted(modules, key=lambda pair: -len(list(pair[1].modules()))):
        held = {key: recorder.find(x) for key, x in model.state_dict(keep_vars=True).items()}
        used = {key: value for key, value in held.items() if value in values and value}
        if id(model) not in inside and (used or id(model) in ran):
            models.append((variable, model, used))
            inside |= {id(module) for module in model.modules()}
    labels: dict[int, str] = {}
    with_parameters = sum(1 for _, _, used in models if used)
    for variable, model, used in models:
        # A lone model's parameters need no prefix, unless they would start with a digit.
        alone = used and with_parameters == 1
        prefix = "" if alone and not any(key[0].isdigit() for key in used) else f"{variable}."
        paths = dict(model.named_modules())
        for path, module in paths.items():
            label = f"{(prefix + path).rstrip('.')} ({type(module).__name__})"
            labels.setdefault(id(module), "" if alone and not path else label)
        for key, value in reversed(used.items()):  # of a tied weight's names, the first stays
            parts = key.split(".")
            owners = [".".join(parts[:i]) for i in range(len(parts))]
            value.name, value.scope = prefix + key, tuple(paths[p] for p in owners if p in paths)
    return labels


def _add_lists(values: list[Snapshot], models: list[Module], ran: set[int]) -> None:
    """Put ops in the scope of a holder that never runs itself, such as a ModuleList.

    An op that runs between two of its members, such as an activation, joins it as well.
    """
    idle = {id(m): m for model in models for m in model.modules() if id(m) not in ran}
    lists = {id(member): holder for holder in idle.values() for member in holder.children()}
    ops, anchors = [value for value in values if value.op], []
    for value in ops:
        scope = [m for module in value.scope for m in (lists.get(id(module)), module)]
        value.scope = tuple(m for m in scope if m is not None)
        depth = max((i + 1 for i, m in enumerate(value.scope) if id(m) in idle), default=0)
        anchors.append(value.scope[:depth])
    for value, before, after in zip(ops, _carried(anchors), _carried(anchors[::-1])[::-1]):
        if before and before == after and shared(value.scope, before) == before[:-1]:
            value.scope = before + value.scope[len(before) - 1 :]


def _infer_scopes(recorder: Recorder, values: list[Snapshot]) -> None:
    """Without a forward pass to watch, an op belongs to the module whose parameter it uses.

    The ops of one call in the user's code stay together. Any other op belongs to the module around
    the last such op and the next, or to one near them whose `forward` called it.
    """
    ops = [value for value in values if value.op]
    weights = {value for value in values if value.scope}  # and what is made of them alone
    for value in ops:
        owned = [x for x in value.parents if x in weights]
        value.scope = owned[0].scope if owned else ()
        if owned and len(owned) == len(value.parents):
            weights.add(value)
    for _, group in itertools.groupby(ops, recorder.sites.get):
        call = list(group)
        if known := [value.scope for value in call if value.scope]:
            common = functools.reduce(shared, known)
            for value in call:
                value.scope = value.scope or common
    anchors = [value.scope for value in ops]
    befores, afters = _carried(anchors), _carried(anchors[::-1])[::-1]
    for value, before, after in zip(ops, befores, afters):
        code = recorder.sites.get(value, [...])[0]
        paths = [path[: i + 1] for path in (before, after) for i in range(len(path))]
        callers = [path for path in paths if getattr(path[-1].forward, "__code__", None) is code]
        between = shared(before, after) if before != after else before[:-1]
        value.scope = value.scope or max([between, *callers[:1]], key=len)


def _carried(scopes: list[Path]) -> list[Path]:
    """The scopes, with each empty one replaced by the last that was not."""
    carried = []
    last: Path = ()
    for scope in scopes:
        last = scope or last
        carried.append(last)
    return carried


def shared(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """The start that two scopes have in common."""
    same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second))
    return tuple(pair[0] for pair in same)


def _make_unique(values: list[Snapshot]) -> None:
    """Number the nameless v1, v2..., and the later holders of a reused name x#2, x#3..."""
    taken = {value.name for value in values}
    spare = (f"v{i}" for i in itertools.count(1) if f"v{i}" not in taken)
    *others, output = values
    output.name = output.name or "output"
    output.named = True
    counts = collections.Counter([output.name])  # the output keeps its name as it is
    for value in others:
        value.named = bool(value.name)
        name = value.name or next(spare)
        counts[name] += 1
        value.name = name if counts[name] == 1 else f"{name}#{counts[name]}"
