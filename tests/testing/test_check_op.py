"""check_op finds each kind of fault that it looks for, and passes ops that have none."""

import importlib.util
import math

import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.special
from common import ROOT
from samples.ops import OPS

import tinygrad_lr as tl
from tinygrad_lr import backend
from tinygrad_lr.autograd.custom import AsArray
from tinygrad_lr.testing import check_op


def make(forward, *rules, **hints):
    op = tl.op(**hints)(forward)
    for name, rule in zip(op.parameters, rules):
        op.derivative(name)(rule)
    return op


def failure(op, **options):
    with pytest.raises(AssertionError) as caught:
        check_op(op, **options)
    return str(caught.value)


def doubles_in_place(x):
    x *= 2
    return x


def reuses(x, buffers={}):  # noqa: B006
    buffer = buffers.setdefault((x.shape, x.dtype), np.empty_like(x))
    return np.multiply(x, 2, out=buffer)


def reads_memory_order(x):
    return 2 * x + (not x.flags.c_contiguous)


def unbatchable(x):
    return 2 * x + len(getattr(x, "batches", ()))


def hides_x(grad, x):
    return 2 * grad * (x.concrete() if isinstance(x, AsArray) else x)


FAULTS = {
    "no domain": (np.log, lambda grad, x: grad / x, "pass a domain="),
    "forward writes": (doubles_in_place, lambda grad: 2 * grad, "the forward writes to an"),
    "rule writes": (lambda x: 2 * x, doubles_in_place, "`) writes to an argument"),
    "buffer": (reuses, lambda grad: 2 * grad, "two calls returned the same memory"),
    "one region": (lambda x: x * x, lambda grad, x: grad * 2 * np.minimum(x, 2.5), "first order"),
    "tiny": (lambda x: 1e-9 * np.sin(x), lambda grad, x: -1e-9 * grad * np.cos(x), "wrong sign"),
    "second order": (lambda x: x * x, hides_x, "fails on second order"),
    "vmap": (unbatchable, lambda grad: 2 * grad, "fails on vmap"),
    "layout": (reads_memory_order, lambda grad: 2 * grad, "fails on non-contiguous inputs"),
    "widens": (lambda x: x * np.sqrt(4), lambda grad: 2 * grad, "turns float32 into float64"),
    "overflows": (lambda x: np.log(np.exp(x + 100)), lambda grad: grad, "fails on dtypes"),
    "shape": (lambda x: 2 * x, lambda grad: np.stack([grad, grad]), "returned shape (2,)"),
    "no result": (lambda x: 2 * x, lambda grad: None, "must return an array"),
}


@pytest.mark.parametrize(("forward", "rule", "words"), FAULTS.values(), ids=FAULTS)
def test_each_kind_of_fault_is_found(forward, rule, words):
    message = failure(make(lambda x: forward(x), rule))
    assert words in message and "smallest failing input" in message
    assert "hypothesis" not in message


@pytest.mark.parametrize(
    ("forward", "rule", "domain"),
    [
        (lambda x: 1 / x, lambda grad, x: -grad / x**2, (-3, 3)),
        (lambda x: np.exp(10 * x), lambda grad, out: 10 * grad * out, (-3, 3)),
        (lambda x: 1e-9 * np.sin(x), lambda grad, x: 1e-9 * grad * np.cos(x), (-3, 3)),
        (lambda x: np.sin(x), lambda grad, x: grad * np.cos(x), (1e5, 1e7)),
        (lambda x: np.maximum(x, 0), lambda grad, x: grad * (x > 0), (-1e-5, 1e-5)),
    ],
    ids=["pole", "steep", "tiny", "far out", "at a kink"],
)
def test_no_false_alarm_where_differences_are_hard(forward, rule, domain):
    assert "second order" in check_op(make(forward, rule), domain=domain, examples=20).passed


def test_the_seed_chooses_the_inputs():
    op = make(lambda x: x * x, lambda grad, x: grad * 2 * np.minimum(x, 2.9))
    assert len({failure(op, seed=seed, examples=200) for seed in range(3)}) > 1


def test_integers_are_tried_if_the_op_takes_them():
    op = make(lambda x: np.reciprocal(x), lambda grad, out: -grad * out**2, integers=True)
    assert "fails on dtypes" in failure(op, domain=(1, 3))


def test_the_smallest_failing_input_is_reported_and_the_same_each_time():
    op = make(lambda x: x * x, lambda grad, x: grad * x * (2 if x.size < 3 else 1))
    message = failure(op)
    given = message.partition("x = tensor(")[2]
    assert given.startswith("[") and given.partition("]")[0].count(",") == 2
    assert "[[" not in given and "0.5 times" in message
    assert failure(op) == message


def test_a_rule_that_only_fails_under_broadcasting():
    right = lambda grad, x: grad * x  # noqa: E731
    op = make(lambda x, y: x * y, lambda grad, x, y: grad * y * x.size / grad.size, right)
    assert "the rule for 'x'" in failure(op)


def test_an_op_with_no_rule():
    assert "it has no rule" in failure(make(lambda x: x + 1))
    assert "vmap" in check_op(make(lambda x, y: x < y), examples=10).passed
    op = make(lambda x, y: x * y, lambda grad, y: grad * y)
    assert "there is no rule for 'y'" in repr(check_op(op, examples=5))
    assert "there is no rule for 'y'" in failure(op, strict=True)


def test_foreign_code_passes_with_a_note_unless_strict():
    forward = make(lambda x: scipy.special.expit(x), lambda grad, out: grad * out * (1 - out))
    report = check_op(forward, examples=10)
    assert {"second order", "forward mode", "vmap"} <= set(report.passed)
    assert "the NumPy subset" not in report.passed
    assert "the forward leaves the NumPy subset" in repr(report)
    assert "expit is not NumPy's" in failure(forward, strict=True)

    rule = make(lambda x: np.logaddexp(0, x), lambda grad, x: grad * scipy.special.expit(x))
    report = check_op(rule, examples=10)
    assert "first derivatives only" in repr(report) and "first order" in report.passed
    assert not {"second order", "forward mode"} & set(report.passed)
    assert "wrong sign" in failure(make(forward.forward, lambda grad, out: grad * out * (out - 1)))


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: 2 * np.asarray(x),
        lambda x: 2 * x if np.sum(x) > 0 else x + x,
        lambda x: 2 * x.view(),
        lambda x: 2 * x + np.zeros(x.shape, x.dtype),
        lambda x: 2 * np.real_if_close(x),
        lambda x: 2 * backend.opaque(np.copy, x),
    ],
)
def test_ways_to_leave_the_subset(forward):
    assert "fails on the NumPy subset" in failure(make(forward, lambda grad: 2 * grad), strict=True)


def test_a_rule_that_widens_is_noted():
    op = make(lambda x: x / math.sqrt(2), lambda grad: grad / np.sqrt(2))
    assert "turns float32 into float64, which is slow" in repr(check_op(op, examples=3))


def test_hints_and_options():
    seen = []

    def forward(a, b, axis, *, scale=1.0):
        seen.append((a.shape, b.shape, axis, scale))
        return np.log(a) @ b * scale

    op = make(
        forward,
        lambda grad, a, b, scale: grad @ b.mT / a * scale,
        lambda grad, a, scale: np.log(a).mT @ grad * scale,
        shapes="(...,n,3),(3,m)->(...,n,m)",
    )
    check_op(op, domain={"a": (0.5, 2)}, axis=0, scale=st.sampled_from([2.0, -1.0]), examples=20)
    assert {(a[-1], b[0], len(b), axis) for a, b, axis, _ in seen} == {(3, 3, 2, 0)}
    assert {scale for *_, scale in seen} == {2, -1} and len({a for a, *_ in seen}) > 3
    for wrong in ({"axes": 0}, {"domain": {"c": (0, 1)}}):
        with pytest.raises(TypeError, match="has no parameter"):
            check_op(op, **wrong)
    with pytest.raises(TypeError, match="@tl.op"):
        check_op(tl.std)


def test_a_strategy_of_whole_calls():
    op = make(lambda x, n: x[:n], lambda grad, x, n: np.pad(grad, (0, x.shape[0] - n)))
    calls = st.integers(1, 4).map(lambda n: (tl.linspace(0, 1, n + 1), n))
    assert "second order" in check_op(op, args=calls).passed
    assert "a value for each option" in failure(op)


def test_any_number_of_inputs():
    op = make(lambda *xs: sum(xs) * 2, lambda grad, position: grad * (2 if position < 2 else 3))
    message = failure(op)
    assert "1.5 times" in message and message.count("xs = tensor") == 3


@pytest.mark.usefixtures("gpu")
def test_devices_that_disagree():
    op = make(lambda x: 2 * x + (backend.device_of(x) == "cuda"), lambda grad: 2 * grad)
    assert "fails on devices" in failure(op)


@pytest.mark.parametrize("name", ["tanh", "matmul", "cat", "floor", "cholesky", "qr"])
def test_planted_faults_are_caught(name):
    path = ROOT / "benchmarks" / "planted.py"
    spec = importlib.util.spec_from_file_location("planted", path)
    spec.loader.exec_module(planted := importlib.util.module_from_spec(spec))
    (op,) = [op for op in OPS if op.name == name]
    faults = ["wrong sign", "off by 1%", "gradient ignored", "transposed", "term added"]
    counts, problems = planted.measure(op, faults, seeds=0, inputs=30)
    assert not problems
    assert counts["term added"]["caught"] == len(op.rules)
    same = "same rule" if name == "floor" else "diagnosed"
    assert counts["transposed"]["diagnosed"] == counts["transposed"]["caught"]
    assert counts["wrong sign"][same] == counts["gradient ignored"][same] == len(op.rules)
