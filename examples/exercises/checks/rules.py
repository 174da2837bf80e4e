"""The exercises whose answer is a rule. `gradcheck` is the judge, and these add hints to it."""

import numpy as np

import tinygrad_lr as tl

from .verdict import Wrong, expect, numbers, random, recognise, verdict


def check_rules(op, inputs, mistakes):
    """`mistakes(grad, *inputs)` gives known wrong gradients by their hints, for each input."""
    try:
        tl.testing.gradcheck(op, inputs, strict=True)
    except tl.testing.GradcheckError as error:
        out = op(*inputs)
        grad = 3 * tl.randn_like(out)
        answers = tl.autograd.grad(out, [x for x in inputs if x.requires_grad], grad)
        known = mistakes(*map(numbers, [grad, *inputs]))
        facts = str(error).partition("diagnosis: ")[0]
        for answer, wrong in zip(answers, known):
            if hint := recognise(answer, wrong):
                raise Wrong(f"{facts}diagnosis: {hint}") from None
        raise


def variables(*shapes):
    return [random(*shape).requires_grad_() for shape in shapes]


def show(function, *values):
    """Print the engine's own backward pass, in which the learner's rule is a step."""
    print("Right. Here is your rule at work in a backward pass:\n")
    print(tl.explain(function, *[tl.tensor(value, requires_grad=True) for value in values]))


@verdict()
def check_multiply(multiply):
    def mistakes(grad, a, b):
        own = "that uses the wrong input. When one factor grows by 1, a * b grows by the other."
        plain = "that is the rule of a + b. For a * b, the slope depends on the other input."
        return [{own: grad * x, plain: grad} for x in (a, b)]

    def model(w, x):
        guess = multiply(w, x)
        loss = (guess - 1) ** 2
        return loss

    check_rules(multiply, variables((4,), (4,)), mistakes)
    show(model, 2.0, 3.0)


@verdict()
def check_matmul(matmul):
    def mistakes(grad, x, w):
        transpose = "a transpose is missing. Only square matrices let that through: try the shapes."
        order = "the factors are in the wrong order. Only one order fits the shapes."
        each = "`*` multiplies element by element. The sum over a row needs `@`."
        return [
            {transpose: grad @ w, order: w.T @ grad, each: grad * w.T},
            {transpose: x @ grad, order: grad @ x.T, each: x.T * grad},
        ]

    def model(x, w):
        guess = matmul(x, w)
        loss = (guess**2).sum()
        return loss

    # Square first: every product runs then, so a mistake shows in the numbers and can be named.
    check_rules(matmul, variables((3, 3), (3, 3)), mistakes)
    tl.testing.gradcheck(matmul, variables((4, 3), (3, 2)), strict=True)
    show(model, [[1.0, 2.0], [3.0, 4.0]], [[1.0], [-1.0]])


@verdict()
def check_swish(swish):
    def mistakes(grad, x):
        gate = 1 / (1 + np.exp(-x))
        direct, into_gate = grad * gate, grad * gate * (1 - gate)
        known = {
            "that is the direct path alone. x also moves the gate.": direct,
            "that is the path through the gate alone. x is also a factor.": x * into_gate,
            "the shares of two paths add up. Only along one path do slopes multiply.": (
                direct * x * into_gate
            ),
            "the gate's path goes through the product too, which multiplies by x.": (
                direct + into_gate
            ),
            "both paths start from `grad`, and one of yours does not.": (
                direct + x * gate * (1 - gate)
            ),
        }
        return [known]

    def model(x):
        h = swish(x)
        loss = (h - 1) ** 2
        return loss

    check_rules(swish, variables((5,)), mistakes)
    show(model, 2.0)


@verdict()
def check_bias(add_bias):
    def mistakes(grad, x, bias):
        known = {
            "that is the mean over the rows. Each use adds its whole share.": grad.mean(axis=0),
            "that sums over the wrong axis. The bias is repeated down the rows.": grad.sum(axis=1),
            "that is the first row's share alone. Every row used the bias.": grad[0],
        }
        return [{}, known]

    def model(x, bias):
        shifted = add_bias(x, bias)
        loss = (shifted**2).sum()
        return loss

    check_rules(add_bias, variables((3, 3), (3,)), mistakes)
    tl.testing.gradcheck(add_bias, variables((4, 2), (2,)), strict=True)
    show(model, [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], [0.5, -4.5])


def check_softmax(softmax):
    scores = numbers(random(4, 4))
    scores -= scores.max(axis=1, keepdims=True)  # so a mistake looks the same with or without this
    powers = np.exp(scores)
    right = powers / powers.sum(axis=1, keepdims=True)
    mistakes = {
        "each column adds up to 1, but it is each row that should.": powers / powers.sum(axis=0),
        "the whole table adds up to 1, but each row should.": powers / powers.sum(),
        "the sums lie across the columns. Keep their axis, with keepdims=True.": (
            powers / powers.sum(axis=1)
        ),
        "divide each row by its own sum.": powers,
    }
    expect("the softmax", softmax(scores.copy()), right, mistakes)

    far = scores + [[1000], [0], [-1000], [0]]
    if not np.isfinite(numbers(softmax(far.copy()))).all():
        raise Wrong(
            "the softmax is right for small scores, but NaN for a row near 1000 or -1000.\n"
            "diagnosis: exp overflows, or every term is 0. Shifting a row changes none of its "
            "probabilities, so first subtract from each row its own largest score."
        )
    expect("the softmax of scores near 1000 and -1000", softmax(far), right, {})


@verdict()
def check_cross_entropy(softmax, cross_entropy):
    def mistakes(grad, scores, target):
        p, rows = softmax(scores), len(scores)
        known = {
            "the loss is a mean over the rows, so each row has 1 / rows of it.": grad
            * (p - target),
            "the right class also has the term -score[right class].": grad * p / rows,
            "only the right class has the -1. `target` says which that is.": grad * (p - 1) / rows,
            "the wrong classes get a gradient too: they are in the sum.": (
                grad * (p - 1) * target / rows
            ),
        }
        return [known]

    def model(scores):
        loss = cross_entropy(scores, tl.tensor([[0.0, 0.0, 1.0]]))
        return loss

    check_softmax(softmax)
    for rows, classes in [(4, 3), (2, 5)]:
        target = tl.eye(classes, dtype=tl.float64)[tl.randint(classes, (rows,))]
        check_rules(cross_entropy, [*variables((rows, classes)), target], mistakes)
    show(model, [[2.0, 1.0, 0.0]])


@verdict()
def check_layer_norm(layer_norm):
    def mistakes(grad, x):
        spread = np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
        out = (x - x.mean(axis=-1, keepdims=True)) / spread
        by_mean = -grad.mean(axis=-1, keepdims=True)
        by_spread = -out * (grad * out).mean(axis=-1, keepdims=True)
        known = {
            "that is the direct path alone. x also moves its row's mean and spread.": grad,
            "the path through the spread is missing.": grad + by_mean,
            "the path through the mean is missing.": grad + by_spread,
            "a larger mean or spread makes `out` smaller, so those paths have a minus.": (
                grad - by_mean - by_spread
            ),
            "the mean and the spread each have a 1 / n, which turns the sums into means.": (
                grad + x.shape[-1] * (by_mean + by_spread)
            ),
            "that is the effect of x[i] only on its own out[i]. It moves the whole row.": (
                grad * (1 - (1 + out**2) / x.shape[-1])
            ),
            "every path divides by the spread.": (grad + by_mean + by_spread) * spread,
        }
        return [{hint: top / spread for hint, top in known.items()}]

    def model(x):
        normal = layer_norm(x)
        loss = (normal * tl.tensor([1.0, 0.0, 0.0])).sum()
        return loss

    for shape in [(3, 5), (2, 3, 4)]:
        check_rules(layer_norm, variables(shape), mistakes)
    show(model, [1.0, 2.0, 6.0])
