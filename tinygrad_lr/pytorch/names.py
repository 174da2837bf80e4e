"""What happens when a program asks one of our modules for a name that it does not have."""

import functools
import importlib
import re
from types import ModuleType
from typing import Any, NoReturn

from ..core.tensor import Tensor

PACKAGE = "tinygrad_lr"

# PyTorch has a module for each family of a room's names, such as `nn.modules.linear`.
FAMILIES = {
    r"random|functional|serialization|autograd\.grad_mode": "",
    r"autograd\.(variable|anomaly_mode)": ".autograd",
    r"distributions\.(bernoulli|binomial|categorical|distribution|kl|multinomial|poisson|uniform"
    r"|(multivariate_)?normal)": ".distributions",
    r"nn\.modules(\.(activation|batchnorm|container|conv|distance|dropout|flatten|linear|loss|rnn"
    r"|instancenorm|module|normalization|padding|pixelshuffle|pooling|sparse|transformer"
    r"|upsampling))?": ".nn",
    r"nn\.utils\.(clip_grad|convert_parameters)": ".nn.utils",
    r"optim\.(adadelta|adagrad|adam|adamw|rmsprop)": ".optim",
    r"utils\.data\.(distributed|_utils(\.collate)?)": ".utils.data",
    r"vision\.io\.image": ".vision.io",
    r"vision\.datasets\.(cifar|folder|mnist|vision)": ".vision.datasets",
}

# By the name, or by the start of its path.
SUBSTITUTES = {
    "init_process_group DistributedDataParallel nn.parallel multiprocessing share_memory "
    "share_memory_": ("tl.distributed, with a process for each device"),
    "DistributedSampler": "tl.distributed.shard(dataset)",
    "autograd.functional": "tl.func, which has jacrev, hessian, jvp and vjp",
    "fft cfloat cdouble complex complex64 complex128": "NumPy or SciPy, inside a tl.op if you need "
    "the gradient",
    "fx export": "tl.jit(function).source, which is the traced program",
    "hub utils.model_zoo vision.models": "a model built from nn's layers, with weights from a "
    ".safetensors file by tl.load",
    "onnx": "tl.save(model.state_dict(), path), which writes safetensors",
    "profiler": "Python's cProfile",
    "sparse": "the dense op, since sparse_coo_tensor makes a dense tensor",
    "script ScriptModule": "tl.jit(function) or tl.compile(model)",
    "bfloat16": "float32",
    "vision.ops": "indexing and nn.functional's pooling",
}

# Programs import these for a case that seldom arises, so it is the use that raises.
ABSENT = {
    "distributed": ("init_process_group", "destroy_process_group"),
    "nn.parallel": ("DistributedDataParallel",),
}

METHODS = ("cfloat", "cdouble", "share_memory_")  # those of the above that are Tensor's

# By path, to find a name that is only in another place.
_answered: dict[str, Any] = {f"{PACKAGE}.Tensor": Tensor}


def lacking(owner: str, name: str) -> str:
    """The message for a name that the module or class at the path `owner` does not have."""
    path = f"{owner}.{name}".removeprefix(f"{PACKAGE}.")
    found = [
        advice
        for keys, advice in SUBSTITUTES.items()
        if any(key == name or f"{path}.".startswith(f"{key}.") for key in keys.split())
    ]
    found += [f"{at}.{name}" for at, room in _answered.items() if at != owner and name in dir(room)]
    if name.endswith("_") and name[:-1] in dir(_answered.get(owner)):
        found.append(f"{name[:-1]}, and copy_ its result")
    advice = f". In its place, use {found[0]}" if found else ""
    return f"{owner} has no {name!r}: {PACKAGE} offers a subset of PyTorch{advice}"


@functools.cache
def family(path: str) -> ModuleType | None:
    """The module that PyTorch has at this path, as a window on the room that holds its names."""
    for pattern, room in FAMILIES.items():
        if re.fullmatch(pattern, path.removeprefix(f"{PACKAGE}.")):
            names = vars(importlib.import_module(PACKAGE + room))
            module = ModuleType(path)
            for name, thing in names.items():
                if name[0] != "_" and not isinstance(thing, ModuleType):
                    setattr(module, name, thing)
            answer_for(module)
            return module
    return None


def answer_for(*modules: ModuleType) -> None:
    """Have each module give PyTorch's families of its names, and explain any name that it lacks."""
    for module in modules:
        if module.__name__ not in _answered:
            _answered[module.__name__] = module
            lazy = vars(module).get("__getattr__")
            vars(module)["__getattr__"] = functools.partial(_look_up, module.__name__, lazy)


def _look_up(owner: str, lazy: Any, name: str) -> Any:
    try:
        if lazy:
            return lazy(name)
    except AttributeError as error:
        if error.name not in (None, name):  # a fault in loading the name, and not its absence
            raise
    if module := family(f"{owner}.{name}"):
        return module
    if name in ABSENT.get(owner.removeprefix(f"{PACKAGE}."), ()):
        return Absent(owner, name)
    raise AttributeError(lacking(owner, name))


class Absent:
    """A function or a dtype that a program may name, but not use."""

    def __init__(self, owner: str, name: str) -> None:
        self.owner, self.name = owner, name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise, and name a substitute."""
        raise NotImplementedError(lacking(self.owner, self.name))

    dtype = property(__call__)  # which NumPy asks of whatever it is given as a dtype


class Lacking:
    """A method that we lack. A `__getattr__` on Tensor would slow every other attribute."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        raise AttributeError(lacking(f"{PACKAGE}.Tensor", self.name))
