"""Whatever a step can see is checked, or the step runs eagerly. Nothing is ever stale."""

import dataclasses
import enum
import functools
import importlib
import math
import operator
import subprocess
import sys
import types
import warnings

import numpy as np
import pytest
import scipy.special
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.compiler import AuditError, EagerWarning
from tinygrad_lr.compiler.guards.replay import Replay

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")
jit = functools.partial(tl.jit, backend="numpy")
PARAMETER = nn.Parameter(tl.ones(2, device="cpu"))


def follows(step, *changes, replayed=True):
    """After each change, a jitted step gives another result, and it is the eager one."""
    fast, x, seen = jit(step), T([-1.0, 2.0]), []
    with warnings.catch_warnings():
        warnings.simplefilter("error" if replayed else "ignore", EagerWarning)
        for change in (lambda: None, *changes):
            change()
            for _ in range(3):
                close(fast(x), step(x))
            seen.append(step(x).tolist())
    assert all(a != b for a, b in zip(seen, seen[1:]))
    assert not replayed or fast.traces <= len(seen)


def slope(f):
    return lambda x: tl.autograd.grad(f(x).sum(), x)[0]


def setting(holder, name, value):
    return lambda: setattr(holder, name, value)


def test_a_new_rule_for_a_built_in_op(monkeypatch):
    original, config = dict(tl.relu.rules), {"leak": 0.1}
    monkeypatch.setattr(tl.relu, "rules", dict(original))
    monkeypatch.setattr(tl.relu, "saves", tl.relu.saves)

    def leaky(grad, input):
        return grad * np.where(input > 0, 1, config["leak"])

    follows(
        slope(nn.ReLU()),
        lambda: tl.relu.derivative("input")(leaky),
        lambda: config.update(leak=0.5),
        lambda: tl.relu.rules.update(original),
    )


@pytest.mark.parametrize(
    ("holder", "name", "step"),
    [
        (tl.Tensor, "relu", lambda x: x.relu()),
        (tl.Tensor, "__neg__", lambda x: -x),
        (tl.Tensor, "__abs__", abs),
        (tl.Tensor, "T", lambda x: x.T * 1),
        (nn.Parameter, "relu", lambda x: PARAMETER.relu().to(x)),
        (tl, "relu", lambda x: tl.relu(x)),
        (F, "relu", nn.ReLU()),
        (F, "relu", lambda x, kind="relu": getattr(F, kind)(x)),
    ],
)
@pytest.mark.parametrize("new", [lambda x, *_, **__: x * 5, lambda x, *_, **__: tl.tanh(x)])
def test_a_replaced_function_or_method(holder, name, step, new, monkeypatch):
    new = property(new) if name == "T" else new
    patch = functools.partial(monkeypatch.setattr, holder, name, new, raising=False)
    follows(tl.no_grad()(step), patch, monkeypatch.undo)


def test_a_replaced_part_of_a_module(monkeypatch):
    class Tripling(nn.Tanh):
        def forward(self, x):
            return x * 3

    model = nn.Sequential(nn.Tanh())
    follows(
        tl.no_grad()(model),
        lambda: monkeypatch.setattr(nn.Tanh, "forward", lambda self, x: x * 2),
        setting(model[0], "__class__", Tripling),
        setting(model[0], "forward", tl.exp),
        lambda: model.register_forward_hook(lambda module, args, out: out + 1),
        lambda: monkeypatch.setattr(nn.Module, "__call__", lambda self, x: x * 7),
    )


def test_a_patch_that_the_guards_cannot_find_runs_eagerly(monkeypatch):
    scale, engine = [2], sys.modules["tinygrad_lr.core.op"]
    prepare = engine.prepare
    monkeypatch.setattr(engine, "prepare", lambda op, args: prepare(op, (args[0], scale[0])))
    fast = jit(lambda x: x * 1)
    with pytest.warns(EagerWarning, match="calls <lambda>.* cannot be checked"):
        assert [fast(tl.ones(1)).item() for scale[0] in (2, 2, 3)] == [2, 2, 3]


def test_attributes_of_the_step_itself():
    @jit
    def step(x):
        return x * step.scale

    assert [step(tl.ones(1)).item() for step.scale in (2, 2, 2, 3, 3)] == [2, 2, 2, 3, 3]
    assert step.traces == 2

    def counting(x):
        counting.calls += 1

    counting.calls = 0
    counting = jit(counting)
    with pytest.warns(EagerWarning, match="changes counting.calls"):
        for _ in range(5):
            counting(tl.ones(1))
    assert counting.calls == 5


class Mode(enum.Enum):
    FAST = 2

    def rate(self):
        return self.value


class Level(enum.IntEnum):
    LOW = 1


class Name(str):
    scale = 2


@dataclasses.dataclass
class Point:
    x: int


class Base:
    def scale(self):
        return 2


class Derived(Base):
    def scale(self):
        return super().scale()


def relatives():
    a, b, point = types.SimpleNamespace(n=1), types.SimpleNamespace(n=1), Point(1)
    box, name, getter = types.SimpleNamespace(n=2), Name("a"), getattr
    template, items, table, part = "{0.n}", {1}, {1: 0}, functools.partial(max)
    module, held, derived = types.ModuleType("settings"), frozenset([Base()]), Derived()
    Mode.FAST.scale = Level.LOW.scale = part.scale = module.scale = 2

    def optional():
        try:
            return module.k
        except AttributeError:
            return 2

    return {
        "caught absence": (optional, setting(module, "k", 3)),
        "enum": (lambda: Mode.FAST.scale, setting(Mode.FAST, "scale", 3)),
        "int enum": (lambda: Level.LOW.scale, setting(Level.LOW, "scale", 3)),
        "enum method": (lambda: Mode.FAST.rate(), setting(Mode, "rate", lambda self: 3)),
        "str subclass": (lambda: name.scale, setting(name, "scale", 3)),
        "equal namespaces": (lambda: 1 + (a == b), setting(b, "n", 2)),
        "namespace in list": (lambda: 1 + (a in [b]), setting(b, "other", 2)),
        "equal dataclasses": (lambda: 1 + (point == Point(1)), setting(point, "x", 2)),
        "printed namespace": (lambda: len(f"{box}"), setting(box, "n", 100)),
        "format": (lambda: len(template.format(box)), setting(box, "n", 100)),
        "getattr by another name": (lambda: getter(box, "n"), setting(box, "n", 3)),
        "attrgetter": (lambda: operator.attrgetter("n")(box), setting(box, "n", 3)),
        "swapped attribute": (
            lambda: getattr(box, "m", 1),
            lambda: vars(box).update(m=vars(box).pop("n")),
        ),
        "type of an element": (
            lambda: len(str(min(items))),
            lambda: (items.clear(), items.add(1.0)),
        ),
        "type of a key": (
            lambda: len(str(min(table))),
            lambda: (table.clear(), table.update({True: 0})),
        ),
        "partial": (lambda: part.scale, setting(part, "scale", 3)),
        "module": (lambda: module.scale, setting(module, "scale", 3)),
        "absent from a module": (lambda: getattr(module, "k", 2), setting(module, "k", 3)),
        "in a frozenset": (lambda: min(x.scale() for x in held), setting(*held, "scale", int)),
        "super": (lambda: derived.scale(), setting(Base, "scale", lambda self: 3)),
        "special method": (lambda: 1 + bool(point), setting(Point, "__len__", lambda self: 0)),
    }


@pytest.mark.parametrize("kind", relatives())
def test_state_of_every_kind(kind, monkeypatch):
    for holder, name in [(Mode, "rate"), (Base, "scale"), (Point, "__len__")]:
        monkeypatch.setattr(holder, name, getattr(holder, name, lambda self: 1), raising=False)
    read, change = relatives()[kind]
    follows(lambda x: x.detach() * read(), change)


@pytest.mark.parametrize(
    "read",
    [
        lambda: np.datetime64("now"),
        lambda: np.array("now", "M8[s]"),
        lambda: np.get_printoptions(),
        lambda: tl.default_generator.get_state(),
        lambda: setting.__globals__["__name__"],
        lambda: globals(),
        lambda: sys.getrecursionlimit(),
        lambda: id(Mode),
        functools.cache(lambda: 1),
        functools.partial(np.frompyfunc(np.random.rand, 1, 1), 1),
        lambda: getattr(np.random, "ra" + "nd".lower())(),
        lambda kind="random": getattr(np, kind).rand(),
    ],
)
def test_what_is_not_known_to_be_safe_runs_eagerly(read):
    fast = jit(lambda x: x * (read() is not None))
    with pytest.warns(EagerWarning, match="cannot be checked"):
        fast(tl.ones(1)), fast(tl.ones(1))


def test_a_closure_of_a_functions_backward():
    scale = 2.0

    class Scaled(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return grad * scale

    def change():
        nonlocal scale
        scale = 3.0

    replace = setting(Scaled, "backward", staticmethod(lambda ctx, grad: -grad))
    follows(slope(Scaled.apply), change, replace)


def test_a_learning_rate_that_the_step_reads():
    optimizer = tl.optim.SGD([T(1.0)], lr=1.0)
    scheduler = tl.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    groups = optimizer.param_groups
    for read in (
        lambda: scheduler.get_last_lr()[0],
        lambda: groups[0]["lr"],
        lambda: len(repr(optimizer)),
    ):
        follows(lambda x, read=read: optimizer.step() or x.detach() * read(), scheduler.step)


def test_a_rule_for_a_built_in_op_cannot_tell_that_it_is_traced(monkeypatch):
    monkeypatch.setattr(tl.exp, "rules", {})
    arrays = type(tl.ones(1)._array)
    tl.exp.derivative("input")(lambda grad, out: grad * isinstance(out, arrays))
    follows(slope(tl.exp), replayed=False)


def test_an_attribute_that_the_step_sets_and_deletes():
    box = types.SimpleNamespace()

    @jit
    def step():
        box.scratch = 1
        del box.scratch

    step(), step()
    box.scratch = 2
    step()
    assert not vars(box)


def test_hooks_and_retained_gradients_of_tensors_from_outside():
    w, fast = T(1.0), jit(tl.Tensor.backward)
    fast(w), fast(w)
    w.register_hook(lambda grad: grad * 5)
    with pytest.warns(EagerWarning, match="hook"):
        fast(w)
    assert w.grad.item() == 7
    for step in (tl.Tensor.retain_grad, lambda h: h.register_hook(lambda grad: None) and None):
        with pytest.warns(EagerWarning, match="hangs a hook"):
            jit(step)(w * 2)


def test_two_arguments_that_become_one_tensor():
    fast = jit(lambda a, b: tl.autograd.grad((a * b).sum(), a)[0] + (a is b))
    a, b = T(2.0), T(3.0)
    assert [fast(*pair).item() for pair in [(a, b), (a, b), (a, a), (a, a)]] == [3, 3, 5, 5]


AUTORELOAD = """
import os, pathlib
from IPython.core.interactiveshell import InteractiveShell
shell, file = InteractiveShell.instance(), pathlib.Path("lesson.py")
for scale in (2, 30):
    step = f"@tl.jit(backend='numpy')\\ndef step(x): return x * {scale}"
    file.write_text(f"import tinygrad_lr as tl\\n{step}")
    os.utime(file, (scale * 1e7, scale * 1e7))
    if scale == 2:
        shell.run_cell("%load_ext autoreload\\n%autoreload 2\\nfrom lesson import step, tl")
    shell.run_cell("print('got', step(tl.ones(1)).item(), step(tl.ones(1)).item())")
"""


def test_autoreload(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    command = [sys.executable, "-B", "-c", AUTORELOAD]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert out.split("got ")[1:] == ["2.0 2.0\n", "30.0 30.0\n"]


def test_autoreload_of_a_rule_of_ours(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", sys.modules.get("IPython", types))
    rule, edited = tl.exp.rules[0].function, (lambda grad, out: -grad).__code__
    follows(slope(tl.exp), lambda: monkeypatch.setattr(rule, "__code__", edited))


def test_installed_code_that_numpy_or_we_call_is_no_part_of_the_step(tmp_path, monkeypatch):
    """CuPy finds its libraries in this way when it compiles its first kernel."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "finder.py").write_text(
        "import os, numpy\ndef zeros(*a, zeros=numpy.zeros): os.getcwd(); return zeros(*a)\n"
        "def full(*a, full=numpy.full): os.getcwd(); return full(*a)"
    )
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for name in ("zeros", "full"):
        monkeypatch.setattr(np, name, getattr(importlib.import_module("finder"), name))
    fast = jit(lambda x: x + tl.full((1,), 2.0, device="cpu"))
    assert [fast(tl.ones(1, device="cpu")).item() for _ in range(2)] == [3, 3]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x * 2 if isinstance(x, np.ndarray) else x,
        lambda x: x * 2 if type(x) is np.ndarray else x,
        lambda x: x * 2 if hasattr(x, "flags") else x,
        lambda x: x * 2 if x.__class__.__name__ == "ndarray" else x,
        lambda x: np.array([math.ldexp(item, 1) for item in x.tolist()], x.dtype),
        lambda x: (x * 2 * scipy.special.factorial(np.ones(len(x)))).astype(x.dtype),
    ],
)
def test_an_op_cannot_tell_that_it_is_traced(body):
    op = tl.op(body)
    op.derivative("x")(lambda grad: body(grad))
    fast = jit(lambda x: (op(x).detach(), slope(op)(x)))
    for i in range(3):
        value, gradient = fast(T([1.0, i], device="cpu"))
        assert (value.tolist(), gradient.tolist()) == ([2, 2 * i], [2, 2])


def test_an_impure_op_runs_once_for_each_call(capsys):
    calls, box, w = [], types.SimpleNamespace(n=0), tl.ones(1)

    def counting(x):
        box.n += 1
        return np.asarray(x) * 1

    def noting(x):
        calls.append(1)
        return x.astype(x.dtype)

    def printing(x):
        print("hi")
        return np.asarray(x) * 1

    def reading(x):
        return x * w.item()

    for body in (counting, noting, printing, reading, lambda x: x * np.random.rand()):
        fast = jit(tl.op(body))
        with pytest.warns(EagerWarning):
            for _ in range(4):
                fast(tl.ones(1, device="cpu"))
    assert (box.n, len(calls), capsys.readouterr().out) == (4, 4, "hi\n" * 4)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("several", [False, True])
def test_a_foreign_op_whose_shape_depends_on_values(backend, several):
    op = tl.op(lambda x: (np.unique(x), x[x < 0]) if several else np.unique(x))
    count = tl.zeros(1)

    def step(x):
        count.add_(1)
        return len(op(x)[0] if several else op(x)) + count

    fast = tl.jit(step, backend=backend)
    assert [fast(tl.tensor([1.0, 2.0])).item() for _ in range(2)] == [3, 4]
    with pytest.warns(EagerWarning, match="replay failed"):
        assert [fast(tl.tensor([-1.0, -1.0])).item() for _ in range(2)] == [4, 5]


def test_the_audit_finds_a_guard_that_is_missing(monkeypatch):
    box = types.SimpleNamespace(scale=2, w=tl.ones(1), label="a")
    monkeypatch.setattr(Replay, "fact", lambda self, fact: None)
    for name, value in [("scale", 3), ("w", tl.ones(1)), ("label", "b")]:
        fast = jit(lambda: (box.w * box.scale, box.label), audit=True)
        fast(), fast()
        setattr(box, name, value)
        with pytest.raises(AuditError, match="stale"):
            fast()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="it is about Python 3.15")
def test_lazy_imports_frozen_dicts_sentinels_and_templates():
    scope = {"holder": types.SimpleNamespace(shift=0)}
    program = """if True:
        lazy import math
        UNSET = sentinel("UNSET")
        power, config = UNSET, frozendict(scale=2, offsets=[1])
        def step(x):
            x = x.detach() if power is UNSET else x.detach() ** power
            x = x * config["scale"] * math.pi + config["offsets"][0]
            return x + t"{holder.shift}".values[0]
    """
    exec(program, scope)
    fast = jit(scope["step"])
    close([fast(T(1.0)).item() for _ in range(4)], [2 * math.pi + 1] * 4)
    assert fast.traces == 2  # the import happened during the first
    follows(
        scope["step"],
        lambda: scope.update(config=scope["config"] | {"scale": 3}),
        lambda: scope["config"]["offsets"].insert(0, 5),
        lambda: scope.update(power=2),
        setting(scope["holder"], "shift", 1),
    )


def test_annotations_are_no_state():
    @dataclasses.dataclass
    class Config:
        sizes: tuple[int, ...] = (2,)

    class Scaled[Number](nn.Module):
        scale: Number | None = 2

        def forward(self, x: tl.Tensor) -> tl.Tensor:
            return x.detach() * self.scale * config.sizes[0]

    config, model = Config(), Scaled()
    follows(model, setting(config, "sizes", (3,)), setting(model, "scale", 5))
