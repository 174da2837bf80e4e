"""Time each feature at one size and at ten times that size, beside PyTorch where it has it.

    python benchmarks/features.py                  # everything
    python benchmarks/features.py save load train  # these alone

A time is the best of up to 20 calls. Memory is the peak that tracemalloc sees during one more
call or, for a command, the peak resident size of its process.
"""

import argparse
import contextlib
import functools
import importlib
import importlib.util
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from measure import in_new_process, set_environment

import tinygrad_lr as tl

FEATURES = {}


def feature(size, unit, peer=True):
    """Register `prepare(library, n)`, which returns the call to time or a command to run."""

    def register(prepare):
        FEATURES[prepare.__name__.strip("_")] = prepare, size, unit, peer
        return prepare

    return register


def mlp(lib, width):
    return lib.nn.Sequential(lib.nn.Linear(20, width), lib.nn.Tanh(), lib.nn.Linear(width, 5))


def epoch(lib, dataset):
    loader = lib.utils.data.DataLoader(dataset, 50, shuffle=True)
    return lambda: sum(1 for _ in loader)


@feature(5000, "rows")
def tensor_loader(lib, n):
    return epoch(lib, lib.utils.data.TensorDataset(lib.randn(n, 20), lib.randint(5, (n,))))


def own_dataset(n, sample):
    return type("Own", (), {"__len__": lambda self: n, "__getitem__": lambda self, i: sample(i)})()


@feature(5000, "rows")
def own_tensor_loader(lib, n):
    x, y = lib.randn(n, 20), lib.randint(5, (n,))
    return epoch(lib, own_dataset(n, lambda i: (x[i], y[i])))


@feature(5000, "rows")
def own_array_loader(lib, n):
    x = np.ones((n, 20))
    return epoch(lib, own_dataset(n, lambda i: (lib.tensor(x[i], dtype=lib.float32), i % 5)))


@feature(10, "MB")
def save(lib, n):
    state = {str(i): lib.randn(500, 500) for i in range(n)}
    return lambda: lib.save(state, "state")


@feature(10, "MB")
def load(lib, n):
    save(lib, n)()
    return lambda: lib.load("state")


@feature(10, "layers")
def module_walk(lib, n):
    model = lib.nn.Sequential(*[lib.nn.Linear(4, 4) for _ in range(n)])
    return lambda: (model.train(), model.zero_grad(), list(model.parameters()))


@feature(10, "layers")
def clip_grad_norm(lib, n):
    parameters = [p for _ in range(n) for p in lib.nn.Linear(60, 60).parameters()]
    sum(p.sum() for p in parameters).backward()
    limits = (0.9**i for i in range(100))  # so that every call has to clip
    return lambda: lib.nn.utils.clip_grad_norm_(parameters, next(limits))


@feature(800, "classes")
def cross_entropy_head(lib, n):
    head, x, y = lib.nn.Linear(128, n), lib.randn(256, 128), lib.randint(n, (256,))
    return lambda: (head.zero_grad(), lib.nn.functional.cross_entropy(head(x), y).backward())


@feature(30, "steps")
def lstm(lib, n):
    layer, x = lib.nn.LSTM(32, 128), lib.randn(n, 32, 32)
    return lambda: layer(x)[0].sum().backward()


@feature(16, "images")
def conv_transpose(lib, n):
    layer, x = lib.nn.ConvTranspose2d(32, 16, 4, 2, 1), lib.randn(n, 32, 14, 14).requires_grad_()
    return lambda: layer(x).square().sum().backward()


def both_passes(lib, layer, *shapes):
    inputs = [lib.randn(shape).requires_grad_() for shape in shapes]
    seed = lib.randn(layer(*inputs).shape)
    return lambda: lib.autograd.grad(layer(*inputs), inputs, seed)


@feature(4, "sequences")
def transformer(lib, n):
    model, x = lib.nn.Transformer(64, 4, 2, 2, 256, batch_first=True), lib.randn(n, 32, 64)
    mask = model.generate_square_subsequent_mask(32)
    return lambda: (model.zero_grad(), model(x, x, tgt_mask=mask).square().sum().backward())


@feature(4, "sequences")
def attention(lib, n):
    layer = lib.nn.MultiheadAttention(64, 4)
    return both_passes(lib, lambda x: layer(x, x, x)[0], (32, n, 64))


# Each of these is timed on (n, 16, 24, 24).
IMAGE_LAYERS = {
    "group_norm": lambda nn: nn.GroupNorm(4, 16),
    "rms_norm": lambda nn: nn.RMSNorm((24, 24)),
    "dropout2d": lambda nn: nn.Dropout2d(),
    "relu_in_place": lambda nn: lambda x: nn.functional.relu(x + 1, inplace=True),
    "upsample_nearest": lambda nn: nn.Upsample(scale_factor=2),
    "upsample_bilinear": lambda nn: nn.Upsample(scale_factor=2, mode="bilinear"),
    "max_pool1d": lambda nn: nn.Sequential(nn.Flatten(2), nn.MaxPool1d(2)),
    "adaptive_max_pool": lambda nn: nn.AdaptiveMaxPool2d(1),
}


def image_layer(make, lib, n):
    return both_passes(lib, make(lib.nn), (n, 16, 24, 24))


for name, make in IMAGE_LAYERS.items():
    FEATURES[name] = functools.partial(image_layer, make), 4, "images", True


@feature(100, "rows")
def kl_huber_cosine(lib, n):
    F = lib.nn.functional

    def losses(x, y):
        divergence = F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean")
        return divergence + F.huber_loss(x, y) + F.cosine_similarity(x, y)

    return both_passes(lib, losses, (n, 64), (n, 64))


@feature(100, "rows")
def distributions(lib, n):
    D = lib.distributions

    def objective(x):
        q, choice = D.Normal(x, x.exp()), D.Categorical(logits=x)
        terms = q.log_prob(q.rsample()) - D.kl_divergence(q, D.Normal(0.0, 1.0))
        return terms.sum(1) + choice.log_prob(choice.sample()) + choice.entropy()

    return both_passes(lib, objective, (n, 16))


@feature(10, "layers")
def hooks(lib, n):
    model = lib.nn.Sequential(*[lib.nn.Linear(8, 8) for _ in range(n)])
    for layer in model:
        layer.register_forward_hook(lambda *shown: None)
        layer.register_full_backward_hook(lambda *shown: None)
    return both_passes(lib, model, (4, 8))


@feature(200, "rows")
def vmap_of_grad(lib, n):
    model, x = mlp(lib, 30), lib.randn(n, 20)
    weights = {name: p.detach() for name, p in model.named_parameters()}
    grad = lib.func.grad(lambda w, row: lib.func.functional_call(model, w, (row,)).square().sum())
    return lambda: lib.vmap(grad, (None, 0))(weights, x)


@feature(200, "rows")
def second_order(lib, n):
    model, x = mlp(lib, 100), lib.randn(n, 20).requires_grad_()

    def penalty():
        (slope,) = lib.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    return penalty


@feature(30, "inputs")
def hessian(lib, n):  # the result has n * n elements
    x = lib.randn(n)
    return lambda: lib.func.hessian(lambda x: (x[1:] * x[:-1]).sin().sum())(x)


@feature(30, "inputs")
def gradcheck(lib, n):
    x = lib.randn(n, dtype=lib.float64, requires_grad=True)
    return lambda: lib.autograd.gradcheck(lambda x: (x.tanh() * x).sum(), (x,))


@feature(100, "layers", peer=False)
def explain(lib, n):
    model = lib.nn.Sequential(*[lib.nn.Linear(8, 8) for _ in range(n)])

    def show():
        story = lib.explain(lambda x: model(x).sum(), lib.randn(4, 8))
        return str(story), story.html()

    return show


@feature(1, "process")
def _import(lib, n):
    return ["-c", f"import {lib.__name__}"]


@feature(10, "terms", peer=False)
def explain_command(lib, n):
    return ["-m", "tinygrad_lr", "explain", "+".join(["w*x"] * n), "w=2", "x=3", "--html", "x.html"]


@feature(20_000, "rows", peer=False)
def train(lib, n):
    x = np.random.default_rng(0).normal(size=(n, 12))
    x[:, -1] = x[:, 0] * x[:, 1] + x[:, 2]
    np.savetxt("t.csv", x, "%.4f", ",", header=",".join("abcdefghijky"), comments="")
    return ["-m", "tinygrad_lr", "train", "t.csv", "--epochs", "3", "--save", "model"]


@feature(20_000, "rows", peer=False)
def predict(lib, n):
    command(train(lib, n))
    return ["-m", "tinygrad_lr", "predict", "model", "t.csv"]


def command(arguments):
    """The seconds and the peak megabytes of one Python process."""
    # A child's peak counts from its parent's size, so a small process does the measuring.
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", measure, sys.executable, *arguments]
    seconds, kilobytes = map(float, subprocess.check_output(line).split())
    return seconds, kilobytes / 1000


def timed(job):
    """The best seconds and the peak megabytes."""
    if isinstance(job, list):
        return min(command(job) for _ in range(2))
    times = []
    while len(times) < 2 or (len(times) < 20 and sum(times) < 0.2):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak / 1e6


def row(name, torch):
    prepare, size, unit, peer = FEATURES[name]
    sizes = [size] if unit == "process" else [size, 10 * size]
    seconds, megabytes = zip(*[timed(prepare(tl, n)) for n in sizes])
    ratios = ["-"]
    if peer and torch:
        time.sleep(0.2)  # until NumPy's idle threads stop spinning
        ratios = [f"{timed(prepare(torch, n))[0] / t:.2f}" for n, t in zip(sizes, seconds)]
    cells = [sizes, [f"{t * 1000:.4g}" for t in seconds], [f"{m:.3g}" for m in megabytes], ratios]
    return f"| {name} | {unit} | " + " | ".join(", ".join(map(str, c)) for c in cells) + " |"


def print_table(names, folder):
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    print("| Feature | Unit | Sizes | ms | Peak MB | Speed-up over PyTorch |\n" + "|---" * 6 + "|")
    with contextlib.chdir(folder):
        for name in names:
            print(row(name, torch), flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FEATURES))
    names = parser.parse_args().names or list(FEATURES)
    if unknown := set(names) - set(FEATURES):
        parser.error(f"no feature is called {unknown.pop()}: see --help")
    with tempfile.TemporaryDirectory() as folder:
        set_environment()
        in_new_process(print_table, names, folder)


if __name__ == "__main__":
    main()
