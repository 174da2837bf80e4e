"""The two founding examples: a line by gradient descent, and the abalone perceptron."""

import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from common import ROOT, close, host

import tinygrad_lr as tl

EXAMPLES = ROOT / "examples"
line = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "linear_regression.py")))
abalone = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "abalone.py")))


def figures(label, text):
    """The numbers on the printed line that starts with `label`."""
    return [
        float(word) for word in re.search(rf"^ *{re.escape(label)}  (.*)", text, re.M)[1].split()
    ]


def test_the_points_follow_the_stated_distribution():
    x, y = map(host, line.make_data(20_000, seed=0))
    noise = y - (0.1 * x + 0.3)
    close([x.std(), noise.std()], [0.55, 0.03], rtol=0.02)
    assert abs(x.mean()) < 0.02 and abs(noise.mean()) < 0.001


@pytest.mark.parametrize("method", line.METHODS.values())
def test_each_method_gives_the_gradient_and_leaves_its_inputs_alone(method):
    values = [2.0, -1.0, [0.0, 1.0, 2.0], [1.0, 1.0, 0.0]]  # the errors are -2, 0 and 3
    inputs = [tl.tensor(value, dtype=tl.float64) for value in values]
    close(tl.stack(method(*inputs)), [4, 2 / 3], rtol=1e-8)
    assert [tensor.tolist() for tensor in inputs] == values
    assert not any(tensor.requires_grad for tensor in inputs)


def test_all_methods_take_one_path_to_least_squares():
    x, y = line.make_data(200, seed=3)
    best = np.polyfit(host(x), host(y), 1)
    close(line.least_squares(x, y)[:2], best, rtol=1e-10, atol=0)
    paths = [line.descend(method, x, y, 0.5, 100) for method in line.METHODS.values()]
    for path in paths:
        assert len(path) == 101
        close(path, paths[0], rtol=0, atol=1e-9)
        close(path[-1, :2], best, rtol=1e-8, atol=0)


@pytest.mark.parametrize("scale", [1, 10])
def test_descent_diverges_just_above_the_stated_limit(scale):
    x, y = line.make_data(200, seed=0)
    limit = float(line.largest_stable_lr(scale * x))
    assert line.diverged(line.descend(line.by_hand, scale * x, y, 1.02 * limit, 100))
    assert not line.diverged(line.descend(line.by_hand, scale * x, y, 0.98 * limit, 100))


def test_the_line_program(tmp_path, capsys):
    line.main(["--plot", str(tmp_path / "line.png")])
    text = capsys.readouterr().out
    for name in line.METHODS:
        assert figures(name, text) == figures("least squares", text)
    assert "lr 1.05 diverges" in text and "lr 0.525 descends" in text
    assert (tmp_path / "line.png").read_bytes().startswith(b"\x89PNG")


def test_the_line_program_names_a_rate_that_is_too_large(tmp_path, capsys):
    line.main(["--lr", "500", "--plot", str(tmp_path / "line.png")])
    assert "--lr 500 is too large" in capsys.readouterr().out


def test_the_perceptron_gives_the_figures_in_the_book():
    x, y = tl.datasets.abalone(dtype=tl.float64)
    model, losses, train, test = abalone.book_perceptron(x, y, abalone.parse([]))
    assert (len(train), len(test), len({*train, *test})) == (3340, 837, 4177)
    assert (len(losses), f"{losses[0]:.3f}", f"{losses[-1]:.3f}") == (10, "33.875", "7.135")
    assert f"{abalone.scores(model, x[test], y[test])['accuracy']:.3f}" == "0.810"
    assert f"{model.bias.item():.8f}" == "4.16894769"


def test_the_abalone_program_goes_past_the_book(tmp_path, capsys):
    abalone.main(["--plot", str(tmp_path / "abalone.png")])
    text = capsys.readouterr().out
    assert figures("perceptron", text) == [6.998, 2.645, 0.294, 0.810]
    assert figures("least squares", text)[0] == 4.761
    assert figures("always the mean", text)[2:] == [0, 0.739]
    assert figures("hidden layer", text)[0] <= 4.4
    assert len(re.findall(r" ms +\d+×", text)) == 3
    assert (tmp_path / "abalone.png").read_bytes().startswith(b"\x89PNG")


def test_the_test_rows_have_no_say_in_the_network(tmp_path, capsys, monkeypatch):
    flags = ["--epochs", "1", "--batch-size", "500", "--hidden-epochs", "2"]
    x, y = tl.datasets.abalone(dtype=tl.float64)
    *_, test = abalone.book_perceptron(x, y, abalone.parse(flags))
    probe, outcomes = x[:20].clone(), []

    def keep_outcome(losses, models, *rest):  # in place of the plot
        choices = re.findall(r".* units.*", capsys.readouterr().out)
        outcomes.append((choices, models["hidden layer"](probe).tolist()))

    monkeypatch.setitem(abalone.parse.__globals__, "plot", keep_outcome)
    monkeypatch.setitem(abalone.parse.__globals__, "compare_speeds", lambda *args: None)
    monkeypatch.setattr(tl.datasets, "abalone", lambda dtype: (x, y))
    abalone.main(flags)
    x[test], y[test] = 3 * x[test], 40 - y[test]
    abalone.main(flags)
    assert len(outcomes[0][0]) == 5 and outcomes[0] == outcomes[1]


def test_loops_and_minibatches_give_one_gradient():
    x, y = (part[:5] for part in tl.datasets.abalone(dtype=tl.float64))
    model = tl.nn.Linear(10, 1, dtype=tl.float64)
    expected = 2 * host(x).T @ host(model(x) - y)
    for way in (abalone.one_number_at_a_time, abalone.one_row_at_a_time, abalone.a_whole_minibatch):
        close(abalone.time_gradient(way, model, x, y)[1], expected, rtol=1e-12)


def test_a_perceptron_that_blows_up_names_the_learning_rate():
    with pytest.raises(SystemExit, match="learning rate, 5, is too large"):
        abalone.main(["--lr", "5"])


@pytest.mark.parametrize(
    ("example", "flags"),
    [
        (line, "--points 1"),
        (line, "--large-lr inf"),
        (abalone, "--epochs 0"),
        (abalone, "--lr nan"),
    ],
)
def test_impossible_settings_are_refused(example, flags, capsys):
    with pytest.raises(SystemExit):
        example.main(flags.split())
    assert "learning rates" in capsys.readouterr().err


def test_without_matplotlib_only_the_pictures_are_missing(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.chdir(tmp_path)
    line.main(["--steps", "30"])
    abalone.main(["--epochs", "1", "--batch-size", "500", "--hidden-epochs", "1"])
    assert capsys.readouterr().out.count("With Matplotlib installed") == 2
    assert list(tmp_path.iterdir()) == []
