import copy
import pickle

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr.optim import SGD, Adam, RMSprop, lr_scheduler

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"betas": (0.0, 0.0), "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
each_optimizer = pytest.mark.parametrize("name, options", SETTINGS)
SHAPES = [(3, 4), (4,), ()]


def start(library, name, options, dtype="float32"):
    rng = np.random.default_rng(0)
    params = [library.tensor(np.asarray(rng.normal(size=s), dtype)) for s in SHAPES]
    params = [p.requires_grad_() for p in params]
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.05}]
    return params, getattr(library.optim, name)(groups, **options)


def train(params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        used = params[1:] if step % 3 == 1 else params  # so that the step counts differ
        sum((p * (step + 1)).sin().sum() for p in used).backward()
        optimizer.step()


@each_optimizer
@pytest.mark.parametrize("dtype, rtol", [("float32", 2e-5), ("float64", 1e-11)])
def test_steps_and_state_match_pytorch(torch, name, options, dtype, rtol):
    (ours, mine), (theirs, oracle) = [start(lib, name, options, dtype) for lib in (tl, torch)]
    rng = np.random.default_rng(1)
    for step in range(20):
        for i, (a, b) in enumerate(zip(ours, theirs)):
            grad = np.asarray(rng.normal(size=a.shape), dtype)
            a.grad, b.grad = (
                (None, None) if step % 4 == i else (tl.tensor(grad), torch.tensor(grad))
            )
        before = [None if p.grad is None else host(p.grad).copy() for p in ours]
        mine.step(), oracle.step()
        for a, b, grad in zip(ours, theirs, before):
            close(a, b, rtol, rtol / 100)
            assert a.dtype == dtype and (grad is None or (host(a.grad) == grad).all())
    got, expected = mine.state_dict(), oracle.state_dict()
    assert got["state"].keys() == expected["state"].keys()
    for i, state in expected["state"].items():
        assert got["state"][i].keys() == state.keys()
        for key, value in state.items():
            close(got["state"][i][key], value, rtol, rtol / 10)
            assert key == "step" or got["state"][i][key].dtype == dtype
    for group, other in zip(got["param_groups"], expected["param_groups"], strict=True):
        assert group.items() <= other.items()


@each_optimizer
def test_two_steps_a_copy_and_two_more_equal_four(name, options):
    params, optimizer = start(tl, name, options)
    train(params, optimizer, range(2))
    resumed, fresh = start(tl, name, {**options, "lr": 7.0})
    for new, old in zip(resumed, params):
        new.data.copy_(old.data)
    fresh.load_state_dict(optimizer.state_dict())
    copies = [copy.deepcopy((params, optimizer)), pickle.loads(pickle.dumps((params, optimizer)))]
    train(params, optimizer, range(2, 4))
    for others, other in [(resumed, fresh), *copies]:
        train(others, other, range(2, 4))
        for a, b in zip(others, params):
            close(a, b, 0, 0)


@each_optimizer
def test_state_follows_the_model_to_float64(name, options):
    model = tl.nn.Linear(3, 2)
    optimizer = getattr(tl.optim, name)(model.parameters(), **options)
    for dtype in (tl.float32, tl.float64, tl.float32):
        model.to(dtype)
        before = host(model.weight).copy()
        model(tl.ones(1, 3, dtype=dtype)).sum().backward()
        optimizer.step()
        assert model.weight.dtype == dtype and (host(model.weight) != before).all()
        assert all(
            v.dtype == dtype for k, v in optimizer.state[model.weight].items() if k != "step"
        )


@pytest.mark.parametrize("set_to_none", [True, False])
def test_frozen_and_unused_parameters_do_not_move(set_to_none):
    trained, frozen, unused = T([1.0]), T([1.0]), T([1.0])
    optimizer = SGD([trained, frozen, unused], lr=0.25, momentum=0.5)
    for _ in range(2):
        optimizer.zero_grad(set_to_none)
        (trained + frozen).backward()
        optimizer.step()
        frozen.requires_grad_(False)
    assert [p.item() for p in (trained, frozen, unused)] == [0.375, 0.75, 1]


def test_a_parameter_listed_twice_takes_one_step():
    w = T([1.0])
    w.backward()
    SGD([w, w], lr=0.25).step()
    assert w.item() == 0.75


def test_a_closure_records_even_under_no_grad():
    w = T(3.0)

    def closure():
        loss = w * w
        loss.backward()
        return loss

    with tl.no_grad():
        assert SGD([w], lr=0.5).step(closure).item() == 9
    assert w.item() == 0


@pytest.mark.parametrize("saved", ["parameter", "state"])
def test_a_step_before_backward_is_noticed(saved):
    w, x = T([2.0]), T([1.0])
    optimizer = Adam([w])
    w.backward()
    optimizer.step()
    loss = x * (w if saved == "parameter" else optimizer.state[w]["exp_avg"])
    optimizer.step()
    with pytest.raises(RuntimeError, match=r"optimizer.step\(\)"):
        loss.backward()


def test_overflow_is_a_value_and_not_a_warning():
    w = T([1.0])
    w.grad = tl.tensor([1e30])
    Adam([w]).step()
    assert w.item() == 1


def test_centered_rmsprop_survives_a_steady_gradient():
    w = tl.zeros(100, requires_grad=True)
    w.grad = tl.rand(100)
    optimizer = RMSprop([w], alpha=0.7, centered=True)
    for _ in range(100):
        optimizer.step()
    assert w.isfinite().all()


def test_an_optimizer_of_ones_own():
    class Drift(tl.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @tl.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    state["total"] = state.get("total", 0) + p.grad.sum()
                    p.sub_(state["total"], alpha=group["lr"])

    w = T([1.0, 1.0])
    optimizer = Drift([w], lr=0.25)
    w.sum().backward()
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    w.data = w.data.double()
    assert optimizer.state[w]["total"].dtype == tl.float64
    optimizer.step()
    assert w.tolist() == [-0.5, -0.5]
    with pytest.raises(NotImplementedError, match="needs a step"):
        tl.optim.Optimizer([w], {}).step()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda w: SGD(w), "list of parameters"),
        (lambda w: SGD({w}), "not a set"),
        (lambda w: SGD(iter([])), "no parameters"),
        (lambda w: SGD([w * 2]), "leaf"),
        (lambda w: SGD([("w", w)]), "expected tensors"),
        (lambda w: SGD([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda w: SGD([w], lr=-1), "lr must be"),
        (lambda w: SGD([w], lr=float("nan")), "lr must be"),
        (lambda w: SGD([w], nesterov=True), "momentum"),
        (lambda w: Adam([w], betas=(0.9, 1)), "betas"),
        (lambda w: tl.optim.AdamW([w], differentiable=True), "differentiable"),
        (lambda w: lr_scheduler.StepLR(SGD([w]), 0), "step_size"),
        (lambda w: lr_scheduler.CosineAnnealingLR(SGD([w]), 0), "T_max"),
        (lambda w: lr_scheduler.LambdaLR(SGD([w]), [abs, abs]), "2 functions"),
        (lambda w: lr_scheduler.StepLR(SGD([w]), 1, last_epoch=3), "load the optimizer"),
        (lambda w: lr_scheduler.StepLR(SGD([w]), 1).load_state_dict({}), "lacks"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        make(T([1.0]))


def test_a_state_dict_that_does_not_fit_changes_nothing():
    def stepped(kind, *sizes, lr=0.5):
        params = [tl.ones(size, requires_grad=True) for size in sizes]
        optimizer = kind(params, lr=lr)
        train(params, optimizer, [0])
        return optimizer

    optimizer = stepped(Adam, 2, 3, lr=0.1)
    before = repr(optimizer.state_dict())
    for other, message in [
        (stepped(Adam, 2).state_dict(), r"groups of \[1\]"),
        (stepped(Adam, 2, 1).state_dict(), r"shape \(1,\)"),
        (stepped(SGD, 2, 3).state_dict(), "betas"),
        ({"weight": tl.ones(1)}, "optimizer's state dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(other)
        assert repr(optimizer.state_dict()) == before


SCHEDULES = [
    [("StepLR", 3, 0.5)],
    [("ExponentialLR", 0.9)],
    [("CosineAnnealingLR", 5, 1e-4)],
    [("CosineAnnealingLR", 1)],
    [("LambdaLR", lambda t: 1 / (t + 2))],
    [("LambdaLR", [lambda t: t / 10, lambda t: 0.5**t])],
    [("CosineAnnealingLR", 7), ("StepLR", 4)],
]


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("schedules", SCHEDULES)
@pytest.mark.parametrize("resume", ["never", "state_dict", "last_epoch"])
def test_schedules_match_pytorch(torch, schedules, resume):
    def rates(library):
        def make(optimizer, **options):
            room = library.optim.lr_scheduler
            return [getattr(room, name)(optimizer, *args, **options) for name, *args in schedules]

        optimizer, seen = start(library, "SGD", {})[1], []
        schedulers = make(optimizer)
        for epoch in range(24):
            seen.append([g["lr"] for g in optimizer.param_groups] + schedulers[0].get_last_lr())
            if epoch == 8 and resume == "last_epoch":
                schedulers = make(optimizer, last_epoch=epoch)
            if epoch == 8 and resume == "state_dict":
                saved = [each.state_dict() for each in (optimizer, *schedulers)]
                optimizer = start(library, "SGD", {})[1]
                schedulers = make(optimizer)
                for each, state in zip((optimizer, *schedulers), saved):
                    each.load_state_dict(state)
            for scheduler in schedulers:
                scheduler.step()
        return seen

    close(rates(tl), rates(torch), 1e-10, 1e-18)
