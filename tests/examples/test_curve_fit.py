import re
import runpy
import sys

import numpy as np
import pytest
from common import ROOT, close

import tinygrad_lr as tl

EXAMPLE = str(ROOT / "examples" / "curve_fit.py")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*args):
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *map(str, args)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr().out

    yield run
    tl.set_default_dtype(tl.float32)


def test_both_methods_find_the_same_fit_near_the_truth(run):
    truth, ours, scipys = np.loadtxt(run().splitlines(), usecols=range(1, 5))
    close(ours, scipys, atol=1e-5)
    close(ours, truth, atol=0.05)


def test_a_file_in_the_format_of_nist(run, tmp_path):
    header = ["  b1 =  500  250  2.4E+02  1E+00", "  b2 =  0.0001  0.0005  5.5E-04  1E-06"]
    rows = [f"{240 * (1 - np.exp(-5.5e-4 * x)):.15E} {x}" for x in range(50, 800, 50)]
    path = tmp_path / "Misra1a.dat"
    path.write_text("\n".join(header + [""] * 58 + rows))
    digits = [float(d) for d in re.findall(r"([\d.]+) certified", run(path))]
    assert len(digits) == 2 and min(digits) > 9
