"""Distributions against PyTorch's: formulas, gradients, and the statistics of their draws."""

import math

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import distributions as D

# `a` is (2, 3) and `b` is (3,), both between 0.1 and 0.9; `m` is positive definite, (2, 3, 3).
CASES = [
    *("Normal(a, b)", "Normal(1, a)", "Uniform(-a, b)", "Poisson(a * 5)"),
    *("Bernoulli(a)", "Bernoulli(logits=a - b)", "Binomial(7, a)", "Binomial(3, logits=b)"),
    *("Categorical(a)", "Categorical(logits=b)", "Multinomial(5, a)", "Multinomial(2, logits=b)"),
    *("MultivariateNormal(a, m[0])", "MultivariateNormal(b, precision_matrix=m)"),
    "MultivariateNormal(a, scale_tril=m.tril())",
]
COUNTS = ("Poisson", "Binomial", "Multinomial")


def made(library, source, seed=0):
    random = np.random.default_rng(seed)
    shapes = [(2, 3), (3,), (2, 3, 3)]
    leaves = [library.tensor(random.uniform(0.1, 0.9, s), requires_grad=True) for s in shapes]
    a, b, root = leaves
    names = {"a": a, "b": b, "m": root @ root.mT + library.eye(3) / 4}
    return eval(source, vars(library.distributions) | names), leaves


@pytest.mark.parametrize("source", CASES)
def test_formulas_and_gradients(torch, source):
    values, results = host(made(tl, source)[0].sample((4,))), []
    for library in (tl, torch):
        (p, leaves), (q, others) = made(library, source), made(library, source, 1)
        assert p.sample((4,)).shape == values.shape and host(p.sample()).dtype == values.dtype
        found = [p.log_prob(library.tensor(values))]
        if not source.startswith(COUNTS):
            found += [p.entropy(), library.distributions.kl_divergence(p, q)]
        if not source.startswith("Categorical"):
            found += [p.mean, p.variance, p.stddev]
        if source.startswith(("Normal", "Uniform")):
            found.append(p.cdf(library.tensor(values)))
        total = sum(x[x.isfinite()].sin().sum() for x in found)
        grads = library.autograd.grad(total, leaves + others, allow_unused=True)
        results.append([*found, *(x for x in grads if x is not None)])
    for actual, expected in zip(*results, strict=True):
        close(actual, expected, 1e-8, 1e-10)


@pytest.mark.parametrize("source", CASES)
def test_draws_follow_the_distribution_and_the_seed(source):
    p, _ = made(tl, source)
    tl.manual_seed(1)
    draws = p.sample((20_000,))
    assert not draws.requires_grad
    tl.manual_seed(1)
    close(p.sample((20_000,)), draws)
    if source.startswith("Categorical"):
        close(tl.nn.functional.one_hot(draws, 3).mean(0), p.probs, 0, 0.015)
        return
    close((draws.mean(0) - p.mean) / p.stddev, tl.zeros_like(p.mean), 0, 0.03)
    close(draws.var(0), p.variance, 0.08)
    if source.startswith("Multivariate"):
        close(np.cov(host(draws[:, 1]).T), p.covariance_matrix[1], 0.05, 0.05)


def test_rsample_has_a_gradient():
    loc, scale = T(1.0), T(2.0)
    draws = D.Normal(loc, scale).rsample((50,))
    draws.sum().backward()
    close(loc.grad, 50)
    close(scale.grad, ((draws - 1) / 2).sum(), 1e-4)
    with pytest.raises(NotImplementedError, match="log_prob"):
        D.Bernoulli(0.5).rsample()


def test_masked_classes_are_never_drawn_and_give_no_nan():
    logits = T([-math.inf, 0.0, 0.0, -math.inf])
    p = D.Categorical(logits=logits)
    assert set(p.sample((999,)).tolist()) == {1, 2}
    divergence = D.kl_divergence(p, D.Categorical(tl.ones(4)))
    (p.entropy() + divergence + p.log_prob(tl.tensor(1))).backward()
    close(divergence, math.log(2))
    close(logits.grad, [0, 0.5, -0.5, 0])
    assert D.kl_divergence(D.Categorical(tl.ones(4)), p) == math.inf


def test_a_step_with_distributions_compiles_and_still_checks():
    def step(x):
        q, choice = D.Normal(x, x.exp()), D.Categorical(x)
        draws = q.log_prob(q.rsample()).sum() + choice.log_prob(choice.sample()).sum()
        return draws + D.kl_divergence(q, D.Normal(0, 1)).sum()

    fast, x = tl.jit(step), tl.rand(3, 4)
    for seed in range(3):
        results = [(tl.manual_seed(seed), f(x))[1] for f in (fast, step)]
        close(*results, 1e-4)
    assert "def " in fast.source
    with pytest.raises(ValueError, match="at least 0"):
        fast(x - 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Normal(0, 0)", "scale > 0"),
        ("Normal(nan, 1)", "NaN"),
        ("Uniform(1, 1)", "low < high"),
        ("Uniform(0, 1).log_prob(tensor(2.))", "from low to high"),
        ("Bernoulli(1.5)", "from 0 to 1"),
        ("Bernoulli(0.5, 0.5)", "not both"),
        ("Bernoulli(0.5).log_prob(tensor(0.5))", "0 or 1"),
        ("Categorical(zeros(3))", "not all 0"),
        ("Categorical(ones(3)).log_prob(tensor(3))", "from 0 to 2"),
        ("Binomial(2, 0.5).log_prob(tensor(3.))", "counts"),
        ("MultivariateNormal(zeros(2), ones(3, 3))", "one matrix"),
        ("MultivariateNormal(zeros(2), ones(2, 2).tril())", "symmetric"),
        ("MultivariateNormal(zeros(2), scale_tril=ones(2, 2))", "triangular"),
        ("kl_divergence(Normal(0, 1), Uniform(0, 1))", "one kind"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        eval(call, vars(tl) | vars(D))
