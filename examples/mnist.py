"""Train a CNN on MNIST, and draw what it learned and what it looks at.

Training takes the gradient of the loss with respect to the weights. The same backward pass gives
the gradient of a prediction with respect to the pixels: where more ink would make the model surer.
The first run downloads the data, 11 MB. It needs the extras `vision` and `examples`.

    python examples/mnist.py
"""

import argparse

from matplotlib.figure import Figure

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F
from tinygrad_lr.utils.data import DataLoader
from tinygrad_lr.vision import datasets, transforms


def cnn():
    return nn.Sequential(
        nn.Conv2d(1, 10, 7),  # 10 maps of 22 by 22, from filters that are large enough to look at
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(10, 32, 4),
        nn.MaxPool2d(2),  # 32 maps of 4 by 4
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


@tl.no_grad()
def accuracy(model, data):
    batches = DataLoader(data, batch_size=500)
    return sum((model(x).argmax(1) == y).sum().item() for x, y in batches) / len(data)


def pixel_gradients(model, images):
    """Each image's predicted digit, and d log(its probability) / d pixels."""
    images = images.clone().requires_grad_()
    best = F.log_softmax(model(images), dim=1).max(dim=1)
    # An image affects its own prediction only, so one pass from the sum serves them all.
    (gradients,) = tl.autograd.grad(best.values.sum(), images)
    return best.indices, gradients


def draw(model, images, path):
    digits, gradients = pixel_gradients(model, images)
    rows = {
        "The first layer's filters (red is positive, blue negative)": (model[0].weight, "RdBu_r"),
        f"Test images, read as {', '.join(map(str, digits.tolist()))}": (images, "Greys"),
        "The gradient of each prediction: ink on red would make it surer": (gradients, "RdBu_r"),
    }
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for row, (title, (pictures, colours)) in zip(figure.subfigures(3), rows.items()):
        row.suptitle(title)
        for axes, picture in zip(row.subplots(1, 10), pictures.detach().cpu().numpy()[:, 0]):
            limit = abs(picture).max()
            axes.imshow(picture, colours, vmin=None if colours == "Greys" else -limit, vmax=limit)
            axes.set(xticks=[], yticks=[])
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="data", help="the folder to keep MNIST in")
    parser.add_argument("--plot", default="mnist.png", help="the file to draw in")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    args = parser.parse_args(argv)
    tl.set_default_device(args.device)
    tl.manual_seed(args.seed)

    # 0.1307 and 0.3081 are the mean and the deviation of the training pixels.
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])
    train = datasets.MNIST(args.data, train=True, transform=prepare, download=True)
    test = datasets.MNIST(args.data, train=False, transform=prepare, download=True)

    model = cnn()
    optimizer = tl.optim.Adam(model.parameters(), lr=0.003)
    for epoch in range(1, args.epochs + 1):
        for images, labels in DataLoader(train, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
        print(f"epoch {epoch}: {accuracy(model, test):.2%} of {len(test):,} test digits")

    draw(model, next(iter(DataLoader(test, batch_size=10)))[0], args.plot)
    print(f"Wrote {args.plot}")
    return accuracy(model, test)


if __name__ == "__main__":
    main()
