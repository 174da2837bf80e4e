"""The training examples, each in a short form."""

import runpy

import numpy as np
import pytest
from common import ROOT, host
from samples.pictures import idx

import tinygrad_lr as tl


def run(name, *flags):
    path = ROOT / "examples" / f"{name}.py"
    return runpy.run_path(str(path))["main"]([*map(str, flags)])


def test_breast_cancer():
    assert run("breast_cancer", "--epochs", 20, "--device", tl.get_default_device()) >= 0.96


def test_digits():
    scores = run("digits", "--epochs", 4)
    assert scores["MLP"] > 0.93 and scores["CNN"] > 0.93


def test_mnist_on_enlarged_small_digits(tmp_path, monkeypatch):
    monkeypatch.setattr(tl.vision.datasets.MNIST, "mirrors", [])
    pixels, labels = map(host, tl.datasets.digits())
    large = np.pad(
        pixels.reshape(-1, 8, 8).repeat(3, 1).repeat(3, 2) * 15, [(0, 0), (2, 2), (2, 2)]
    )
    (folder := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split, rows in {"train": slice(200, 1200), "t10k": slice(200)}.items():
        (folder / f"{split}-images-idx3-ubyte").write_bytes(idx(large[rows]))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels[rows]))
    assert run("mnist", "--data", tmp_path, "--epochs", 2, "--plot", tmp_path / "mnist.png") > 0.8
    assert (tmp_path / "mnist.png").read_bytes().startswith(b"\x89PNG")


def test_two_moons(tmp_path):
    scores = run("two_moons", "--steps", 200, "--plot", tmp_path / "moons.png")
    assert scores["linear"] < 0.92 and scores["MLP"] > 0.96
    assert (tmp_path / "moons.png").read_bytes().startswith(b"\x89PNG")


def test_gpt_learns_a_text_of_ones_own(tmp_path, capsys):
    (path := tmp_path / "text.txt").write_text("één twee drie " * 100, encoding="utf-8")
    writing = ("--prompt", "één tw", "--length", 11, "--temperature", 0.05)
    run("gpt", "--text", path, "--steps", 80, *writing)
    assert capsys.readouterr().out.endswith("één twee drie één\n")


def test_gpt_on_its_default_text():
    first, last = run("gpt", "--steps", 8, "--length", 40)
    assert last < first - 1


@pytest.mark.parametrize("content", [b"short", b"\xff" * 1000])
def test_gpt_refuses_a_text_it_cannot_use(tmp_path, content):
    (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit):
        run("gpt", "--text", tmp_path / "text.txt")
