"""Estimate an abalone's age from its measurements.

An abalone's age is read by cutting its shell and counting the rings under a microscope. Can its
sex and seven measurements of size and weight tell us instead? In three parts:

1. A single-layer perceptron, Y = X W + b, as in chapter 1 of 파이썬 날코딩으로 알고 짜는 딥러닝
   (Hanbit, 2019). With the default flags it gives the book's figures.
2. Past the book: how good is that result, and how much does a hidden layer add?
3. Why we compute with tensors and minibatches, and not with loops.

    python examples/abalone.py
    python examples/abalone.py --lr 0.1 --epochs 100 --batch-size 100

The 4,177 rows are by Nash, Sellers, Talbot, Cawthorn and Ford (1994), doi:10.24432/C55C7W.
"""

import argparse
import math
import time

import numpy as np

import tinygrad_lr as tl
import tinygrad_lr.nn.functional as F
from tinygrad_lr import nn

TRAINING_ROWS = 3340  # 80%, rounded down to whole batches of 10; the other 837 are the test set


def train_epoch(model, optimizer, x, y, batch_size):
    """One step for each minibatch of the rows, in order. Return the mean of the batches' losses."""
    losses = []
    for inputs, targets in zip(x.split(batch_size), y.split(batch_size)):
        optimizer.zero_grad()  # backward() adds to .grad, so clear what the last step left
        loss = F.mse_loss(model(inputs), targets)
        losses.append(loss.item())
        if not losses[-1] < 1e12:  # also true of NaN
            lr = optimizer.param_groups[0]["lr"]
            raise SystemExit(f"The loss blew up: the learning rate, {lr:g}, is too large.")
        loss.backward()  # fills .grad with ∂loss/∂parameter
        optimizer.step()  # moves each parameter against its gradient
    return sum(losses) / len(losses)


def scores(predict, x, y):
    """Four measures of how close `predict(x)` is to y."""
    with tl.no_grad():
        error = predict(x) - y
    mse = (error**2).mean().item()
    return {
        "MSE": mse,
        "RMSE": math.sqrt(mse),  # a typical error, in rings
        "R²": 1 - mse / ((y - y.mean()) ** 2).mean().item(),  # the share of variance explained
        "accuracy": 1 - (error / y).abs().mean().item(),  # the book's own measure
    }


# Part 1: the book's perceptron.


def book_perceptron(x, y, args):
    """Train as the book does. Return the model, its losses, and the training and test rows."""
    # To get the book's digits we draw its random numbers, from NumPy's old generator, in its order.
    random = np.random.RandomState(args.seed)
    W = random.normal(0, 0.003, (x.shape[1], 1))
    rows = np.arange(len(x))
    random.shuffle(rows)
    train, test = rows[:TRAINING_ROWS], rows[TRAINING_ROWS:]

    model = nn.Linear(x.shape[1], 1, dtype=tl.float64)  # it keeps W transposed, as `weight`
    model.load_state_dict({"weight": tl.tensor(W.T), "bias": tl.zeros(1, dtype=tl.float64)})
    optimizer = tl.optim.SGD(model.parameters(), lr=args.lr)

    losses = []
    for epoch in range(1, args.epochs + 1):
        random.shuffle(train)  # new minibatches in every epoch
        losses.append(train_epoch(model, optimizer, x[train], y[train], args.batch_size))
        accuracy = scores(model, x[test], y[test])["accuracy"]
        print(f"  epoch {epoch:2}: loss {losses[-1]:6.3f}, test accuracy {accuracy:.3f}")
    print(f"  bias {model.bias.item():.8f}")
    return model, losses, np.sort(train), test


# Part 2: past the book. Each function learns from (x, y) and returns a function that predicts.


def always_the_mean(x, y):
    """The baseline: ignore the measurements. A model that cannot beat this has learned nothing."""
    return lambda new: y.mean().expand(len(new), 1)


def least_squares(x, y):
    """The best that any X W + b can do on these rows, from the equations XᵀX W = XᵀY.

    The three columns for sex add up to 1 in every row, so they do the work of b.
    """
    W = tl.linalg.inv(x.T @ x) @ x.T @ y
    return lambda new: new @ W


def network(x, y, hidden, activation, args):
    """A perceptron with one hidden layer, whose activation lets it bend."""
    # The columns differ tenfold in spread, and no one learning rate suits them all. So scale each
    # to mean 0 and deviation 1, with figures from the rows that we learn from and no others.
    x_mean, x_std, y_mean, y_std = x.mean(dim=0), x.std(dim=0), y.mean(), y.std()
    x, y = (x - x_mean) / x_std, (y - y_mean) / y_std

    tl.manual_seed(args.seed)
    model = nn.Sequential(nn.Linear(x.shape[1], hidden), activation(), nn.Linear(hidden, 1))
    model.to(tl.float64)
    optimizer = tl.optim.Adam(model.parameters(), lr=args.hidden_lr)
    # Large steps at first, to get near quickly; small ones at the end, to settle.
    schedule = tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.hidden_epochs)
    for _ in range(args.hidden_epochs):
        order = tl.randperm(len(x))
        train_epoch(model, optimizer, x[order], y[order], args.hidden_batch_size)
        schedule.step()
    return lambda new: model((new - x_mean) / x_std) * y_std + y_mean


def best_network(x, y, args):
    """Try some settings, judge them on a fifth of the training rows, and retrain the best on all.

    The test rows never come in here. Had they chosen the settings, they would flatter the result.
    """
    tl.manual_seed(args.seed)
    order = tl.randperm(len(x))
    validation, rest = order[: len(x) // 5], order[len(x) // 5 :]
    errors = {}
    for hidden in args.hidden:
        for activation in (nn.ReLU, nn.Tanh):
            predict = network(x[rest], y[rest], hidden, activation, args)
            errors[hidden, activation] = mse = scores(predict, x[validation], y[validation])["MSE"]
            print(f"  {hidden:3} {activation.__name__} units: validation MSE {mse:.3f}")
    hidden, activation = min(errors, key=errors.get)
    print(f"  chosen: {hidden} {activation.__name__} units")
    return network(x, y, hidden, activation, args)


# Part 3: the perceptron's summed squared error, written in three ways.


def one_number_at_a_time(W, b, x, y):
    total = 0
    for row, rings in zip(x, y):
        estimate = b
        for value, weight in zip(row, W):
            estimate = estimate + value * weight
        total = total + (estimate - rings) ** 2
    return total


def one_row_at_a_time(W, b, x, y):
    total = 0
    for row, rings in zip(x, y):
        total = total + (row @ W + b - rings) ** 2
    return total


def a_whole_minibatch(W, b, x, y):
    return ((x @ W + b - y) ** 2).sum()


def time_gradient(loss, model, x, y):
    """Return the seconds that a forward and backward pass take, at best, and ∂loss/∂W."""
    times = []
    for _ in range(3):
        W, b = model.weight.T.detach().requires_grad_(), model.bias.detach().requires_grad_()
        start = time.perf_counter()
        loss(W, b, x, y).backward()
        gradient = W.grad.cpu()  # a GPU runs behind Python, and this waits for it
        times.append(time.perf_counter() - start)
    return min(times), gradient


def compare_speeds(model, x, y):
    ways = (one_number_at_a_time, one_row_at_a_time, a_whole_minibatch)
    results = {way.__name__.replace("_", " "): time_gradient(way, model, x, y) for way in ways}
    quickest, gradient = results["a whole minibatch"]
    for name, (seconds, _) in results.items():
        print(f"  {name:22}{seconds * 1e3:8.3f} ms{seconds / quickest:7.0f}×")
    gap = max((other - gradient).abs().max().item() for _, other in results.values())
    print(f"  The arithmetic is the same: the gradients differ by at most {gap:.0e}. The time goes")
    print("  to starting and recording each operation, so a few large ones beat many small ones.")


def plot(losses, models, x, y, path):
    """Save the perceptron's loss, and two models' estimates against the true test values."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        print("\nWith Matplotlib installed, this would also save pictures.")
        return
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    curve, *panels = figure.subplots(1, 3)
    curve.plot(range(1, len(losses) + 1), losses, ".-")
    curve.set(title="The perceptron learns", xlabel="epoch", ylabel="mean batch loss", ylim=0)
    for axes, name in zip(panels, ("perceptron", "hidden layer")):
        axes.scatter(y.tolist(), models[name](x).tolist(), s=12, alpha=0.3, label="a test row")
        axes.axline((10, 10), slope=1, color="black", linewidth=1, label="a perfect estimate")
        axes.set(title=f"{name.capitalize()}: RMSE {scores(models[name], x, y)['RMSE']:.2f} rings")
        axes.set(xlabel="true rings", ylabel="estimated rings", xlim=(0, 30), ylim=(0, 30))
        axes.legend(loc="upper left")
    figure.savefig(path)
    print(f"\nSaved {path}")


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--lr", type=float, default=0.001, help="the perceptron's learning rate")
    add("--epochs", type=int, default=10, help="the perceptron's passes over the training rows")
    add("--batch-size", type=int, default=10, help="rows in each of the perceptron's steps")
    add("--hidden", type=int, nargs="+", default=[16, 64], help="hidden widths to choose among")
    add("--hidden-lr", type=float, default=0.01, help="as --lr, with the hidden layer")
    add("--hidden-epochs", type=int, default=100, help="as --epochs, with the hidden layer")
    add("--hidden-batch-size", type=int, default=128, help="as --batch-size, with the hidden layer")
    add("--seed", type=int, default=1234, help="chooses the split and the starting weights")
    add("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    add("--plot", default="abalone.png", help="where to save the pictures")
    args = parser.parse_args(argv)
    counts = [args.epochs, args.batch_size, args.hidden_epochs, args.hidden_batch_size]
    if not all(0 < value < math.inf for value in [*counts, *args.hidden, args.lr, args.hidden_lr]):
        parser.error("learning rates, epochs, batch sizes and widths must be above 0")
    return args


def main(argv=None):
    args = parse(argv)
    tl.set_default_device(args.device)
    # Sex is a category, so it takes three columns (infant, male, female), of which one holds a 1.
    x, y = tl.datasets.abalone(dtype=tl.float64)

    print("1. The book's perceptron")
    perceptron, losses, train, test = book_perceptron(x, y, args)

    print("\n2. Past the book")
    models = {
        "always the mean": always_the_mean(x[train], y[train]),
        "perceptron": perceptron,
        "least squares": least_squares(x[train], y[train]),
        "hidden layer": best_network(x[train], y[train], args),
    }
    print(f"\n  {f'On {len(test)} test rows':18}{'MSE':>10}{'RMSE':>10}{'R²':>10}{'accuracy':>10}")
    for name, predict in models.items():
        values = scores(predict, x[test], y[test]).values()
        print(f"  {name:18}" + "".join(f"{value:10.3f}" for value in values))
    print("  The book's accuracy is high even for the mean, so read every score beside a baseline.")

    print("\n3. The gradient on 100 rows")
    compare_speeds(perceptron, x[train[:100]], y[train[:100]])
    plot(losses, models, x[test], y[test], args.plot)


if __name__ == "__main__":
    main()
