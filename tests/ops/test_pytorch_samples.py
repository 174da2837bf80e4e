"""PyTorch's own samples for every function that we share with it: each agrees, or raises clearly.

Values and dtypes are compared in floats, integers and booleans, and gradients in float64.
"""

import collections
import functools
import warnings

import numpy as np
import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr.backend.trees import leaves, tree_map
from tinygrad_lr.nn import functional as F

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_utils import set_rng_seed

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.cpu_only("check_op compares the devices, with far fewer kernels to compile"),
]

DTYPES = ["float64", "float32", "int64", "uint8", "bool"]
CLEAR = (TypeError, ValueError, IndexError, RuntimeError, OverflowError)
# Random streams are our own, and `empty` holds anything: these give shapes and dtypes alone.
ARBITRARY = ("empty", "rand", "normal", "uniform", "bernoulli", "multinomial", "dropout")


def ours(info):
    """Our function of the same name, our method, or None."""
    try:
        return functools.reduce(getattr, info.name.split("."), tl)
    except AttributeError:
        return getattr(tl.Tensor, info.name, None)


def _without_indices(pool):
    return lambda x, size, indices: pool(x, size, indices) if indices else pool(x, size)


# Where PyTorch's tests arrange the arguments otherwise than its function takes them.
ADAPTED = {
    "where": lambda x, condition, y: tl.where(condition, x, y),
    "einsum": lambda tensors, equation: tl.einsum(equation, tensors),
    "nn.functional.embedding": lambda weight, index, **options: F.embedding(
        index, weight, **options
    ),
    "nn.functional.adaptive_max_pool1d": _without_indices(F.adaptive_max_pool1d),
    "nn.functional.adaptive_max_pool2d": _without_indices(F.adaptive_max_pool2d),
    "linalg.pinv.singular": lambda a, b: tl.linalg.pinv(a @ b.mT),
    "linalg.lstsq.grad_oriented": lambda a, b: tl.linalg.lstsq(a, b)[:2],
}
# Options that we lack, at the value that changes nothing. They are left out of our call.
NEUTRAL = [
    ("return_indices", False), ("max_norm", None), ("scale_grad_by_freq", False), ("atol", None),
    ("driver", "gelsy"), ("sparse", False), ("hermitian", False), ("recompute_scale_factor", None),
    ("memory_format", torch.preserve_format),
]  # fmt: skip
# Every sample of these uses something that we lack, so we refuse them all.
LACKING = ["bfloat16", "norm.nuc", "linalg.matrix_rank.hermitian", "linalg.pinv.hermitian"]
LACKING += ["nn.functional.interpolate.area", "nn.functional.interpolate.inter-area"]


def function_of(info):
    found = ADAPTED.get(info.full_name) or ours(info)
    if isinstance(found, np.dtype):  # `tl.float` is a dtype, and `x.float()` is meant
        found = getattr(tl.Tensor, info.name)
    function = found.fget if isinstance(found, property) else found

    def call(*args, **options):
        given = {k: v for k, v in options.items() if tl.is_tensor(v) or (k, v) not in NEUTRAL}
        return function(*args, **given)

    return call


SHARED = [
    x
    for x in op_db
    if ours(x) is not None
    and x.supports_dtype(torch.int64, "cpu") | x.supports_dtype(torch.float32, "cpu")
]


def converted(x):
    if isinstance(x, torch.Tensor):
        return tl.tensor(x.detach().numpy(), requires_grad=x.requires_grad)
    if isinstance(x, torch.dtype):
        return np.dtype(str(x).removeprefix("torch."))
    if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
        return tl.get_default_device()
    return x


def plain(tree):
    """PyTorch's sizes and named results as ordinary tuples."""
    if isinstance(tree, (tuple, list)):
        return (list if isinstance(tree, list) else tuple)(map(plain, tree))
    return {k: plain(v) for k, v in tree.items()} if isinstance(tree, dict) else tree


def as_leaf(x):
    return x.detach().requires_grad_(x.requires_grad) if isinstance(x, torch.Tensor) else x


def definite(info, call, result):
    """A result without what is arbitrary: the signs of vectors, and the order of equal elements."""
    outputs, (input, *args), options = leaves(plain(result)), *call
    if info.name == "linalg.svd":
        u, s, vh = outputs
        return [abs(u[..., : s.shape[-1]]), s, abs(vh[..., : s.shape[-1], :])]
    if info.name == "linalg.eigh":
        return [outputs[0], abs(outputs[1])]
    if info.name in ("sort", "argsort", "topk") and input.ndim and not options.get("stable"):
        dim = options.get("dim", [*args[info.name == "topk" :], -1][0])
        return [*outputs[:-1], input.gather(dim, outputs[-1])]
    return outputs


def gradients(library, outputs, inputs):
    draw = np.random.default_rng(0)
    outputs = [y for y in outputs if library.is_tensor(y) and y.is_floating_point()]
    weights = [library.tensor(draw.normal(size=tuple(y.shape))).to(y) for y in outputs]
    pairs = [(y, weight) for y, weight in zip(outputs, weights) if y.requires_grad]
    if not pairs:
        return [library.zeros_like(x) for x in inputs]
    outputs, weights = zip(*pairs)
    return library.autograd.grad(outputs, inputs, weights, materialize_grads=True)


def same(mine, theirs, values=True):
    assert len(mine) == len(theirs)
    for a, b in zip(mine, theirs):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        b = b.to_dense().numpy(force=True)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = {"float64": 1e-8, "float32": 2e-4, "float16": 2e-3}.get(b.dtype.name, 0)
        if values:
            close(a, b, rtol=tolerance, atol=tolerance)


def tracked(library, call):
    return [x for x in leaves(call) if library.is_tensor(x) and x.requires_grad]


def compare(info, sample):
    """Raises AssertionError if we differ in silence, and else says what happened."""
    call = tree_map(as_leaf, plain(((sample.input, *sample.args), sample.kwargs)))
    try:
        mine = tree_map(converted, call)
        expected = definite(info, call, info(*call[0], **call[1]))
    except (TypeError, RuntimeError):  # a dtype or a layout that NumPy lacks, or PyTorch refuses
        return "no reference"
    try:
        actual = definite(info, mine, function_of(info)(*mine[0], **mine[1]))
    except CLEAR:
        return "refused"
    arbitrary = any(word in info.name for word in ARBITRARY) or call[1].get("dropout_p")
    same(actual, expected, values=not arbitrary or "normalize" in info.name)
    if tracked(torch, call) and not arbitrary:
        wanted = gradients(torch, expected, tracked(torch, call))
        try:
            found = gradients(tl, actual, tracked(tl, mine))
        except NotImplementedError:
            return "refused"
        same(found, wanted)
    return "agreed"


@pytest.mark.parametrize("info", SHARED, ids=lambda info: info.full_name)
def test_agrees_or_raises(info):
    torch.set_num_threads(1)
    outcomes, differences = collections.Counter(), []
    for dtype in (getattr(torch, name) for name in DTYPES):
        if not info.supports_dtype(dtype, "cpu"):
            continue
        differentiable = dtype == torch.float64 and info.supports_autograd
        # `info.sample_inputs` reseeds and tracks each sample, which takes most of the time.
        set_rng_seed(0)
        for sample in info.sample_inputs_func(info, "cpu", dtype, differentiable):
            try:
                outcomes[compare(info, sample)] += 1
            except AssertionError as error:
                differences.append(f"{sample.summary()}\n{error}")
    assert not differences, f"{len(differences)} samples differ. The first: {differences[0]}"
    assert bool(outcomes["agreed"]) != (info.full_name in LACKING), outcomes
