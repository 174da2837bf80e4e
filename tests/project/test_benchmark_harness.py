"""The benchmark harness runs, checks what it times, and reports losses as losses."""

import dataclasses
import importlib
import json
import re
import subprocess
import sys

import pytest
from common import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_a_quick_look_prints_times_and_writes_nothing():
    page = ROOT / "docs" / "benchmarks.md"
    before = page.stat().st_mtime_ns
    flags = ["-w", "perceptron", "-l", "tl", "--rounds", "1", "--seconds", "0.01"]
    command = [sys.executable, ROOT / "benchmarks" / "run.py", *flags]
    text = subprocess.check_output(command, encoding="utf-8", timeout=120)
    assert float(re.search(r"Microseconds.*?perceptron +\| ([\d.]+)", text, re.S)[1]) > 0
    assert page.stat().st_mtime_ns == before


def test_only_whole_rows_may_be_written(harness, capsys):
    parse = harness("run").parse
    assert parse([]).save and parse(["--device", "cuda"]).save
    assert parse(["-w", "line", "--save"]).save and not parse(["-w", "line"]).save
    for flags in ("-l tl", "--scale 1.1", "--rounds 1"):
        assert not parse(flags.split()).save
        with pytest.raises(SystemExit):
            parse([*flags.split(), "--save"])
        assert "a saved row has every library" in capsys.readouterr().err


def test_new_rows_join_only_those_from_the_same_machine(harness, tmp_path):
    open_record, path = harness("run").open_record, tmp_path / "results.json"
    path.write_text(json.dumps({"machine": "old", "rows": {"line": {}}}))
    assert list(open_record(path, "old", merge=True)["rows"]) == ["line"]
    assert not open_record(path, "new", merge=False)["rows"]
    with pytest.raises(SystemExit, match="run everything again"):
        open_record(path, "new", merge=True)


def test_every_workload_trains_at_another_size(harness):
    for workload in harness("workloads").WORKLOADS.values():
        small = dataclasses.replace(workload.scaled(0.15), random=False)
        _, losses = harness("worker").start("tl", small, "cpu")
        assert sum(losses[4:]) < sum(losses[:4]), workload.name  # the same four batches again


@pytest.mark.parametrize("name", ["mlp-small", "mlp-medium-adam"])
def test_the_agreement_check_catches_a_gradient_that_is_slightly_wrong(harness, monkeypatch, name):
    workload, peers = harness("workloads").WORKLOADS[name], harness("libraries.on_numpy")

    def check():
        losses = {n: harness("worker").start(n, workload, "cpu")[1] for n in ("tl", "numpy")}
        harness("measure").check_agreement(workload, losses)

    def one_wrong_row(workload, right=peers.by_hand):
        def gradients(*args):
            loss, grads = right(workload)(*args)
            grads[0][0] = 0
            return loss, grads

        return gradients

    check()
    monkeypatch.setattr(peers, "by_hand", one_wrong_row)
    with pytest.raises(SystemExit, match="numpy gives the losses"):
        check()


def test_a_step_that_falls_back_to_eager_is_not_timed_as_compiled(harness, monkeypatch):
    def criterion(torch, workload):
        return lambda model, x, y: model(x).sum() * y.sum().item()

    monkeypatch.setattr(harness("libraries.torch_like"), "criterion", criterion)
    with pytest.raises(UserWarning, match="eagerly"):
        harness("worker").start("tl.jit", harness("workloads").WORKLOADS["line"], "cpu")


def test_the_floor_counts_the_products_that_pytorch_counts(harness, torch):
    from torch.utils.flop_counter import FlopCounterMode

    for name in ("mlp-large", "cnn", "attention"):
        workload = harness("workloads").WORKLOADS[name].scaled(0.25)
        trainer = harness("libraries.torch_like").build("torch", workload, "cpu")
        as_products = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
        with as_products, FlopCounterMode(display=False) as counter:
            trainer.step(*trainer.batches[0])
        assert workload.flops() == counter.get_total_flops()


def test_the_report_marks_every_loss(harness, tmp_path):
    report, Result = harness("report"), harness("measure").Result
    times = {"tl": 2, "tl.jit": 1, "torch": 6, "jax.jit": 1.5, "lax.scan": 0.5, "numpy": 1.8}
    row = {name: Result(seconds, 1, name == "jax.jit", 10) for name, seconds in times.items()}
    workloads = harness("workloads").WORKLOADS
    slow = row | {"tl": Result(13, 1, False, 20)}
    results = {workloads["lstm"]: slow, workloads["gru"]: row, workloads["line"]: row}

    page = tmp_path / "page.md"
    page.write_bytes((ROOT / "docs" / "benchmarks.md").read_bytes())
    for text in ("stale figures\n", report.tables(results, "cpu", 1e9)):
        report.write_between_markers(page, "cpu", text)
    text = re.sub(" +", " ", page.read_text(encoding="utf-8"))
    assert "stale figures" not in text and "## Method" in text
    assert "| lstm | **0.46** | 1.50 |" in text and "| line | 3.00 | 1.50 |" in text
    assert "| Geometric mean | 1.18 | 1.50 |" in text
    assert "| lstm | PyTorch 0.46, Hand NumPy 0.14 | lax.scan 0.50 |" in text
    assert "| line | 1,000 | 1,000 | 1,000 | 1,000 † |" in text

    report.chart(results, tmp_path / "chart.svg")
    assert "0.46×" in (tmp_path / "chart.svg").read_text(encoding="utf-8")


def test_the_crossover_is_where_the_gpu_stays_ahead(harness):
    def row(eager, jit):
        Result = harness("measure").Result
        return {"tl": Result(eager, 0, False, 0), "tl.jit": Result(jit, 0, False, 0)}

    gpu = {1: row(0.5, 2), 16: row(2, 2), 64: row(0.5, 2), 256: row(0.1, 2)}
    times = {batch: {"cpu": row(1, 1), "cuda": each} for batch, each in gpu.items()}
    eager, jit = harness("report").crossover(times).strip().splitlines()[-2:]
    assert (eager.split()[-2], jit.split()[-2]) == ("64", "never")
