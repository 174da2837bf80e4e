"""Losses against PyTorch beyond its own samples, and the inputs where losses go wrong."""

import math

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F

random = np.random.default_rng(0)
SCORES, NUMBERS, CHANCES = (
    random.normal(size=(6, 4)),
    random.normal(size=(6, 4)),
    random.random((6, 4)),
)
LABELS, WEIGHTS = np.array([0, 3, 1, 1, 2, 3]), [0.5, 2.0, 0.0, 1.5]
CASES = [
    ("HuberLoss(delta=0.4,", SCORES, NUMBERS),
    ("KLDivLoss(", SCORES, CHANCES.round()),
    *[(f"SmoothL1Loss(beta={beta},", SCORES, NUMBERS) for beta in (0.4, 0.0)],
    ("BCELoss(", CHANCES, CHANCES[::-1].copy()),
    ("BCEWithLogitsLoss(", SCORES * 300, CHANCES.round()),
    ("BCEWithLogitsLoss(w, pos_weight=w + 1,", SCORES, CHANCES),
    ("CrossEntropyLoss(", SCORES * 300, LABELS),
    ("CrossEntropyLoss(", SCORES, np.where(LABELS == 1, -100, LABELS)),
    ("CrossEntropyLoss(ignore_index=-1,", SCORES, LABELS - 1),
    ("CrossEntropyLoss(w,", SCORES, LABELS.astype(np.uint8)),
]


@pytest.mark.filterwarnings("ignore:reduction. 'mean'")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("source", "input", "target"), CASES, ids=[case[0] for case in CASES])
def test_loss_matches_pytorch(torch, source, input, target, reduction):
    results, keys = [], []
    for library in (tl, torch):
        names = vars(library.nn) | {"w": library.tensor(WEIGHTS, dtype=library.float64)}
        loss = eval(f"{source} reduction={reduction!r})", names)
        soft = target.dtype.kind == "f" and not np.isin(target, (0, 1)).all()
        x, y = library.tensor(input, requires_grad=True), library.tensor(target, requires_grad=soft)
        out = loss(x, y)
        out.backward(library.tensor(np.random.default_rng(1).normal(size=tuple(out.shape))))
        results.append([out, x.grad, *([y.grad] if soft else [])])
        keys.append(list(loss.state_dict()))
    assert keys[0] == keys[1]
    for actual, expected in zip(*results):
        close(actual, expected, 1e-9, 1e-11)


def test_losses_stay_in_float32():
    x, labels = tl.rand(3, 2), tl.tensor([0, 1, 1])
    assert F.cross_entropy(x, labels, label_smoothing=0.1).dtype == tl.float32
    for loss in (F.mse_loss, F.l1_loss, F.binary_cross_entropy, F.binary_cross_entropy_with_logits):
        assert loss(x[:, 0], labels).dtype == tl.float32


@pytest.mark.parametrize("target", [[0], [[1.0, 0.0, 0.0]]])
def test_masked_classes_give_no_nan(target):
    x = T([[0.0, -math.inf, 0.0]])
    loss = F.cross_entropy(x, tl.tensor(target))
    loss.backward()
    close(loss, math.log(2))
    close(x.grad, [[-0.5, 0, 0.5]])


def test_a_batch_that_is_all_ignored_has_no_gradient():
    x = T([[1.0, 2.0]])
    loss = F.cross_entropy(x, tl.tensor([-100]))
    loss.backward()
    assert loss.isnan()
    close(x.grad, [[0, 0]])


def test_binary_losses_at_their_edges():
    x = T(0.0)
    F.binary_cross_entropy_with_logits(x, tl.tensor(1.0)).backward()
    close(x.grad, -0.5)
    p = T([0.0, 1.0, 0.0])
    losses = F.binary_cross_entropy(p, tl.tensor([0.0, 1.0, 1.0]), reduction="none")
    losses.sum().backward()
    close(losses, [0, 0, 100])
    close(p.grad, [0, 0, -1e12])


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_a_label_out_of_range_raises(loss, label):
    with pytest.raises(IndexError, match=f"label {label} is out of range"):
        loss(tl.zeros(2, 3), tl.tensor([0, label]))


@pytest.mark.parametrize("name", ["MSE", "L1", "SmoothL1", "BCE", "BCEWithLogits"])
def test_shapes_that_would_broadcast_raise(name):
    with pytest.raises(ValueError, match=r"\(4, 1\) and \(4,\).*squeeze"):
        getattr(nn, f"{name}Loss")()(tl.zeros(4, 1), tl.zeros(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("F.cross_entropy(ones(2, 3), ones(2))", "long"),
        ("F.cross_entropy(ones(2, 3), ones(2, 1).long())", "squeeze"),
        ("F.nll_loss(ones(2, 3), ones(2).long(), ones(3).requires_grad_())", "detach"),
        ("F.cross_entropy(ones(2, 3), [0, 1])", "Tensor"),
        ("F.cross_entropy(ones(2, 3), ones(2).long(), ones(2))", "a weight each"),
        ("F.cross_entropy(ones(2, 3), ones(2).long(), reduction='avg')", "reduction"),
        ("F.cross_entropy(ones(2, 3), ones(2).long(), label_smoothing=2)", "between"),
        ("F.binary_cross_entropy(tensor([-0.01]), ones(1))", "sigmoid"),
        ("F.binary_cross_entropy(tensor([1.01]), ones(1))", "sigmoid"),
        ("F.binary_cross_entropy(ones(1), tensor([2]))", "target"),
        ("F.binary_cross_entropy(ones(2), ones(2), ones(2, 1))", "do not fit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        eval(call, vars(tl) | {"F": F})
