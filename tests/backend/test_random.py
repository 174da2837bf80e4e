"""One seed gives one stream: eagerly, in a compiled step, and on either device."""

import numpy as np
import pytest
from common import FIXTURES, close, host
from scipy import stats

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.backend import random

pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")


def at(counter):
    generator = tl.Generator()
    generator.set_state(generator.get_state() | {"counter": counter})
    return generator


def splitmix64(counter):
    x = counter * 0x9E3779B97F4A7C15 % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


@pytest.mark.parametrize("dtype, digits", [(tl.float16, 11), (tl.float32, 24), (tl.float64, 53)])
@pytest.mark.parametrize("start", [1, 2**64 - 5])
def test_uniform_numbers_are_the_top_bits_of_splitmix64(start, dtype, digits):
    assert splitmix64(1) == 0xE220A8397B1DCDAF  # its well-known first output from a state of 0
    count = random.PIECE + 3
    expected = [(splitmix64(start + i) >> (64 - digits)) / 2**digits for i in range(count)]
    assert tl.rand(count, dtype=dtype, generator=at(start)).tolist() == expected


def test_the_stream_does_not_depend_on_how_it_is_cut():
    generator = at(7)
    parts = [tl.randn(shape, generator=generator) for shape in [(), (0, 2), (3, 2), (5,)]]
    close(tl.cat([x.flatten() for x in parts]), tl.randn(12, generator=at(7)))


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
@pytest.mark.parametrize("draw, law", [(tl.rand, stats.uniform), (tl.randn, stats.norm)])
def test_draws_follow_their_law_and_are_independent(draw, law, dtype):
    x = host(draw(200_000, dtype=dtype))
    other = host(draw(200_000, dtype=dtype, generator=tl.Generator().manual_seed(1)))
    assert stats.kstest(x, law.cdf).pvalue > 0.01
    for y in (np.roll(x, 1), np.roll(x, 64), other):
        pairs = np.histogram2d(law.cdf(x), law.cdf(y), 16, [(0, 1), (0, 1)])[0]
        assert stats.chisquare(pairs.ravel()).pvalue > 0.001


@pytest.mark.parametrize("low, dtype", [(-3, np.int8), (251, tl.uint8), (-(2**63), tl.int64)])
def test_integers_cover_their_range_evenly(low, dtype):
    values, counts = np.unique(host(tl.randint(low, low + 5, (5000,), dtype=dtype)), 0, 0, True)
    assert values.tolist() == list(range(low, low + 5)) and stats.chisquare(counts).pvalue > 0.01


def test_an_empty_range_raises_and_draws_nothing():
    before = tl.default_generator.get_state()
    with pytest.raises(ValueError, match="3 to 3"):
        tl.randint(3, 3, (2,))
    assert tl.default_generator.get_state() == before


def test_starting_weights_and_shuffles_follow_numpy_whatever_else_is_drawn():
    stream = np.random.default_rng(0)
    tl.rand(3)
    close(nn.init.uniform_(tl.empty(3)), stream.random(3, np.float32), rtol=0, atol=0)
    close(nn.init.normal_(tl.empty(3)), stream.standard_normal(3, np.float32), rtol=0, atol=0)
    assert tl.randperm(9).tolist() == stream.permuted(np.arange(9)).tolist()


def test_a_state_saved_by_version_0_1_loads():
    saved = tl.load(FIXTURES / "generator_v1.safetensors")

    def resumed():
        tl.default_generator.set_state(saved["state"])
        return tl.rand(3).tolist(), tl.randperm(10).tolist()

    assert resumed() == resumed() and resumed()[1] == saved["next_shuffle"]


def draws(x, own):
    exact = [
        nn.functional.dropout(x, 0.3),
        nn.functional.dropout(x.T, 0.6).T,
        tl.rand(x.shape, generator=own),
        tl.rand(()),
        tl.rand(0, 2),
        tl.rand(3, dtype=tl.float64),
        tl.randint(-5, 7, x.shape),
        tl.randperm(4),
        tl.vmap(lambda row: row + tl.rand(()), randomness="different")(x),
    ]
    tl.rand(5)  # unused, but it moves the stream
    return exact, [tl.randn_like(x), tl.randn(3, dtype=tl.float64, generator=own)]


@pytest.mark.parametrize("shape", [(3, 5), (301, 257)])
def test_a_compiled_step_draws_what_the_cpu_draws_eagerly(shape):
    own = tl.Generator()

    def run(function):
        x, results = tl.ones(shape), []
        for seed in (1, 2):
            tl.manual_seed(seed), own.manual_seed(seed + 5)
            for _ in range(2):
                results += [function(x, own), ([tl.rand(2)], [])]
        return results, tl.default_generator.get_state(), own.get_state()

    compiled, *states = run(tl.jit(draws))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tl.backend.devices, "default", tl.backend.CPU)
        eager, *expected_states = run(draws)
    assert states == expected_states
    for (exact, normal), (expected_exact, expected_normal) in zip(compiled, eager):
        for x, y in zip(exact, expected_exact):
            close(x, y, rtol=0, atol=0)
        for x, y in zip(normal, expected_normal):
            close(x, y, atol=1e-6)


@pytest.mark.cpu_only("it is about native code")
def test_a_compiled_step_draws_without_going_back_to_python(monkeypatch):
    pytest.importorskip("llvmlite")
    x = tl.ones(70, 90)
    step = tl.jit(lambda: nn.functional.dropout(x) + tl.randn_like(x) + tl.randint(4, (90,)))
    before = [step() for _ in range(2)][-1]
    monkeypatch.delattr(tl.Generator, "_reserve")
    assert not tl.equal(step(), before)
