"""Every optimizer that we share with PyTorch, on the samples from PyTorch's own test suite."""

import numpy as np
import pytest
from common import close, host

import tinygrad_lr as tl

NAMES = ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "LBFGS"]
# PyTorch's samples leave these options at their defaults.
MORE = {
    "Adam": [{"betas": (0.5, 0.6), "eps": 0.1, "amsgrad": True}, {"betas": (0.0, 0.0)}],
    "RMSprop": [{"alpha": 0.8, "eps": 0.1}],
    "Adagrad": [{"eps": 0.1}],
    "Adadelta": [{"eps": 0.1}],
    "LBFGS": [{"history_size": 2, "lr": 0.1}, {"max_eval": 2, "line_search_fn": "strong_wolfe"}],
}
# PyTorch refuses these, and they have one clear meaning.
ALLOWED = ("duplicate parameters", "as a Tensor", "as Tensor", "both floats or both Tensors")


@pytest.fixture(scope="module")
def records(torch):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_optimizers import optim_db

    return {record.optim_cls.__name__: record for record in optim_db}


def ours(torch, x, made=None):
    """`x` with our tensors in the place of PyTorch's."""
    made = {} if made is None else made
    if isinstance(x, torch.Tensor):
        return made.setdefault(id(x), tl.tensor(host(x), requires_grad=x.requires_grad))
    if isinstance(x, dict):
        return {key: ours(torch, value, made) for key, value in x.items()}
    return type(x)(ours(torch, item, made) for item in x) if isinstance(x, (list, tuple)) else x


def run(library, name, options, dtype):
    rng = np.random.default_rng(0)
    params = [library.tensor(np.asarray(rng.normal(size=s), dtype)) for s in [(3, 4), (4,), ()]]
    a, b, c = params = [p.requires_grad_() for p in params]
    groups = params if name == "LBFGS" else [{"params": [a, b]}, {"params": c, "lr": 0.05}]
    optimizer = getattr(library.optim, name)(groups, **options)

    def closure():
        optimizer.zero_grad()
        loss = (b - c).square().sum() + c.cosh()
        if name == "LBFGS" or step % 3 != 1:  # so that the step counts differ
            loss = loss + (a - 0.3 * b).cosh().sum()
        if name == "LBFGS" and options.get("maximize"):  # a line search needs a peak to find
            loss = -loss
        loss.backward()
        return loss

    losses = []
    for step in range(2 if name == "LBFGS" else 10):  # noqa: B007
        losses.append(optimizer.step(closure).item())
    return [np.array(losses), *params, b.grad], optimizer.state_dict()


def test_the_names_are_all_that_we_share(records):
    assert set(NAMES) == {name for name in records if hasattr(tl.optim, name)}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype, rtol", [("float32", 2e-5), ("float64", 1e-11)])
def test_steps_and_state(torch, records, name, dtype, rtol):
    samples = [sample.kwargs for sample in records[name].optim_inputs_func(device="cpu")]
    # LBFGS keeps differences of gradients, which at lr=0.001 have lost three digits.
    state_rtol = rtol * 100 if name == "LBFGS" else rtol
    for options in samples + MORE.get(name, []):
        if name == "LBFGS":  # near the minimum, rounding decides when it stops
            options = {**options, "max_iter": 3}
        got, state = run(tl, name, ours(torch, options), dtype)
        expected, oracle = run(torch, name, options, dtype)
        for a, b in zip(got, expected):
            close(a, b, rtol, rtol / 10)
            assert host(a).dtype == host(b).dtype
        assert state["state"].keys() == oracle["state"].keys()
        for i, entry in oracle["state"].items():
            assert state["state"][i].keys() == entry.keys() - {"al"}  # LBFGS's scratch list
            for key, value in state["state"][i].items():
                pairs = zip(value, entry[key]) if type(value) is list else [(value, entry[key])]
                for a, b in pairs:
                    close(a, b, state_rtol, rtol / 10)
        for group, other in zip(state["param_groups"], oracle["param_groups"], strict=True):
            assert group.items() <= other.items()


@pytest.mark.parametrize("name", NAMES)
def test_what_pytorch_refuses(torch, records, name):
    for error in records[name].optim_error_inputs_func(device="cpu", dtype=torch.float32):
        sample = error.optimizer_error_input
        if any(text in error.error_regex for text in ALLOWED):
            continue
        params = [tl.ones(1)] if sample.params is None else ours(torch, sample.params)
        with pytest.raises((TypeError, ValueError)):
            getattr(tl.optim, name)(params, **ours(torch, sample.kwargs))
