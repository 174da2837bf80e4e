"""The package keeps its shape: imports point one way, and every public name explains itself."""

import ast
import graphlib
import importlib
import importlib.util
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from common import ROOT

import tinygrad_lr as tl

PACKAGE = Path(tl.__file__).parent
FILES = sorted(PACKAGE.rglob("*.py"))

# From the bottom up. A room imports from its own floor and from those below.
FLOORS = [
    "backend",
    "core",
    "views",
    "ops",
    "amp autograd cuda datasets distributions func linalg nn optim pytorch utils",
    "compiler distributed explainer testing",
    "__init__",  # `import tinygrad_lr as tl`, which gathers all of the above
    "tables vision",
    "cli __main__",
]
FLOOR = {room: floor for floor, rooms in enumerate(FLOORS) for room in rooms.split()}

PUBLIC = """
    autograd cuda datasets distributed distributions func linalg nn nn.functional nn.init nn.utils
    nn.utils.rnn optim optim.lr_scheduler tables testing utils.checkpoint utils.data vision.datasets
    vision.transforms vision.transforms.functional vision.utils
"""


def statements(tree, lazy):
    """Every import. Without `lazy`, not those that are a module's `__getattr__` or its types."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield node
        elif lazy or not (
            getattr(node, "name", None) == "__getattr__"
            or (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test))
        ):
            yield from statements(node, lazy)


def imported(path, source, lazy=True):
    """The dotted names that the file at `path`, within the package, imports."""
    package = ".".join(["tinygrad_lr", *path.parent.parts])
    for node in statements(ast.parse(source), lazy):
        prefix = ""
        if isinstance(node, ast.ImportFrom):
            prefix = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            prefix += "."
        yield from (prefix + alias.name for alias in node.names)


def room_of(path):
    return path.parts[0].removesuffix(".py")


def upward(path, source):
    """What a file imports from above its floor."""
    found = []
    for name in imported(path, source, lazy=path.name != "__init__.py"):
        top, room, *_ = f"{name}.".split(".")
        above = FLOOR.get(room, FLOOR["__init__"]) > FLOOR[room_of(path)]
        if top == "tinygrad_lr" and above:
            found.append(name)
    return found


def sources():
    return {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in FILES}


def test_imports_point_down():
    files = sources()
    assert {room_of(path) for path in files} == set(FLOOR)
    assert [(str(p), name) for p, text in files.items() for name in upward(p, text)] == []


@pytest.mark.parametrize(
    "source",
    [
        "from .. import nn",
        "from ..ops.shapes import cat",
        "from .. import tensor",
        "import tinygrad_lr",
        "def f():\n    import tinygrad_lr.cli",
        "if TYPE_CHECKING:\n    from ..nn import Module",
    ],
)
def test_an_upward_import_is_noticed(source):
    assert upward(Path("core/op.py"), source)


def test_lowering_and_fusion_know_no_target():
    files = [file for file in sources().items() if file[0].parts[:2] == ("compiler", "kernels")]
    names = {name for file in files for name in imported(*file)}
    assert "tinygrad_lr.compiler.kernels.target.Target" in names
    assert not {name for name in names if {"targets", "llvmlite", "cupy"} & set(name.split("."))}


def test_no_rooms_import_one_another_in_a_circle():
    """Not even on first use. The package's own `__init__` gathers them all, so it is left out."""
    needs = {room: set() for room in FLOOR}
    for path, text in sources().items():
        rooms = {
            f"{name}.".split(".")[1] for name in imported(path, text) if "tinygrad_lr." in name
        }
        needs[room_of(path)] |= rooms.intersection(FLOOR) - {room_of(path)}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("autograd") < order.index("func") < order.index("testing")


def test_the_tests_mirror_the_package_and_import_no_other_test():
    files = list(ROOT.glob("tests/**/test_*.py"))
    folders = {path.relative_to(ROOT / "tests").parts[0] for path in files}
    rooms = {name.removeprefix("test_").removesuffix(".py") for name in folders}
    assert rooms - set(FLOOR) == {"examples", "project"}
    names = {x for path in files for x in imported(Path(path.name), path.read_text("utf-8"))}
    assert not [name for name in names if "test_" in name]


def test_the_core_needs_only_numpy_and_the_backend():
    core = [(path, text) for path, text in sources().items() if room_of(path) == "core"]
    outside = {name.split(".")[0] for file in core for name in imported(*file)}
    assert outside - sys.stdlib_module_names == {"numpy", "tinygrad_lr"}


def test_no_module_imports_another_autodiff_library():
    outside = {name.split(".")[0] for file in sources().items() for name in imported(*file)}
    assert "numpy" in outside
    assert not outside & {"torch", "jax", "autograd", "mygrad", "micrograd", "tinygrad", "dezero"}


def test_importing_loads_numpy_alone():
    code = "import sys; old = set(sys.modules); import tinygrad_lr; print(*set(sys.modules) - old)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = {name.split(".")[0] for name in done.stdout.split()} - sys.stdlib_module_names
    # NumPy's compiled parts register a few modules that are not files.
    loaded = {name for name in loaded if not name.startswith("_") and "cython" not in name}
    assert loaded == {"numpy", "tinygrad_lr"}


def is_ours(thing):
    return callable(thing) and str(getattr(thing, "__module__", "")).startswith("tinygrad_lr")


def public_names():
    """Every function, op and class that users reach, and the methods and properties of those."""
    found = {name: getattr(tl, name) for name in tl._NAMES}
    found["Story"] = importlib.import_module("tinygrad_lr.explainer.story").Story
    for module in [tl, *(importlib.import_module(f"tinygrad_lr.{m}") for m in PUBLIC.split())]:
        for name, thing in vars(module).items():
            # A package exports what it imports, and a plain module only what it defines.
            exported = hasattr(module, "__path__") or inspect.getmodule(thing) is module
            if name[0] != "_" and exported and is_ours(thing):
                found[f"{module.__name__}.{name}"] = thing
    for name, kind in list(found.items()):
        for member in dir(kind) if inspect.isclass(kind) else ():
            thing = getattr(kind, member)
            thing = thing.fget if isinstance(thing, property) else thing
            if (member[0] != "_" or member == "__init__") and is_ours(thing):
                found[f"{name}.{member}"] = thing
    assert {"tinygrad_lr.Tensor.exp", "tinygrad_lr.nn.Linear.forward", "jit"} <= set(found)
    return found


def test_every_public_name_has_a_docstring():
    """A class speaks for its `__init__`, and a method may inherit its docstring."""
    names = {n: thing for n, thing in public_names().items() if not n.endswith("__init__")}
    assert [name for name, thing in names.items() if not inspect.getdoc(thing)] == []


def test_every_public_function_has_annotations():
    bare = []
    for name, thing in public_names().items():
        if not inspect.isclass(thing):
            signature = inspect.signature(thing)
            given = [p.annotation for n, p in signature.parameters.items() if n != "self"]
            if any(a is signature.empty for a in [*given, signature.return_annotation]):
                bare.append(name)
    assert bare == []
