"""From nothing to a verified op, by way of one mistake.

The op is the pseudo-Huber loss, delta**2 * (sqrt(1 + (x / delta)**2) - 1). It is x**2 / 2 near 0
and a straight line far away, so a few wild points cannot drag a fit around.

    python examples/custom_op.py [--device cuda]
"""

import argparse

import numpy as np

import tinygrad_lr as tl


@tl.op
def pseudo_huber(x, delta=1.0):
    return delta**2 * (np.sqrt(1 + (x / delta) ** 2) - 1)


def mistaken_rule(grad, x, delta):
    return x / np.sqrt(1 + (x / delta) ** 2)  # the slope is right, and yet...


def right_rule(grad, x, delta):
    return grad * x / np.sqrt(1 + (x / delta) ** 2)


def fit(loss, x, y):
    """The slope and intercept of the line that makes `loss` of the errors smallest."""
    line = tl.zeros(2, requires_grad=True)
    optimizer = tl.optim.SGD([line], lr=0.5)
    for _ in range(500):
        optimizer.zero_grad()
        loss(line[0] * x + line[1] - y).mean().backward()
        optimizer.step()
    return line.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"])
    tl.set_default_device(parser.parse_args().device or tl.get_default_device())
    tl.manual_seed(0)

    print("1. A first rule looks fine, because sum() sends back a gradient of ones.")
    pseudo_huber.derivative("x")(mistaken_rule)
    x = tl.tensor([-2.0, 0.5], requires_grad=True)
    pseudo_huber(x).sum().backward()
    print(x.grad)

    print("\n2. gradcheck finds it inside a model.")
    model, inputs = tl.nn.Linear(3, 2), tl.randn(4, 3)

    def loss(*parameters):
        return pseudo_huber(model(inputs)).mean()

    try:
        tl.testing.gradcheck(loss, model.parameters())
    except AssertionError as error:
        print(error)

    print("\n3. With the rule put right, check_op passes.")
    pseudo_huber.derivative("x")(right_rule)
    print(tl.testing.check_op(pseudo_huber, delta=0.5))

    print("\n4. The one rule gives every order, and works under vmap.")
    curvature = tl.vmap(tl.func.grad(tl.func.grad(pseudo_huber)))
    print("second derivative at 0, 1, 10:", curvature(tl.tensor([0.0, 1.0, 10.0])))

    print("\n5. Fit y = 2x + 1 when every tenth point is 20 too high.")
    x = tl.linspace(-1, 1, 100)
    y = 2 * x + 1 + 0.05 * tl.randn(100)
    y[::10] += 20
    losses = {"squares": lambda error: error**2 / 2, "pseudo-Huber": lambda e: pseudo_huber(e, 0.2)}
    for name, penalty in losses.items():
        slope, intercept = fit(penalty, x, y)
        print(f"{name:>12}: y = {slope:.2f}x + {intercept:.2f}")


if __name__ == "__main__":
    main()
