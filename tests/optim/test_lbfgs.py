import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr.optim import LBFGS


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ripples(x):
    return (0.1 * x * x + (3 * x).sin()).sum()


def cone(x):
    return (x * x + 1e-4).sqrt().sum()


def minimise(optimizer, x, function, steps=1):
    """The loss at every point tried."""
    losses = []

    def closure():
        optimizer.zero_grad()
        (loss := function(x)).backward()
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return losses


@pytest.mark.parametrize("function", [rosenbrock, ripples, cone])
@pytest.mark.parametrize("lr", [1e-3, 1, 50])
@pytest.mark.parametrize("max_eval", [3, 40])
def test_the_line_search_tries_the_points_that_pytorch_does(torch, function, lr, max_eval):
    runs = []
    for library in (tl, torch):
        x = library.tensor([-1.2, 1.1, 0.4], dtype=library.float64, requires_grad=True)
        optimizer = library.optim.LBFGS([x], lr, 4, max_eval, line_search_fn="strong_wolfe")
        runs.append(minimise(optimizer, x, function, 2))
    close(*runs, 1e-6)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_it_finds_the_minimum_across_a_save(tmp_path, search):
    x = T([-1.2, 1.0], dtype=tl.float64)
    minimise(optimizer := LBFGS([x], max_iter=5, line_search_fn=search), x, rosenbrock)
    tl.save([x, optimizer.state_dict()], tmp_path / "run")
    y, state = tl.load(tmp_path / "run")
    (resumed := LBFGS([y])).load_state_dict(state)
    assert minimise(resumed, y, rosenbrock, 12) == minimise(optimizer, x, rosenbrock, 12)
    close(x, [1, 1], 1e-4)


def test_the_line_search_backs_away_from_nan():
    x = T([3.0])
    minimise(LBFGS([x], lr=20, line_search_fn="strong_wolfe"), x, lambda x: (x - x.log()).sum(), 3)
    close(x, [1], 1e-3)


def test_a_parameter_that_is_frozen_on_the_way_stays():
    x, y = T([-1.2]), T([1.0])
    optimizer = LBFGS([x, y], lr=0.1, max_iter=3)
    for _ in range(2):
        before = y.item()
        minimise(optimizer, x, lambda x: rosenbrock(tl.cat([x, y])))
        y.requires_grad_(False)
    assert y.item() == before != 1


def test_it_runs_eagerly_under_the_jit():
    x = T([3.0])
    optimizer = LBFGS([x], max_iter=2)
    step = tl.jit(lambda: minimise(optimizer, x, lambda x: x.cosh().sum()), backend="numpy")
    with pytest.warns(match="eagerly"):
        for _ in range(8):
            step()
    close(x, [0], atol=1e-3)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: LBFGS([x]).step(), r"step\(closure\)"),
        (lambda x: LBFGS([x]).step(lambda: x.sum().backward()), "return the loss"),
        (lambda x: LBFGS([x], line_search_fn="wolfe"), "strong_wolfe"),
        (lambda x: LBFGS([{"params": x}, {"params": T([1.0])}]), "one group"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(T([1.0]))
