"""`tl.watch` names the cause first, accuses no sound run, and changes nothing."""

import contextlib
import copy
import gc
import re
import runpy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from common import ROOT, close, host
from threadpoolctl import threadpool_info

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.explainer.watching.observer import Observer
from tinygrad_lr.nn import functional as F
from tinygrad_lr.utils.checkpoint import checkpoint
from tinygrad_lr.utils.data import DataLoader, TensorDataset

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/mistakes.py"))
Recipe, train = BENCHMARK["Recipe"], BENCHMARK["train"]
KIND = re.compile(r"\| `[a-z-]+` \|")
WAYS = list(BENCHMARK["recipes"]("tuning"))[::3]


def kinds(run):
    return [finding.kind for finding in run.findings]


@pytest.mark.parametrize(("kind", "recipe"), WAYS, ids=[str(kind) for kind, _ in WAYS])
def test_each_way_in_the_benchmark(kind, recipe):
    run, _ = train(replace(recipe, steps=50))
    assert kinds(run)[:1] == ([kind] if kind else []), str(run)


def test_the_benchmark_plants_every_kind_that_the_manual_lists():
    listed = [row.split("`")[1] for row in (ROOT / "docs/watch.md").open() if KIND.match(row)]
    assert sorted(BENCHMARK["MISTAKES"]) == sorted(listed)


def perceptron(*middle):
    return nn.Sequential(nn.Linear(6, 16), *(middle or [nn.ReLU()]), nn.Linear(16, 3))


def batch(count=16):
    x = tl.randn(count, 6)
    return x, x[:, :3].argmax(1)


def step_of(model, optimizer, forward=None):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy((forward or model)(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def fit(model, forward=None, steps=20, rate=0.01):
    step = step_of(model, tl.optim.Adam(model.parameters(), rate), forward)
    for _ in range(steps):
        step(*batch())


def test_the_report_has_the_measurement_the_line_and_the_fix():
    def forward(x):
        hidden = net[:2](x).detach()
        return net[2](hidden)

    with tl.watch(net := perceptron()) as run:
        fit(net, forward)
    [finding] = run.findings
    assert (finding.step, finding.line.text) == (0, "hidden = net[:2](x).detach()")
    text = " ".join(str(run).split())
    for phrase in ["net.0.weight, net.0.bias. [no-gradient]", "None through 20 steps", "detach()"]:
        assert phrase in text
    assert f"test_watch.py:{finding.line.number}" in text
    with tl.watch(net) as run:
        fit(net)
    assert str(run).startswith("Nothing was found in 20 backward passes.")


def test_symptoms_follow_their_cause():
    run, _ = train(Recipe("regression", "sgd", rate=100, steps=20))
    assert kinds(run)[0] == "rate-too-high" and kinds(run)[-1] == "non-finite"
    assert "listed before this first" in run.findings[-1].fix


@pytest.mark.parametrize(
    ("spoil", "where"),
    [(lambda x: (x - 9).log(), "forward"), (lambda x: (x * 0).sqrt(), "backward")],
)
def test_a_nan_between_samples_is_traced_to_its_op(spoil, where):
    model, calls = perceptron(), iter(range(99))
    with tl.watch(model) as run:
        fit(model, lambda x: spoil(model(x)) if next(calls) == 25 else model(x), 30)
    [finding] = run.findings
    assert (finding.kind, finding.step) == ("non-finite", 25)
    assert f"In the {where} pass" in finding.measurement and finding.focus.op in ("log", "sqrt")


@pytest.mark.parametrize("clears", [True, False])
def test_a_gan_with_two_optimizers(clears):
    maker = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 6))
    judge = nn.Sequential(nn.Linear(6, 8), nn.LeakyReLU(), nn.Dropout(0.1), nn.Linear(8, 1))
    first, second = (tl.optim.Adam(x.parameters()) for x in (judge, maker))
    with tl.watch(maker, judge) as run:
        for _ in range(20):
            first.zero_grad()
            F.softplus(-judge(tl.randn(16, 6))).mean().backward()
            fake = maker(tl.randn(16, 2))
            F.softplus(judge(fake.detach())).mean().backward()
            first.step()
            if clears:
                second.zero_grad()
            F.softplus(-judge(fake)).mean().backward()
            second.step()
            with tl.no_grad():
                maker(tl.randn(4, 2))
    assert kinds(run) == ([] if clears else ["gradients-not-cleared"])


@pytest.mark.parametrize(
    ("rate", "start", "shape", "expected"),
    [
        (0.1, 0.0, (30, 1), []),
        (1e-6, 3.0, (30, 1), []),
        (1e-6, 0.0, (30, 1), ["rate-too-low"]),
        (1.5, 0.0, (30, 1), ["rate-too-high"]),
        (0.1, 0.0, (30,), ["broadcast-loss"]),
    ],
)
def test_a_line_fitted_by_hand(rate, start, shape, expected):
    x, w = tl.randn(30, 1), tl.tensor([start], requires_grad=True)
    y = (3 * x + 0.1 * tl.randn(30, 1)).reshape(shape)
    with tl.watch() as run:
        for _ in range(40):
            ((x * w - y) ** 2).mean().backward()
            with tl.no_grad():
                w -= rate * w.grad
            w.grad = None
    assert kinds(run)[:1] == expected


def test_a_run_that_ends_in_its_warm_up_is_not_too_slow():
    model = perceptron()
    optimizer = tl.optim.Adam(model.parameters(), 1e-3)
    schedule = tl.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 5000)
    with tl.watch(model) as run:
        for _ in range(30):
            step_of(model, optimizer)(*batch())
            schedule.step()
    assert kinds(run) == []


@pytest.mark.parametrize(("rate", "expected"), [(1e-5, []), (1e-2, ["unscaled-inputs"])])
def test_large_inputs_to_one_layer_count_only_if_it_fails(rate, expected):
    model, x = nn.Linear(2, 1), 150 * tl.rand(20, 2)
    optimizer = tl.optim.SGD(model.parameters(), rate)
    with tl.watch(model) as run:
        for _ in range(30):
            optimizer.zero_grad()
            F.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
            optimizer.step()
    assert kinds(run)[:1] == expected


def test_a_story_has_the_batch_and_not_the_data_set():
    model, data = perceptron(), tl.randn(20_000, 6)
    with tl.watch(model) as run:
        fit(model, lambda x: model(data[tl.randint(len(data), (len(x),))]), 2)
    story = run._observer.objectives[0].latest.story
    assert max(value.size for value in story.values) == 16 * 16


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_loader_tells_which_axis_holds_the_samples(batch_first):
    model = nn.ModuleList([nn.GRU(2, 8, batch_first=batch_first), nn.Linear(8, 2)])
    x, optimizer = tl.randn(16, 5, 2), tl.optim.Adam(model.parameters())
    with tl.watch(model) as run:
        for inputs, targets in DataLoader(TensorDataset(x, x.cumsum(1)), 8):
            optimizer.zero_grad()
            F.mse_loss(model[1](model[0](inputs)[0]), targets).backward()
            optimizer.step()
    assert kinds(run) == ([] if batch_first else ["samples-mix"])


@pytest.mark.parametrize("batch_first", [True, False])
def test_attention_over_the_batch_behind_an_embedding(batch_first):
    words, places = nn.Embedding(3, 8), nn.Embedding(5, 8)
    block = nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=batch_first)
    model, text = nn.ModuleList([words, places, block]), tl.randint(3, (50, 5))
    with tl.watch(model) as run:
        block(words(text[tl.randperm(50)[:6]]) + places(tl.arange(5)))[..., 0].sum().backward()
    assert kinds(run) == ([] if batch_first else ["samples-mix"])


@pytest.mark.parametrize("noise", [nn.Dropout, nn.Dropout2d, lambda: nn.BatchNorm2d(6)])
def test_each_layer_that_has_a_training_mode(noise):
    model = nn.Sequential(nn.Unflatten(1, (6, 1, 1)), noise(), nn.Flatten(), nn.Linear(6, 3))
    with tl.watch(model) as run:
        fit(model, steps=2)
        model(batch()[0]).argmax(1)
    assert [x.line.text for x in run.findings] == ["model(batch()[0]).argmax(1)"]


def by_hand_batch_norm(model, x):
    h = model[0](x)
    return model[-1](((h - h.mean(0)) / h.std(0)).tanh())


def written_in_place(model, x):
    out = tl.zeros(len(x), 3)
    out[:] = model(x)
    out += 1
    return out


def with_a_penalty(model, x):
    out = model(x.requires_grad_())
    [slope] = tl.autograd.grad(out.sum(), x, create_graph=True)
    return out + slope.square().mean()


SOUND = {
    "batch norm by hand": by_hand_batch_norm,
    "in place": written_in_place,
    "gradient penalty": with_a_penalty,
    "checkpoint": lambda model, x: model[-1](checkpoint(model[:-1], x)),
    "mixup": lambda model, x: model(0.9 * x + 0.1 * x[tl.randperm(len(x))]),
    "graph": lambda model, x: model((tl.eye(len(x)) + 0.01) @ tl.tensor(host(x))),
    "vmap": lambda model, x: tl.vmap(model[-1])(model[:-1](x)),
    "log_softmax": lambda model, x: model(x).log_softmax(1),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_only_looks_like_a_mistake(name):
    model = perceptron(nn.Tanh(), nn.Dropout(0.1))
    with tl.watch(model) as run:
        fit(model, lambda x: SOUND[name](model, x))
    assert kinds(run) == [] and run.html()


@pytest.mark.parametrize("options", [{"create_graph": True}, {"retain_graph": True}])
def test_other_backward_passes(options):
    model = perceptron(nn.BatchNorm1d(16, track_running_stats=False), nn.ReLU(inplace=True))
    optimizer = tl.optim.SGD(model.parameters(), 0.01)
    with tl.watch(model) as run:
        for _ in range(12):
            x, y = batch()
            optimizer.zero_grad()
            F.cross_entropy(model(x), y, reduction="none").backward(tl.ones(16), **options)
            optimizer.step()
        model.eval()(x).argmax(1)
    assert kinds(run) == [] and run.html()


def test_an_update_that_rightly_finds_a_zero_gradient():
    model = nn.Linear(6, 1)
    optimizer = tl.optim.SGD(model.parameters(), 0.01)
    with tl.watch(model) as run:
        for _ in range(9):
            model(batch()[0]).mean().backward()
            optimizer.zero_grad()
            (model(batch()[0]) - model(batch()[0])).mean().backward()  # the bias cancels
            optimizer.step()
    assert kinds(run) == []


@pytest.mark.parametrize(("step", "expected"), [(0, ["vanishing-gradients"]), (-1, [])])
def test_an_answer_that_lies_far_back_in_time(step, expected):
    model = nn.ModuleList([nn.RNN(1, 8), nn.Linear(8, 2)])
    optimizer = tl.optim.Adam(model.parameters(), 0.005)
    with tl.watch(model) as run:
        for _ in range(70):
            x = tl.randn(40, 32, 1)
            optimizer.zero_grad()
            F.cross_entropy(model[1](model[0](x)[0][-1]), (x[step, :, 0] > 0).long()).backward()
            optimizer.step()
    assert kinds(run) == expected


def test_a_forgotten_backward_and_an_empty_block():
    model = perceptron()
    with tl.watch() as run:
        F.cross_entropy(model(batch()[0]), batch()[1])
        tl.optim.SGD(model.parameters(), 0.1).step()
    assert kinds(run) == ["no-gradient"] and "never called" in str(run) and run.html()
    with tl.watch() as run:
        pass
    assert kinds(run) == [] and "No backward() ran" in str(run)


def test_it_changes_no_result_draw_or_buffer():
    def outcome(watch):
        recipe = Recipe("cnn", width=8, steps=60, twists="dropout batch-norm validates")
        run, model = train(recipe, watch)
        assert run is model or run.html()
        return [*model.state_dict().values(), tl.rand(3), tl.randperm(9)]

    for watched, plain in zip(outcome(tl.watch), outcome(contextlib.nullcontext)):
        np.testing.assert_array_equal(host(watched), host(plain))


@pytest.mark.parametrize("twice", [False, True])
def test_round_a_jitted_step_only_the_sampled_steps_run_eagerly(twice, monkeypatch):
    model = perceptron(nn.ReLU(), nn.Dropout(0.1))
    models = [nn.Sequential(x, *[nn.Softmax(1)] * twice) for x in (model, copy.deepcopy(model))]
    steps = [step_of(x, tl.optim.SGD(x.parameters(), 0.1)) for x in models]
    steps = [tl.jit(step, backend="numpy") for step in steps]
    eager, learn = [], Observer._eagerly
    monkeypatch.setattr(Observer, "_eagerly", lambda *args: eager.append(1) or learn(*args))
    tl.manual_seed(1)
    plain = [steps[0](*batch()).item() for _ in range(150)]
    tl.manual_seed(1)
    threads = threadpool_info()
    with tl.watch(models[1]) as run:
        watched = [steps[1](*batch()).item() for _ in range(150)]
    close(watched, plain, rtol=1e-4)
    assert threadpool_info() == threads
    assert kinds(run) == ["activation-twice"] * twice and len(eager) < 15
    [objective] = run._observer.objectives
    assert [loss for _, loss in objective.losses] == watched


@pytest.mark.parametrize("evaluates", [True, False])
def test_round_a_compiled_model(evaluates):
    model = tl.compile(perceptron(nn.ReLU(), nn.Dropout(0.1)), backend="numpy")
    with tl.watch(model) as run:
        fit(model, steps=40)
        with tl.no_grad():
            model.train(not evaluates)(batch()[0]).argmax(1)
    assert kinds(run) == ([] if evaluates else ["wrong-mode"]) and model.traces
    assert str(run).count("The loss at") == 1 and "in 40 steps" in " ".join(str(run).split())


@pytest.mark.cpu_only("it traces the host's memory")
def test_memory_stays_bounded():
    model, (x, y) = nn.Linear(6, 3), batch(2000)
    step = step_of(model, tl.optim.SGD(model.parameters(), 0.1))

    def held(work, count):
        for _ in range(count):
            work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with tl.watch(model):
            early, late = held(lambda: step(x, y), 40), held(lambda: step(x, y), 200)
            evaluated = held(lambda: model(x), 1000)  # 24 MB of results, and no backward()
    finally:
        tracemalloc.stop()
    assert late - early < 200_000 and evaluated - late < 10_000_000


def test_refusals_and_errors(tmp_path):
    with pytest.raises(TypeError, match="got a SGD"):
        tl.watch(model := perceptron(), tl.optim.SGD(model.parameters(), 0.1))
    with pytest.raises(ZeroDivisionError), tl.watch(model) as run:
        fit(model, steps=3)
        assert kinds(run) == [] and tl.explain(lambda: model(batch()[0]).sum()).steps
        raise ZeroDivisionError
    assert tl.core.mode.mode.watchers == () and "in 3 backward passes" in str(run)
    with pytest.raises(ValueError, match=r"end in \.html"):
        run.save(tmp_path / "run.py")
    run.save(tmp_path / "run.html")
    assert [path.read_text("utf-8") for path in tmp_path.iterdir()] == [run.html()]
