"""Random programs of views, detach, no_grad and in-place writes give PyTorch's results or raise."""

import random
import re

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl

NEW = [
    "{a} * 2", "{a} * {a}", "{a}.sin()", "{a}.tanh()", "{a}.clone()", "{a} * {b}.sum()",
    "{a}.sum()", "{a}[0]", "{a}[1:]", "{a}[..., ::2]", "{a}[..., -1]", "{a}[None]", "{a}[[0, 0]]",
    "{a}.transpose(0, -1)", "{a}.view(-1)", "{a}.reshape(-1)", "{a}.flatten()", "{a}.diagonal()",
    "{a}.squeeze()", "{a}.detach()", "{a}.contiguous()", "{a}.unbind(-1)[0]", "{a}.chunk(2)[0]",
    "{a}.expand(2, *{a}.shape)", "{a}.expand(1, *{a}.shape)", "{a}.flip(0)", "{a}.roll(1)",
    "{a}.repeat([1] * {a}.ndim)", "torch.cat([{a}])", "torch.stack([{a}])", "{a}.max(0).values",
    "{a}.sum(0)", "{a} ** 1", "{a}.to(torch.float64)", "torch.zeros_like({a})",
]  # fmt: skip
WRITES = [
    "{a} += 1", "{a} *= 3", "{a} *= {b}.sum()", "{a} += {b}.sum()", "{a} -= {b}.clone()",
    "{a}.tanh_()", "{a}.zero_()", "{a}.copy_({b}.mean())", "{a}[0] = {b}.sum()", "{a}[-1] = 5",
    "{a}[..., 0] *= 2", "{a}[0] += {b}.sum()", "{a}[[-1]] = {b}.sum()", "{a}[[0]] *= 2",
    "{a}[{a} > 0] = 0.5", "{a}[{a} > 0] *= 2", "{a}[0] = {a}[-1] * 2", "{a}[...] = {b}.clone()",
    "{a}[0] = {a}[0].detach()", "{a}.unsqueeze_(0)", "{a}.t_()", "{a}.add_(other={b}.sum())",
    "{a}.mul_(other={b}.sum())",
]  # fmt: skip


def start(library):
    draw = np.random.default_rng(0)
    names = {"torch": library}
    for name, shape in (("w", (2, 3)), ("u", (3,))):
        names[name] = library.tensor(draw.normal(size=shape), requires_grad=True)
    exec("h = w * 1; z = torch.ones(2, 3, dtype=torch.float64)", names)
    return names


def attempt(line, names):
    try:
        exec(line, names)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        return error


def compare_program(seed, torch):
    """Whether the program ran to the end on both. It fails if they differ on the way."""
    choose, ours, theirs = random.Random(seed), start(tl), start(torch)
    variables, program = ["w", "u", "h", "z"], []
    for step in range(choose.randint(3, 10)):
        writes = choose.random() < 0.45
        line = choose.choice(WRITES) if writes else f"t{step} = {choose.choice(NEW)}"
        line = line.format(
            a=choose.choice(variables + variables[2:] * 2), b=choose.choice(variables)
        )
        if re.match(r"[wu]\.(unsqueeze|t)_", line):
            continue  # the shape of a leaf cannot change in the middle of its graph
        program.append(f"with torch.no_grad(): {line}" if choose.random() < 0.15 else line)
        if attempt(program[-1], theirs):
            if writes:
                return False
            program.pop()
            continue
        if error := attempt(program[-1], ours):
            assert "no_grad" in str(error) or "expanded" in str(error), (program, error)
            return False
        variables += [] if writes else [f"t{step}"]
        for name in variables:
            expected = host(theirs[name])
            assert ours[name].shape == expected.shape, (program, name)
            assert np.allclose(host(ours[name]), expected, equal_nan=True), (program, name)

    terms = " + ".join(f"({name} * {name}).sum() * {i + 1}" for i, name in enumerate(variables))
    finish = f"({terms}).backward()"
    if attempt(finish, theirs):
        return False
    if error := attempt(finish, ours):
        assert "in-place write" in str(error), (program, error)
        return False
    for name in ("w", "u"):
        assert np.allclose(host(ours[name].grad), host(theirs[name].grad)), (program, name)
    return True


def test_random_programs(torch):
    assert sum(compare_program(seed, torch) for seed in range(1500)) > 500


def test_random_programs_whose_paths_are_all_shortened(torch, monkeypatch):
    monkeypatch.setattr(tl.views.links, "LONGEST", 1)
    assert sum(compare_program(seed, torch) for seed in range(1500, 2000)) > 150


def test_a_write_that_pytorch_refuses_gives_the_gradient_of_the_values_as_they_were():
    x = T([2.0, 3.0])
    y = x.exp()
    y *= 2
    first, second = y.unbind()
    second += first
    y.sum().backward()
    close(x.grad, np.exp([2, 3]) * [4, 2])


def test_overlapping_memory_is_read_before_it_is_written():
    x = tl.arange(4.0)
    x[1:] += x[:-1]
    x[1:] = x[:-1]
    close(x, [0, 0, 1, 3])


def test_a_view_that_numpy_must_copy_still_writes_through():
    x = tl.zeros(2, 3)
    flat = x.T.view(-1)
    flat[1] = 7
    x[0, 1] = 8
    close(x, [[0, 8, 0], [7, 0, 0]])
    close(flat, [0, 7, 8, 0, 0, 0])


@pytest.mark.parametrize("view", ["x.diagonal()", "x.T.view(-1)"])
@pytest.mark.parametrize("write", ["v.data += 1", "v.detach().add_(1)", "x.data.add_(1)"])
def test_a_write_around_a_copied_view_is_never_lost(view, write):
    x = tl.zeros(2, 2)
    names = {"x": x, "v": eval(view, {"x": x})}
    exec(write, names)
    close(names["v"], np.ones(names["v"].shape))
    assert x[0, 0] == 1


def test_a_view_reshaped_in_place_stays_a_view():
    x = T([[1.0, 2.0], [3.0, 4.0]])
    h = x * 1
    row = h[0]
    first = row[0]
    row.unsqueeze_(0)
    row *= 5
    (h.sum() + first).backward()
    close(x.grad, [[10, 5], [1, 1]])
