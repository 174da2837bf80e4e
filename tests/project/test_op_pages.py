"""The op reference is current, and the op author's page and example tell the truth."""

import re
import runpy
import sys

import numpy as np
from common import ROOT

from tinygrad_lr.backend import Wrapper


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_ops.py"))["page"]()
    current = page == (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    assert current, "run `python docs/make_ops.py`"
    assert "| `exp(input)` | `np.exp(input)` | **input**: `grad * out` |" in page


def test_the_page_lists_the_whole_subset_and_no_more():
    page = (ROOT / "docs" / "adding-an-op.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `np\.(\S*)`.*?\| (.*) \|$", page, re.MULTILINE)
    listed = {
        getattr(getattr(np, room) if room else np, name)
        for room, names in rows
        for name in re.findall(r"`(\w+)`", names)
    }
    assert listed == {f for f in Wrapper.rewrites if f.__name__ not in ("getitem", "reduce")}


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["custom_op.py"])
    runpy.run_path(str(ROOT / "examples" / "custom_op.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "the incoming gradient is ignored" in printed and "pseudo_huber passed on" in printed
    squares, robust = np.array(re.findall(r": y = (\S+)x \+ (\S+)", printed), float)
    assert abs(robust - [2, 1]).max() < 0.05 < 1 < abs(squares - [2, 1]).max()
