"""Least-squares curve fitting in two ways: Levenberg-Marquardt on our Jacobian, and SciPy's BFGS
on our gradient.

    python examples/curve_fit.py               # a damped oscillation, from made-up data
    python examples/curve_fit.py Thurber.dat   # files of NIST's Statistical Reference Datasets

The NIST files (doi:10.18434/T43G6C) carry certified answers, so the digits can be counted.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import scipy.optimize

import tinygrad_lr as tl


def levenberg_marquardt(residuals, b, steps=1000):
    """The b that minimises sum(residuals(b) ** 2), searching from the b given.

    Each step solves (J.T @ J + damping * D) @ step = -J.T @ r, where D is the largest diagonal of
    J.T @ J so far. Little damping is Gauss-Newton, and much is a short step downhill.
    """
    damping, scale = 1e3, tl.zeros_like(b)  # a bold first step can land on a plateau
    for _ in range(steps):
        r, J = residuals(b), tl.func.jacfwd(residuals)(b)  # forward mode: few inputs, many outputs
        curvature = J.T @ J
        scale = tl.maximum(scale, curvature.diag())
        while True:
            step = tl.linalg.solve(curvature + damping * scale.diag(), -J.T @ r)
            if tl.equal(b + step, b) or damping > 1e30:
                return b
            # The sum of squares stops showing progress long before the gradient does, so near the
            # end a step counts if it is no worse than rounding can explain.
            if residuals(b + step).norm() <= r.norm() * (1 + 1e-12):
                break
            damping *= 2
        b, damping = b + step, damping / 3
        if (step.abs() <= 1e-11 * b.abs()).all():
            return b
    raise RuntimeError(f"no convergence in {steps} steps: try another starting point")


def bfgs(residuals, start):
    """The same minimum by `scipy.optimize.minimize`, which asks for a value and a gradient."""

    def value_and_gradient(b):
        gradient, value = tl.func.grad_and_value(lambda b: residuals(b).square().sum())(
            tl.tensor(b)
        )
        return value.item(), gradient.numpy()

    return tl.tensor(scipy.optimize.minimize(value_and_gradient, start.numpy(), jac=True).x)


def oscillation(b, x):
    return b[0] * tl.exp(-b[1] * x) * tl.cos(b[2] * x + b[3])


def demonstrate():
    tl.manual_seed(0)
    truth, start = tl.tensor([2.0, 0.3, 3.0, 0.5]), tl.tensor([1.0, 0.5, 2.8, 0.0])
    x = tl.linspace(0, 10, 200)
    y = oscillation(truth, x) + 0.05 * tl.randn(200)
    print(f"{'truth':20}", *(f"{value:.6f}" for value in truth))
    for method in (levenberg_marquardt, bfgs):
        b = method(lambda b: oscillation(b, x) - y, start)
        print(f"{method.__name__:20}", *(f"{value:.6f}" for value in b))


def polynomial(b, x):
    return sum(coefficient * x**power for power, coefficient in enumerate(b))


NIST_MODELS = {
    "BoxBOD": lambda b, x: b[0] * (1 - tl.exp(-b[1] * x)),
    "Chwirut2": lambda b, x: tl.exp(-b[0] * x) / (b[1] + b[2] * x),
    "Eckerle4": lambda b, x: b[0] / b[1] * tl.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Longley": lambda b, x: b[0] + x @ b[1:],
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "Misra1a": lambda b, x: b[0] * (1 - tl.exp(-b[1] * x)),
    "Norris": polynomial,
    "Rat43": lambda b, x: b[0] / (1 + tl.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Thurber": lambda b, x: polynomial(b[:4], x) / (1 + x * polynomial(b[4:], x)),
}


def certify(path):
    """Fit one NIST file from each of its starting points, and count the digits that are right."""
    # Each parameter has a line: its starting values if any, its certified value, and the error.
    lines = re.findall(r"^ +[bB]\d+ +=?(.*\d) *$", path.read_text(), re.MULTILINE)
    *starts, certified, _ = tl.tensor(np.loadtxt(lines, ndmin=2)).T
    data, model = tl.tensor(np.loadtxt(path, skiprows=60)), NIST_MODELS[path.stem]
    y, x = data[:, 0], data[:, 1:].squeeze(1)
    for number, start in enumerate(starts or [tl.zeros_like(certified)], 1):
        b = levenberg_marquardt(lambda b: model(b, x) - y, start)
        digits = -((b - certified) / certified).abs().max().clamp(min=1e-15).log10()
        print(f"{path.stem:10} start {number}: {digits:.1f} certified digits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit curves by least squares.")
    parser.add_argument("files", nargs="*", type=Path, help=f"any of {', '.join(NIST_MODELS)}")
    files = parser.parse_args().files
    if unknown := [str(path) for path in files if path.stem not in NIST_MODELS]:
        parser.error(f"no model for {', '.join(unknown)}: add one to NIST_MODELS")
    tl.set_default_dtype(tl.float64)
    for path in files:
        certify(path)
    if not files:
        demonstrate()
