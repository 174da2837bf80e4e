"""Forward plus backward time of every op beside PyTorch, on one thread in float32.

python benchmarks/ops.py              # everything
python benchmarks/ops.py sort gather  # only the lines that contain one of these words
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import sys
import time

import numpy as np
import torch

import tinygrad_lr as tl

SIDES = (10, 1000)  # x and y are square, so they have 100 or 1,000,000 elements
UNARY = """neg abs sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin
    acos atan sinh cosh tanh erf sigmoid relu floor round clone double"""
REDUCTIONS = "sum mean prod var std amax max argmax logsumexp cumsum softmax log_softmax sort"
OTHERS = """
    x + v; x * 2; x ** 2; x ** 1.5; x.atan2(y); x.logaddexp(y); x.maximum(y); x.clamp(0.3, 0.6);
    x.where(mask, y); x.masked_fill(mask, 0); x.sum(); x.mean(); x.max(); x.norm(); x.norm(dim=1);
    x.norm(1); narrow.sum(0); narrow.amax(0); x.topk(5); x.flatten().topk(5); mask.any(1);
    mask.sum(); x.reshape(-1); x.T; x.T.reshape(-1); x.unsqueeze(1); x.permute(1, 0);
    v.expand(len(v), -1); v.repeat(len(v), 1); lib.cat([x, y], 1); lib.stack([x, y]);
    lib.stack(x.unbind()); x.chunk(4, 1); lib.cat(x.split(2)); x.flip(1); x.roll(1, 1);
    pad(x, (1, 1)); x.tril(); x.diag(); v.diag(); x.trace(); x[1]; x[:, 1:]; x[rows]; x[:, rows];
    x[rows, rows]; x[mask]; x.gather(1, index); x.scatter(1, index, y); x.scatter_add(1, index, y);
    put(x, 1, v); put(x, rows, y); put(x, mask, 0); x.clone().mul_(y); x @ v; v.outer(v);
    lib.einsum("ij,kj->ik", x, y); lib.einsum("ij,ij->i", x, y); lib.linalg.solve(A, v);
    lib.linalg.inv(A); lib.linalg.det(A); lib.linalg.slogdet(A)[1]; lib.linalg.cholesky(A)
"""
AXES = [("x", 0), ("x", 1), ("narrow", 1)]
LINES = [
    *[f"x.{name}()" for name in UNARY.split()],
    *[f"x {symbol} y" for symbol in ("+", "-", "*", "/", "**", "%", "@", ">")],
    *[f"{x}.{name}({dim})" for name in REDUCTIONS.split() for x, dim in AXES],
    *OTHERS.split(";"),
]


def seconds(*functions, budget=0.05):
    """The best time of each function. They take turns, so that they meet the same noise."""
    best, rounds, end = [np.inf] * len(functions), 0, time.perf_counter() + budget
    while rounds < 3 or time.perf_counter() < end:
        rounds += 1
        for i, function in enumerate(functions):
            for _ in range(5 if best[i] < 1e-3 else 1):
                start = time.perf_counter()
                function()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def arrays(n):
    draw = np.random.default_rng(0)
    x, y = draw.uniform(0.1, 0.9, (2, n, n)).astype(np.float32)
    noise = (x - 0.5) / n
    return {
        "x": x,
        "y": y,
        "v": y[0],
        "narrow": x.reshape(-1, 10 if n > 10 else 4),
        "A": noise + noise.T + np.eye(n, dtype=np.float32),
        "mask": y > 0.5,
        "rows": draw.integers(n, size=n),
        "index": draw.integers(n, size=(n, n)),
    }


def put(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def step(lib, line, data):
    """A function that runs `line`, and backward from a random gradient for its first result."""
    code = compile(line, line, "eval")
    used = {name: array for name, array in data.items() if name in code.co_names}
    tensors = {k: lib.tensor(a, requires_grad=a.dtype.kind == "f") for k, a in used.items()}
    names = {"lib": lib, "put": put, "pad": lib.nn.functional.pad, **tensors}

    def forward():
        out = eval(code, names)
        return out[0] if isinstance(out, tuple) else out

    if not forward().requires_grad:
        return forward
    seed = lib.rand_like(forward().detach().contiguous())

    def both():
        for x in tensors.values():
            x.grad = None
        forward().backward(seed)

    return both


def transforms(lib):
    """Per-sample gradients and second derivatives, for 256 rows of a 16-32-32-1 network."""
    lib.manual_seed(0)
    sizes = [(16, 32), (32,), (32, 32), (32,), (32,)]
    weights, x, y = [lib.randn(size) / 4 for size in sizes], lib.randn(256, 16), lib.randn(256)
    tracked = [w.clone().requires_grad_() for w in weights]

    def loss(w, x, y):
        return ((((x @ w[0] + w[1]).tanh() @ w[2] + w[3]).tanh() @ w[4] - y) ** 2).mean()

    def penalty():
        grads = lib.autograd.grad(loss(tracked, x, y), tracked, create_graph=True)
        return lib.autograd.grad(sum((g * g).sum() for g in grads), tracked)

    func = lib.func
    return {
        "per-sample, loop": lambda: [
            lib.autograd.grad(loss(tracked, *row), tracked) for row in zip(x, y)
        ],
        "per-sample, vmap": lambda: func.vmap(func.grad(loss), (None, 0, 0))(weights, x, y),
        "gradient of a gradient norm": penalty,
        "hessian by one row": lambda: func.hessian(loss, 1)(weights, x[0], y[0]),
        "jvp": lambda: func.jvp(lambda w: loss(w, x, y), (weights,), (weights,)),
    }


def row(name, pairs):
    cells = [f"{a * 1e6:10.1f} {b * 1e6:10.1f} {a / b:6.2f}" for a, b in pairs]
    print(f"{name:34}", *cells, flush=True)


def main(words):
    torch.set_num_threads(1)

    def chosen(names):
        return [name.strip() for name in names if not words or any(w in name for w in words)]

    print("Microseconds: ours, PyTorch's and their ratio, at 100 and at 1,000,000 elements")
    data, ratios = [arrays(n) for n in SIDES], []
    for line in chosen(LINES):
        pairs = [seconds(step(tl, line, d), step(torch, line, d)) for d in data]
        ratios.append([ours / theirs for ours, theirs in pairs])
        row(line, pairs)
    for n, column in zip(SIDES, zip(*ratios)):
        mean = statistics.geometric_mean(column)
        print(f"{n * n:,} elements: geometric mean ratio {mean:.2f}, worst {max(column):.1f}")

    ours, theirs = transforms(tl), transforms(torch)
    times = {name: seconds(ours[name], theirs[name], budget=0.3) for name in chosen(ours)}
    for name, pair in times.items():
        row(name, [pair])
    if {"per-sample, loop", "per-sample, vmap"} <= times.keys():
        gain = times["per-sample, loop"][0] / times["per-sample, vmap"][0]
        print(f"vmap is {gain:.0f} times as fast as our own loop")


if __name__ == "__main__":
    main(sys.argv[1:])
