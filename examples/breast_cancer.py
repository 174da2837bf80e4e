"""Two classes: tell benign tumours from malignant ones by logistic regression.

The model gives each tumour one score, its logit, and sigmoid(logit) is the chance that it is
benign. The loss is minus the log of the chance that the model gave to the truth.

With only 569 rows, the luck of a single split moves the accuracy by a few points. So we cut the
rows into five parts, and judge each part by a model that was trained on the other four.

    python examples/breast_cancer.py
"""

import argparse

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.utils.data import DataLoader, TensorDataset


def fit(x, y, epochs, lr):
    model = nn.Linear(30, 1)
    loss_function = nn.BCEWithLogitsLoss()  # the sigmoid is inside, where it cannot overflow
    optimizer = tl.optim.Adam(model.parameters(), lr=lr, weight_decay=0.003)
    loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
    for _ in range(epochs):
        for features, labels in loader:
            optimizer.zero_grad()
            loss_function(model(features).squeeze(1), labels.float()).backward()
            optimizer.step()
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--lr", type=float, default=0.01, help="the learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    args = parser.parse_args(argv)
    tl.set_default_device(args.device)
    tl.manual_seed(args.seed)

    x, y = tl.datasets.breast_cancer()
    part, logits = tl.randperm(len(x)) % 5, tl.zeros(len(x))
    for held_out in range(5):
        train, test = part != held_out, part == held_out
        # Areas reach thousands and other features hundredths, so put them on one scale. Only the
        # training rows may set it: the others stand for patients we have not seen yet.
        scaled = (x - x[train].mean(0)) / x[train].std(0)
        model = fit(scaled[train], y[train], args.epochs, args.lr)
        with tl.no_grad():
            logits[test] = model(scaled[test]).squeeze(1)

    said_benign, benign = logits > 0, y == 1  # a logit of 0 is an even chance
    accuracy = (said_benign == benign).float().mean().item()
    print(f"accuracy on held-out rows: {accuracy:.1%}")
    print(f"always saying benign would score {benign.float().mean().item():.1%}")
    # Accuracy hides that one kind of mistake costs far more than the other.
    print(f"malignant tumours missed: {(said_benign & ~benign).sum()} of {(~benign).sum()}")
    return accuracy


if __name__ == "__main__":
    main()
