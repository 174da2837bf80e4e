"""Composed layers give the same under the jit, `tl.compile`, `explain` and `vmap`."""

import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")  # such as the one for a step that runs eagerly


class Translator(nn.Module):
    def __init__(self):
        self.net = nn.Transformer(4, 2, 1, 1, 8, dropout=0.0, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, images):
        x = images.flatten(1, 2)
        later = self.net.generate_square_subsequent_mask(x.shape[1], x.device, x.dtype)
        y = self.net(x, x * 2, tgt_mask=later, src_key_padding_mask=x[..., 0] > 1)
        y, weights = self.attention(y, x, x)
        divergence = F.kl_div(weights.log(), weights.mT.softmax(-1), reduction="batchmean")
        return F.cosine_similarity(x, y, -1) + F.huber_loss(x, y) + divergence


def images():
    return nn.Sequential(
        *(nn.Upsample(scale_factor=2), nn.LazyConv2d(4, 3), nn.GroupNorm(2, 4), nn.SELU(True)),
        *(nn.PixelShuffle(2), nn.ReflectionPad2d(1), nn.Upsample((5, 7), mode="bilinear")),
        *(nn.InstanceNorm2d(1), nn.AdaptiveMaxPool2d((3, 5)), nn.RMSNorm(5), nn.Flatten(2)),
        *(nn.MaxPool1d(2), nn.AvgPool1d(2, 1), nn.AdaptiveAvgPool1d(4)),
    )


@pytest.mark.parametrize("make", [Translator, images])
def test_every_tool(make):
    model, x = make().double(), tl.randn(2, 2, 3, 4, dtype=tl.float64)

    def step(x, network=model):
        model.zero_grad()
        (loss := network(x).sin().sum()).backward()
        return tl.cat([loss.detach()[None], *[p.grad.flatten() for p in model.parameters()]])

    step(x)
    fast, compiled = tl.jit(step), tl.compile(model)
    for batch in (x, x.flip(1)):
        close(fast(batch), step(batch), 1e-8, 1e-10)
        close(step(batch, compiled), step(batch), 1e-8, 1e-10)
    assert "def " in fast.source
    close(tl.vmap(model)(tl.stack([x, -x]))[1], model(-x), 1e-9, 1e-11)
    story = tl.explain(lambda x: model(x).sum(), x)
    assert next(model.named_parameters())[0] in story.html()
