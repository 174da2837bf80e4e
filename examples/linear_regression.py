"""Fit a line by gradient descent, and find the gradient in three ways.

The model is y = W x + b, and its loss is the mean squared error over the points:

    L(W, b) = mean((W x + b - y)²)

Gradient descent repeats one move, a small step downhill:

    W ← W - lr ∂L/∂W        b ← b - lr ∂L/∂b

All that it needs is the two derivatives. We get them by nudging each parameter, by calculus, and
from `backward()`, and check that all three arrive at the line that least squares gives directly.

    python examples/linear_regression.py
    python examples/linear_regression.py --lr 0.9 --steps 30
"""

import argparse

import numpy as np

import tinygrad_lr as tl


def make_data(points, seed):
    """Points near the line y = 0.1 x + 0.3."""
    x, noise = np.random.default_rng(seed).standard_normal((2, points))
    x = 0.55 * tl.tensor(x)
    return x, 0.1 * x + 0.3 + 0.03 * tl.tensor(noise)


def mse(W, b, x, y):
    return ((W * x + b - y) ** 2).mean(dim=-1)


# Three ways to the same gradient. Each returns ∂L/∂W and ∂L/∂b.


def numerical(W, b, x, y, h=1e-5):
    """Nudge a parameter each way and see how the loss moves: (L(W + h) - L(W - h)) / 2h.

    This needs no calculus, but it is approximate and costs two losses for every parameter.

    `W + h` is a new tensor, and that matters. `up = W; up += h; down = W; down -= h` gives one
    tensor three names, so L(up) - L(down) is 0, every gradient is 0, and nothing is learned.
    """
    dW = (mse(W + h, b, x, y) - mse(W - h, b, x, y)) / (2 * h)
    db = (mse(W, b + h, x, y) - mse(W, b - h, x, y)) / (2 * h)
    return dW, db


def by_hand(W, b, x, y):
    """The chain rule: with e = W x + b - y, ∂(e²)/∂e = 2e, ∂e/∂W = x and ∂e/∂b = 1.

    This is exact and cheap, but it must be worked out again whenever the model changes.
    """
    error = W * x + b - y
    return (2 * error * x).mean(), (2 * error).mean()


def automatic(W, b, x, y):
    """The same chain rule, applied by the library to the operations that it saw `mse` perform."""
    W, b = W.detach().requires_grad_(), b.detach().requires_grad_()  # record what these go through
    mse(W, b, x, y).backward()
    return W.grad, b.grad


METHODS = {"numerical": numerical, "by hand": by_hand, "backward()": automatic}


def descend(gradient, x, y, lr, steps):
    """Run gradient descent. Return a row of (W, b, loss) for the start and for each step."""
    W, b = tl.tensor(-0.8, dtype=tl.float64), tl.tensor(-0.4, dtype=tl.float64)  # a bad guess
    path = [(W.item(), b.item(), mse(W, b, x, y).item())]
    for _ in range(steps):
        dW, db = gradient(W, b, x, y)
        W, b = W - lr * dW, b - lr * db
        path.append((W.item(), b.item(), mse(W, b, x, y).item()))
        if path[-1][2] > 1e6 * path[0][2]:  # hopeless: stop before the numbers overflow
            break
    return np.array(path)


def least_squares(x, y):
    """For a line, ∂L/∂W = ∂L/∂b = 0 can be solved outright. For a network it cannot."""
    W = ((x - x.mean()) * (y - y.mean())).sum() / ((x - x.mean()) ** 2).sum()
    b = y.mean() - W * x.mean()
    return W.item(), b.item(), mse(W, b, x, y).item()


def largest_stable_lr(x):
    """The learning rate above which descent diverges.

    The loss is a bowl. Along a direction of curvature c, a step multiplies the distance to the
    bottom by 1 - lr c, so the distance shrinks only while lr < 2 / c. The curvatures are the
    eigenvalues of the matrix of second derivatives, and the largest sets the limit.
    """
    mean, mean_square = x.mean().item(), (x * x).mean().item()
    return 2 / np.linalg.eigvalsh(2 * np.array([[mean_square, mean], [mean, 1]])).max()


def diverged(path):
    return path[-1, 2] > path[0, 2]


def show_divergence(x, y, lr, steps):
    """Descend with a rate that is too large, then apply the usual cure. Return the first path."""
    print(f"\nOn this data, a learning rate above {largest_stable_lr(x):.3f} overshoots so far")
    print("that the steps climb the walls of the bowl. If the loss grows, halve the rate:")
    first = path = descend(automatic, x, y, lr, steps)
    while True:
        verdict = "diverges" if diverged(path) else "descends"
        print(f"  lr {lr:g} {verdict}: loss {path[0, 2]:.3g} to {path[-1, 2]:.3g}", end=" ")
        print(f"in {len(path) - 1} steps")
        if not diverged(path):
            break
        lr /= 2
        path = descend(automatic, x, y, lr, steps)
    print("Large inputs lower the limit (try 10 * x), which is why inputs are usually scaled.")
    return first


def plot(x, y, paths, too_fast, args):
    """Save three pictures: the data with its line, the loss, and the way over the loss surface."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        print("\nWith Matplotlib installed, this would also save pictures.")
        return
    figure = Figure(figsize=(14, 4.4), layout="constrained")
    data, losses, surface = figure.subplots(1, 3)
    path = paths["backward()"]

    W, b, _ = path[-1]
    ends = np.array([x.min().item(), x.max().item()])
    data.scatter(x.tolist(), y.tolist(), s=12, color="grey", label="data")
    data.plot(ends, W * ends + b, color="C2", linewidth=2, label=f"y = {W:.3f} x {b:+.3f}")
    data.set(title="The fitted line", xlabel="x", ylabel="y")

    for (name, each), width in zip(paths.items(), (7, 4, 1.5)):  # they lie on top of each other
        losses.semilogy(each[:, 2], linewidth=width, label=f"{name}, lr {args.lr:g}")
    losses.semilogy(too_fast[:, 2], "C3", label=f"lr {args.large_lr:g}")
    losses.set(title="The loss", xlabel="step", ylabel="mean squared error")

    # Broadcasting gives the loss for a whole column of values of W in one call.
    Ws, bs = tl.linspace(-1, 1, 60), tl.linspace(-1.2, 1.8, 60)
    heights = tl.stack([mse(Ws[:, None], b, x, y) for b in bs])
    surface.contour(Ws.tolist(), bs.tolist(), heights.sqrt().tolist(), 14, colors="lightgrey")
    surface.plot(*too_fast[:6, :2].T, "C3.-", label=f"lr {args.large_lr:g}, first steps")
    surface.plot(*path[:, :2].T, "C2.-", label=f"lr {args.lr:g}")
    surface.plot(*least_squares(x, y)[:2], "k+", markersize=14, label="least squares")
    surface.set(title="The path over the loss surface", xlabel="W", ylabel="b")
    surface.set(xlim=(-1, 1), ylim=(-1.2, 1.8))

    for axes, corner in zip(figure.axes, ("upper left", "upper left", "lower right")):
        axes.legend(loc=corner, fontsize="small")
    figure.savefig(args.plot)
    print(f"\nSaved {args.plot}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--points", type=int, default=200, help="how many points to draw")
    add("--steps", type=int, default=100, help="steps of gradient descent")
    add("--lr", type=float, default=0.5, help="the learning rate")
    add("--large-lr", type=float, default=1.05, help="a learning rate to see diverge")
    add("--seed", type=int, default=0, help="chooses the points")
    add("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    add("--plot", default="linear_regression.png", help="where to save the pictures")
    args = parser.parse_args(argv)
    if args.points < 2 or args.steps < 1 or not all(0 < r < 1e6 for r in (args.lr, args.large_lr)):
        parser.error("expected at least 2 points and 1 step, and learning rates between 0 and 1e6")
    tl.set_default_device(args.device)

    x, y = make_data(args.points, args.seed)
    paths = {name: descend(method, x, y, args.lr, args.steps) for name, method in METHODS.items()}
    ends = {name: path[-1] for name, path in paths.items()}
    print(f"{'':14}{'W':>14}{'b':>14}{'loss':>14}")
    for name, (W, b, loss) in {**ends, "least squares": least_squares(x, y)}.items():
        print(f"{name:14}{W:14.8f}{b:14.8f}{loss:14.6g}")
    gap = np.ptp([path[:, :2] for path in paths.values()], axis=0).max()
    print(f"Along the way, the three methods never differ by more than {gap:.1e}.")
    if diverged(paths["backward()"]):
        print(f"The loss grew: --lr {args.lr:g} is too large.")

    too_fast = show_divergence(x, y, args.large_lr, args.steps)
    plot(x, y, paths, too_fast, args)


if __name__ == "__main__":
    main()
