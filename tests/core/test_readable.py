"""The engine stays small, and a simple pass stays simple."""

import sys

import pytest
from common import ROOT, T

import tinygrad_lr as tl
from tinygrad_lr.core.sites import is_ours

CORE = "".join(path.read_text("utf-8") for path in ROOT.glob("tinygrad_lr/core/*.py"))


@pytest.mark.cpu_only("the GPU has its own steps")
def test_a_simple_pass_touches_few_functions_in_few_files(monkeypatch):
    monkeypatch.setattr(sys.modules["tinygrad_lr.core.op"], "amendments", [])
    a, b, entered = T([1.0, 2.0]), T([3.0, 4.0]), set()
    sys.setprofile(lambda frame, event, _: event == "call" and entered.add(frame.f_code))
    try:
        (a * b).sum().backward()
    finally:
        sys.setprofile(None)
    ours = list(filter(is_ours, entered))
    assert 10 < len(ours) <= 20 and len({code.co_filename for code in ours}) <= 6


def test_the_core_is_small_and_knows_no_room_above():
    assert CORE.count("\n") <= 750
    assert not [word for word in ("vmap", "batch", "cupy", "checkpoint") if word in CORE.lower()]


def test_every_rule_has_a_name():
    sources = [path.read_text("utf-8") for path in ROOT.glob("tinygrad_lr/**/*.py")]
    assert not any("\ndef _(" in source for source in sources)


def test_a_faulty_rule_runs_once_and_its_traceback_names_the_op_and_the_input():
    calls = []

    @tl.op
    def double(x):
        return x * 2

    double.derivative("x")(lambda grad: calls.append(1) or 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        double(T(1.0, device="cpu")).backward()
    assert len(calls) == 1 and "rule 'x' of <double> at" in caught.value.__notes__[0]
