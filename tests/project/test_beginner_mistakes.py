"""What beginners get wrong. Each error says what was given, what was expected, and the fix."""

import pytest

import tinygrad_lr as tl
from tinygrad_lr import nn, optim
from tinygrad_lr.nn import functional as F
from tinygrad_lr.utils.data import DataLoader, TensorDataset


class Misspelt(nn.Module):
    def foward(self, x):
        return x


class NoReturn(nn.Module):
    def forward(self, x):
        x.relu()


# x is 4 rows of 3 features, y their labels, model a Linear(3, 2), and w requires grad.
MISTAKES = [
    # Feeding a model
    ("model(x.T)", "(3, 4)", "(..., 3)", "transpose"),
    ("nn.Linear(32, 2)(tl.ones(5, 2, 4, 4))", "(5, 2, 4, 4)", "in_features=32", "flatten"),
    ("model([[1.0, 2.0, 3.0]])", "list", "tensors", "tl.tensor"),
    ("nn.Conv2d(1, 2, 3)(tl.ones(5, 8, 8))", "(5, 8, 8)", "1 channels", "unsqueeze"),
    ("nn.ConvTranspose2d(3, 2, 3)(tl.ones(5, 2, 8, 8))", "(5, 2, 8, 8)", "3 chan", "in_channels"),
    ("nn.Embedding(3, 2)(x)", "float32", "integers", ".long()"),
    ("nn.Embedding(3, 2)(y + 5)", "index 5", "0 to 2", "num_embeddings"),
    ("nn.BatchNorm1d(3)(x[:1])", "(1, 3)", "more than 1", "eval()"),
    ("nn.LSTM(5, 2)(x[None])", "(1, 4, 3)", "(steps, batch, 5)", "input_size"),
    ("nn.LSTM(3, 2)(x[None], tl.zeros(1, 4, 2))", "[(1, 4, 2), (1, 4, 2)]", "leave the state"),
    # Building one
    ("nn.ReLU(x)", "given a tensor", "settings", "module = ReLU(...)"),
    ("nn.Softmax(x)", "given a tensor", "settings", "module(tensor)"),
    ("nn.MSELoss(x, x)", "given a tensor", "settings", "module = MSELoss(...)"),
    ("nn.CrossEntropyLoss(model(x), y)", "given a tensor", "settings", "then call it"),
    ("NoReturn(x)", "given a tensor", "module = NoReturn(...)"),
    ("nn.Sequential(model, nn.ReLU)", "class", "holds modules", "nn.ReLU()"),
    ("nn.Sequential([model])", "[Linear", "holds modules", "*layers"),
    ("Misspelt()(x)", "Misspelt", "forward", "spelling"),
    ("nn.ModuleList([model])(x)", "ModuleList", "forward", "Sequential"),
    ("nn.Dropout(50)", "50", "between 0 and 1"),
    # Losses
    ("F.mse_loss(NoReturn()(x), x)", "NoneType", "Tensor", "return"),
    ("F.cross_entropy(NoReturn()(x), y)", "NoneType", "Tensor", "return"),
    ("F.mse_loss(x[:, 0], [1, 2, 3, 4])", "list", "Tensor", "tl.tensor"),
    ("F.mse_loss(x[:, :1], y)", "(4, 1) and (4,)", "squeeze"),
    ("F.cross_entropy(model(x), y.float())", "float32", "integers", ".long()"),
    ("F.cross_entropy(model(x), y[:, None])", "(4, 1)", "(4,)", "squeeze"),
    ("F.cross_entropy(model(x), y[:3])", "(3,)", "(4,)", "each row"),
    ("F.cross_entropy(model(x), y + 1)", "label 2", "0 to 1", "count from 0"),
    ("F.cross_entropy(model(x), F.one_hot(y))", "(4, 2)", "(4,)", "argmax(1)"),
    ("F.cross_entropy(model(x).argmax(1), y)", "(4,)", "raw scores", "no argmax"),
    ("F.cross_entropy(y, model(x))", "(4, 2)", "scores first"),
    ("F.cross_entropy(tl.ones(4, 5, 7), tl.ones(4, 5).long())", "(4, 5)", "(4, 7)", "flatten"),
    ("F.binary_cross_entropy(x[:, 0] + 50, y.float())", "0 to 1", "sigmoid"),
    # Gradients and updates
    ("model(x).backward()", "(4, 2)", "scalar", ".mean()"),
    ("(model(x).argmax(1) == y).float().mean().backward()", "requires grad", "argmax"),
    ("loss = (w * w).sum(); loss.backward(); loss.backward()", "second time", "retain_graph"),
    ("w -= 1", "leaf", "no_grad"),
    ("model.weight = model.weight - 1", "Tensor", "Parameter", "weight -= step"),
    ("tl.tensor([1, 2], requires_grad=True)", "int64", "floating", "1.0"),
    ("model(x).numpy()", "requires grad", "detach()"),
    ("model(x).item()", "(4, 2)", "one number", "tolist()"),
    ("optim.SGD([w * 2], lr=0.1)", "<mul>", "leaf", "requires_grad_()"),
    ("optim.SGD(model, lr=0.1)", "Linear", "model.parameters()"),
    # Data and files
    ("x @ x", "(4, 3) and (4, 3)", "(n, k) @ (k, m)"),
    ("tl.cat(x, x)", "list", "cat([a, b])"),
    ("DataLoader(x, y)", "batch_size", "TensorDataset(x, y)"),
    ("list(DataLoader((x, y), 2))", "(4, 3)", "one shape", "TensorDataset(x, y)"),
    ("TensorDataset(x, y[:3])", "[4, 3]", "equal numbers of rows"),
    ("model.load_state_dict('model.pth')", "str", "dict", "tl.load(path)"),
    ("tl.save(model, 'model.pth')", "Linear", "state_dict()"),
    ("tl.save('model.pth', model.state_dict())", "dict", "path", "save(object, path)"),
]


@pytest.mark.parametrize("case", MISTAKES, ids=lambda case: case[0])
def test_the_error_teaches(case):
    names = {"tl": tl, "nn": nn, "F": F, "optim": optim, "Misspelt": Misspelt, "NoReturn": NoReturn}
    names |= {"DataLoader": DataLoader, "TensorDataset": TensorDataset, "model": nn.Linear(3, 2)}
    names |= {"x": tl.randn(4, 3), "y": tl.tensor([0, 1, 1, 0]), "w": tl.ones(3).requires_grad_()}
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError)) as caught:
        exec(case[0], names)
    assert [words for words in case[1:] if words not in str(caught.value)] == [], caught.value


def test_what_looks_like_those_mistakes_still_works():
    class Anchored(nn.Module):
        def __init__(self, anchor):
            self.anchor = nn.Parameter(anchor)

    assert Anchored(tl.ones(2)).anchor.shape == (2,)
    assert nn.CrossEntropyLoss(tl.ones(3)).weight.shape == (3,)
    model = nn.Linear(3, tl.tensor([0, 1]).max() + 1)
    weight = model.weight
    with tl.no_grad():
        model.weight -= 1
    model.bias = None
    assert [id(p) for p in model.parameters()] == [id(weight)]
