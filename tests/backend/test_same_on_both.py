"""A program gives the same values, errors and sharing of memory on the GPU as on the CPU."""

import math

import numpy as np
import pytest
from common import close, host, listed

import tinygrad_lr as tl
from tinygrad_lr import nn

F = nn.functional
pytestmark = pytest.mark.usefixtures("gpu")


def outcome(code, device):
    """The value of an expression, or the type of its error."""
    tl.set_default_device(device)
    tl.manual_seed(0)
    names = {"tl": tl, "nn": nn, "F": F, "np": np, "nan": math.nan, "inf": math.inf}
    names |= {"x": tl.rand(3, 4) + 0.5, "cube": tl.rand(2, 3, 4), "i": tl.tensor([-7, -1, 0, 3, 8])}
    names |= {"t": names["x"].T, "p": names["cube"].permute(2, 0, 1), "empty": tl.zeros(0, 3)}
    names["odd"] = tl.tensor([math.nan, -math.inf, -2.5, -0.0, 0, 0.1, 1, math.inf, math.nan])
    try:
        return eval(code, names)
    except Exception as error:
        assert not isinstance(error, (NameError, AttributeError, SystemError))
        return type(error)


def on_both(code):
    return outcome(code, "cpu"), outcome(code, "cuda")


@pytest.mark.parametrize(
    "code",
    listed("""
    tl.full((200_000, 4), 0.1).mean(0); x / 10**20; 10**20 * x; x < 10**20; x.clamp(max=10**30)
    tl.tensor(2.675).round(decimals=2); tl.tensor([2.675, 0.125]).double().round(decimals=2)
    (x * 1000).round(decimals=-2); odd.round(decimals=1); i.round(decimals=-1); odd.argmax()
    odd.argmin(); odd.repeat(300).argmax(); odd.expand(2, 9).max(1).indices; odd.sort().indices
    odd.topk(3).indices; odd.max(); odd.min(); odd.median(); odd.cumsum(0); odd.sign(); odd.sqrt()
    odd ** 0.5; odd ** 2; odd ** -1; odd.abs(); odd.relu(); odd.clamp(0, 1); odd.bool()
    odd.softmax(0); odd[1:-1].logsumexp(0); odd.nan_to_num(); odd.sigmoid()
    tl.maximum(odd, odd[:, None]); tl.logaddexp(odd, odd[:, None]); odd ** odd[:, None]
    odd // odd[:, None]; odd % odd[:, None]; tl.tensor(1.0).double() // 0.1; odd.unique(); i // 2
    i % -3; i ** 2; 2 ** i.abs(); i / 0; i < 2.5; i == 10**20; i.byte() < -1; i.byte() == 300
    i.byte() * 100; i.byte().sum(); -i.byte(); i.half() * 1e4; i.bool() + i.bool()
    i.bool().cumsum(0); tl.arange(0, 1, 0.1); tl.arange(5, 0, -2); tl.linspace(0, 1, 7)
    tl.eye(2, 3); x.tril(-5); empty.sum(0); empty.mean(0); empty.prod(); empty.T @ empty
    empty.cumsum(0); empty.sort(0).values; empty.all(); empty.amax(1); empty.argmax(1)
    empty[tl.zeros(0).long()]; i.long() @ i.long(); x[5:]; x[::-1, ::-2]; x[-9:9]; x.roll(-9, 1)
    x.diagonal(9); tl.bincount(i.abs()); i.nonzero()
    x[: 10**20]; x[:: 2**63]; x[-(10**20) :, :: -(2**63)]
    """),
)  # fmt: skip
def test_values(code):
    expected, got = on_both(code)
    assert (got.dtype, got.device) == (expected.dtype, "cuda")
    close(got, expected)


@pytest.mark.parametrize(
    "code",
    listed("""
    tl.ones(4).expand(-1, 4); x.expand(3, 5); x.reshape(5, -1); x.reshape(-1, -1)
    empty.reshape(-1, 0); x.reshape(-2, -6); x + x.T; x @ x; x.permute(0, 0); x.sum(2); x[3]
    x[0, 0, 0]; x[::0]; empty.max(); empty.argmax(); empty.amax(0); empty[tl.tensor([0])]
    tl.cat([x, x.T]); tl.stack([x, t]); tl.zeros(-1); tl.eye(-1); tl.rand(-1); tl.arange(0, 1, 0)
    tl.linspace(0, 1, -1); tl.randperm(-1); x.repeat(-1, 1); x.topk(9); i // 0; i ** -1
    i.byte() + 300; i + 10**20; -i.bool(); i.bool() - i.bool(); x & x; ~x; x.copy_(x.T)
    x.add_(cube); i.add_(0.5); i.fill_(nan); x.item(); x.__setitem__(0, tl.ones(3))
    x.__setitem__((0, 0), tl.ones(2)); x[0].expand(2, 4).add_(1); tl.full((2,), 300, dtype=tl.uint8)
    tl.bincount(i); x.inverse(); x.det(); F.pad(x, (-9, 0)); bool(x)
    x.repeat_interleave(tl.tensor([1, -1, 1]), 0); x.masked_fill(t > 0, 1); tl.where(t > 0, x, 0)
    """),
)  # fmt: skip
def test_errors(code):
    expected, got = on_both(code)
    assert isinstance(expected, type) and got is expected


@pytest.mark.parametrize(
    "code",
    listed("""
    t * 1; -t; t.exp(); t.sigmoid(); t.relu(); t > 1; t.double(); t.clamp(0, 1); t.round(decimals=1)
    t + x[:, 0]; t + t.contiguous(); t.contiguous() + t; t[::2] * 2; tl.where(t > 1, t, 0)
    t.clone(); t.masked_fill(t > 1, 0); tl.zeros_like(t); F.gelu(t); F.dropout(t); t.softmax(1)
    t.cumsum(0); p * p; p * cube[0].T[:, None]; p.sum(1); p.amax(1); p.mean(2); p.argmax(1)
    p.std(1); p.flip(0); tl.cat([t, t]); tl.stack([t, t]); t.sort(0).values; t[[0, 1]]; t @ x
    t.roll(1, 0); t.tril(); x[0].expand(3, 4) * 1; F.pad(t, (1, 1)); F.layer_norm(t, (3,))
    t.to(t.device); t.long() * 2; F.max_pool2d(nn.Conv2d(1, 3, 2)(cube[:, None]).relu(), 1)
    nn.Conv1d(3, 2, 2)(cube); nn.BatchNorm2d(3)(nn.Conv2d(1, 3, 2)(cube[:, None]))
    nn.ConvTranspose2d(1, 2, 2)(cube[:, None]); tl.cat([t, t[:0], t[:1]]); tl.stack([p, p], 2)
    p.sum(1, keepdim=True); p.logsumexp(0); p.any(1); tl.rand(9, 9, 9).amax(1)
    tl.rand(20, 20, 20).mT.sum(0); tl.rand(70, 70).T.relu(); t.softmax(0)
    tl.rand(9, 9, 9).mT.amax(0); F.avg_pool2d(p, 2); F.max_pool2d(tl.rand(8, 4, 6, 6), 2)
    """),
)  # fmt: skip
def test_whether_reshape_shares_memory(code):
    results = []
    for result in on_both(code):
        with tl.no_grad():
            result.reshape(-1)[0] = 0
            result.transpose(0, -1).reshape(-1)[-1] = 0
        results.append(host(result))
    close(*results, atol=1e-6)


@pytest.mark.parametrize(
    "code, indices",
    [
        *[(code, 1) for code in listed("F.embedding(k, w); w[k]; w[:, k]; w.index_select(0, k)")],
        *[(code, 1) for code in listed("w.gather(1, k[None]); w.scatter(1, k[None], 1.0)")],
        *[(code, 1) for code in listed("F.cross_entropy(w, k, w.data[0]); w.index_add(0, k, w)")],
        *[(code, 0) for code in listed("w.max(1).values; w.sort(0).values; F.dropout(w)")],
        ("w[k, k.flip(0)]", 2),
    ],
)  # fmt: skip
def test_forward_and_backward_wait_once_for_each_index(code, indices, emulator):
    names = {"F": F, "w": tl.rand(3, 3, requires_grad=True), "k": tl.tensor([2, 0, 2])}
    emulator.counts.clear()
    eval(code, names).sum().backward()
    assert (emulator.counts["waits"], emulator.counts["uploads"]) == (indices, 0)


def test_an_index_is_checked_again_after_a_write():
    w, k = tl.rand(3, 3, requires_grad=True), tl.tensor([2, 0])
    picked = w[k].sum()
    k[0] = 3
    with pytest.raises(IndexError, match="3"):
        w[k]
    with pytest.raises(RuntimeError, match="in-place"):
        picked.backward()


def test_draws_are_made_on_the_gpu(emulator):
    emulator.counts.clear()
    x = tl.rand(50, 50)
    drawn = [tl.randn_like(x), tl.randint(9, (50,)), F.dropout(x), x.clone().uniform_().normal_()]
    assert not emulator.counts["uploads"] and {x.device for x in drawn} == {"cuda"}


def test_a_card_that_cuda_13_has_dropped_names_the_other_extra(emulator, monkeypatch):
    monkeypatch.setattr(tl.backend.devices, "_capability", lambda cupy: 61)
    with pytest.raises(RuntimeError, match=r"GTX 10xx.*tinygrad-lr\[cuda12\]"):
        tl.backend.devices._cupy.__wrapped__()
