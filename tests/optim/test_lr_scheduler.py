import io

import pytest
from common import FIXTURES, T, close

import tinygrad_lr as tl
from tinygrad_lr.optim import SGD
from tinygrad_lr.optim import lr_scheduler as room

SCHEDULES = [
    [("StepLR", 3, 0.5)],
    [("MultiStepLR", [9, 0, 2, 9, 15], 0.5)],
    [("ExponentialLR", 0.9)],
    [("LinearLR", 0.1, 0.8, 12)],
    [("CosineAnnealingLR", 5, 1e-4)],
    [("CosineAnnealingLR", 1)],
    [("LambdaLR", lambda t: 1 / (t + 2))],
    [("LambdaLR", [lambda t: t / 10, lambda t: 0.5**t])],
    [("OneCycleLR", [0.1, 0.2], 24)],
    [("OneCycleLR", 0.1, None, 4, 6, 0.2, "linear", True, 0.5, [0.8, 0.9], 10, 100, True)],
    [("OneCycleLR", 0.1, 24, None, None, 0.0, "cos", False)],
    [("CosineAnnealingLR", 21), ("StepLR", 4)],
    [("LinearLR",), ("CosineAnnealingLR", 30)],
]
METRICS = [5, 4, 4, 3.9999, 4.5, 4, 3, 3.2, float("nan"), 2.9, 3, 3, 6, 7, 7, 7.2, 7, 7] + [1] * 6
PLATEAUS = [
    [("ReduceLROnPlateau", "min", 0.5, 1)],
    [("ReduceLROnPlateau", "min", 0.1, 0, 0.2, "abs", 2, [1e-5, 1e-3])],
    [("ReduceLROnPlateau", "max", 0.1, 0, 0.1, "rel", 0, 0, 1e-4)],
    [("ExponentialLR", 0.9), ("ReduceLROnPlateau", "max", 0.5, 2, 0.5, "abs")],
]


def two_groups(library=tl, name="SGD"):
    a, b = (library.zeros(1, requires_grad=True) for _ in range(2))
    return getattr(library.optim, name)([{"params": a}, {"params": b, "lr": 0.05}], lr=0.01)


def make(optimizer, schedules, library=tl, **options):
    kinds = library.optim.lr_scheduler
    return [getattr(kinds, name)(optimizer, *args, **options) for name, *args in schedules]


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def follow(optimizer, schedulers, epochs):
    """The rates and momenta of each epoch."""
    seen = []
    for epoch in epochs:
        momenta = [g.get("betas") or [g["momentum"]] for g in optimizer.param_groups]
        seen.append([*rates(optimizer), *momenta[0], *momenta[1]])
        for each in schedulers:
            each.step(*[METRICS[epoch]] * ("Plateau" in type(each).__name__))
    return seen


def through_a_file(state):
    tl.save(state, file := io.BytesIO())
    return tl.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("schedules", SCHEDULES + PLATEAUS)
@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_schedules_match_pytorch(torch, schedules, name):
    runs = []
    for library in (tl, torch):
        schedulers = make(optimizer := two_groups(library, name), schedules, library)
        runs.append(follow(optimizer, schedulers, range(24)))
    close(*runs, 1e-10, 1e-18)


@pytest.mark.parametrize("schedules", SCHEDULES + PLATEAUS)
@pytest.mark.parametrize("order", ["make optimizer schedule", "make schedule optimizer",
                                   "optimizer make schedule"])  # fmt: skip
def test_a_run_resumes_in_any_order(schedules, order):
    schedulers = make(first := two_groups(), schedules)
    follow(first, schedulers, range(8))
    first.param_groups[0]["lr"] *= 0.7
    saved = [each.state_dict() for each in (first, *schedulers)]
    expected = follow(first, schedulers, range(8, 20))
    optimizer, (state, *states) = two_groups(), through_a_file(saved)
    for action in order.split():
        if action == "make":
            schedulers = make(optimizer, schedules)
        elif action == "optimizer":
            optimizer.load_state_dict(state)
        else:
            for scheduler, own in zip(schedulers, states):
                scheduler.load_state_dict(own)
    assert follow(optimizer, schedulers, range(8, 20)) == expected


@pytest.mark.parametrize("schedules", SCHEDULES)
@pytest.mark.parametrize("done", [0, 8, 9])
def test_last_epoch_goes_on_from_the_next_epoch(schedules, done):
    expected = follow(optimizer := two_groups(), make(optimizer, schedules), range(20))[9:]
    follow(first := two_groups(), make(first, schedules), range(done))
    (optimizer := two_groups()).load_state_dict(through_a_file(first.state_dict()))
    seen = follow(optimizer, make(optimizer, schedules, last_epoch=8), range(9, 20))
    close(seen, expected, 1e-10, 1e-18)


@pytest.mark.parametrize("name", ["StepLR", "ExponentialLR", "CosineAnnealingLR", "LambdaLR"])
@pytest.mark.parametrize("how", ["scheduler first", "optimizer first", "last_epoch"])
def test_checkpoints_of_version_0_1_resume(name, how):
    """The file holds four epochs of each, and where four more led. Never write it again."""
    saved = tl.load(FIXTURES / "training_v1.safetensors", tl.get_default_device())[name]
    setting = {"StepLR": 2, "ExponentialLR": 0.5, "CosineAnnealingLR": 9}.get(name, (0.7).__pow__)
    w = saved["weight"].requires_grad_()
    optimizer = tl.optim.Adam([w], lr=0.1)
    if how != "scheduler first":
        optimizer.load_state_dict(saved["optimizer"])
    scheduler = getattr(room, name)(optimizer, setting, last_epoch=3 if how == "last_epoch" else -1)
    if how == "scheduler first":
        optimizer.load_state_dict(saved["optimizer"])
    if how != "last_epoch":
        scheduler.load_state_dict(saved["scheduler"])
    for _ in range(4):
        w.grad = w.detach().sin()
        optimizer.step(), scheduler.step()
    close(w, saved["later"], 1e-12)


@pytest.mark.parametrize("epochs, eta_min", [(5, 0), (4, 0), (5, 1e-4)])
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_second_cosine_starts_from_the_initial_rate(epochs, eta_min, reloaded):
    schedule, optimizer = [("CosineAnnealingLR", 5, eta_min)], two_groups()
    first = follow(optimizer, make(optimizer, schedule), range(epochs))
    if reloaded:
        state, optimizer = optimizer.state_dict(), two_groups()
        optimizer.load_state_dict(state)
    assert follow(optimizer, make(optimizer, schedule), range(epochs)) == first


def test_where_a_second_schedule_starts():
    optimizer = two_groups()
    follow(optimizer, [room.CosineAnnealingLR(optimizer, 2)], range(2))
    follow(optimizer, [room.StepLR(optimizer, 1, 0.5)], range(1))  # not from 0
    assert room.ExponentialLR(optimizer, 0.5).get_last_lr() == [0.005, 0.025]
    optimizer.param_groups[0]["lr"] = 3
    assert room.CosineAnnealingLR(optimizer, 2).get_last_lr() == [3, 0.05]


@pytest.mark.parametrize("schedule", [("StepLR", 2, 0.5), ("LambdaLR", lambda t: 0.5 ** (t // 2))])
def test_a_group_that_is_added_later(schedule):
    [scheduler] = make(optimizer := two_groups(), [schedule])
    follow(optimizer, [scheduler], range(4))
    optimizer.add_param_group({"params": T([1.0])})
    with pytest.raises(RuntimeError, match="added after"):
        scheduler.step()
    make(optimizer, [schedule], last_epoch=scheduler.last_epoch - 1)
    assert rates(optimizer) == [0.0025, 0.0125, 0.0025]


def test_a_negative_metric_that_gets_worse_is_no_improvement():
    scheduler = room.ReduceLROnPlateau(optimizer := two_groups(), factor=0.5, patience=0)
    for metric in (-10, tl.tensor(-9.9999)):
        scheduler.step(metric)
    assert rates(optimizer) == scheduler.get_last_lr() == [0.005, 0.025]


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop"])
@pytest.mark.parametrize("schedule", [("OneCycleLR", 0.1, 12), ("StepLR", 2)])
def test_a_schedule_needs_no_new_trace(name, schedule):
    def train(wrap):
        w = T([1.0, 2.0])
        [scheduler] = make(optimizer := getattr(tl.optim, name)([w], lr=0.1), [schedule])

        @wrap
        def step():
            optimizer.zero_grad()
            w.sin().sum().backward()
            optimizer.step()

        for _ in range(12):
            step(), scheduler.step()
        return w, step

    (expected, _), (w, step) = train(lambda f: f), train(tl.jit)
    close(w, expected)
    assert step.traces <= 2 and step.eager_reason is None


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda o: room.StepLR(o, 0), "step_size"),
        (lambda o: room.CosineAnnealingLR(o, 0), "T_max"),
        (lambda o: room.LinearLR(o, 0), "start_factor"),
        (lambda o: room.LambdaLR(o, [abs, abs]), "2 functions"),
        (lambda o: room.StepLR(o, 1, last_epoch=3), "load the optimizer"),
        (lambda o: room.StepLR(o, 1).load_state_dict({}), "lacks"),
        (lambda o: room.StepLR(o, 1).load_state_dict(room.StepLR(two_groups(), 1).state_dict()),
         "2 parameter groups"),
        (lambda o: room.OneCycleLR(o, 0.1, epochs=3), "steps_per_epoch"),
        (lambda o: room.OneCycleLR(o, 0.1, 5, pct_start=30), "pct_start"),
        (lambda o: room.OneCycleLR(two_groups(tl, "Adagrad"), 0.1, 5), "no momentum"),
        (lambda o: [s.step() for s in [room.OneCycleLR(o, 0.1, 5)] * 6], "made for 5 steps"),
        (lambda o: room.ReduceLROnPlateau(o, "lowest"), "'min' or 'max'"),
    ],
)  # fmt: skip
def test_mistakes(call, message):
    with pytest.raises((ValueError, KeyError), match=message):
        call(SGD([T([1.0])]))
