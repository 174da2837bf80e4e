import copy
import gc
import io

import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr import nn


def network():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    return model


def trainer(model):
    optimizer = tl.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        model[0](tl.ones(2)).sum().backward()
        optimizer.step()

    return optimizer, step


def replayed(model):
    step = tl.jit(trainer(model)[1], backend="numpy")
    step(), step()
    return step


@pytest.mark.parametrize(
    "change",
    [
        lambda model: trainer(model)[1],
        replayed,
        lambda model: lambda: model[0].bias.data.sub_(1),
        lambda model: lambda: model(tl.randn(3, 2)),
        lambda model: lambda: model.load_state_dict(network().state_dict()),
        lambda model: lambda: model.state_dict()["0.bias"].zero_(),
    ],
)
@pytest.mark.parametrize("keep", [dict, lambda s: {k: v.detach() for k, v in s.items()}])
def test_a_state_dict_that_followed_the_model_is_refused(change, keep):
    train = change(model := network())
    best, snapshot = keep(model.state_dict()), copy.deepcopy(model.state_dict())
    train()
    saving = lambda state: tl.save({"model": state}, io.BytesIO())  # noqa: E731
    for use in (model.load_state_dict, network().load_state_dict, saving):
        with pytest.raises(RuntimeError, match="has changed since.*copy.deepcopy"):
            use(best)
        use(model.state_dict()), use(snapshot)


def test_so_is_an_optimizers():
    optimizer, step = trainer(network())
    step()
    best = optimizer.state_dict()
    optimizer.load_state_dict(best)
    best = optimizer.state_dict()
    step()
    for use in (optimizer.load_state_dict, lambda state: tl.save(state, io.BytesIO())):
        with pytest.raises(RuntimeError, match=r"optimizer.step\(\).*copy.deepcopy"):
            use(best)


@pytest.mark.parametrize(
    "edit",
    [
        "state[name] = state[name] * 0",
        "state[name] *= 0",
        "state[name].data.zero_()",
        "state[name][:] = 0",
        "state[name][[0, 1]] = 0",
        "for row in state[name]: row.zero_()",
        "nn.init.zeros_(state[name])",
    ],
)
@pytest.mark.parametrize("name", ["0.bias", "0.weight", "2.weight"])
def test_a_fresh_one_can_be_edited_and_loaded(edit, name):
    trainer(model := network())[1]()
    state = model.state_dict()
    exec(edit, {"state": state, "name": name, "nn": nn})
    model.load_state_dict(state)
    assert not model.state_dict()[name].any()


def test_loading_it_does_not_make_it_stale():
    state = (model := network()).state_dict()
    for value in (1.0, 2.0):
        state["0.bias"] = tl.full((2,), value)
        model.load_state_dict(state)
        close(model[0].bias, [value] * 2)


def test_nothing_is_kept_of_a_dropped_one():
    gc.collect()
    before = len(nn.staleness.loans)
    network().state_dict()
    assert len(nn.staleness.loans) == before
