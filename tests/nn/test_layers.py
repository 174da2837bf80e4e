"""Layers against PyTorch, where its own samples (test_module_samples.py) leave gaps."""

import math

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F

IMAGES = (3, 4, 7, 9)
LAYERS = [
    ("Conv1d(4, 6, 4, padding='same', dilation=3, groups=2)", (4, 9)),
    ("Conv2d(4, 5, 1, bias=False)", IMAGES),
    ("Conv2d(4, 6, (2, 3), (2, 1), (0, 2), (1, 2), 2)", IMAGES),
    ("Conv2d(4, 4, 3, stride=3, groups=4, padding='valid')", IMAGES[1:]),
    ("Conv2d(4, 5, 3)", (0, 4, 7, 9)),
    ("MaxPool2d(2)", (8, 4, 12, 10)),
    ("MaxPool2d((2, 3), 1, dilation=2)", IMAGES[1:]),
    ("MaxPool2d(2, ceil_mode=True)", IMAGES),
    ("MaxPool2d(2, 2, 1, ceil_mode=True)", IMAGES),
    ("MaxPool2d(17)", (2, 1, 17, 17)),
    ("MaxPool1d(3, 2, 1, 2, ceil_mode=True)", (4, 10)),
    ("AvgPool1d(3, 2, 1, True, False)", (2, 4, 10)),
    ("AvgPool2d(3, 2, 1, count_include_pad=False)", IMAGES),
    ("AvgPool2d((4, 3), 3, 1, ceil_mode=True)", IMAGES),
    ("AvgPool2d((4, 3), 3, 1, True, False)", IMAGES),
    ("AdaptiveAvgPool2d((None, 11))", IMAGES[1:]),
    ("BatchNorm1d(5, momentum=None, affine=False)", (1, 5, 3)),
    ("BatchNorm2d(4, 1e-3, 0.3)", IMAGES),
    ("InstanceNorm2d(4, affine=True)", IMAGES[1:]),
    ("Dropout(0.0)", (4, 5)),
    ("Flatten()", IMAGES),
    ("Flatten(0, 2)", IMAGES),
    ("Unflatten(1, (2, -1))", IMAGES),
    ("Identity(7, unused=True)", (4, 5)),
    ("DataParallel(Linear(5, 3))", (4, 5)),
    ("PixelShuffle(2)", IMAGES),
    ("Upsample(scale_factor=2)", IMAGES),
    ("Upsample((5, 20))", IMAGES),
    ("Upsample(None, (1.7, 0.6), 'nearest-exact')", IMAGES),
    ("Upsample(260, mode='linear')", (2, 3, 130)),
    ("Upsample((170, 3))", (1, 2, 130, 2)),
    ("Upsample((65, 4), mode='bicubic')", (1, 2, 130, 2)),
    ("Upsample(11, mode='linear')", (2, 3, 4)),
    ("Upsample(scale_factor=1.7, mode='bilinear')", IMAGES),
    ("Upsample((1, 20), None, 'bilinear', True)", IMAGES),
    ("Upsample((12, 4), mode='bicubic')", IMAGES),
    ("Upsample(None, 2, 'bicubic', True)", IMAGES),
    ("Upsample(None, 2, 'trilinear')", (1, 2, 1, 3, 4)),
    *[(source, (30, 40)) for source in ("GELU()", "GELU('tanh')", "Softplus(2, 1)")],
]


def agree(torch, ours, theirs, *arrays):
    """Both functions give the same values, and the same gradients for a random incoming one."""
    results = []
    for library, function in ((tl, ours), (torch, theirs)):
        inputs = [library.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
        out = function(*inputs)
        out = library.stack(out) if isinstance(out, tuple) else out
        out.backward(library.tensor(np.random.default_rng(1).normal(size=tuple(out.shape))))
        parameters = list(function.parameters()) if isinstance(function, library.nn.Module) else []
        results.append([out] + [x.grad for x in inputs + parameters if x.requires_grad])
    for actual, expected in zip(*results, strict=True):
        close(actual, expected, 1e-9, 1e-11)


def twins(torch, source):
    """Our layer and PyTorch's in float64, with random weights that went from theirs to ours."""
    ours, theirs = eval(source, dict(vars(nn))).double(), eval(source, vars(torch.nn)).double()
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape) for shape in shapes]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("source", "shape"), LAYERS)
def test_layer_matches_pytorch(torch, source, shape):
    ours, theirs = twins(torch, source)
    for training, x in zip((True, True, False), normal(shape, shape, shape)):
        agree(torch, ours.train(training), theirs.train(training), x)
    for name, value in theirs.state_dict().items():
        close(ours.state_dict()[name], value, 1e-9)

    fresh = eval(source, dict(vars(nn))).eval()  # and back, in float32
    theirs.float().load_state_dict(
        {k: torch.tensor(host(v)) for k, v in fresh.state_dict().items()}
    )
    x = x.astype(np.float32)
    actual, expected = fresh(tl.tensor(x)), theirs(torch.tensor(x))
    assert actual.dtype == tl.float32
    close(actual, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("source", ["ReLU()", "LeakyReLU(0.2)", "ELU(0.5)", "Softplus()", "GELU()"])
def test_activations_at_zero_and_far_out(torch, source):
    agree(torch, *twins(torch, source), np.array([0.0, 800, -800]))


@pytest.mark.parametrize(
    "source", ["MaxPool2d(2)", "MaxPool2d(3, 1, 1)", "AdaptiveMaxPool2d((3, 2))"]
)
def test_max_pool_ties_go_to_the_first_and_padding_never_wins(torch, source):
    x = -np.random.default_rng(0).integers(1, 3, (4, 3, 8, 8)).astype(float)
    x[0, 0, 3, 3] = math.nan
    agree(torch, *twins(torch, source), x)


@pytest.mark.parametrize("padding", [None, 2, -1])
def test_embedding(torch, padding):
    labels = np.array([[1, 2, 2], [5, 0, 1]])
    agree(torch, *twins(torch, f"Embedding(6, 3, {padding})"), labels)
    assert (nn.Embedding(6, 3, padding).weight == 0).sum() == (0 if padding is None else 3)


def test_lstm_cell_with_a_state(torch):
    ours, theirs = twins(torch, "LSTMCell(5, 3)")
    arrays = normal((4, 5), (4, 3), (4, 3))
    agree(torch, lambda x, *s: ours(x, ours(x, s)), lambda x, *s: theirs(x, theirs(x, s)), *arrays)
    close(ours.weight_hh.grad, theirs.weight_hh.grad)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.3}, "bool", "float"])
def test_attention(torch, options):
    *arrays, mask = normal((2, 3, 4, 6), (2, 3, 5, 6), (2, 3, 5, 7), (2, 1, 4, 5))
    if isinstance(options, str):
        mask[0, 0, 1] = -math.inf  # a query that sees nothing
        arrays, options = [*arrays, mask > -0.5 if options == "bool" else mask], {}
    ours, theirs = (
        lambda *x, f=library.nn.functional: f.scaled_dot_product_attention(*x, **options)
        for library in (tl, torch)
    )
    agree(torch, ours, theirs, *arrays)


def test_functional_forms(torch):
    G = torch.nn.functional
    for name in ("normalize", "logsigmoid", "relu"):
        agree(torch, getattr(F, name), getattr(G, name), *normal((4, 5)))
    agree(torch, F.conv1d, G.conv1d, *normal((2, 3, 8), (4, 3, 2), (4,)))
    ours, theirs = (lambda x, w, f=f: f.conv2d(x, w, None, 2, padding=1) for f in (F, G))
    agree(torch, ours, theirs, *normal(IMAGES, (2, 4, 3, 3)))
    close(F.one_hot(tl.tensor([[2, 0]])), [[[0, 0, 1], [1, 0, 0]]])
    assert F.one_hot(tl.tensor(1), 4).dtype == tl.int64


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_keeps_a_nan_local(mode):
    out = F.interpolate(tl.tensor([[[math.nan, 1, 1, 1, 1]]]), scale_factor=2, mode=mode)
    assert out[0, 0, 0].isnan() and out[0, 0, 3:].tolist() == [1] * 7


@pytest.mark.parametrize("shapes", [[(4, 5), (4, 5)], [(3, 1, 5), (4, 5)], [(4, 1), (5,)]])
def test_cosine_similarity(torch, shapes):
    agree(torch, *twins(torch, "CosineSimilarity(-1)"), *normal(*shapes))
    close(F.cosine_similarity(tl.zeros(1, 3), tl.ones(1, 3)), [0])


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal_init(shape):
    matrix = host(nn.init.orthogonal_(tl.zeros(shape), 2)).reshape(shape[0], -1)
    close(np.linalg.svd(matrix, compute_uv=False), [2] * min(matrix.shape))


def test_truncation_far_in_a_tail_ends():
    values = nn.init.trunc_normal_(tl.zeros(2000), 0, 0.02, 1, 2)
    assert values.min() >= 1
    close(values.mean() - 1, 0.02**2, 0.1)  # there, the normal is nearly an exponential


def test_lists_and_dicts_of_parameters(torch):
    def keys(library):
        model, one = library.nn.Module(), library.ones(2)
        model.row = library.nn.ParameterList([library.nn.Parameter(one), one]).append(one)
        model.table = library.nn.ParameterDict({"a": one})
        assert all(x.requires_grad for x in [*model.row[1:], model.table["a"]])
        return [name for name, _ in model.named_parameters()]

    assert keys(tl) == keys(torch)


def test_second_derivatives_and_vmap_through_a_cnn(torch):
    source = (
        "Sequential(Conv2d(4, 2, 3, 1, 1), GELU(), MaxPool2d(2), AvgPool2d(2, 1), LayerNorm(3))"
    )
    (x,) = normal(IMAGES)
    results = []
    for library, model in zip((tl, torch), twins(torch, source)):

        def loss(images, model=model, library=library):
            scores = model(images).reshape(-1, 12)
            labels = library.tensor([3] * len(scores))
            return library.nn.functional.cross_entropy(scores, labels)

        images = library.tensor(x, requires_grad=True)
        (slope,) = library.autograd.grad(loss(images), images, create_graph=True)
        slope.square().sum().backward()
        each = library.func.vmap(library.func.grad(loss))(library.tensor(x))
        results.append((images.grad, model[0].weight.grad, each))
    for actual, expected in zip(*results):
        close(actual, expected, 1e-7, 1e-10)


def test_dropout():
    x = T(np.ones((200, 50), np.float32))
    y = nn.Dropout(0.2)(x)
    y.sum().backward()
    assert set(np.unique(host(y))) == {0, 1.25}
    assert abs((y == 0).float().mean().item() - 0.2) < 0.02
    close(x.grad, y)
    close(nn.Dropout(1.0)(tl.tensor([1.0, math.inf])), [0, 0])
    assert nn.Dropout().eval()(x) is x


def test_manual_seed_reaches_initialisation_and_dropout():
    def run(seed):
        tl.manual_seed(seed)
        return host(nn.Linear(3, 3).weight), host(F.dropout(tl.ones(50)))

    for first, again, other in zip(run(1), run(1), run(2)):
        assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_refuses_one_row_and_keeps_its_statistics(rows):
    layer = nn.BatchNorm1d(3)
    with pytest.raises(ValueError, match="more than 1 value"):
        layer(tl.ones(rows, 3))
    for name, value in nn.BatchNorm1d(3).state_dict().items():
        close(layer.state_dict()[name], value)
    assert layer.eval()(tl.ones(rows, 3)).shape == (rows, 3)


def test_layer_norm_of_large_close_values():
    close(F.layer_norm(tl.tensor([9999.0, 10000, 10001]), (3,)), [-1.2247, 0, 1.2247], 1e-4)


def test_linear_keeps_nan_even_against_a_weight_of_zero():
    assert F.linear(tl.tensor([[math.nan], [1.0]]), tl.zeros(1, 1))[0].isnan()


def test_an_empty_batch_through_linear():
    layer = nn.Linear(3, 2)
    layer(tl.zeros(0, 3)).sum().backward()
    close(layer.weight.grad, np.zeros((2, 3)))
    close(layer.bias.grad, np.zeros(2))


@pytest.mark.parametrize(
    "source",
    [
        *("Linear(90, 70)", "Conv2d(20, 700, 3, groups=2)", "Embedding(90, 70)"),
        *("LSTMCell(20, 100)", "BatchNorm2d(4)", "LayerNorm(4)"),
        *(
            "MultiheadAttention(400, 4, add_bias_kv=True, kdim=9)",
            "Transformer(200, 2, 1, 1, 300, batch_first=True)",
        ),
        "TransformerDecoderLayer(200, 2, 300)",
    ],
)
def test_default_initialisation(torch, source):
    torch.manual_seed(0)
    ours, theirs = (eval(source, dict(vars(library))) for library in (nn, torch.nn))
    for actual, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        for statistic in (np.std, lambda x: np.quantile(np.abs(x), 0.95)):
            close(statistic(host(actual)), statistic(host(expected)), 0.15)


@pytest.mark.filterwarnings("ignore:mean is more than 2 std")
@pytest.mark.parametrize(
    "call",
    [
        *("uniform_(w, -1, 3)", "normal_(w, 2, 3)", "constant_(w, 4)", "zeros_(w)", "ones_(w)"),
        *("xavier_uniform_(w, calculate_gain('tanh'))", "xavier_normal_(w)"),
        *("kaiming_uniform_(w, a=2)", "kaiming_normal_(w, mode='fan_out', nonlinearity='relu')"),
        *("trunc_normal_(w, std=0.02)", "trunc_normal_(w, 1, 2)", "trunc_normal_(w, 0, 1, 3, 9)"),
        "orthogonal_(w, 2)",
    ],
)
def test_init(torch, call):
    torch.manual_seed(0)
    results = []
    for library in (tl, torch):
        w = library.zeros(100, 40, 3, 3, requires_grad=True)
        assert eval(call, vars(library.nn.init) | {"w": w}) is w and w.is_leaf
        results.append(np.quantile(host(w), [0.02, 0.2, 0.8, 0.98]))
    close(*results, 0.02, 0.04 * results[1].std())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nn.Linear(3, 4)(ones(3, 2))", "in_features"),
        ("nn.functional.linear(ones(4, 3), ones(2, 3), ones(4, 2))", r"\(out,\)"),
        ("nn.Conv2d(3, 4, 3)(ones(2, 1, 8, 8))", "3 channels"),
        ("nn.Conv2d(3, 4, 5)(ones(2, 3, 4, 4))", "does not fit"),
        ("nn.Conv2d(3, 4, 3, groups=2)", "must divide"),
        ("nn.Conv2d(3, 4, 3, stride=0)", "at least 1"),
        ("nn.Conv2d(3, 4, 3, 2, 'same')(ones(1, 3, 8, 8))", "stride 1"),
        ("nn.Conv2d(3, 4, 3, padding_mode='reflect')", "padding_mode"),
        ("nn.MaxPool2d(2, padding=2)(ones(1, 1, 4, 4))", "half"),
        ("nn.MaxPool2d(2)(ones(4, 4))", "channels"),
        ("nn.BatchNorm2d(3)(ones(4, 3))", "4 axes"),
        ("nn.BatchNorm1d(3)(ones(4, 1))", "features"),
        ("nn.LayerNorm(3)(ones(4, 1))", "ends in"),
        ("nn.Embedding(3, 2)(tensor([-1]))", "out of range"),
        ("nn.Embedding(3, 2)(ones(2))", "long"),
        ("nn.MultiheadAttention(6, 4)", "multiple of num_heads"),
        ("nn.MultiheadAttention(4, 2)(ones(3, 2, 4), *[ones(3, 5, 4)] * 2)", "batch_first"),
        ("nn.MultiheadAttention(4, 2)(*[ones(3, 2, 4)] * 3, ones(3, 3))", "swapped"),
        ("nn.MultiheadAttention(4, 2)(*[ones(3, 2, 4)] * 3, ones(2, 3).long())", "bool"),
        ("nn.GroupNorm(2, 4)(ones(2, 6))", "features"),
        ("nn.Upsample(4, mode='bilinear')(ones(3, 8, 8))", "'linear'"),
        ("nn.Upsample()(ones(1, 3, 8, 8))", "size or scale_factor"),
        ("nn.MaxPool1d(2)(ones(1, 1, 4, 4))", "length"),
        ("nn.Dropout(1.5)", "between 0 and 1"),
        ("nn.GRUCell(2, 3)(ones(4, 2), ones(1, 3))", "needs a state"),
        ("nn.Softmax()(ones(2, 3, 4))", "dim=-1"),
        ("nn.functional.one_hot(tensor([3]), 3)", "out of range"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        eval(call, dict(vars(tl)))
