"""Recurrent layers as one op each, and on sequences that differ in length."""

import numpy as np
import pytest
from common import close, host

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.autograd.walks import ancestors
from tinygrad_lr.nn.utils import rnn

LAYERS = [
    *("RNN(3, 4, 2, bidirectional=True)", "RNN(3, 4, nonlinearity='relu', batch_first=True)"),
    *("GRU(3, 4, 2, bidirectional=True)", "GRU(3, 4, bias=False)", "LSTM(3, 4, batch_first=True)"),
    "LSTM(3, 5, 2, bidirectional=True, proj_size=2)",
]
LENGTHS = [2, 6, 1, 6, 4]
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def flat(value):
    return [x for part in value for x in flat(part)] if isinstance(value, tuple) else [value]


def score(outputs):
    return sum((x * (i + 1)).sin().sum() for i, x in enumerate(flat(outputs)))


def in_both(torch, source, program):
    """`program(library, layer, x)` gives the same tensors, and the same gradients."""
    ours, theirs = (eval(source, dict(vars(library.nn))).double() for library in (tl, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    results, array = [], np.random.default_rng(0).normal(size=(6, 5, 3))
    for library, layer in ((tl, ours), (torch, theirs)):
        x = library.tensor(array, requires_grad=True)
        outputs = program(library, layer, x)
        score(outputs).backward()
        results.append([*flat(outputs), x.grad, *(p.grad for p in layer.parameters())])
    for actual, expected in zip(*results, strict=True):
        close(actual, expected, 1e-8, 1e-10)


@pytest.mark.parametrize("source", LAYERS)
def test_a_state_carries_over(torch, source):
    in_both(torch, source, lambda _, layer, x: layer(x * 2, layer(x)[1]))
    in_both(torch, source, lambda _, layer, x: layer(x[0, :1], layer(x[1])[1])[1])


@pytest.mark.parametrize("source", LAYERS)
def test_second_derivatives(torch, source):
    def slopes(library, layer, x):
        inputs = [x, *layer.parameters()]
        return library.autograd.grad(score(layer(x)), inputs, create_graph=True)

    in_both(torch, source, slopes)


@pytest.mark.parametrize("source", LAYERS)
@pytest.mark.parametrize("ordered", [False, True])
def test_packed_sequences(torch, source, ordered):
    def program(library, layer, x):
        tools, lengths = library.nn.utils.rnn, sorted(LENGTHS)[::-1] if ordered else LENGTHS
        packed = tools.pack_padded_sequence(x, lengths, enforce_sorted=ordered)
        output, state = layer(packed, layer(packed)[1])
        return *tools.pad_packed_sequence(output, True, -1.0, 8), state

    in_both(torch, source, program)


@pytest.mark.parametrize("source", LAYERS)
def test_gradients_of_each_example(source):
    layer, xs = eval(source, dict(vars(nn))).double(), tl.randn(3, 4, 2, 3).double()
    slope = tl.func.grad(lambda x: score(layer(x)))
    close(tl.func.vmap(slope)(xs), tl.stack([slope(x) for x in xs]), 1e-9, 1e-11)


@pytest.mark.parametrize("source", [*LAYERS, "LSTMCell(3, 4)", "GRUCell(3, 4)"])
def test_compiled(source):
    layer = eval(source, dict(vars(nn)))

    def gradients(x):
        return tl.autograd.grad(score(layer(x)), list(layer.parameters()))

    fast = tl.jit(gradients)
    for x in tl.randn(3, 7, 3) if "Cell" in source else tl.randn(3, 7, 5, 3):
        for actual, expected in zip(fast(x), gradients(x)):
            close(actual, expected, 1e-3, 1e-4)
    assert fast.eager_reason is None


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_the_graph_does_not_grow_with_the_length(kind):
    layer = kind(2, 3)
    short, long = (ancestors([layer(tl.randn(n, 1, 2))[0]._node]) for n in (2, 30))
    assert len(short) == len(long)


def test_saturated_gates_have_finite_derivatives():
    x = tl.tensor([[1e4], [-1e4]], requires_grad=True)
    (slope,) = tl.autograd.grad(nn.LSTM(1, 3)(x)[0].sum(), x, create_graph=True)
    assert tl.autograd.grad(slope.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize(
    "call",
    [
        *("pad_sequence(xs)", "pad_sequence(xs, True, -7, 'left')", "pad_sequence([xs[0][:0]])"),
        *(
            "pad_sequence([x[:, 0].float() for x in xs], padding_value=0.5)",
            "pack_sequence(xs[1:3])",
        ),
        *("pack_sequence(xs, False)", "tuple(unpack_sequence(pack_sequence(xs, False)))"),
        "pack_padded_sequence(pad_sequence(xs, True), tensor(LENGTHS), True, False).double()",
        "pad_packed_sequence(pack_sequence(xs, False))",
    ],
)
def test_padding_and_packing(torch, call):
    results = []
    for library in (tl, torch):
        xs = [library.arange(2 * n).reshape(n, 2) + 20 * i for i, n in enumerate(LENGTHS)]
        names = vars(library.nn.utils.rnn) | {"tensor": library.tensor, "LENGTHS": LENGTHS}
        results.append([host(x) for x in flat(eval(call, names | {"xs": xs})) if x is not None])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("pack_padded_sequence(x, [1, 2])", "enforce_sorted=False"),
        ("pack_padded_sequence(x, [3, 2, 1])", "3 lengths for a batch of 2"),
        ("pack_padded_sequence(x, [4, 1])", "from 1 to the 3 padded steps"),
        ("pack_padded_sequence(x, [3, 0])", "empty sequences"),
        ("pad_packed_sequence(pack_sequence(x), total_length=1)", "longest has 2"),
        ("pad_packed_sequence(x)", "PackedSequence"),
        ("pad_sequence([[1, 2], [3]])", "tl.tensor"),
        ("nn.GRU(5, 2)(pack_sequence(x))", "input_size"),
        ("nn.GRU(4, 2, proj_size=1)", "needs an LSTM"),
        ("nn.LSTM(4, 2, proj_size=2)", "larger hidden_size"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eval(call, vars(rnn) | {"nn": nn, "x": tl.ones(3, 2, 4)})
