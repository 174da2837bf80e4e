"""Ten classes: read handwritten digits of 8 by 8 pixels, with an MLP and with a CNN.

To the MLP an image is 64 unrelated numbers. The CNN slides the same small filters over the whole
image, so a stroke that it has learned in one place is known in every other.

    python examples/digits.py
"""

import argparse

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.utils.data import DataLoader, TensorDataset


def mlp():
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(64, 256),
        nn.ReLU(),
        nn.Dropout(0.2),  # so that no one unit is relied on
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def cnn():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),  # 16 maps of 8 by 8
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),  # 32 maps of 4 by 4
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32 * 4 * 4, 10),
    )


def fit(model, loader, epochs, lr):
    # Smoothing asks for 91% certainty and not 100%, which keeps the model from memorising.
    loss_function = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = tl.optim.AdamW(model.parameters(), lr=lr)
    schedule = tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    model.train()
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            loss_function(model(images), labels).backward()
            optimizer.step()
        schedule.step()


@tl.no_grad()
def accuracy(model, images, labels):
    model.eval()  # dropout off, and batch normalisation on its running statistics
    return (model(images).argmax(1) == labels).float().mean().item()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--lr", type=float, default=0.005, help="the learning rate at the start")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    args = parser.parse_args(argv)
    tl.set_default_device(args.device)
    tl.manual_seed(args.seed)

    pixels, labels = tl.datasets.digits()
    images = pixels.reshape(-1, 1, 8, 8) / 16  # (batch, channels, height, width), from 0 to 1
    train, test = tl.randperm(len(images)).split([1437, 360])
    loader = DataLoader(TensorDataset(images[train], labels[train]), batch_size=32, shuffle=True)

    scores = {}
    for name, model in {"MLP": mlp(), "CNN": cnn()}.items():
        fit(model, loader, args.epochs, args.lr)
        scores[name] = accuracy(model, images[test], labels[test])
        size = sum(parameter.numel() for parameter in model.parameters())
        print(f"{name}, {size:,} parameters: {scores[name]:.1%} of {len(test)} held-out digits")
    return scores


if __name__ == "__main__":
    main()
