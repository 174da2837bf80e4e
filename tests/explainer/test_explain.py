"""What `explain` records, the names that it finds, and how it reads rules."""

import asyncio
import functools
import gc
import weakref

import numpy as np
import pytest
from common import T, close, host
from samples.graphs import Block, random_program

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.utils.checkpoint import checkpoint


@pytest.mark.parametrize("seed", range(25))
def test_steps_add_up_to_what_backward_finds(seed):
    leaves = [tl.randn(shape, requires_grad=True) for shape in [(3, 4), (4,), (3, 1), ()]]
    loss = random_program(seed, *leaves)
    stories = [tl.explain(loss), tl.explain(random_program, seed, *leaves)]
    assert all(leaf.grad is None for leaf in leaves)
    loss.backward()
    for story in stories:
        totals = {story.output: np.float32(1)}
        for step in story.steps:
            np.testing.assert_array_equal(step.grad, totals[step.output])  # complete on its turn
            for share in step.shares:
                close(
                    share.raw.sum(share.summed_axes).reshape(share.input.shape),
                    share.grad,
                    1e-4,
                    1e-5,
                )
                totals[share.input] = totals.get(share.input, 0) + share.grad
                np.testing.assert_array_equal(share.total, totals[share.input])
        for leaf in leaves:
            if leaf.grad is None:
                assert "no gradient" in story.why(leaf)
            else:
                np.testing.assert_array_equal(totals[story[leaf]], host(leaf.grad))
                np.testing.assert_array_equal(story[leaf].grad, host(leaf.grad))
                assert "The gradient of" in story.why(leaf)
        assert str(story) and story.html() and story.svg()


def test_a_step_holds_the_whole_record():
    x, bias = T([[1.0, 2.0], [3.0, 4.0]]), T([10.0, 20.0])
    scaled = x * bias
    loss = (scaled + bias).sum()
    story = tl.explain(loss)
    assert [step.op for step in story.steps] == ["sum", "add", "mul"]
    step = story.steps[2]
    assert (step.line.text, step.line.file) == ("scaled = x * bias", __file__)
    share = step.shares[1]
    assert (share.input.name, share.formula, share.named) == ("bias", "grad * input", "grad * x")
    assert "return grad * input" in share.source
    assert share.summed_axes == (0,)
    close(share.saved["input"], x)
    close(share.raw, x)
    assert [a.tolist() for a in (share.grad, share.before, share.total)] == [[4, 6], [2, 2], [6, 8]]


def test_it_leaves_grads_and_the_graph_alone():
    w = T(3.0)
    w.grad = tl.tensor(100.0)
    h = w * w
    h.retain_grad()
    loss = h * w
    tl.explain(loss), tl.explain(lambda: w * w)
    assert w.grad.item() == 100 and h.grad is None
    loss.backward()
    assert w.grad.item() == 127


def test_a_story_does_not_follow_later_writes_or_hold_the_graph():
    w = T([1.0, 2.0])
    loss = (w * w).sum()
    story = tl.explain(loss)
    with tl.no_grad():
        w -= 1
    assert story[w].array.tolist() == story.steps[1].shares[0].saved["other"].tolist() == [1, 2]
    result = []
    story = tl.explain(lambda: result.append(w.exp()) or result[0].sum())
    gone = weakref.ref(result.pop())
    gc.collect()
    assert gone() is None and story.steps


def test_a_value_overwritten_since_the_forward_pass_is_not_shown():
    b = T(1.0)
    loss = b + 1
    with tl.no_grad():
        b += 5
    assert tl.explain(loss)[b].array is None


def test_a_constant_that_changes_is_seen_as_it_was_each_time():
    def model(w, c):
        first = w + c
        c += 1
        return first + c

    story = tl.explain(model, T(1.0), tl.tensor(5.0))
    assert [step.output.parents[1].array for step in story.steps] == [6, 5]


def test_the_scalar_account_is_the_chain_rule_with_numbers():
    x = T(2.0)
    h = x * 3
    loss = h * h + h
    lines = [" ".join(line.split()) for line in str(tl.explain(loss)).splitlines()]
    for line in ["grad[h] += grad * h = 1 * 6 = 6", "total so far = 7 + 6 = 13", "x 39"]:
        assert line in lines
    assert "grad[x] = grad * 3 = 13 * 3 = 39" in lines
    assert "v1 = h * h not kept" in lines and "tl.explain(fn, *args)" in " ".join(lines)


def test_a_large_account_has_statistics_and_says_what_it_leaves_out():
    w = T([-1.0, 0.0, 1.0] * 10)
    text = str(tl.explain(lambda: functools.reduce(lambda a, _: a * 1, range(300), w).sum()))
    assert "shape (30,), rms 0.816, from -1 to 1, 10 zero" in text
    assert "101 more steps are in story.steps" in text


def test_refusals_say_what_to_do():
    x = T([1.0, 2.0])
    loss = (x * x).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match=r"freed.*x \* x.*tl\.explain\(fn, \*args\)"):
        tl.explain(loss)
    with pytest.raises(ValueError, match=r"shape \(2,\).*sum\(\)"):
        tl.explain(x * 2)
    with pytest.raises(TypeError, match="got float"):
        tl.explain(lambda: x.sum().item())
    with pytest.raises(TypeError, match="only after a function"):
        tl.explain(x.sum(), x)
    with pytest.raises(KeyError, match="which has x, output"):
        tl.explain(x.sum()).why("z")
    with pytest.raises(ZeroDivisionError):
        tl.explain(lambda: 1 / 0)
    assert tl.core.mode.mode.watchers == ()


@pytest.mark.parametrize("watched", [False, True])
def test_parameters_and_modules_have_their_names(watched):
    net = nn.Module()
    net.blocks = nn.Sequential(Block(), Block())
    for p in net.parameters():  # a leftover loop variable must not win
        assert p.requires_grad
    x = T(np.ones((2, 4), np.float32).cumsum(1))

    def loss():
        return net.blocks(x).sum()

    story = tl.explain(loss) if watched else tl.explain(loss())
    assert all(story[p].name == name for name, p in net.named_parameters())
    innermost = [(step.op, "".join(step.output.scope[-1:])) for step in story.steps]
    assert innermost[:3] == [
        ("sum", ""),
        ("add", "blocks.1 (Block)"),
        ("linear", "blocks.1.layers.2 (Linear)"),
    ]
    tanh = "blocks.1.layers.1 (Tanh)" if watched else "blocks.1.layers (Sequential)"
    assert innermost[3] == ("tanh", tanh)
    assert innermost[-1][1] == "blocks.0.norm (LayerNorm)"


def test_two_models_are_told_apart():
    encoder, decoder = nn.Linear(2, 2), nn.Linear(2, 2)
    story = tl.explain(decoder(encoder(tl.ones(2))).sum())
    assert (story[encoder.bias].name, story[decoder.bias].name) == ("encoder.bias", "decoder.bias")


def test_names_in_containers_and_plain_objects():
    class Neuron:
        def __init__(self):
            self.w = [T(1.0), T(2.0)]

        @property
        def trap(self):
            raise AssertionError("looking for names must not run the user's code")

    neuron, table = Neuron(), {"gain": T(3.0)}
    table["task"] = asyncio.Future(loop=(loop := asyncio.new_event_loop()))  # has no __dict__
    loop.close()
    story = tl.explain(neuron.w[1] * table["gain"])
    assert story.output.expression == "neuron.w[1] * table['gain']"


def test_a_reused_name_is_numbered_and_the_result_is_named():
    def model(x, v1):
        h = x * 2
        h = h.tanh() * v1
        loss = h + 1
        return loss

    story = tl.explain(model, T(1.0), v1=T(2.0))
    assert [value.name for value in story.values] == ["x", "h", "v2", "v1", "h#2", "loss"]


def test_a_leaf_in_a_list_is_not_named_after_the_loop_variable():
    def total(weights):
        loss = 0
        for w in weights:
            loss = loss + w
        return loss

    story = tl.explain(total, [T(1.0), T(2.0)])
    assert [value.name for value in story.values] == ["weights[0]", "loss#2", "weights[1]", "loss"]


@pytest.mark.parametrize("shape", [(5, 3), (2, 5, 3)])
def test_the_commonest_rules_read_as_in_a_textbook(shape):
    x, w, b = (tl.randn(size, requires_grad=True) for size in (shape, (3, 3), (3,)))
    story = tl.explain(((nn.functional.linear(x, w, b).relu() @ w) ** 2).sum())
    assert [share.formula for step in story.steps[1:] for share in step.shares][:6] == [
        "grad * exponent * input ** (exponent - 1)",
        "grad @ other.mT",
        "input.T @ grad",
        "grad * (out != 0)",
        "grad @ weight",
        "grad.T @ input",
    ]


def test_a_convolution_reads_as_its_sums():
    x, w, b = (tl.randn(size, requires_grad=True) for size in ((2, 1, 3), (4, 1, 2), (4,)))
    story = tl.explain(nn.functional.conv1d(x, w, b).sum())
    to_x, to_w, _ = story.steps[-1].shares
    assert to_w.named == "sum(grad[n, o, p] * x[n, c, p * stride + k * dilation], over=(n, p))"
    assert to_x.named.startswith("sum(w[o, c, k] * grad[n, o, ")
    assert "added to each of the 4 places" in story.why(b)


@tl.op
def soft(x, sharpness):
    return np.logaddexp(0, x * sharpness) / sharpness


@soft.derivative("x")
def _(g, x, sharpness):
    if sharpness == 1:
        return g / (1 + np.exp(-x))
    z = x * sharpness
    return g / (1 + np.exp(-z))


def test_a_users_op_shows_like_a_built_in():
    share = tl.explain(soft(T(0.0), 2.0)).steps[0].shares[0]
    assert share.formula == "g / (1 + exp(-(x * sharpness)))"
    assert share.worked == "1 / (1 + exp(-(0 * 2)))"
    assert share.source.startswith('@soft.derivative("x")\ndef _(g, x, sharpness):')
    assert tl.explain(soft(T(0.0), 1)).steps[0].shares[0].formula == "g / (1 + exp(-x))"


def test_rules_as_lambdas_with_docstrings_and_without_source():
    def first_share(rule):
        double = tl.op(lambda x: 2 * x)
        double.derivative("x")(rule)
        return tl.explain(double(T(1.0))).steps[0].shares[0]

    def documented(grad):
        """2 * grad"""
        return grad + grad

    def in_prose(grad):
        """Twice the grad that came in."""
        return grad + grad

    assert first_share(lambda grad: grad * 2).formula == "grad * 2"
    assert first_share(documented).formula == "2 * grad"
    assert first_share(in_prose).formula == "grad + grad"
    typed = first_share(eval("lambda grad, x: 2 * grad"))
    assert (typed.formula, typed.worked, typed.source) == ("rule(grad, x)", "rule(1, 1)", None)


def test_several_outputs_make_one_step():
    def model(x):
        low, _, high = x.chunk(3)
        return (low * high).sum()

    x = T([1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
    for story in (tl.explain(model, x), tl.explain(model(x))):
        step = story.steps[-1]
        assert [value.part for value in step.outputs] == [0, 2] and len(story.steps) == 3
        assert step.title == f"{', '.join(v.name for v in step.outputs)} = split(x)"
        assert step.outputs[1].expression == "split(x)[2]"
        assert "with grad = [5, 6] and [1, 2]" in str(story)
        assert step.shares[0].grad.tolist() == [5, 6, 0, 0, 1, 2]


@tl.op(keeps=("length",))
def polar(x, y):
    length = np.sqrt(x * x + y * y)
    return x / length, y / length, length


@polar.derivative("x", "y")
def polar_grad(grad, out, length):
    along, across = grad
    cos, sin = out
    turn = (across * cos - along * sin) / length
    return -turn * sin, turn * cos


def test_a_joint_rule_shows_each_input_its_own_formula():
    def model(a, b):
        c, s = polar(a, b)
        return c + 2 * s

    to_a, to_b = tl.explain(model, T(3.0), T(4.0)).steps[-1].shares
    assert to_a.named == "-((across * c - along * s) / length) * s"
    assert to_b.worked == "(2 * 0.6 - 1 * 0.8) / 5 * 0.6" and to_b.saved["length"] == 5


class Scaled(tl.autograd.Function):
    @staticmethod
    def forward(ctx, factor, x, w):
        ctx.save_for_backward(x, w)
        return x * w * factor

    @staticmethod
    def backward(ctx, grad_output):
        x, w = ctx.saved_tensors
        grad_x = grad_w = None
        if ctx.needs_input_grad[1]:
            grad_x = 2 * grad_output * w
        if ctx.needs_input_grad[2]:
            grad_w = 2 * grad_output * x
        return None, grad_x, grad_w


def test_a_function_shows_its_authors_formula():
    data, gain = tl.tensor(3.0), T(5.0)
    for story in (tl.explain(Scaled.apply, 2, data, gain), tl.explain(Scaled.apply(2, data, gain))):
        [share] = story.steps[0].shares
        assert (share.formula, share.worked) == ("2 * grad_output * x", "2 * 1 * 3")
        assert "def backward(ctx, grad_output)" in share.source
    [share] = tl.explain(Cube.apply(gain)).steps[0].shares
    assert (share.named, share.worked) == ("3 * grad * gain ** 2", "3 * 1 * 5 ** 2")


@pytest.mark.parametrize("compiled", [False, True])
def test_a_whole_training_step_is_explained_and_changes_nothing(compiled):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    optimizer, x = tl.optim.Adam(model.parameters()), tl.randn(6, 3)

    def step(x):
        optimizer.zero_grad()
        model.train()
        loss = model(x + tl.rand(3)).square().mean()
        loss.backward()
        optimizer.step()

    def state():
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters())]
        steps = [moments["step"] for moments in optimizer.state.values()]
        return [host(x).tolist() for x in (*tensors, *steps)], tl.default_generator.get_state()

    step(x)
    model.eval()
    before, story = state(), tl.explain(tl.jit(step) if compiled else step, x)
    assert state() == before and not model[2].training and story.output.name == "loss"
    step(x)
    for parameter in model.parameters():
        close(story[parameter].grad, parameter.grad)
    with pytest.raises(RuntimeError, match="changes no weights"):
        tl.explain(optimizer.step)


class Cube(tl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad * ctx.saved_tensors[0] ** 2


def written_in_place(x):
    h = x * 1
    h[0] = 5
    h[1:] *= x[:1]
    return h


@functools.cache
def layer(kind, *sizes):
    return kind(*sizes)


PROGRAMS = {
    "function": Cube.apply,
    "checkpoint": lambda x: checkpoint(lambda a: (a * a).sin(), x),
    "vmap": tl.vmap(lambda a: a.exp() * a),
    "second order": lambda x: tl.autograd.grad((x**3).sum(), x, create_graph=True)[0],
    "func.grad": tl.func.grad(lambda a: a.sin().sum()),
    "in place": written_in_place,
    "empty": lambda x: x[:0] * 2,
    "indexing": lambda x: tl.cat([x[[2, 0, 2]], x]).double(),
    "convolution": lambda x: nn.functional.conv1d(x.view(1, 1, 3), x[:2].view(1, 1, 2)),
    "cross entropy": lambda x: nn.functional.cross_entropy(x[None], tl.tensor([1])),
    "lstm": lambda x: layer(nn.LSTM, 1, 2)(x.view(3, 1))[1][1],
    "attention": lambda x: layer(nn.TransformerEncoderLayer, 3, 1, 4, 0.0)(x.diag())[0, 0],
    "no ops": lambda x: x[0].detach(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_part_of_the_engine_can_be_explained(name):
    x = T([1.0, 2.0, 3.0])
    loss = PROGRAMS[name](x).sum()
    stories = [tl.explain(loss), tl.explain(lambda: PROGRAMS[name](x).sum())]
    assert x.grad is None
    if loss.requires_grad:
        loss.backward()
    for story in stories:
        assert str(story) and story.html() and story.svg() and story.dot()
        assert all(story.why(value.name) for value in story.values)
        if loss.requires_grad:
            close(story[x].grad, x.grad)
        else:
            assert story.steps == [] and "does not require grad" in str(story)


def test_a_leaf_alone():
    x = T(2.0)
    story = tl.explain(x)
    assert story.steps == [] and story[x].grad == 1 and "starts here" in story.why(x)
    assert story.html() and story.svg()
