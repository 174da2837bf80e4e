"""Why hidden layers matter: two moons that no straight line can separate.

It trains a linear model and a small MLP on the same points, and draws where each one changes its
mind: the decision boundary.

    python examples/two_moons.py
"""

import argparse

from matplotlib.figure import Figure

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F


def moons(count, noise):
    """Points near two half circles that hook into each other, and which one each came from."""
    angle, label = tl.pi * tl.rand(count), tl.randint(2, (count, 1)).float()
    upper = tl.stack([angle.cos(), angle.sin()], dim=1)
    points = tl.where(label == 0, upper, tl.tensor([1, 0.5]) - upper)
    return points + noise * tl.randn(count, 2), label


def fit(model, points, labels, steps):
    optimizer = tl.optim.Adam(model.parameters(), lr=0.03, weight_decay=1e-4)
    for _ in range(steps):  # so few points fit in one batch
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(points), labels).backward()
        optimizer.step()


@tl.no_grad()
def draw(axes, model, points, labels):
    """Ask the model about every point of a grid. The boundary is where its chance is one half."""
    x, y = tl.meshgrid(tl.linspace(-1.7, 2.7, 150), tl.linspace(-1.2, 1.7, 150), indexing="ij")
    chance = model(tl.stack([x, y], dim=-1)).sigmoid().squeeze(-1)
    grid = [tensor.cpu().numpy() for tensor in (x, y, chance)]
    axes.pcolormesh(*grid, cmap="RdBu", vmin=-0.7, vmax=1.7)
    axes.contour(*grid, levels=[0.5], colors="black")
    axes.scatter(*points.T.tolist(), c=labels.flatten().tolist(), cmap="RdBu", edgecolors="white")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--noise", type=float, default=0.15, help="how far the points stray")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    parser.add_argument("--plot", default="two_moons.png", help="where to save the picture")
    args = parser.parse_args(argv)
    tl.set_default_device(args.device)
    tl.manual_seed(args.seed)

    points, labels = moons(300, args.noise)
    new_points, new_labels = moons(1000, args.noise)
    models = {
        "linear": nn.Linear(2, 1),
        "MLP": nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1)),
    }
    figure, scores = Figure(figsize=(10, 3.8), layout="constrained"), {}
    for axes, (name, model) in zip(figure.subplots(1, 2), models.items()):
        fit(model, points, labels, args.steps)
        scores[name] = ((model(new_points) > 0) == new_labels).float().mean().item()
        draw(axes, model, points, labels)
        axes.set(title=f"{name}: {scores[name]:.1%} of new points right", aspect="equal")
        print(axes.get_title())
    figure.savefig(args.plot)
    print(f"Saved {args.plot}")
    return scores


if __name__ == "__main__":
    main()
