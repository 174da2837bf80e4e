"""Compile the abalone training step, read the code that comes out, and time it.

python examples/jit.py
"""

import argparse
import importlib.util
import time

import tinygrad_lr as tl
from tinygrad_lr import nn


def make_step(device: str):
    """A perceptron, and an ordinary function that trains it on one batch."""
    tl.manual_seed(0)
    model = nn.Linear(10, 1).to(device)
    optimizer = tl.optim.SGD(model.parameters(), lr=0.001)

    def step(x, y):
        optimizer.zero_grad()
        prediction = model(x)
        loss = nn.functional.mse_loss(prediction, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def train(name: str, step, batches: list, epochs: int) -> None:
    start = time.perf_counter()
    step(*batches[0])  # under jit, the first call traces and compiles
    ready = time.perf_counter()
    for _ in range(epochs):
        for x, y in batches:
            loss = step(x, y)
    last_loss, end = loss.item(), time.perf_counter()
    each = (end - ready) / (epochs * len(batches)) * 1e6
    times = f"first call {ready - start:6.3f} s, then {each:6.1f} us a step"
    print(f"{name:12} {times}, loss {last_loss:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    features, rings = tl.datasets.abalone(device=args.device)
    batches = list(zip(features[:4170].split(10), rings[:4170].split(10)))

    train("eager", make_step(args.device), batches, args.epochs)
    fast = tl.jit(make_step(args.device), backend="numpy")
    train("jit, NumPy", fast, batches, args.epochs)
    if args.device == "cpu" and importlib.util.find_spec("llvmlite"):
        train("jit, native", tl.jit(make_step(args.device)), batches, args.epochs)

    print("\nThe step as the jit wrote it. The backward part is what you would derive by hand:\n")
    print(fast.source)


if __name__ == "__main__":
    main()
