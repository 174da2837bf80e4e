"""`tinygrad-lr explain`, the example, and the notebook."""

import json
import math
import runpy
import sys

import pytest
from common import ROOT

from tinygrad_lr.cli import main
from tinygrad_lr.explainer.formula import FUNCTIONS, explain_formula


def test_the_account_and_the_page(tmp_path, capsys):
    page = tmp_path / "page.html"
    values = ["w=2", "x=3", "b=1", "y=5"]
    assert main(["explain", "(w*x + b - y)**2", *values, "--html", str(page), "--why", "w"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "grad[w] = grad * x = 4 * 3 = 12" in text
    assert "Gradients of output w 12 x 8 b 4 y -4" in text
    assert "with respect to w: 12" in text and ".py" not in text
    assert page.read_text("utf-8").startswith("<!doctype html>")


@pytest.mark.parametrize(("name", "start"), [("a.svg", "<svg"), ("a.dot", "digraph")])
def test_the_suffix_chooses_the_format_and_options_may_come_first(tmp_path, name, start):
    assert main(["explain", "w*x", "--html", str(tmp_path / name), "w=2", "--why", "w", "x=3"]) == 0
    assert (tmp_path / name).read_text("utf-8").startswith(start)


def test_a_formula_may_start_with_a_minus(capsys):
    assert main(["explain", "-log(p)", "p=.5"]) == 0
    assert capsys.readouterr().out.split()[-2:] == ["p", "-2"]


@pytest.mark.parametrize(
    ("formula", "values", "value", "grad"),
    [
        ("-x**2 + 2**-1", "x=3", -8.5, -6),
        ("x / 3 * pi", "x=1e-3", math.pi / 3000, math.pi / 3),
        ("max(x, 0) + where(x < 1, x, 2*x)", "x=2", 6, 3),
        ("x @ x + sum(x * e)", "x=[1,2] e=2", 11, [4, 6]),
        ("x + 9**9**9**9", "x=1", math.inf, 1),
        ("x + 1/0", "x=1", math.inf, 1),
    ],
)
def test_formulas(formula, values, value, grad):
    story = explain_formula(formula, values.split())
    assert story.output.array == pytest.approx(value, rel=1e-12)
    assert story["x"].grad.tolist() == pytest.approx(grad, rel=1e-12)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"where"}))
def test_every_function_has_the_slope_of_its_values(name):
    formula = f"{name}(x{', 0.7' * (FUNCTIONS[name][1] - 1)})"
    below, at, above = (explain_formula(formula, [f"x={0.3 + d}"]) for d in (-1e-6, 0, 1e-6))
    slope = (above.output.array - below.output.array) / 2e-6
    assert at["x"].grad == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "mark", "problem"),
    [
        ("x * (x + 1", "    ^", "never closed"),
        ("x + * 2", "    ^", "invalid syntax"),
        ("x +", "   ^", "invalid syntax"),
        ("x^2", " ^", "**"),
        ("2x", "^", "2*x"),
        ("x + speed", "    ^^^^^", "speed=2"),
        ("é * x + z", "        ^", "z has no value"),
        ("sigmod(x)", "^^^^^^", "try sigmoid"),
        ("1 + exp(x, x)", "    ^^^^^^^^^", "takes 1"),
        ("x + x.real", "    ^^^^^^", "only numbers"),
        ("x + 'a'", "    ^^^", "only numbers"),
        ("x + -'a'", "     ^^^", "only numbers"),
        ("print(x)", "^^^^^", "no function print"),
        ("1 + x @ x", "    ^^^^^", "at least one axis"),
    ],
)
def test_a_mistake_is_pointed_at(formula, mark, problem, capsys):
    assert main(["explain", formula, "x=1", "é=2"]) == 1
    out, err = capsys.readouterr()
    message, shown, pointer = err.splitlines()
    assert problem in message and (shown, pointer, out) == (f"  {formula}", f"  {mark}", "")


def test_a_formula_is_never_run(tmp_path):
    target = tmp_path / "made"
    for formula in (f"open({str(target)!r}, 'w')", f"[open({str(target)!r}, 'w') for _ in 'x']"):
        assert main(["explain", formula]) == 1
    assert not target.exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["x", "x=two"], "cannot read 'x=two'"),
        (["x", "x"], "cannot read 'x'"),
        (["x", "x=[[1],[2,3]]"], "cannot read"),
        (["x", "x=1", "x=2"], "two values"),
        (["x * 2", "x=[1,2]"], "sum()"),
        (["x", "x=1", "--why", "q"], "no such variable"),
        (["x" + "+x" * 300, "x=1"], "limit is 400"),
        ([""], "syntax"),
    ],
)
def test_bad_arguments(arguments, problem, capsys):
    assert main(["explain", *arguments]) == 1
    assert problem in capsys.readouterr().err


def test_the_deepest_formula_that_fits():
    assert explain_formula("-" * 399 + "x", ["x=1"])["x"].grad == -1


def test_the_example(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", "--html", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/backprop_step_by_step.py"), run_name="__main__")
    text = " ".join(capsys.readouterr().out.split())
    for phrase in ["used 3 times", "broadcast axis 0 = [21, -3]", "ReLU is dead", "masked branch"]:
        assert phrase in text
    assert len(list(tmp_path.glob("*.html"))) == 4


def test_the_notebook_runs_and_shows_the_page(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    path = ROOT / "docs/explain.ipynb"
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text("utf-8"))["cells"])
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=60)
    shown = [o.get("data", {}) for cell in notebook.cells for o in cell.get("outputs", [])]
    pages = [data["text/html"] for data in shown if "text/html" in data]
    assert len(pages) == 2 and all(page.startswith("<iframe sandbox") for page in pages)
    assert "loss = (h - y) ** 2" in pages[0]
    assert any("= relu(" in data.get("text/plain", "") for data in shown)
