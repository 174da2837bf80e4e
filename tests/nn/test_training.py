"""From equal weights, whole training runs follow PyTorch's."""

import numpy as np
import pytest
from common import close

import tinygrad_lr as tl

random = np.random.default_rng(0)


def mlp(nn):
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 5))


def cnn(nn):
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, 2), nn.ELU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(24, 5)),
    )


def transformer(nn):
    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Embedding(5, 8), nn.LayerNorm(8)
            self.qkv = nn.Linear(8, 24, bias=False)
            self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
            self.head = nn.Linear(8, 5)
            self.head.weight = self.embed.weight

        def forward(self, tokens):
            x = self.embed(tokens)
            parts = self.qkv(self.norm(x)).chunk(3, -1)
            q, k, v = (part.view(8, 6, 2, 4).transpose(1, 2) for part in parts)
            heard = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + heard.transpose(1, 2).reshape(8, 6, 8)
            return self.head(x + self.mlp(x)).transpose(1, 2)

    return Transformer()


DATA = {
    mlp: (random.normal(size=(4, 8, 6)), random.integers(0, 5, (4, 8))),
    cnn: (random.normal(size=(4, 8, 2, 8, 9)), random.integers(0, 5, (4, 8))),
    transformer: (random.integers(0, 5, (4, 8, 6)), random.integers(0, 5, (4, 8, 6))),
}
OPTIMIZERS = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.01}),
    ("AdamW", {"lr": 0.01, "weight_decay": 0.1}),
    ("RMSprop", {"lr": 0.003}),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
@pytest.mark.parametrize(("optimizer", "options"), OPTIMIZERS)
@pytest.mark.parametrize("build", DATA)
def test_twenty_steps_follow_pytorch(torch, build, optimizer, options, dtype, tolerance):
    torch.manual_seed(0)
    ours, theirs = (build(library.nn).to(getattr(library, dtype)) for library in (tl, torch))
    ours.load_state_dict(theirs.state_dict())
    inputs, labels = DATA[build]
    inputs = inputs.astype(dtype) if inputs.dtype.kind == "f" else inputs
    runs = []
    for library, model in ((tl, ours), (torch, theirs)):
        trainer, losses = getattr(library.optim, optimizer)(model.parameters(), **options), []
        for step in range(20):
            x, y = library.tensor(inputs[step % 4]), library.tensor(labels[step % 4])
            trainer.zero_grad()
            loss = library.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            trainer.step()
            losses.append(loss.item())
        runs.append(losses)
    close(*runs, tolerance, 0)
    assert sum(runs[0][-4:]) < sum(runs[0][:4])
    close(
        ours.eval()(tl.tensor(inputs[0])), theirs.eval()(torch.tensor(inputs[0])), 0, 10 * tolerance
    )
