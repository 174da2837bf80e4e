"""Lazy layers learn their size from the first input, or from a state dict."""

import copy
import pickle

import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr import nn


def network():
    return nn.Sequential(
        *(nn.LazyConv2d(4, 3, groups=2), nn.LazyBatchNorm2d(), nn.LazyConvTranspose2d(3, 2)),
        *(nn.Flatten(2), nn.LazyConv1d(2, 3), nn.LazyBatchNorm1d(affine=False), nn.LazyLinear(1)),
    )


@pytest.mark.parametrize("wrap", [lambda step: step, tl.jit])
def test_an_optimizer_made_first_trains_them(wrap):
    results = []
    for first in (True, False):
        tl.manual_seed(0)
        model, x = network().double(), tl.arange(200.0).double().reshape(4, 2, 5, 5).sin()
        if not first:
            model(x)
        optimizer = tl.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

        def step(x, model=model, optimizer=optimizer):
            optimizer.zero_grad()
            (loss := (model(x) - 1).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        step = wrap(step) if first else step
        results.append(tl.stack([step(x) for _ in range(4)]))
    close(*results, 1e-9)
    assert results[0][-1] < results[0][0] and results[0].dtype == tl.float64


def test_they_become_the_ordinary_layers():
    layer = nn.LazyLinear(3, bias=False).requires_grad_(False)
    assert repr(layer.weight) == "<UninitializedParameter>"
    layer(tl.ones(2, 400))
    assert type(layer) is nn.Linear and type(layer.weight) is nn.Parameter
    assert repr(layer) == repr(nn.Linear(400, 3, bias=False)) and not layer.weight.requires_grad
    assert 0.049 < layer.weight.abs().max() <= 0.05


def test_loading_and_copying_before_the_first_call():
    trained, x = network(), tl.randn(4, 2, 5, 5)
    trained(x)
    for fresh in (network(), copy.deepcopy(network()), pickle.loads(pickle.dumps(network()))):
        fresh.load_state_dict(trained.state_dict())
        assert repr(fresh) == repr(trained)
        close(fresh.eval()(x), trained.eval()(x))


def test_initialising_too_early_is_never_lost_in_silence():
    for use in (nn.init.xavier_uniform_, nn.init.zeros_, nn.init.orthogonal_):
        with pytest.raises(RuntimeError, match="call the model once"):
            use(nn.LazyLinear(3).weight)
    with pytest.warns(UserWarning, match="will be lost"):
        nn.LazyLinear(3).weight.data.normal_()


def test_a_first_call_whose_effects_are_undone_keeps_the_new_weights():
    explained, checkpointed, x = nn.LazyLinear(2), nn.LazyLinear(2), tl.ones(3)
    tl.explain(lambda: explained(x).sum())
    assert type(explained) is nn.LazyLinear and explained(x).all() and explained.in_features == 3
    tl.utils.checkpoint.checkpoint(checkpointed, x).sum().backward()
    assert checkpointed.weight.all() and checkpointed.weight.grad.tolist() == [[1] * 3] * 2
