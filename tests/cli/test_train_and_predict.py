"""`tinygrad-lr train` and `predict`, from the arguments to what they print and write."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from common import FIXTURES

import tinygrad_lr as tl
from tinygrad_lr.cli import main
from tinygrad_lr.tables import Model, fitting, read_table

VERSION_1 = FIXTURES / "table_model_v1.safetensors"


def fruit(count=200):
    """Unscaled inputs; price = 3e-6 mass + 20 for pears; a fruit is dear above 30."""
    rng = np.random.default_rng(0)
    rows = [["id", "kind", "mass", "price"]]
    for i in range(count):
        kind, mass = str(rng.choice(["apple", "pear"])), int(rng.integers(1e6, 1e7))
        rows.append([f"F{i}", kind, mass, round(3e-6 * mass + 20 * (kind == "pear"), 4)])
    return rows


def write(rows, name="t.csv", **options):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(fruit())


@pytest.fixture
def run(capsys):
    def run(line, *more):
        status = main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def refuse(capsys):
    def refuse(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert status and not out and err.count("\n") == 1
        return err

    return refuse


def test_abalone_from_any_folder():
    command = [sys.executable, "-m", "tinygrad_lr", "train", "abalone", "--epochs", "10"]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    model, baseline = next(line for line in out.splitlines() if line.startswith("rmse")).split()[1:]
    assert float(model) < 2.4 and float(baseline) > 3


@pytest.mark.parametrize("name, classes", [("breast_cancer", 2), ("digits", 10)])
def test_bundled_classes(run, name, classes):
    report = run(f"train {name} --json --epochs 10")
    assert (report["task"], len(report["classes"])) == ("classification", classes)
    assert report["test"]["accuracy"] > 0.93 > 0.7 > report["baseline"]["accuracy"]


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "rmsprop", "sgd"])
def test_unscaled_data_trains_well(run, optimizer):
    report = run(f"train t.csv --target PRICE --json --epochs 50 --optimizer {optimizer}")
    assert (report["rows"], report["features"], report["task"]) == (200, 3, "regression")
    assert report["test_loss"] < report["baseline"]["loss"] / 100


def test_the_report_says_what_was_done(run):
    rows = fruit()
    rows[1][2], rows[2][3], rows[3][3], rows[4][1] = "?", "", "NA", ""
    write(rows)
    out = run("train t.csv --epochs 1")
    assert "2 dropped for having no target" in out and "left out: an id" in out
    assert "1 missing, filled with the mean" in out and "one-hot, 3: (missing), apple, pear" in out
    assert "left out: named in --drop" in run("train t.csv --epochs 1 --drop kind")


def test_the_seed_decides_the_result_and_the_layout_does_not(run):
    def loss(options=""):
        return run(f"train t.csv --json --epochs 2 --target {options}")["test_loss"]

    clean = loss("price")
    assert loss("price --seed 1") != clean
    write([row[::-1] for row in fruit()[1:]], delimiter="\t")
    assert loss("1") == clean


def test_test_rows_reach_neither_recipes_nor_weights(run):
    def trained(changed):
        rows = fruit(10)
        rows[changed][1:] = ["fig", 5e9, 1e4]
        write(rows)
        report = run("train t.csv --json --epochs 2")
        return json.dumps([report["columns"], report["history"]])

    results = [trained(row) for row in range(1, 11)]
    untouched = [result for result in results if "fig" not in result]
    assert len(untouched) == 2 and untouched[0] == untouched[1]


def test_predict_applies_the_saved_recipes(run, refuse):
    run("train t.csv --save m --epochs 60")
    write([["MASS", "note", "Kind"], [2e6, "x", "Pear"], [9e6, "y", "apple"], ["", "z", "pear"]])
    name, *values = run("predict m t.csv").split()
    assert name == "price"
    np.testing.assert_allclose(np.array(values, float), [26, 27, 37], atol=1.5)
    write([["F0", "pear", 2e6]])
    run("predict m t.csv --output out.csv")
    assert float(Path("out.csv").read_text().split()[1]) == pytest.approx(float(values[0]))
    for rows, message in [
        ([["kind", "weight"], ["pear", 1]], "needs the column 'mass'"),
        ([["pear", 1]], "by position"),
        ([list("abcdef"), [1] * 6], "but the file has a, b"),
        ([["mass", "kind"], ["Total", "pear"]], "row 2, column 'mass'"),
        ([["kind", "mass"], ["pear", 1], ["pear", 2], ["pear", "heavy"]], "row 4, column 'mass'"),
        ([["kind", "mass"], ["pear", 1e300]], "row 2 has a number too large"),
    ]:
        write(rows)
        assert message in refuse("predict m t.csv")


def test_an_unseen_category_is_reported(capsys):
    write([["kind", "mass"], ["fig", 2e6]])
    assert main(["predict", str(VERSION_1), "t.csv"]) == 0
    assert "'fig' in row 2" in capsys.readouterr().err


def test_one_hot_targets_are_classes_and_others_are_several_outputs(run, refuse):
    rows = [[m, int(m < 4e6), int(4e6 <= m < 7e6), int(m >= 7e6)] for _, _, m, _ in fruit()[1:]]
    write([["mass", "low", "mid", "high"], *rows])
    report = run("train t.csv --target low:high --json --epochs 40 --save m")
    assert report["classes"] == ["low", "mid", "high"] and report["test"]["accuracy"] > 0.9
    write([["mass"], [1e6], [9e6]], "new.csv")
    assert [row.split(",")[0] for row in run("predict m new.csv").split()] == [
        "class",
        "low",
        "high",
    ]
    write([["mass", "low", "mid", "high"], *rows, [5, 1, 1, 0]])
    assert "exactly one 1" in refuse("train t.csv --target low:high")
    write([["x", "a", "b"]] + [[x, 2 * x, -100 * x] for x in np.linspace(1, 2, 200)])
    run("train t.csv --target a b --epochs 40 --save m")
    write([["x"], [1.5]])
    predicted = run("predict m t.csv").split()[1].split(",")
    np.testing.assert_allclose(np.array(predicted, float), [3, -150], rtol=0.02)


def test_written_text_is_never_a_formula(run):
    labels = {"apple": "=1+1", "pear": "-1"}
    write([["kind", "@sum"]] + [[kind, labels[kind]] for _, kind, _, _ in fruit()[1:]])
    run("train t.csv --task classification --epochs 10 --save m")
    assert {row.split(",")[0] for row in run("predict m t.csv").split()} == {"'@sum", "'=1+1", "-1"}


def test_predictions_are_utf8_in_any_locale(run):
    write(
        [["mass", "kind"]] + [[mass, "사과" if mass < 5e6 else "배"] for *_, mass, _ in fruit()[1:]]
    )
    run("train t.csv --epochs 20 --save m")
    command = [sys.executable, "-m", "tinygrad_lr", "predict", "m", "t.csv"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert {row.split(",")[0] for row in done.stdout.decode().split()} == {"kind", "사과", "배"}


@pytest.mark.parametrize("start, step", [(1_700_000_000, 1), (-5, 1e-9)])
def test_predictions_have_the_digits_that_tell_them_apart(run, start, step):
    write([["x", "y"]] + [[x / 2, start + step * x] for x in range(100)])
    run("train t.csv --epochs 1 --save m")
    printed = np.array(run("predict m t.csv").split()[1:], float)
    exact = Model.load("m").predict(read_table("t.csv"))[:, 0]
    np.testing.assert_allclose(printed, exact, rtol=0, atol=step / 1000)


def test_a_diverging_run_names_the_learning_rate_and_writes_nothing(refuse):
    Path("m").write_text("old")
    assert "learning rate 50 " in refuse(
        "train t.csv --optimizer sgd --lr 50 --save m --plot p.png"
    )
    assert Path("m").read_text() == "old" and not Path("p.png").exists()


def test_a_useless_model_is_called_so(capsys, refuse):
    assert main(["train", "t.csv", "--lr", "100", "--epochs", "1"]) == 0
    assert "worse than the baseline" in capsys.readouterr().err
    write([["x", "y"]] + [[i / 2, i * 1e200] for i in range(20)])
    assert "overflow" in refuse("train t.csv --epochs 1 --json")


def test_only_long_runs_are_compiled(run, monkeypatch):
    pytest.importorskip("llvmlite")
    compiled, jit = [], tl.jit
    monkeypatch.setattr(tl, "jit", lambda step: compiled.append(jit(step)) or compiled[-1])
    line = "train t.csv --json --epochs 20 --device cpu"
    eager = run(line)["history"]
    assert not compiled
    monkeypatch.setattr(fitting, "JIT_STEPS", 40)
    np.testing.assert_allclose(run(line)["history"], eager, rtol=0.01)
    assert compiled[0].eager_reason is None and compiled[0].traces <= 2


def test_plot(run):
    run("train t.csv --epochs 2 --plot loss.svg")
    assert "validation" in Path("loss.svg").read_text()


@pytest.mark.parametrize(
    "line, message",
    [
        ("train absent.csv", "absent.csv"),
        ("train t.csv --target cost", "id, kind, mass, price"),
        ("train t.csv --target id", "too many for classes"),
        ("train t.csv --target kind --task regression", "row 2, column 'kind'"),
        ("train t.csv --drop kind mass", "no column but the target"),
        ("train t.csv --skip-rows 195", "needs 10 rows"),
        ("train t.csv --epochs 0", "above 0"),
        ("train t.csv --lr nan", "above 0"),
        ("train t.csv --device tpu", "unknown device"),
        ("train t.csv --encoding korean-ish", "unknown encoding"),
        ("train t.csv --save ./t.csv", "overwritten"),
        ("train t.csv --save absent/m", "folder that exists"),
        ("train t.csv --plot p.doc", ".png"),
        ("predict t.csv t.csv", "t.csv"),
    ],
)
def test_bad_input_gets_one_line(refuse, line, message):
    assert message in refuse(line)


def test_a_table_is_not_overwritten_under_another_name(refuse):
    if not Path("T.csv").exists():  # as it does where case is ignored
        os.link("t.csv", "T.csv")
    assert "overwritten" in refuse("train t.csv --save T.csv")


def test_a_version_1_model_still_predicts(run):
    write([["kind", "mass"], ["pear", 2e6], ["apple", 9e6]])
    values = np.array(run("predict", VERSION_1, "t.csv").split()[1:], float)
    np.testing.assert_allclose(values, [26.39633, 27.04892], atol=1e-4)  # as when it was saved


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format": "other"}, "not a model"),
        ({"version": 3}, "format 3"),
        ({"sizes": [3, 5, 1]}, "damaged"),
        ({"network": {}}, "damaged"),
        ({"inputs": [{"name": "mass"}]}, "damaged"),
        ({"classes": ["a", "b"]}, "damaged"),
    ],
)
def test_foreign_and_damaged_models_are_refused(change, message):
    tl.save(tl.load(VERSION_1) | change, "m")
    with pytest.raises(ValueError, match=message):
        Model.load("m")


def test_a_cut_model_is_refused(refuse):
    Path("cut").write_bytes(VERSION_1.read_bytes()[:-3])
    assert "cut" in refuse("predict cut t.csv")
