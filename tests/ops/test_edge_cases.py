"""Inputs on which other frameworks have gone wrong."""

import math

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr.autograd.watchers import Watcher
from tinygrad_lr.nn import functional as F

inf, nan = math.inf, math.nan

# The function, its input, its value, and the gradient of the sum of that.
CASES = {
    "repeated index": (lambda x: x[[2, 0, 2, -1]].sum(), [1.0, 2, 3], 10, [1, 0, 3]),
    "tied max": (tl.max, [4.0, 4, 1], 4, [0.5, 0.5, 0]),
    "tied maximum": (lambda x: tl.maximum(x, x), [4.0], [4], [1]),
    "powers of zero": (lambda x: x ** tl.tensor([0.0, 1, 2]), 0.0, [1, 0, 0], 1),
    "zero to a power": (lambda p: 0**p, 3.0, 0, 0),
    "negative base": (lambda x: x**3, -2.0, -8, 12),
    "negative base, tensor power": (lambda x: x ** tl.tensor(3.0), -2.0, -8, 12),
    "product with a zero": (tl.prod, [3.0, 0, 5], 0, [0, 15, 0]),
    "norm at zero": (tl.norm, [0.0, 0], 0, [0, 0]),
    "std of equal values": (tl.std, [0.1] * 7, 0, [0] * 7),
    "sigmoid": (tl.sigmoid, [-800.0, 800], [0, 1], [0, 0]),
    "tanh": (tl.tanh, [-800.0, 800], [-1, 1], [0, 0]),
    "softplus": (lambda x: F.softplus(x), [-800.0, 800], [0, 800], [0, 1]),
    "logit 0": (lambda x: F.binary_cross_entropy_with_logits(x, tl.ones(1)),
                [0.0], math.log(2), [-0.5]),
    "logsumexp": (lambda x: x.logsumexp(0), [900.0, 900, -inf], 900 + math.log(2), [0.5, 0.5, 0]),
    "tiny divisor": (lambda b: 1e-25 / b, 1e-25, 1, -1e25),
    "masked log": (lambda x: tl.where(x > 0, x.log(), x), 0.0, 0, nan),
    "singular det": (tl.det, [[1.0, 2], [2, 4]], 0, [[4, -2], [-2, 1]]),
}  # fmt: skip


@pytest.mark.parametrize(("f", "x", "value", "gradient"), CASES.values(), ids=CASES)
def test_value_and_gradient(f, x, value, gradient):
    x = T(x)
    y = f(x)
    y.sum().backward()
    close(y, value, rtol=1e-6, atol=0 if f is not tl.det else 1e-6)
    close(x.grad, gradient, rtol=1e-6, atol=0)


def test_of_two_writes_to_one_place_the_last_gets_the_gradient():
    z, v = tl.zeros(3), T([5.0, 7.0])
    z[[1, 1]] = v
    z.sum().backward()
    close(z, [0, 7, 0])
    close(v.grad, [0, 1])


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_raises(index):
    with pytest.raises(IndexError):
        tl.ones(3)[tl.tensor([0, index])]


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_raises(label):
    with pytest.raises(IndexError):
        F.cross_entropy(tl.ones(1, 3), tl.tensor([label]))


def test_unequal_sizes():
    x = tl.randn(2, 3, 4, requires_grad=True)
    seed = tl.randn(4, 2, 3)
    x.permute(-1, 0, 1).backward(seed)
    close(x.grad, host(seed).transpose(1, 2, 0))
    tall, v = tl.randn(3, 2, requires_grad=True), T([1.0, 2.0])
    ((tall @ v).sum() + (v @ tall.T).sum() + tall.trace()).backward()
    close(tall.grad, [[3, 4], [2, 5], [2, 4]])
    close(v.grad, 2 * tall.sum(0))


def test_einsum_on_a_diagonal_and_on_an_axis_that_broadcasts():
    A, v = T([[1.0, 2], [3, 4]]), T([10.0])
    y = tl.einsum("ii,i->", A, v)
    y.backward()
    close(y, 50)
    close(A.grad, [[10, 0], [0, 10]])
    close(v.grad, [5])


def test_an_empty_batch_gives_zero_gradients():
    layer = tl.nn.Linear(3, 2)
    layer(tl.zeros(0, 3)).sum().backward()
    close(layer.weight.grad, np.zeros((2, 3)))
    close(layer.bias.grad, np.zeros(2))


def test_hessian_of_a_product_with_two_zeros():
    close(tl.func.hessian(tl.prod)(tl.tensor([0.0, 0, 5])), [[0, 5, 0], [5, 0, 0], [0, 0, 0]])


def test_logsumexp_of_infinities():
    close(tl.tensor([[-inf, -inf], [inf, 0]]).logsumexp(1), [-inf, inf])


def test_layer_norm_far_from_zero():
    close(F.layer_norm(tl.tensor([9999.0, 10000, 10001]), (3,)), [-1.2247, 0, 1.2247], atol=1e-4)


def test_nan_is_not_hidden():
    for f in (tl.relu, lambda x: x.clamp(0, 1), lambda x: x.clamp(max=1), tl.max, tl.sign):
        assert f(tl.tensor([nan])).isnan().all()


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T.contiguous().T, lambda x: x[::2]])
def test_a_long_float32_mean_is_accurate(view):
    close(view(tl.full((200000, 2), 0.1)).mean(0), [0.1, 0.1], rtol=5e-6, atol=0)


def test_long_narrow_sums_are_accurate():
    close(tl.full((100000, 2), 0.5).half().mean(0), [0.5, 0.5])
    close(tl.full((10000, 2), 0.5).half().sum(0), [5000, 5000])
    close(tl.tensor([300, 400]).half().norm(), 500)
    close(tl.full((1000000,), 0.1).cumsum(0)[-1], 100000, rtol=1e-6)


def test_the_second_derivative_of_a_line_is_zero():
    x = T(1.0)
    (slope,) = tl.autograd.grad(5 * x, x, create_graph=True)
    close(tl.autograd.grad(slope, x)[0], 0)


def test_the_quick_float32_erf():
    x = np.concatenate([np.linspace(-6, 6, 5001), [1e-30, inf, -inf, nan]]).astype(np.float32)
    close(tl.tensor(x).erf(), [math.erf(value) for value in x], rtol=4e-7, atol=0)


@pytest.mark.parametrize("dim", [0, 1])
def test_the_quick_float32_sort_is_stable(dim):
    values = np.float32([nan, -nan, inf, -inf, 0.0, -0.0, 1e-45, -1e-45, 1, -1, -2])
    x = np.random.default_rng(0).choice(values, (40, 30))
    close(tl.tensor(x).argsort(dim), np.argsort(x, dim, kind="stable"))


def test_comparisons_are_exact_across_dtypes():
    assert tl.tensor([2**24 + 1]) != tl.tensor([2.0**24])
    assert tl.tensor([3], dtype=tl.uint8) > -1


def test_the_backward_pass_of_many_pieces_is_not_quadratic():
    class Traffic(Watcher):
        elements = 0

        def backward(self, node, edge, grad, raw, share):
            self.elements += math.prod(share.shape)

    x = tl.randn(512, 1024, requires_grad=True)
    with Traffic() as traffic:
        tl.stack(list(x)).backward(x.detach())
    close(x.grad, x)
    assert traffic.elements < 30 * x.numel()


def test_a_number_to_the_power_of_a_computed_0d_tensor():
    exponent = T(1.0, dtype=tl.float64)
    power = 3.0 ** (exponent * 2)
    power.backward()
    close(power, 9.0)
    close(exponent.grad, 18 * np.log(3))


def test_a_0d_index_picks_one_place_in_a_vector():
    place, x = tl.tensor(1), T([1.0, 2.0, 3.0])
    close(tl.zeros(3).scatter_(0, place, value=1), [0, 1, 0])
    close(x.scatter_add(0, place, tl.tensor(5.0)), [1, 7, 3])
    close(x.scatter(0, place, tl.tensor([5.0])), [1, 5, 3])
    close(x.gather(0, place), 2.0)
    with pytest.raises(IndexError, match="3 is out of range"):
        x.gather(0, place + 2)


def test_a_fractional_size_names_the_fix():
    with pytest.raises(TypeError, match="2.5.*//"):
        tl.zeros(5 / 2)


def test_spellings_from_older_courses():
    x = tl.autograd.Variable(tl.ones(2), requires_grad=True)
    close(tl.autograd.grad((x * x).sum(), x, only_inputs=True)[0], [2, 2])
    assert not tl.autograd.Variable(x * 2).requires_grad
    with pytest.raises(ValueError, match="only_inputs"):
        tl.autograd.grad(x.sum(), x, only_inputs=False)


def test_bytes_index_as_a_mask():
    x, mask = tl.tensor([10.0, 20, 30, 40]), tl.ByteTensor([0, 0, 1, 1])
    assert x[mask].tolist() == x[np.uint8([0, 0, 2, 1])].tolist() == [30, 40]
    x[mask] = 0
    assert x.tolist() == [10, 20, 0, 0] and x[np.uint8(1)] == 20


def test_weights_are_counted_in_a_wide_dtype():
    for weights in (tl.tensor([True] * 3), tl.ByteTensor([200] * 3)):
        counts = tl.bincount(tl.tensor([0, 1, 1]), weights)
        assert counts.dtype == tl.float64 and counts[1] == 2 * weights[0].item()


def test_a_mirror_shows_what_negative_padding_cuts_off():
    assert tl.pad(tl.tensor([[1.0, 2, 3, 4]]), (2, -2), "reflect").tolist() == [[3, 2, 1, 2]]


def test_corners_of_booleans_and_of_no_axes():
    flags = tl.tensor([True, False, False])
    assert (flags.square().dtype, flags.sign().dtype) == (tl.int64, tl.bool)
    assert flags.diff().tolist() == [True, False]
    assert [x.tolist() for x in tl.nonzero(tl.tensor(3), as_tuple=True)] == [[0]]
    assert tl.ones(2).to(tl.float64, True).dtype == tl.float64


@pytest.mark.parametrize(
    "code, cause",
    [
        ("tl.eq(2, 3)", "expected a tensor"),
        ("tl.where(x > 0, x, 1j)", "complex"),
        ("x * 1j", "complex"),
        ("tl.diff(x, n=-1)", "0 or more"),
        ("tl.cumsum(x[0], 5)", "dim 5"),
        ("x[0].flip(3)", "dim 3"),
        ("tl.where(x > 0, x.byte(), 300)", "300 out of bounds"),
        ("tl.Tensor(x.shape)", "a shape or data"),
        ("tl.FloatTensor(x.size())", "a shape or data"),
        ("x.view(tl.int32)", "another dtype"),
        ("tl.arange(2.5, dtype=tl.int64)", "whole numbers"),
        ("tl.linspace(0, 1.9, 4, dtype=tl.int64)", "whole numbers"),
        ("tl.logspace(0, 1.9, 4, dtype=tl.int64)", "whole numbers"),
    ],
)
def test_nonsense_raises_with_its_cause(code, cause):
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError), match=cause):
        eval(code, {"tl": tl, "x": tl.ones(2)})


@pytest.mark.parametrize(
    "f, at, value, slope",
    [
        (lambda x: 0**x, [-1.0], math.inf, [-math.inf]),
        (lambda a: tl.logaddexp(tl.logaddexp(a, a), tl.ones(1)), [-math.inf], 1, [0]),
        (
            lambda a: tl.stack([a.logsumexp(0), tl.ones(())]).logsumexp(0),
            [-math.inf] * 2,
            1,
            [0, 0],
        ),
        (tl.norm, [3e19, 4e19], 5e19, [0.6, 0.8]),
        (tl.norm, [3e-30, 4e-30], 5e-30, [0.6, 0.8]),
        (lambda x: x.norm(3), [1e15, 0], 1e15, [1, 0]),
        (lambda x: x.std(correction=0), [-3e19, 3e19], 3e19, [-0.5, 0.5]),
        (lambda x: tl.atan2(x[0], x[1]), [3e19, 3e19], math.pi / 4, [1 / 6e19, -1 / 6e19]),
    ],
)
def test_extremes_keep_their_value_and_gradient(f, at, value, slope):
    x = T(at)
    y = f(x).sum()
    y.backward()
    close(y, value, atol=0)
    close(x.grad, slope, atol=0)


def test_float16_sums_are_taken_in_float32():
    x = tl.zeros(70_000, dtype=tl.half)
    close(x.logsumexp(0), math.log(70_000), rtol=1e-3)
    close(x.log_softmax(0)[0], -math.log(70_000), rtol=1e-3)
    assert x[:1].index_add(0, tl.zeros(3000, dtype=tl.long), x[:3000] + 1) == 3000


def test_erf_is_right_to_the_last_digits():
    x = np.concatenate([np.linspace(-7, 7, 2001), np.logspace(-300, 0, 200)])
    close(tl.tensor(x).erf(), [math.erf(value) for value in x], rtol=1e-15, atol=0)


def test_print_options():
    try:
        tl.set_printoptions(precision=2, sci_mode=False, threshold=3, edgeitems=1)
        assert str(tl.tensor([1e-9, 2, 3, 4.567]).cpu()) == "tensor([0.00, ..., 4.57])"
    finally:
        tl.set_printoptions(profile="default")
    assert str(tl.tensor([4.56789]).cpu()) == "tensor([4.5679])"
