"""Programs in the style of PyTorch's courses, run on both libraries."""

import copy

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr.nn import functional as F
from tinygrad_lr.nn.parameter import Parameter


def fit(torch, model, loss_of, weights):
    """Train in float64 from `weights`, which the first caller fills, and return the losses."""
    if not weights:
        weights.update({name: host(x).copy() for name, x in model.state_dict().items()})
    model.double().load_state_dict({name: torch.tensor(x) for name, x in weights.items()})
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
    for _ in range(8):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def quickstart(torch, weights):
    nn = torch.nn

    class Pictures(torch.utils.data.Dataset):
        x = torch.arange(20 * 16).view(20, 4, 4).double().sin()

        def __len__(self):
            return len(self.x)

        def __getitem__(self, i):
            return self.x[i].unsqueeze(0), i % 3

    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(True), nn.Linear(8, 3))
    loader, criterion = torch.utils.data.DataLoader(Pictures(), batch_size=8), nn.CrossEntropyLoss()
    return fit(torch, model, lambda: sum(criterion(model(x), y) for x, y in loader), weights)


def zero_to_all(torch, weights):
    x, y = torch.FloatTensor([[1, 2], [2, 3], [4, 3], [6, 2]]), torch.ByteTensor([0, 0, 1, 1])
    W, b = torch.zeros((2, 1), requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer, costs = torch.optim.SGD([W, b], lr=0.1), []
    for _ in range(20):
        hypothesis = torch.sigmoid(x.matmul(W) + b)
        cost = torch.nn.functional.binary_cross_entropy(hypothesis, y.float().view([-1, 1]))
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        costs.append(cost.item())
    return costs


def char_rnn(torch, weights):
    nn, text = torch.nn, torch.arange(24).view(2, 12) % 5
    lstm = nn.LSTM(3, 6, 2, batch_first=True)
    model = nn.ModuleDict({"embed": nn.Embedding(5, 3), "lstm": lstm, "head": nn.Linear(6, 5)})
    state = None

    def loss():
        nonlocal state
        out, state = model.lstm(model.embed(text[:, :-1]), state)
        state = tuple(part.detach() for part in state)
        return nn.functional.cross_entropy(model.head(out).view(-1, 5), text[:, 1:].reshape(-1))

    return fit(torch, model, loss, weights)


def autoencoder(torch, weights):
    nn, x = torch.nn, torch.arange(128).view(2, 1, 8, 8).double().cos()
    encoder = nn.Sequential(nn.Conv2d(1, 2, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(32, 16))
    decoder = nn.Sequential(nn.Unflatten(1, (1, 4, 4)), nn.ConvTranspose2d(1, 1, 3, 2, 1, 1))
    model = nn.Sequential(encoder, decoder, nn.Tanh())
    return fit(torch, model, lambda: nn.MSELoss()(model(x), x), weights)


@pytest.mark.parametrize("program", [quickstart, zero_to_all, char_rnn, autoencoder])
def test_the_losses_follow_pytorch(torch, program):
    weights = {}
    ours = program(tl, weights)
    close(ours, program(torch, weights))
    assert ours[-1] < ours[0]


def test_the_opening_lines_of_a_course():
    tl.backends.cudnn.deterministic = True
    found = tl.accelerator.current_accelerator().type if tl.accelerator.is_available() else "cpu"
    assert found == ("cuda" if tl.cuda.is_available() else "cpu")
    assert tl.ones(1).is_xpu is False
    assert not tl.backends.mps.is_available() and Parameter is tl.nn.Parameter


def flat(value):
    return [x for part in value for x in flat(part)] if isinstance(value, tuple) else [value]


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("RNN(3, 4)", [(5, 2, 3)]),
        ("RNN(3, 4, 2, 'relu', False, True)", [(2, 5, 3), (2, 2, 4)]),
        ("GRU(3, 4, 2, bidirectional=True)", [(5, 2, 3), (4, 2, 4)]),
        ("GRU(3, 4, batch_first=True)", [(5, 3), (1, 4)]),
        ("LSTM(3, 4, 2, dropout=1.0)", [(5, 3)]),
        ("LSTM(3, 4, 3, True, True, 0, True)", [(2, 5, 3), (6, 2, 4), (6, 2, 4)]),
        ("ConvTranspose2d(3, 2, 4, 2, 1)", [(2, 3, 4, 5)]),
        ("ConvTranspose2d(4, 6, (2, 3), (3, 2), (0, 2), (2, 1), 2, False, (2, 1))", [(4, 4, 5)]),
        ("ConvTranspose2d(1, 1, 3)", [(2, 1, 1, 1)]),
    ],
)
def test_layers_match_pytorch(torch, source, shapes):
    ours, theirs = (eval(source, dict(vars(library.nn))).double() for library in (tl, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    results = []
    for library, layer in ((tl, copy.deepcopy(ours)), (torch, theirs)):
        random = np.random.default_rng(0)
        x, *state = [library.tensor(random.normal(size=s), requires_grad=True) for s in shapes]
        outputs = flat(layer(x, tuple(state)) if len(state) == 2 else layer(x, *state))
        noise = [library.tensor(random.normal(size=tuple(out.shape))) for out in outputs]
        sum((out * seed).sum() for out, seed in zip(outputs, noise)).backward()
        results.append(outputs + [p.grad for p in (x, *state, *layer.parameters())])
    for actual, expected in zip(*results, strict=True):
        close(actual, expected, 1e-9, 1e-11)


@pytest.mark.parametrize("size", [0.1, 10, 34.9, 35.1, 90, 1e4])
@pytest.mark.parametrize("transposed", [False, True])
def test_cross_entropy_is_accurate_for_scores_of_any_size(torch, size, transposed):
    scores = np.random.default_rng(0).uniform(-size, size, (6, 9)).astype(np.float32)
    scores[0, :2], labels = (-size, size), [0, 1, 8, 3, 3, 5]
    ours, theirs = T(scores), torch.tensor(scores.astype(np.float64), requires_grad=True)
    given = ours.T.contiguous().T if transposed else ours
    loss = F.cross_entropy(given, tl.tensor(labels))
    expected = torch.nn.functional.cross_entropy(theirs, torch.tensor(labels))
    loss.backward()
    expected.backward()
    close(loss, expected, 1e-6)
    close(ours.grad, theirs.grad, 1e-5, 1e-7)
    assert loss.dtype == tl.float32


def test_a_compiled_recurrent_step_follows_new_weights():
    layer, x = tl.nn.GRU(3, 4, 2), tl.randn(3, 2, 3)
    run = tl.jit(lambda x: layer(x)[0].detach(), backend="numpy")
    for _ in range(3):
        close(run(x), layer(x)[0], atol=1e-6)
        layer.weight_hh_l1 = Parameter(tl.randn(12, 4))
    assert run.eager_reason is None


@pytest.mark.parametrize("size", [1e-25, 1e-12, 0.1, 7, 1e25])
def test_clipping_measures_gradients_of_any_size(size):
    a, b = T([0.0]), T([[0.0]])
    a.grad, b.grad = tl.tensor([3 * size]).float(), tl.tensor([[4 * size]]).float()
    close(tl.nn.utils.clip_grad_norm_([a, b], 1), 5 * size, atol=0)
    close(a.grad, [min(3 * size, 0.6)], atol=0)
