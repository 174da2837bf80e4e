"""Module, its containers, state dicts and gradient clipping."""

import copy
import math
import pickle
from collections import OrderedDict

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn.utils import clip_grad_norm_


def mixed(library):
    """A model with every way of holding things that PyTorch has too."""
    layers = library.nn

    class Mixed(layers.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", library.ones(2).bool())
            self.register_buffer("scratch", library.ones(2), persistent=False)
            self.register_parameter("absent", None)
            steps = [layers.Linear(2, 2), layers.BatchNorm1d(2)]
            self.steps = steps  # repeats what the next line names
            self.body = layers.Sequential(*steps)
            self.scale = layers.Parameter(library.ones(2))
            self.named = layers.Sequential(OrderedDict(first=layers.Linear(2, 2)))
            self.parts = layers.ModuleDict({"heads": layers.ModuleList([layers.Linear(2, 2)] * 2)})
            self.parts.heads[0].weight = self.named.first.weight

    return Mixed()


def snapshot(model):
    return {name: host(value).copy() for name, value in model.state_dict().items()}


def test_names_and_order_are_pytorchs(torch):
    def names(model):
        visited = []
        model.apply(lambda module: visited.append(type(module).__name__))
        kinds = ("parameters", "buffers", "children", "modules")
        named = [[name for name, _ in getattr(model, f"named_{kind}")()] for kind in kinds]
        counts = [len(list(getattr(model, kind)())) for kind in kinds]
        own = [name for name, _ in model.named_parameters("top", recurse=False)]
        return named, counts, own, visited, list(model.state_dict())

    assert names(mixed(tl)) == names(mixed(torch))


class Loose(nn.Module):
    def __init__(self):
        self.row = [nn.Linear(2, 2), (nn.Dropout(), "note")]
        self.table = {"head": nn.Linear(2, 1), "shift": nn.Parameter(tl.zeros(1))}

    def forward(self, x):
        return self.table["head"](self.row[1][0](self.row[0](x))) + self.table["shift"]


def test_layers_in_plain_containers_are_found_trained_saved_and_switched():
    model, other = Loose().eval(), Loose().eval()
    before = snapshot(model)
    assert list(before) == [
        *("table.shift", "row.0.weight", "row.0.bias", "table.head.weight", "table.head.bias")
    ]
    assert not model.row[1][0].training
    model(tl.ones(3, 2)).sum().backward()
    tl.optim.SGD(model.parameters(), lr=0.1).step()
    assert all((snapshot(model)[name] != old).all() for name, old in before.items())
    other.load_state_dict(model.state_dict())
    close(other(tl.ones(1, 2)), model(tl.ones(1, 2)))


def test_a_link_back_to_the_parent_is_not_followed():
    model = nn.Sequential(nn.Linear(1, 1), nn.Dropout())
    model[0].owner = [model]
    model[0].owner.append(model[0].owner)
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    assert not any(module.training for module in model.eval().apply(repr).modules())


def test_train_calls_a_childs_own_train():
    class Frozen(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    assert not nn.Sequential(Frozen()).train()[0].training


@pytest.mark.parametrize("way", ["deepcopy", "pickle", "file"])
def test_tied_weights_stay_tied(way, tmp_path):
    def tied():
        model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
        model[1].weight = model[0].weight
        return model

    model = tied()
    if way == "file":
        tl.save(model.state_dict(), tmp_path / "model")
        (twin := tied()).load_state_dict(tl.load(tmp_path / "model"))
    else:
        twin = copy.deepcopy(model) if way == "deepcopy" else pickle.loads(pickle.dumps(model))
    assert twin[0].weight is twin[1].weight and len(list(twin.parameters())) == 2
    close(twin[1].weight, model[0].weight)
    nn.init.zeros_(twin[0].weight)
    assert (model[0].weight != 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("1.bias"), "missing keys.*1.bias"),
        (lambda state: state.update(extra=tl.ones(1)), "unexpected keys.*extra"),
        (lambda state: state.update({"1.bias": tl.ones(1)}), r"1.bias is \(1,\).*\(3,\)"),
        (lambda state: state.update({"1.bias": "text"}), "not a tensor"),
        (lambda state: state.update({"1.bias": np.array(list("abc"))}), "needs numbers"),
    ],
)
def test_a_failed_load_leaves_the_model_as_it_was(change, message):
    model, other = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)) for _ in range(2))
    before, state = snapshot(model), other.state_dict()
    change(state)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        model.load_state_dict(state)
    np.testing.assert_equal(snapshot(model), before)


def test_a_write_that_fails_half_way_is_undone():
    model = nn.Linear(2, 2)
    model.register_buffer("unwritable", tl.ones(1).expand(3))
    before = snapshot(model)
    with pytest.raises(RuntimeError, match="expanded"):
        model.load_state_dict({name: value * 0 for name, value in before.items()})
    np.testing.assert_equal(snapshot(model), before)


def test_loading_loosely_and_from_the_models_own_memory():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before, state = snapshot(model), model.state_dict()
    swapped = {"0.weight": state["1.weight"], "1.weight": state["0.weight"], "extra": 1}
    assert model.load_state_dict(swapped, strict=False) == (["0.bias", "1.bias"], ["extra"])
    close(model[0].weight, before["1.weight"])
    close(model[1].weight, before["0.weight"])


def test_to_keeps_parameters_and_converts_their_gradients():
    model = nn.BatchNorm1d(2)
    weight = model.weight
    model(tl.randn(3, 2)).sum().backward()
    assert model.double().weight is weight and weight.is_leaf and weight.requires_grad
    assert weight.dtype == weight.grad.dtype == model.running_var.dtype == tl.float64
    assert model.num_batches_tracked.dtype == tl.int64
    model(tl.randn(3, 2).double()).sum().backward()
    close(model.bias.grad, [6, 6])
    with pytest.raises(TypeError, match="floating"):
        model.to(tl.int64)


def test_zero_grad_and_freezing():
    model = nn.Linear(2, 1)
    model(tl.ones(2)).backward()
    model.zero_grad(set_to_none=False)
    close(model.bias.grad, [0])
    model.zero_grad()
    assert model.bias.grad is None and not model.requires_grad_(False)(tl.ones(2)).requires_grad


def test_containers():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    row = nn.Sequential(a, b).eval().append(c)
    assert (len(row), row[-1], list(row[1:].append(a))) == (3, c, [b, c, a])
    close(row[:2](tl.tensor([-1.0, 1.0])), [0, math.tanh(1)])
    items = nn.ModuleList(layer for layer in (a, b))
    items += [c]
    items[0] = c
    assert list(items) == [c, b, c] and isinstance(items[1:], nn.ModuleList)
    table = nn.ModuleDict({"a": a})
    table["b"] = b
    assert dict(table.items()) == {"a": a, "b": b} and table.b is b and "a" in table
    for mistake in (nn.ReLU, [a], None):
        with pytest.raises(TypeError, match="holds modules"):
            nn.Sequential(mistake)
    with pytest.raises(KeyError, match="taken"):
        table["train"] = a


def test_repr_is_a_tree():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Sequential(nn.Dropout(0.1), nn.ReLU()))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Linear(in_features=2, out_features=3, bias=False)",
        "  (1): Sequential(",
        "    (0): Dropout(p=0.1, inplace=False)",
        "    (1): ReLU(inplace=False)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("p", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping_matches_pytorch(torch, p, limit):
    results = []
    for library in (tl, torch):
        tensors = [library.zeros(shape, requires_grad=True) for shape in [(3, 2), (), (4,), (2,)]]
        for x, grad in zip(tensors, [[[1.0, -2], [3, 4], [0, 1]], -5.0, [0.0] * 4]):
            x.grad = library.tensor(grad)
        norm = library.nn.utils.clip_grad_norm_(iter(tensors), limit, p)
        results.append([norm, *(x.grad for x in tensors[:3])])
    for actual, expected in zip(*results):
        close(actual, expected)


def test_clipping_huge_gradients_and_bad_arguments():
    x = T([0.0, 0.0])
    x.grad = tl.tensor([3e25, 4e25])
    close(clip_grad_norm_(x, 1), 5e25)
    close(x.grad, [0.6, 0.8])
    parameters = nn.Linear(1, 1).parameters()
    assert clip_grad_norm_(parameters, 1) == 0
    with pytest.raises(ValueError, match="only once"):
        clip_grad_norm_(parameters, 1)
    with pytest.raises(ValueError, match="max_norm >= 0"):
        clip_grad_norm_(x, -1)
