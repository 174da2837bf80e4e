"""What PyTorch's own samples leave out: ties, NaN, mixed dtypes, large inputs and spellings.

Each line of code runs on PyTorch and on us: values, shapes, dtypes and two derivatives agree.
"""

import math
import re

import numpy as np
import pytest
from common import close

import tinygrad_lr as tl

_draw = np.random.default_rng(0)
_square = _draw.normal(size=(2, 3, 3))
INPUTS = {
    "x": _draw.normal(size=(2, 3, 4)),
    "m": _draw.normal(size=(3, 4)),
    "w": _draw.normal(size=(4, 5)),
    "c": _draw.normal(size=(3, 1)),
    "v": _draw.normal(size=4),
    "u": _draw.normal(size=3),
    "s": np.array(0.7),
    "p": _draw.uniform(0.1, 0.9, size=(3, 4)),
    "f": _draw.uniform(0.1, 0.9, size=(3, 4)).astype(np.float32),
    "big": _draw.normal(size=(70, 3, 40)),
    "A": _square @ _square.mT + np.eye(3),
    "G": _square + 2 * np.eye(3),
    "e": np.zeros((0, 3)),
    "ties": np.array([[1.0, 3, 3, 0], [0, 0, 0, 0], [-1, 2, -1, 2]]),
    "odd": np.array([np.nan, np.inf, -np.inf, 0.0, -1.0, 1.0]),
    "i": np.array([[3, -2, 1, 5], [1, 1, -4, 2], [7, 2, 2, -1]]),
    "i32": np.array([1, 2, 3, 4], np.int32),
    "u8": np.array([200, 100, 3, 4], np.uint8),
    "k": np.array([[2, 0], [1, 3], [3, 2]]),
    "j": np.array([2, 0, 2]),
    "b": _draw.normal(size=(3, 4)) > 0,
}


def each(template, **choices):
    """The template with every combination of the words in `choices`."""
    lines = [template]
    for name, words in choices.items():
        lines = [line.replace(name, word) for line in lines for word in words.split()]
    return lines


def lines(text):
    return [part.strip() for line in text.splitlines() for part in line.split(";") if part.strip()]


SMOOTH = (
    "sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh "
    "tanh erf sigmoid square"
)
STEPS = "neg abs sign floor ceil round relu clone"
AGREE = [
    *each("torch.F(X)", F=f"{SMOOTH} {STEPS}", X="e odd"),
    *each("X.F()", F="exp sigmoid isnan isinf isfinite logical_not", X="b u8 odd"),
    *each("torch.F(L,R)", F="add sub mul div pow maximum minimum atan2 remainder eq lt ge",
          **{"L,R": "f,s s,f f,i i,i32 i32,u8"}),
    *each("L O R", O="+ - * / ** % < == !=",
          **{"L": "f i32", "R": "2 0.5 True"}),
    *each("L O R", O="+ - * / ** // >=", L="2 0.5", R="f i32"),
    *each("torch.F(odd[:,None],odd)", F="add mul div maximum minimum logaddexp isclose"),
    *each("X.F(D)", F="sum mean amax amin var std", X="big",
          D="0 -1 1,keepdim=True (0,2) dim=[1,2]"),
    *each("X.F()", F="sum mean prod max min amax var std norm argmax argmin any all",
          X="ties odd big"),
    *each("X.F(D)", F="sum prod max min argmax argmin any all cumsum sort argsort",
          X="i b u8 i32 s", D="0 -1"),
    *each("X.F(D)", F="prod max min argmax argmin logsumexp cumsum softmax log_softmax",
          X="ties big", D="0 -1"),
    *each("odd.F(0)", F="max min argmax argmin logsumexp cumsum softmax sort amax"),
    *each("e.F(D)", F="sum mean prod logsumexp cumsum softmax log_softmax sort any all", D="0 1"),
    *each("e.F(1)", F="max amax argmax var std"),
    *each("torch.F(x,axis=1,keepdims=True)", F="sum mean max min amax argmax prod var std any"),
    *each("X.norm(P,D)", X="m ties", P="1 2 3 0 0.5 math.inf -math.inf", D="None 1"),
    *each("X.topk(K,D,L)", X="big", K="0 1 2", D="0 -1", L="True False"),
    *each("torch.F(X,D)", F="tril triu diag diagonal", X="m w.T b i", D="0 1 -2 7"),
    *each("torch.linalg.F(X)", F="inv det", X="G G[0] A.float() G[:,:1,:1] G[:0]"),
    *each("torch.linalg.slogdet(X)Y", X="G -G[0] G[:0]", Y=".logabsdet .sign.detach()"),
    *each("L @ R", **{"L @ R": "v@v m@v u@m m@w x@w x@v u@x x@x.mT c.T@x x[:,None]@x.mT e@m "
                               "e.T@e i@i.T i@i[0] m[:,:1]@v[None] x[:1]@x.mT"}),
    *lines("""
    c.squeeze(np.int64(1)); (i + 2**40).masked_fill(b, 0.0)
    torch.logaddexp(m, v); torch.add(m, v, alpha=2); m.sub(other=v, alpha=0.5); torch.pow(2, m)
    torch.div(i, 2, rounding_mode="floor"); torch.div(i, 2, rounding_mode="trunc")
    torch.div(m, p, rounding_mode="trunc"); m ** 2; m ** 3; m ** 0; m ** 1; p ** -1; p ** -0.5
    i ** 2; b + b; b * b; b + 1; b * 2.5; b & ~b; b | b[0]; b ^ True; i & 1; i32 + i[0, 0]; f * s
    i * s; -u8; f.half() * 2.5; f.half() + f; f.half().sum(); f.half().mean(0); u8 / 255; u8 - 201
    m.round(decimals=1); (ties / 2).round(); abs(ties); ties.relu(); ties.sign(); +m; ties ** 2
    torch.maximum(ties, ties[0]); torch.min(ties, ties[2]); torch.max(m, other=v); ties.clamp(0, 2)
    ties.clamp(min=0); ties.clamp(ties[2], ties[0]); ties.clamp(max=ties[2]); ties.clamp(ties[1])
    m.clamp(min=0); m.clamp(max=0.2); m.clamp(-0.5, 0.5); m.clip(0.5, -0.5); m.clamp(v, p)
    i.clamp(0, 2); i.clamp(0.5, 2.5); odd.clamp(-0.5, 0.5); m.clamp(min=s); m.clamp_min(0.1)
    m.clamp_max(0.1); torch.where(b, m, v); torch.where(b, m, 0); torch.where(b, 1.0, f)
    torch.where(b, 1, 0); torch.where(b, 1.0, 0.0); torch.where(b, i, 0.5); torch.where(b)
    m.where(b, s); torch.where(b, f, s); torch.where(b, True, False); m.masked_fill(b, -math.inf)
    m.masked_fill(b[0], s); i.masked_fill(b, 9); b.masked_fill(b[0], False); torch.lerp(m, p, 0.3)
    m.lerp(v, p); torch.addcmul(m, p, v, value=2); torch.addcdiv(m, v, p, value=-1)
    torch.logical_and(m, b); torch.logical_or(ties, b); i == 2.0; torch.logical_xor(ties, b)
    odd.nan_to_num(); odd.nan_to_num(1.0, 2.0, -3.0); torch.isclose(f, f + 1e-7)
    torch.allclose(odd, odd, equal_nan=True); torch.equal(m, m); m.equal(v); torch.isclose(i, i + 1)
    torch.isclose(b, b); torch.isclose(u8, u8.flip(0), atol=2); f == 0.1

    x.sum(dtype=torch.float32); b.sum(dtype=torch.float32); i.mean(dtype=torch.float64); x.sum(())
    x.var(1, unbiased=False); x.var(False); x.std(1, correction=2); x.std(1, False, True)
    ties.std(1); x.var(dim=None, keepdim=True); c.var(1); c.std(1); x.sum(None, True)
    x.logsumexp((0, 2), True); x.argmax(keepdim=True); x.max(dim=1).values; x.min(1, True).indices
    x.norm(dim=(0, 2)); i.logsumexp(1); x.norm(p="fro", dim=(1, 2)); x.norm(dim=1, keepdim=True)
    e.norm(); ties.amax(1); ties.amin((0, 1)); torch.linalg.norm(m); torch.linalg.norm(v, 1)
    torch.linalg.norm(x, dim=1); torch.linalg.norm(m, "fro"); torch.linalg.norm(m, 3, dim=(1,))
    torch.linalg.vector_norm(x, 1, (0, 1)); x.norm(None); x.softmax(1, dtype=torch.float32)
    x.log_softmax(dim=1, dtype=torch.float32); i.cumsum(0, dtype=torch.float32)
    i.prod(dtype=torch.int32); i.cumsum(0, dtype=torch.int32)
    odd.norm(0); s.cumprod(0); s.topk(1)
    x.prod(1, dtype=torch.float32); ties.count_nonzero(); ties.count_nonzero(1); ties.nonzero()
    s.nonzero(); b.nonzero(as_tuple=True); m.nonzero(); x.median(); odd.median(); x.median(2)
    ties.median(1, keepdim=True).values; ties.sort(stable=True)
    ties.sort(dim=0, descending=True, stable=True); x.sort(1, True); x.argsort(1, True); big.sort(0)
    big.sort(descending=True); odd.sort(descending=True); odd.topk(2); odd.topk(2, largest=False)
    big.round().sort(stable=True); big.float().round().sort(dim=0, descending=True, stable=True)
    big.flatten().topk(5); big.topk(k=3, dim=2).values; i.unique(); i.unique(return_counts=True)
    torch.unique(i, return_inverse=True); torch.bincount(j); j.bincount(minlength=5)
    torch.bincount(j, u.detach()); p.cumprod(1); ties.cumprod(1); i.cumprod(0); m.diff()
    m.diff(dim=0); i.diff(n=2)

    x.reshape(4, -1); x.reshape((24,)); torch.reshape(x, shape=(6, 4)); s.reshape(1, 1)
    v[:1].reshape(()); e.reshape(3, 0); x.view(-1, 2); x.view(x.size(0), -1); m.T.reshape(-1)
    m.view_as(m.T); m.reshape_as(m.T); x.flatten(); x.flatten(1); x.flatten(0, 1); s.flatten()
    e.flatten(); torch.flatten(x, start_dim=-2); x.ravel(); x.unflatten(2, (2, -1)); c.squeeze()
    c.squeeze(0); c.squeeze(-1); c[None].squeeze((0, 2)); s.squeeze(); s.squeeze(0); c.squeeze(())
    s.unsqueeze(0); m.unsqueeze(-1); m.unsqueeze(dim=1); x.transpose(0, -1); s.transpose(0, 0)
    x.permute(-1, 0, 1); torch.permute(x, (1, 2, 0)); m.t(); v.t(); s.t(); m.T; x.mT
    x.movedim(0, -1); x.movedim((0, 1), (2, 0)); x.swapaxes(0, 1); x.permute(dims=(2, 1, 0))
    c.expand(3, 4); c.expand(2, -1, 5); s.expand(2, 3); c.expand_as(m); c.expand(3, 0)
    v.expand(1, 4); torch.broadcast_to(c, (2, 3, 4)); m.repeat(2, 3); v.repeat(2, 1, 2); s.repeat(3)
    m.repeat((0, 1)); m.repeat_interleave(2); m.repeat_interleave(2, dim=0)
    m.repeat_interleave(j, 0); torch.cat([m, p]); torch.cat((m, c), dim=-1); torch.cat([e, m.T])
    torch.cat([m]); torch.cat([f, m]); torch.cat([i, f]); torch.cat([b, i])
    torch.cat([torch.tensor([]), f]); torch.cat([m, m], axis=1); torch.cat([torch.tensor([]), i])
    torch.stack([m, p, m]); torch.stack([m, p], -1); torch.stack([s, s]); torch.stack([f, m], 1)
    torch.stack([e, e], 1); torch.hstack([m, c]); torch.hstack([v, s]); torch.vstack([m, v])
    x.split(3, 2); x.split([1, 2], 1); torch.split(m, 5); e.split(2); x.chunk(3, -1)
    x.chunk(2, dim=1); e.chunk(2); torch.split(m, split_size_or_sections=2, dim=1); x.unbind()
    x.unbind(-1); v.unbind(); x.unbind(1)[1]; big.unbind(); big.split(3, 2)[1:5]; list(m)
    x.narrow(2, 1, 2); x.narrow(1, -2, 2); x.flip(0); x.flip(0, -1); torch.flip(x, dims=[1])
    m.flip(()); x.roll(1); x.roll(-5, 2); torch.roll(x, (1, 2), (0, 2)); e.roll(1, 0); s.roll(1)
    m.T.contiguous(); m.T.is_contiguous(); m.is_contiguous(); pad(x, (1, 2))
    pad(x, (1, 0, 0, 2), value=3.0); pad(x, (-1, 2, 1, -1)); pad(x, (2, 1), mode="reflect")
    pad(x, (2, 1, 1, 1), "replicate"); pad(x, (1, 2), "circular"); pad(i, (1, 1)); pad(b, (0, 1))
    pad(e, (0, 0, 1, 1)); torch.diag(v); torch.diag(v, -2); torch.diag(i32, 1); torch.diag(b[0])
    m.trace(); w.T.trace(); i.trace(); x.diagonal(1, 2, 0); x.tril(); x.triu(diagonal=1)
    odd.expand(6, 6).tril(); torch.diag_embed(m); m.float(); f.double(); m.half(); m.long(); m.int()
    ties.bool(); b.float(); m.to(torch.float32); m.to(f); i.type(torch.float64); m.type_as(f)
    m.to("cpu", torch.float32); m.to(dtype=torch.int32); p.byte(); m.to(int)
    i.type(torch.FloatTensor); m.type(torch.LongTensor); i.to(float); m.detach(); m.data; m.cpu()
    m.to(m, copy=True)

    m[1]; m[-1, 2]; m[:, 1]; x[..., None, 1:3]; x[:, ::2]; m[5:]; m[None]; s[()]; s[...]; s[None]
    m[j]; m[:, k]; m[j, j]; x[:, j, j]; x[k[:, :1] % 2, :, j]; x[0, :, j]; m[b]; x[:, b]; m[b[:, 0]]
    m[m > 0]; m[[2, 0, -1]]; m[[0, 1], [1, 2]]; m[range(3), j]; m[torch.arange(3), j]; m[j[0]]
    m[j[0]:]; m[[]]; m[True]; m[False]; s[s > 0]; m[np.array([1, 1])]; m[np.int64(1)]
    m[[True, False, True]]; m[j.int()]; x[:, b[:, 0], 1]; m[:, j[:0]]; e[:, j]; e[j[:0]]; m[j, None]
    x[None, ..., j]; m[:, [[0], [1]]]; m.T[j]; big[:, j][j]; m.gather(1, k); m.gather(0, j[None])
    torch.gather(m, dim=-1, index=k[:2]); v.gather(0, j); i.gather(1, k); m.gather(1, k[:, :0])
    x.gather(1, (x > 0).long()); m.index_select(1, j); m.index_select(0, j[0])
    m.scatter(1, k, p[:, :2]); m.scatter(1, k, 2.0); m.scatter(1, k, value=2)
    torch.scatter(m, 1, k[:2], src=p[:2, :2]); i.scatter(1, k, 0); b.scatter(1, k, True)
    m.scatter(1, k[:, :0], p[:, :0]); m.scatter_add(1, k // 2, p[:, :2]); u.scatter_add(0, j, v[1:])
    m.scatter(1, k, p.detach()); i.scatter_add(1, k, i); m.masked_select(b); m.index_add(0, j, p)

    torch.mm(m, w); m.mv(v); torch.bmm(x, x.mT); v.dot(v); torch.outer(u, v)
    torch.matmul(input=m, other=w); torch.inverse(G); G.det(); torch.linalg.det(ties[:, :3].T)
    torch.linalg.solve(G, x); torch.linalg.solve(G[0], u); torch.linalg.solve(G, u)
    torch.linalg.solve(G, x[..., 0]); torch.linalg.solve(G[0], x); torch.linalg.solve(G, m)
    torch.linalg.cholesky(A); torch.linalg.cholesky(A[0], upper=True)
    torch.einsum("ij,jk->ik", m, w); torch.einsum("ij,jk", m, w); torch.einsum("bij,bkj->bik", x, x)
    torch.einsum("ii,i->", G[0], u); torch.einsum("bii->bi", G); torch.einsum("ii", G[0])
    torch.einsum("ij->", m); torch.einsum("...j,jk->...k", x, w); torch.einsum("ij,ij->ij", m, c)
    torch.einsum("ij,ij->i", c, m); torch.einsum("i,j->ij", [u, v]); torch.einsum("i,ij,j", u, m, v)
    torch.einsum(",i->i", s, v); torch.einsum("ji", m); torch.einsum("...ij,...ij->...", x, m)
    torch.einsum("ij,kj->ik", e, e); torch.einsum("ij,ik->jk", e, e)
    torch.einsum("ij,kj->ik", i, i); torch.einsum("...i->i", x)
    torch.einsum("iji->j", G.transpose(0, 1)); torch.einsum("ij->i", i.int())
    torch.cdist(m, x[0] * 2); torch.cdist(x, m, p=1)

    torch.tensor([1, 2]); torch.tensor([1, 2.5]); torch.tensor(True); torch.tensor([])
    torch.tensor([[], []]); torch.tensor(np.ones(2)); torch.tensor(np.float64(1))
    torch.tensor([np.float64(1), 2.0]); torch.tensor(range(3)); torch.tensor([1.0, np.float32(2)])
    torch.tensor([1.5], dtype=torch.long); torch.tensor([i[0, 0], i[0, 1]])
    torch.tensor((1, 2), dtype=torch.double, requires_grad=True).requires_grad; torch.as_tensor(m)
    torch.as_tensor([1.0]); torch.from_numpy(np.arange(3, dtype="i4")); torch.Tensor([1, 2])
    torch.Tensor(2, 3).shape; torch.Tensor().shape; torch.FloatTensor([[1, 2]])
    torch.LongTensor([1, 2]); torch.FloatTensor(np.ones(2)); torch.BoolTensor([1, 0])
    torch.zeros(2, 3); torch.zeros(()); torch.ones([2, 0]); torch.ones(size=(2,), dtype=torch.bool)
    torch.zeros(m.shape); torch.zeros(2, dtype=int); torch.zeros(2, dtype=float); torch.zeros(j[0])
    torch.empty(2, 3).shape; torch.full((2,), 3); torch.full((2,), 3.0); torch.full([2], True)
    torch.full(size=(2,), fill_value=1, dtype=torch.half); torch.zeros_like(m); torch.ones_like(i)
    torch.full_like(i, 2.5); torch.ones_like(b, dtype=torch.float); m.new_zeros(2)
    i.new_ones((2, 1)); m.new_full((2,), 3); m.new_tensor([1, 2]); torch.arange(4)
    torch.arange(1, 2, 0.25); torch.arange(5.0); torch.arange(5, 0, -2); torch.arange(end=3)
    torch.arange(3, dtype=torch.float); torch.arange(j[0]); torch.arange(0, 1, 0.1); torch.arange(0)
    torch.linspace(0, 1, 5); torch.linspace(-1, 1, steps=1); torch.logspace(-1, 2, 4); torch.eye(3)
    torch.eye(2, 3, dtype=torch.long); torch.meshgrid(u, v, indexing="ij")
    torch.meshgrid([u, v], indexing="xy"); m.size(); m.size(-1); m.size(dim=0); m.dim(); m.ndim
    m.numel(); m.nelement(); len(m); s.item(); j[0].item(); i.tolist()
    f"{s:.2f} {j[0]:3d} {j[0]} {s}"; int(j[0]); bool(s); [7, 8, 9][j[0]]; 2 in i; m.is_leaf
    m.is_floating_point(); torch.is_tensor(m); torch.numel(m); torch.finfo(f.dtype).eps
    torch.iinfo(i.dtype).max; m.cpu().device.type; torch.Size([3, 4]) == m.shape; sum(m); max(u)
    torch.rand(2, 3).shape; torch.randint(5, (2,)).shape

    (m * 1).add_(v); (m * 1).sub_(v, alpha=2); (m * 1).mul_(v); (m * 1).div_(p); (p * 1).pow_(2)
    (m * 1).neg_(); (m * 1).clamp_(min=0); (m * 1).relu_(); (m * 1).exp_(); (p * 1).sqrt_()
    (m * 1).zero_(); (m * 1).fill_(2); (m * 1).fill_(s); (m * 1).copy_(v)
    (m * 1).masked_fill_(b, 0); (m * 1).scatter_(1, k, p[:, :2])
    (m * 1).scatter_add_(1, k, p[:, :2]); (f * 1).add_(m); (m * 1).addcmul_(p, v, value=2)
    (m * 1).lerp_(p, 0.1); (m * 1).t_(); (c * 1).squeeze_(); (s * 1).unsqueeze_(0); (s * 1).add_(1)
    i.add_(1); i.copy_(p.detach() * 5); b.fill_(0); torch.zeros(3, 4, dtype=m.dtype).add_(m)
    (m * 1).index_add_(0, j, p); (m * 1).fill_diagonal_(0); torch.zeros(3, 4).scatter_(1, k, 1)
    (m * 1).abs_(); (m * 1).tril_(); (m * 1).clamp_min_(0)
    """),
]  # fmt: skip

# These have no second derivative to compare: PyTorch's is NaN, arbitrary or missing.
FIRST_ORDER = lines("""
    ties.norm(2,1); ties.norm(0.5,None); ties.norm(0.5,1); s.var(); torch.linalg.det(ties[:, :3].T)
    torch.cdist(m, x[0] * 2); torch.cdist(x, m, p=1)
""")
# Where we differ on purpose. The tests of edge cases hold our values.
DEPARTURES = lines("""
    torch.abs(odd); torch.sign(odd); odd.amax(); odd.amax(0); f - True; i32 - True; 2 // f; 0.5 // f
    b.argmax(0); b.argmax(-1); b.argmin(0); b.argmin(-1)
""")
REFUSED = lines("""
    i.mean(dtype=torch.int64)
    m.sort(None); m.softmax(None); m.sum(1.0); torch.sum([1.0]); m.masked_select(i)
    i.masked_fill(b, -math.inf); torch.randint(300, (1,), dtype=torch.uint8)
    m + u; m @ m; v @ u; s @ v; m.reshape(5, -1); m.view(-1, -1); m.sum(2); m.sum((0, 0))
    m.permute(0, 0); m.permute(0); m.expand(3, 5); m.expand(4); v.expand(-1, 4); m.squeeze(2)
    m.unsqueeze(3); m.size(2); s.size(0); m[3]; m[0, 0, 0]; m[:, k + 2]; m[p]; m[b.T]; m[1.0]
    m[j, k]; m[j + 1, j]; s[0]; len(s); list(s); m.item(); bool(m); m.gather(1, k + 1)
    m.gather(1, -k); m.gather(1, j); m.gather(1, p); m.scatter(1, k + 1, p); m.index_add(0, j, v)
    m.scatter(1, k, c); m.index_select(0, j + 1); m.index_select(0, k // 2); m.index_select(0, u)
    torch.cat([m, w]); torch.cat([m, v]); torch.cat([]); torch.cat([s, s]); torch.stack([m, c])
    m.split([1, 1]); m.split(0); m.split([4, -1]); m.chunk(0); m.topk(5); e.max(); e.max(0)
    e.argmax(); m.repeat(2); m.repeat(-1, 1); m.roll((1, 2), 0); x.t(); x.trace(); v.tril()
    torch.diag(x); torch.where(m, m, m); m.masked_fill(p, 0); m.clamp(); torch.mm(x, w)
    torch.dot(m, v); b - b; -b; torch.bmm(x[:1], x.mT); torch.einsum("ij,jk", m, m)
    torch.einsum("ii", m); torch.einsum("i", m); m.narrow(1, 3, 2); torch.linalg.inv(m)
    torch.linalg.inv(ties[:, :3]); torch.linalg.cholesky(-A); torch.linalg.solve(G, w); i // 0
    i % 0; pad(x, (1,)); pad(x, (4, 0), "reflect"); pad(x, (5, 0), "circular"); pad(x, (-5, 0))
    m.add_(1); i.add_(0.5); i.div_(2); (v * 1).add_(m); (v * 1).copy_(m); (v * 1).fill_(v)
    v.detach().masked_fill_(b, 0); m.numpy(); m.sum(bad=1); m.exp(1); torch.tensor([[1], [2, 3]])
    torch.tensor("a"); torch.zeros(-1); torch.zeros(2.0); torch.arange(0, 1, 0); m & m; ~m
    torch.arange(3, 0); torch.randint(3, 3, (1,)); torch.multinomial(-p, 1); torch.multinomial(p, 5)
    torch.multinomial(p, 0); torch.bernoulli(p + 1); torch.normal(0.0, -1.0, (2,)); torch.exp([1.0])
    m + [1.0]; m * None; s.unbind(); s.split(1); m.flip(2); m.diagonal(0, 0, 0); i ** -1
    m.movedim(0, (0, 1)); torch.stack(m); m.flatten(1, 0)
""")  # fmt: skip


def run(code, library):
    names = [name for name in dict.fromkeys(re.findall(r"\w+", code)) if name in INPUTS]
    values = {
        n: library.tensor(INPUTS[n], requires_grad=INPUTS[n].dtype.kind == "f") for n in names
    }
    pad = tl.pad if library is tl else library.nn.functional.pad
    result = eval(code, {"torch": library, "np": np, "math": math, "pad": pad, **values})
    outputs = list(result) if isinstance(result, (tuple, list)) else [result]
    return outputs, [x for x in values.values() if x.requires_grad]


def derivative(library, outputs, inputs):
    """The gradient of a fixed random mix of the outputs, itself differentiable."""
    draw = np.random.default_rng(1)
    weights = [draw.normal(size=tuple(y.shape)) if library.is_tensor(y) else 0 for y in outputs]
    pairs = [(y, library.tensor(w).to(y)) for y, w in zip(outputs, weights)
             if getattr(y, "requires_grad", False)]  # fmt: skip
    if not pairs:
        return [library.zeros_like(x) for x in inputs]
    ys, seeds = zip(*pairs)
    return library.autograd.grad(ys, inputs, seeds, create_graph=True, materialize_grads=True)


def same(ours, theirs, width):
    assert len(ours) == len(theirs)
    tolerance = {2: 2e-3, 4: 1e-5}.get(width, 1e-9)
    for a, b in zip(ours, theirs):
        if not hasattr(b, "detach"):
            assert a == b
            continue
        b = b.numpy(force=True)
        assert isinstance(a, tl.Tensor) and a.dtype == b.dtype
        close(a, b, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("code", [code for code in AGREE if code not in DEPARTURES])
def test_agrees_with_pytorch(code, torch):
    (ours, our_inputs), (theirs, their_inputs) = run(code, tl), run(code, torch)
    tensors = [x for x in ours + our_inputs if isinstance(x, tl.Tensor)]
    width = min((x.dtype.itemsize for x in tensors if x.dtype.kind == "f"), default=8)
    same(ours, theirs, width)
    for a, b in zip(ours, theirs):
        assert getattr(a, "requires_grad", None) == getattr(b, "requires_grad", None)
    for _order in range(0 if not our_inputs else 1 if code in FIRST_ORDER else 2):
        ours, theirs = derivative(tl, ours, our_inputs), derivative(torch, theirs, their_inputs)
        same(ours, theirs, width)


@pytest.mark.parametrize("code", REFUSED)
def test_refuses_what_pytorch_refuses(code, torch):
    for library in (torch, tl):
        with pytest.raises((RuntimeError, TypeError, ValueError, IndexError, OverflowError)):
            run(code, library)
