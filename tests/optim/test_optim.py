import copy
import pickle

import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr.optim import SGD, Adam, RMSprop

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("Adam", {}),
    ("AdamW", {"amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {}),
]
each_optimizer = pytest.mark.parametrize("name, options", SETTINGS)
SHAPES = [(3, 4), (4,), ()]


def start(name, options):
    tl.manual_seed(0)
    params = [tl.randn(shape, requires_grad=True) for shape in SHAPES]
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.05}]
    return params, getattr(tl.optim, name)(groups, **options)


def train(params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        used = params[1:] if step % 3 == 1 else params  # so that the step counts differ
        sum((p * (step + 1)).sin().sum() for p in used).backward()
        optimizer.step()


@each_optimizer
def test_two_steps_a_copy_and_two_more_equal_four(name, options):
    params, optimizer = start(name, options)
    train(params, optimizer, range(2))
    resumed, fresh = start(name, {**options, "lr": 7.0})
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
def test_jitted_steps_equal_eager_ones(name, options):
    (params, optimizer), (others, other) = start(name, options), start(name, options)
    step = tl.jit(lambda: train(others, other, [2]), backend="numpy")
    for _ in range(5):
        train(params, optimizer, [2]), step()
    assert step.traces <= 2 and step.eager_reason is None
    for a, b in zip(others, params):
        close(a, b)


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
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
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


@each_optimizer
def test_float16_weights_take_the_steps_of_float32_ones(name, options):
    runs = []
    for dtype in (tl.float16, tl.float32):
        w = T([1.0, 1.0, 1.0, 1.0], dtype=dtype)
        optimizer = getattr(tl.optim, name)([w], **options)
        for _ in range(3):
            w.grad = tl.tensor([0, 0.001, 1, 300], dtype=tl.float16).to(dtype)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        assert w.dtype == dtype
        runs.append(w)
    close(*runs, 2e-3, 2e-3)


@each_optimizer
def test_float16_with_clipping_under_the_jit(name, options):
    def train(wrap):
        w, slopes = T([1.0] * 4, dtype=tl.float16), tl.tensor([0, 0.001, 6e4, -6e4]).to(tl.float16)
        optimizer = getattr(tl.optim, name)([w], **options)

        @wrap
        def step():
            optimizer.zero_grad()
            w.backward(slopes)
            norm = tl.nn.utils.clip_grad_norm_([w], 2)
            tl.nn.utils.clip_grad_value_([w], 1.25)
            optimizer.step()
            return norm

        close([step().item() for _ in range(4)], [6e4 * 2**0.5] * 4)
        close(w.grad, [0, 0, 1.25, -1.25])
        return w

    close(train(lambda f: tl.jit(f, backend="numpy")), train(lambda f: f), 1e-3)


@pytest.mark.parametrize("name, options", [("Adam", {"amsgrad": True}), ("Adagrad", {})])
@pytest.mark.parametrize("shape", [(100_001,), (333, 301), (2, 60_000)])
def test_a_large_parameter_moves_as_its_parts_would(name, options, shape):
    whole = tl.randn(shape[::-1]).t().requires_grad_()  # so that it is not contiguous
    parts = [x.clone().requires_grad_() for x in whole.detach().reshape(-1).split(20_000)]
    for params in ([whole], parts):
        train(params, getattr(tl.optim, name)(params, **options), [0, 2])
    close(whole.reshape(-1), tl.cat(parts), 1e-6)


def test_a_parameter_that_is_the_result_of_a_reduction_moves():
    w = tl.ones(2).sum().requires_grad_()
    train([w], Adam([w], lr=0.5), [0])
    close(w, 2.5)
