"""Hooks on modules see what PyTorch's see, in the same order."""

import copy

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore:Full backward hook", "ignore:Using a non-full", "ignore:tl.*eagerly"
)


def model_of(library, inplace=False):
    layers = library.nn
    model = layers.Sequential(layers.Linear(3, 4), layers.ReLU(inplace), layers.Linear(4, 2))
    random = np.random.default_rng(0)
    state = {k: random.normal(size=tuple(x.shape)) for k, x in model.state_dict().items()}
    model.load_state_dict({k: library.tensor(x) for k, x in state.items()})
    return model, library.tensor(random.normal(size=(5, 3)).astype("f"))


def same(actual, expected):
    if isinstance(expected, (tuple, list)):
        for a, b in zip(actual, expected, strict=True):
            same(a, b)
    elif expected is None or isinstance(expected, str):
        assert actual == expected
    else:
        close(actual, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("tracked", [True, False])
@pytest.mark.parametrize("replacing", [True, False])
def test_every_kind_of_hook(torch, tracked, replacing):
    def run(library):
        (model, x), log = model_of(library), []

        def hook(kind):
            def note(module, *shown):
                log.append((kind, type(module).__name__, *shown))
                old = shown[-1] if kind == "forward" else shown[0]
                new = (
                    old * 2 if kind == "forward" else tuple(x if x is None else x / 2 for x in old)
                )
                return new if replacing else None

            return note

        for module in model.modules():
            for kind in ("forward_pre", "forward", "full_backward_pre", "full_backward"):
                getattr(module, f"register_{kind}_hook")(hook(kind))
        loss = model(x.requires_grad_(tracked)).square().sum()
        loss.backward()
        return [log, loss, x.grad, [p.grad for p in model.parameters()]]

    same(run(tl), run(torch))


def test_several_inputs_outputs_and_keywords(torch):
    def run(library):
        class Two(library.nn.Module):
            def forward(self, a, n, b, *, shift=0):
                return a * b + shift, "text", a * n

        module, log = Two(), []
        module.register_forward_pre_hook(lambda m, a, k: (a, {"shift": 5}), with_kwargs=True)
        module.register_forward_hook(lambda m, a, k, out: log.append(str(k)), with_kwargs=True)
        module.register_full_backward_hook(lambda m, *grads: log.append(grads))
        a, b = (library.tensor([x, 1.0], requires_grad=True) for x in (2.0, 3.0))
        first, _, second = module(a, 4, b)
        (first * second).sum().backward()
        return [log, a.grad, b.grad]

    same(run(tl), run(torch))


def test_guided_backpropagation_through_relu_in_place(torch):
    def run(library):
        model, x = model_of(library, inplace=True)
        model[1].register_backward_hook(lambda m, into, out: (into[0].clamp(min=0),))
        model(x.requires_grad_())[:, 0].sum().backward()
        return x.grad

    same(run(tl), run(torch))


def test_a_hooked_layer_still_writes_in_place():
    layer, h = nn.ReLU(True), T([-1.0, 2.0]) * 1
    layer.register_full_backward_hook(lambda *shown: None)
    layer(h)
    close(h, [0, 2])


def test_removing_copying_and_calling_forward():
    (model, x), calls = model_of(tl), []
    handle = model.register_forward_hook(lambda m, args, out: calls.append(m.forward(*args)))
    twin = copy.deepcopy(model)
    model(x)
    handle.remove()
    model(x)
    assert len(calls) == 1 and model.__call__ == model.forward
    twin(x)
    assert len(calls) == 2 and list(twin.state_dict()) == list(model.state_dict())


@pytest.mark.parametrize("compiled", ["jit", "compile"])
def test_compiled_code_follows_hooks(compiled):
    (model, x), seen = model_of(tl), []
    x.requires_grad_()

    def step(network=model):
        x.grad = None
        out = network(x)
        out.sum().backward()
        return out.detach(), x.grad

    network = tl.compile(model) if compiled == "compile" else None
    fast = (lambda: step(network)) if network else tl.jit(step)
    changes = [
        lambda: model[0].register_forward_hook(lambda m, args, out: out * 2),
        lambda: model.register_forward_pre_hook(lambda m, args: -args[0]),
        lambda: model[1].register_full_backward_hook(lambda m, into, out: (into[0] * 3,)),
        lambda: handles[0].remove(),
        lambda: model[2].register_full_backward_hook(lambda m, into, out: seen.append(out)),
        lambda: model[2].register_forward_hook(lambda m, args, out: seen.append(out)),
    ]
    handles = []
    fast(), fast()
    for change in changes:
        handles.append(change())
        for _ in range(2):
            same(fast(), step())
    assert len(seen) == 4 + 8
