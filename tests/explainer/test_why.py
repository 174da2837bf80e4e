"""`story.why` and `detect_anomaly` name the cause, and its line."""

import math
import re
import threading

import pytest
from common import T

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.autograd import detect_anomaly, set_detect_anomaly

SECOND_FORM = "tl.explain(fn, *args)"


def says(answer, *phrases, never=()):
    # An answer quotes its source line, and a line of this file may hold the very phrases.
    text = " ".join(re.sub(r"`(says\(|\(lambda ).*`", "", answer).split())
    assert [phrase for phrase in phrases if phrase not in text] == [], text
    assert [phrase for phrase in never if phrase in text] == [], text


def why(model, value):
    w = T(value)
    return tl.explain(model, w).why(w)


def test_each_use_contributes():
    answer = why(lambda w: w * 3 + w.square(), 2.0)
    says(answer, "w: 7.", "2 times", "`grad * 3 = 1 * 3`: 3", "`2 * grad * w = 2 * 1 * 2`: 4")
    says(answer, never=["tiny", "zero", "leaf"])


def test_not_required_and_not_connected():
    w, x, spare = T(1.0), tl.tensor(2.0), T(3.0)
    says(tl.explain(lambda: w * x).why(x), "x gets no", "requires_grad=True", never=[SECOND_FORM])
    says(tl.explain(lambda: w * x).why(spare), "spare gets no", "not connected", "item()")
    says(tl.explain(w * spare.detach()).why(spare), "not connected", SECOND_FORM)


def test_not_a_leaf():
    w = T([2.0]) * 0.5
    says(tl.explain((w * w).sum()).why(w), "[2]", "w is not a leaf", "retain_grad()")


def detached(w):
    h = (w * 2).detach()
    return h * T(1.0)


def unrecorded(w):
    with tl.no_grad():
        h = w * 2
    return h + 1


@pytest.mark.parametrize(
    ("model", "cause", "line"),
    [
        (detached, "was detached", "h = (w * 2).detach()"),
        (unrecorded, "under no_grad", "h = w * 2"),
    ],
)
def test_a_cut_is_found_from_both_sides(model, cause, line):
    story = tl.explain(model, T(1.0))
    says(story.why("w"), "no gradient", cause, f"`{line}`")
    says(story.why("h"), "does not require grad", cause, f"`{line}`")


def test_a_comparison_has_no_slope():
    says(why(lambda w: (w > 0).float().mean(), [1.0, -1.0]), "w > 0", "integers or booleans")
    says(why(lambda w: w.argmax() * 1.0, [1.0, -1.0]), "argmax", "integers or booleans")


@pytest.mark.parametrize(
    ("model", "value", "phrases"),
    [
        (lambda w: (w * 2 - 9).relu() * 3, 1.0, ["It is zero.", "relu(", "ReLU is dead"]),
        (lambda w: (w * 2).relu().sum(), [1.0, -1.0], ["1 of 2 elements", "no fault"]),
        (lambda w: (w * 100).sigmoid() * 3, 1.0, ["It is zero.", "sigmoid(", "saturated"]),
        (lambda w: (w * 2).sigmoid(), -10.0, ["tiny", "sigmoid(", "saturated"]),
        (lambda w: w.masked_fill(w > 0, 0).sum(), [1.0], ["where(", "mask"]),
        (lambda w: (w * tl.tensor([1.0, 0.0])).sum(), [1.0, 2.0], ["act as a mask"]),
        (lambda w: (w.tanh() @ tl.zeros(2, 2)).sum(), [[1.0, 2.0]], [" @ ", "v2 is zero"]),
        (lambda w: w.round() * 2, 1.2, ["step function"]),
        (lambda w: w.clamp(max=1) * 2, 5.0, ["outside the limits"]),
        (lambda w: w[0] * 2, [1.0, 2.0], ["selected"]),
        (lambda w: w * 2 - (w + w), 1.0, ["uses of w cancel"]),
        (lambda w: (w * tl.tensor([1.0, -1.0])).sum(), 1.0, ["broadcast axes cancel"]),
        (lambda w: ((w + tl.ones(2)) * tl.tensor([1, -0.99999])).sum(), 1.0, ["tiny", "cancel"]),
        (lambda w: (w - 1) ** 2, 1.0, ["v1 is zero"]),
        (lambda w: w * 1e4 * 1e4 + 1, 1.0, ["huge", "2 mul ops", "1e+8"]),
    ],
)
def test_what_stopped_a_gradient(model, value, phrases):
    says(why(model, value), *phrases)


def test_a_dead_unit_and_a_vanishing_gradient_in_a_network():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    model[0].bias.data = tl.tensor([9.0, -9.0, 9.0, 9.0])
    story = tl.explain(model(tl.randn(5, 3)).sum())
    says(story.why(model[0].weight), "3 of 12 elements", "relu(", never=["dead"])

    def deep(w):
        for _ in range(12):
            w = w.sigmoid()
        return w

    says(why(deep, 0.0), "tiny", "12 sigmoid ops", "slope is below 1", never=["saturated"])
    says(
        why(lambda w: deep(deep(deep(deep(deep(deep(w)))))), 0.0),
        "below what float32",
        "sigmoid ops",
    )


def test_a_cause_is_named_only_if_removing_it_would_help():
    x, w = tl.tensor([[1.0, 0.0], [-1.0, 0.0]]), T([1.0, 1.0])
    says(tl.explain((x @ w).relu().sum()).why(w), "1 of 2", "zeros in x", never=["ReLU", "relu"])
    w = T([1.0, -1.0, -1.0, 1.0])
    answer = tl.explain(((w * tl.tensor([1.0, 1, 1, 0])).relu()).sum()).why(w)
    says(answer, "3 of 4", "For 2 of them", "relu(")
    says(why(lambda w: (w - 9).relu() * 0, 1.0), "relu(", "alone would not help", "grad * 0")


def test_a_grad_that_earlier_passes_added_to_is_pointed_out():
    w = T(3.0)
    loss = w * w
    loss.backward(retain_graph=True)
    says(tl.explain(loss).why(w), "w: 6.", never=["earlier"])
    loss.backward(retain_graph=True)
    says(tl.explain(loss).why(w), "w: 6.", ".grad holds 12", "earlier passes", "zero_grad()")


def test_a_cut_off_tensor_is_asked_about_by_name():
    w, model = T(1.0), nn.Linear(1, 1)
    story = tl.explain(T(2.0) * w.detach())
    assert story.why("w") == story.why(w)
    says(story.why("w"), "w gets no gradient", "not connected")
    says(story.why("bias") + story.why("model.bias"), "model.bias gets no")
    says(tl.explain(lambda a, b: a * 2, w, T(1.0)).why("b"), "b gets no", "not connected")
    assert model.bias.grad is None


def test_a_hook_is_owned_up_to():
    w = T(1.0)
    w.register_hook(lambda grad: grad * 10)
    says(tl.explain(w * 2).why(w), "w: 20.", "hook then changed it from 2")


@pytest.mark.parametrize("watched", [False, True])
def test_the_masked_branch_is_named_with_its_fix(watched):
    def model(x):
        y = tl.where(x > 0, x.log(), x)
        return y.sum()

    def fixed(x):
        safe = tl.where(x > 0, x, 1.0)
        return tl.where(x > 0, safe.log(), x).sum()

    x = T([0.0, 2.0])
    story = tl.explain(model, x) if watched else tl.explain(model(x))
    assert math.isnan(story[x].grad[0])
    for text in (story.why(x), str(story)):
        says(text, "masked branch", "where(", "log(x)", "`y = tl.where(x > 0, x.log(), x)`")
        says(text, "safe = tl.where(mask, x, 1.0)")
    assert tl.explain(fixed, x)[x].grad.tolist() == [1, 0.5]


def test_a_nan_is_traced_to_its_start_in_the_forward_pass():
    def model(w):
        root = (w - 2).sqrt()
        return (root + 1).square()

    says(why(model, 1.0), "forward pass, NaN first", "`root = (w - 2).sqrt()`", "above 0")
    w = T(1.0)
    says(tl.explain((w.neg().log() + 1).square()).why(w), "earliest NaN", SECOND_FORM)


def test_other_ways_to_nan_and_infinity():
    says(why(lambda w: w.sqrt() * 2, 0.0), "backward pass, infinity", "1e-8", never=["forward"])
    says(why(lambda w: w.exp() / w.exp(), 100.0), "infinity first appears in `v", "exp(w)", "turns")
    says(why(lambda w: w.log(), -1.0), "w: -1.", "holds NaN", "log(w)")
    says(why(lambda w: w * tl.tensor(math.nan), 1.0), "NaN from the start", "missing values")
    says(why(lambda w: w * 3e38 + w * 3e38, 0.0), "added up")


def test_an_attention_mask_is_blamed_only_when_it_hides_a_whole_row():
    def attend(mask, extra):
        return lambda w: extra(w.masked_fill(tl.tensor(mask), -math.inf).softmax(0)[0])

    says(why(attend([True, True], abs), [1.0, 2.0]), "softmax(", "must not hide a whole row")
    answer = why(attend([False, True], lambda p: (p - 2).sqrt()), [1.0, 2.0])
    says(answer, "NaN first appears in `output = sqrt(", never=["whole row"])


def test_detect_anomaly_raises_in_the_forward_pass():
    x = T([-1.0, 0.0])
    with detect_anomaly():
        with pytest.raises(RuntimeError, match=r"log made NaN in the forward.*`x\.log\(\)`.*clamp"):
            x.log()
        with pytest.raises(RuntimeError, match="div made infinity"):
            1 / x
        with pytest.raises(RuntimeError, match="mul was given NaN.*missing values"):
            x * tl.tensor(math.nan)
        with pytest.raises(RuntimeError, match="softmax made NaN"):
            x.masked_fill(x < 1, -math.inf).softmax(0)
    assert x.log().isnan().any()


def test_detect_anomaly_raises_in_the_backward_pass():
    x = T([0.0, 1.0])
    root = x.sqrt()
    masked = tl.where(x > 0, x.log(), x)
    with detect_anomaly():
        with pytest.raises(RuntimeError, match=r"sqrt returned infinity.*`root = x\.sqrt\(\)`"):
            root.sum().backward()
        with pytest.raises(RuntimeError, match="log returned NaN.*Mask the input too"):
            masked.sum().backward()
    assert x.grad is None


def test_detect_anomaly_lets_sound_programs_run():
    x, layer = T([[1.0, 2.0], [3.0, 4.0]]), nn.Linear(2, 2)
    optimizer = tl.optim.Adam(layer.parameters())
    with detect_anomaly():
        scores = layer(x).masked_fill(tl.eye(2) > 0, -math.inf) / 2
        (scores.softmax(1).sum() + tl.vmap(tl.exp)(x).sum()).backward()
        optimizer.step()
    assert x.grad.isfinite().all()
    with detect_anomaly(), pytest.raises(RuntimeError, match="log made NaN"):
        tl.vmap(tl.log)(-x)


def test_the_switch_nests_and_belongs_to_one_thread():
    def raises():
        try:
            tl.tensor(-1.0).log()
        except RuntimeError:
            return True
        return False

    set_detect_anomaly(True)
    try:
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(raises()))
        thread.start()
        thread.join()
        assert elsewhere == [False]
        with set_detect_anomaly(False):
            assert not raises()
        with detect_anomaly():
            assert raises()
        assert raises()
    finally:
        set_detect_anomaly(False)
    assert not raises()
