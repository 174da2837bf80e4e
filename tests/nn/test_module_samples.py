"""Every module that we share with PyTorch, on the samples from PyTorch's own test suite."""

import re

import numpy as np
import pytest
from common import close, host

import tinygrad_lr as tl
from tinygrad_lr import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

# What a refusal must name. Any other error, or any other result, is a failure.
REFUSALS = {
    "BatchNorm": "'bias'|more than 1 value per channel",
    "GroupNorm": "'bias'",
    "InstanceNorm2d": "'bias'|track_running_stats",
    "AvgPool2d": "divisor_override",
    "MaxPool": "return_indices",
    "LSTM": "proj_size",
}
TOLERANCES = {"float64": 1e-9, "float32": 3e-4}


@pytest.fixture(scope="module")
def records(torch):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_modules import module_db

    return {x.module_cls.__name__: x for x in module_db if x.module_cls.__name__ in vars(torch.nn)}


# PyTorch has no samples of these, so test_layers.py and their own files compare them.
UNSAMPLED = """
    CosineSimilarity DataParallel Dropout Dropout2d Flatten Identity LazyBatchNorm1d LazyBatchNorm2d
    LazyLinear Module ModuleDict ModuleList Parameter ParameterDict ParameterList PixelShuffle
    Sequential TransformerDecoder Unflatten UninitializedParameter Upsample
"""
NAMES = [name for name in vars(nn) if name[0].isupper() and name not in UNSAMPLED.split()]


def test_the_names_are_all_that_we_share(records):
    assert set(NAMES) == records.keys() & vars(nn).keys()


def ours(torch, x, made):
    """`x` with our tensors and functions in the place of PyTorch's."""
    if isinstance(x, torch.Tensor):
        return made.setdefault(id(x), tl.tensor(host(x), requires_grad=x.requires_grad))
    if isinstance(x, torch.nn.utils.rnn.PackedSequence):
        return nn.utils.rnn.PackedSequence(*ours(torch, tuple(x), made))
    if isinstance(x, torch.dtype):
        return getattr(tl, str(x).removeprefix("torch."))
    if isinstance(x, torch.nn.Module):
        return our_part(x)
    if isinstance(x, dict):
        return {key: ours(torch, value, made) for key, value in x.items()}
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(ours(torch, item, made) for item in x)
    return getattr(nn.functional, x.__name__) if callable(x) else x


def our_part(layer):
    """The layer that a sample of TransformerEncoder is made from."""
    attention = layer.self_attn
    return nn.TransformerEncoderLayer(
        *(attention.embed_dim, attention.num_heads, layer.linear1.out_features, layer.dropout.p),
        *(getattr(nn.functional, layer.activation.__name__), layer.norm1.eps),
        *(attention.batch_first, layer.norm_first, layer.linear1.bias is not None),
    )


def tensors(x):
    if isinstance(x, (list, tuple, dict)):
        return [t for item in (x.values() if isinstance(x, dict) else x) for t in tensors(item)]
    return [x] if hasattr(x, "requires_grad") else []


def outcome(library, module, args, kwargs):
    """The results, the state afterwards, and every gradient for random incoming ones."""
    results, random = tensors(module(*args, **kwargs)), np.random.default_rng(0)
    seeds = [library.tensor(random.normal(size=tuple(x.shape))) for x in results]
    if terms := [(x * seed).sum() for x, seed in zip(results, seeds) if x.requires_grad]:
        sum(terms).backward()
    leaves = [x for x in [*tensors([args, kwargs]), *module.parameters()] if x.requires_grad]
    grads = [library.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [*results, *module.state_dict().values(), *grads]


def compare(torch, name, sample, dtype, training):
    made, given = sample.constructor_input, (sample.forward_input.args, sample.forward_input.kwargs)
    theirs = getattr(torch.nn, name)(*made.args, **made.kwargs).to(getattr(torch, dtype))
    args, kwargs = ours(torch, (made.args, made.kwargs), {})
    module = getattr(nn, name)(*args, **kwargs).to(dtype=dtype)
    assert list(module.state_dict()) == list(theirs.state_dict())
    for part in (*module.modules(), *theirs.modules()):
        for rate in {"p", "dropout"} & {k for k, x in vars(part).items() if type(x) is float}:
            setattr(part, rate, 0.0)  # the two libraries draw different numbers
    leaves = {id(x): x.detach().requires_grad_(x.requires_grad) for x in tensors(given)}
    arguments = torch.utils._pytree.tree_map(lambda x: leaves.get(id(x), x), given)
    if "Lazy" in name:
        theirs(*arguments[0])
    with torch.no_grad():
        for parameter in theirs.parameters():  # or a weight of 1 and a bias of 0 would hide faults
            parameter += torch.randn_like(parameter) / 10
    module.load_state_dict(theirs.state_dict())
    actual = outcome(tl, module.train(training), *ours(torch, arguments, {}))
    expected = outcome(torch, theirs.train(training), *arguments)
    for a, b in zip(map(host, actual), map(host, expected), strict=True):
        assert a.dtype == b.dtype
        size = np.abs(b[np.isfinite(b)]).max(initial=1)
        close(a, b, TOLERANCES[dtype], TOLERANCES[dtype] * size / 10)


@pytest.mark.parametrize("name", NAMES)
def test_samples_agree_or_are_refused(torch, records, name):
    record, agreed = records[name], 0
    refusal = next((text for kind, text in REFUSALS.items() if kind in name), None)
    torch.manual_seed(0)
    for dtype, training in (("float64", True), ("float32", False)):
        options = {"dtype": getattr(torch, dtype), "requires_grad": True, "training": training}
        samples = record.module_inputs_func(record, device="cpu", **options)
        for sample in samples[:: 7 if dtype == "float32" and len(samples) > 30 else 1]:
            try:
                compare(torch, name, sample, dtype, training)
                agreed += 1
            except (TypeError, ValueError, NotImplementedError) as error:
                if not (refusal and re.search(refusal, str(error))):
                    raise
    assert agreed
