"""The exercises: as handed out, solved, and answered wrongly in the usual ways."""

import difflib
import re
import runpy
import subprocess
import sys

import pytest
from common import ROOT

FOLDER = ROOT / "examples" / "exercises"
NAMES = sorted(path.name for path in FOLDER.glob("*.py"))

LOOP = """    for node in reversed(nodes):
        for parent, rule, saved in node.edges:
            grads[parent] += rule.function(grads[node], *saved)
"""
RECURSION = """    def visit(node):
        for parent, rule, saved in node.edges:
            grads[parent] += rule.function(grads[node], *saved)
            visit(parent)
    visit(nodes[-1])
"""

# For each exercise: a piece of its solution, and what learners put there, with the hint it gets.
MISTAKES = {
    ("01", "return (f(x + h) - f(x - h)) / (2 * h)"): {
        "return (f(x + h) - f(x)) / h": "looks only to the right",
        "return (f(x) - f(x - h)) / h": "looks only to the left",
        "return (f(x + h) - f(x - h)) / h": "the run is 2 * h",
        "return (f(x + h) - f(x - h)) / 2 * h": "Use brackets",
        "return f(x + h) - f(x - h) / (2 * h)": "only one term is divided",
        "return (f(x - h) - f(x + h)) / (2 * h)": "wrong sign",
        "return f(x + h) - f(x - h)": "the rise alone",
        "return 3 * x * x + h * h": "the slope of sin",
        "(f(x + h) - f(x - h)) / (2 * h)": "Is a `return` missing?",
        "return rise / run": "an error, at 01_slope.py:",
    },
    ("02", "np.mean(2 * error * x), np.mean(2 * error)"): {
        "np.mean(error * x), np.mean(error)": "a 2 is lost",
        "np.sum(2 * error * x), np.sum(2 * error)": "you took a sum",
        "2 * error * x, 2 * error": "Take their mean",
        "-np.mean(2 * error * x), -np.mean(2 * error)": "wrong sign",
        "np.mean(2 * error), np.mean(2 * error)": "∂error/∂W is x",
        "np.mean(2 * error * x), np.mean(2 * error * x)": "∂error/∂b is 1",
        "np.mean(2 * error) * np.mean(x), np.mean(2 * error)": "point by point",
        "np.mean(2 * error * x)": "return two numbers",
    },
    ("03", "grad * b"): {
        "b": "the incoming gradient is ignored",
        "grad * a": "the wrong input",
        "grad": "the rule of a + b",
        "-grad * b": "wrong sign",
    },
    ("03", "grad * a"): {"grad * b": "the wrong input", "2 * grad * a": "2 times the true one"},
    ("04", "grad @ w.T"): {
        "grad @ w": "a transpose is missing",
        "w.T @ grad": "the wrong order",
        "grad * w.T": "element by element",
        "w @ grad.T": "a transposed result",
    },
    ("04", "x.T @ grad"): {"x @ grad": "a transpose is missing", "grad @ x.T": "the wrong order"},
    ("05", "direct + through_gate"): {
        "direct": "the direct path alone",
        "through_gate": "through the gate alone",
        "direct * through_gate": "two paths add up",
        "direct + grad * gate * (1 - gate)": "which multiplies by x",
        "direct + x * gate * (1 - gate)": "both paths start from `grad`",
        "gate + x * gate * (1 - gate)": "the incoming gradient is ignored",
    },
    ("06", "np.sum(grad, axis=0)"): {
        "grad": "a sum is missing",
        "np.sum(grad, axis=0, keepdims=True)": "axis of length 1",
        "np.mean(grad, axis=0)": "the mean over the rows",
        "np.sum(grad, axis=1)": "the wrong axis",
        "grad[0]": "the first row's share alone",
        "np.sum(grad)": "shape ()",
    },
    ("07", "grads[nodes[-1]] = 1.0"): {
        "pass": "start the loss off",
        "grads[nodes[0]] = 1.0": "the loss is the last node",
    },
    ("07", "reversed(nodes)"): {"nodes": "Go from the loss backwards"},
    ("07", "grads[parent] += rule.function(grads[node], *saved)"): {
        "grads[parent] = rule.function(grads[node], *saved)": "one share replaced the others",
        "grads[parent] = grads[parent] or rule.function(grads[node], *saved)": "its first share",
        "grads[parent] += rule.function(1.0, *saved)": "the gradient of its node",
        "grads[parent] += grads[node]": "through the edge's rule",
        "grads[node] += rule.function(grads[node], *saved)": "the parent's entry",
    },
    ("07", LOOP): {RECURSION: "Give each node one turn"},
    ("08", "W.grad = b.grad = None"): {"pass": "still in `.grad`", "W.grad = None": "step, b is"},
    ("08", "W -= lr * W.grad"): {
        "W += lr * W.grad": "uphill",
        "W -= W.grad": "Multiply that by `lr`",
        "W = W - lr * W.grad": "makes a new tensor",
    },
    ("08", "    with tl.no_grad():\n"): {"    if True:\n": "no_grad"},
    ("08", "    loss.backward()\n"): {"": "call `loss.backward()`"},
    ("09", "np.exp(scores - np.max(scores, axis=1, keepdims=True))"): {
        "np.exp(scores)": "its own largest score",
        "np.exp(scores - np.max(scores))": "its own largest score",
    },
    ("09", "powers / np.sum(powers, axis=1, keepdims=True)"): {
        "powers / np.sum(powers, axis=0, keepdims=True)": "each column adds up to 1",
        "powers / np.sum(powers)": "the whole table adds up to 1",
        "powers / np.sum(powers, axis=1)": "keepdims=True",
        "powers": "by its own sum",
    },
    ("09", "grad * (softmax(scores) - target) / rows"): {
        "grad * (softmax(scores) - target)": "a mean over the rows",
        "(softmax(scores) - target) / rows": "the incoming gradient is ignored",
        "grad * (target - softmax(scores)) / rows": "wrong sign",
        "grad * softmax(scores) / rows": "-score[right class]",
        "grad * (softmax(scores) - 1) / rows": "only the right class",
        "grad * (softmax(scores) - 1) * target / rows": "the wrong classes",
    },
    ("10", "(grad - mean(grad) - out * mean(grad * out)) / spread(x)"): {
        "grad / spread(x)": "the direct path alone",
        "(grad - mean(grad)) / spread(x)": "through the spread is missing",
        "(grad - out * mean(grad * out)) / spread(x)": "through the mean is missing",
        "(grad + mean(grad) + out * mean(grad * out)) / spread(x)": "have a minus",
        "(grad - 5 * mean(grad) - out * 5 * mean(grad * out)) / spread(x)": "sums into means",
        "grad - mean(grad) - out * mean(grad * out)": "every path divides",
        "grad * (1 - 1 / 5 - out * out / 5) / spread(x)": "only on its own",
    },
    ("11", "model.parameters()"): {"model[2].parameters()": "[not-updated]"},
    ("11", ".squeeze(1)"): {"": "[broadcast-loss]"},
    ("11", "optimizer.zero_grad()"): {"": "[gradients-not-cleared]"},
    ("12", " / math.sqrt(width)"): {"": "not scaled", " / width": "not by the width"},
    ("12", "query @ key.mT"): {
        "key @ query.mT": "changed places",
        "query @ key": "an error, at 12_attention.py:",
    },
    ("12", "scores.masked_fill(future, -math.inf).softmax(-1)"): {
        "scores.softmax(-1)": "can see the future",
        "scores.masked_fill(future, 0).softmax(-1)": "exp(0) is 1",
        "scores.softmax(-1).masked_fill(future, 0)": "mask before the softmax",
        "scores.masked_fill(~future, -math.inf).softmax(-1)": "hides the past",
        "scores.masked_fill(future, -math.inf).softmax(1)": "the wrong axis",
    },
    ("12", "weights @ value"): {"weights": "those are the weights"},
}

# Other right answers. A check must not ask for the solution's very words.
ALSO_RIGHT = [
    ("02", "np.mean(2 * error * x), np.mean(2 * error)", "[error @ x / 100, error.sum() / 100]"),
    ("04", "grad @ w.T", "(w @ grad.T).T"),
    ("06", "np.sum(grad, axis=0)", "sum(row for row in grad)"),
    ("07", "rule.function(grads[node], *saved)", "grads[node] * rule.function(1.0, *saved)"),
    ("08", "W.grad = b.grad = None", "W.grad.zero_(), b.grad.zero_()"),
    ("08", "W -= lr * W.grad", "W.data = W.data - lr * W.grad"),
    ("11", ".squeeze(1) - rings[batch]", " - rings[batch, None]"),
    ("11", "SGD(model.parameters(), lr=0.02)", "Adam(model.parameters(), lr=0.02)"),
    ("12", "-math.inf", "-1e9"),
]

# What each solution goes on to show.
SHOWN = {
    "01": r"at x = 2\.99\d the slope",
    "02": r"step 30: y = +0\.09\d x \+0\.29\d",
    "03": r"grad\[w\] += grad \* x += 10 \* 3 += 30",
    "04": r"grad\[w\] += x\.T @ grad",
    "05": r"grad\[x\] += grad \* sigmoid\(x\) \+",
    "06": r"grad\[bias\] += sum\(grad, axis=0\)",
    "07": r"x  39\n[\s\S]*step 30: y = +0\.\d+ x \+0\.[23]",
    "08": r"after 300 steps: +2\.[12]\d rings",
    "09": r"grad \* \(softmax\(scores\) - ",
    "10": r"grad - mean\(grad\) - ",
    "11": r"off by 2\.[0-3]\d rings[\s\S]*Nothing was found",
    "12": r"(0\.0\d +){3}(0\.9\d|1\.00) +0\.0\d\n$",
}


def read(path):
    return path.read_text("utf-8")


@pytest.fixture(scope="module", autouse=True)
def checks_at_hand():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        yield


def verdict(path):
    """The message that a program exits with, or None if it passes."""
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as exit:
        return exit.code


def changed(number, old, new, folder):
    [solution] = FOLDER.glob(f"solutions/{number}_*.py")
    assert read(solution).count(old) == 1
    (path := folder / solution.name).write_text(read(solution).replace(old, new), "utf-8")
    return path


@pytest.mark.parametrize("name", NAMES)
def test_as_handed_out_it_says_what_to_do(name):
    message, lines = verdict(FOLDER / name), read(FOLDER / name).splitlines()
    gaps = [(n, line) for n, line in enumerate(lines, 1) if "NotImplementedError" in line]
    if gaps:
        number, line = gaps[0]
        assert message.startswith(f"To do, at {name}:{number}: {line.split(chr(34))[1]}\n")
    else:
        assert "find the mistake" in message and "\n1. " in message


@pytest.mark.parametrize("name", NAMES)
def test_the_solution_passes_and_shows_its_work(name, capsys):
    assert verdict(FOLDER / "solutions" / name) is None
    printed = capsys.readouterr().out
    assert printed.startswith("Right.") and re.search(SHOWN[name[:2]], printed)


@pytest.mark.parametrize("name", NAMES)
def test_a_solution_differs_only_at_the_gaps(name):
    exercise, solution = (read(f / name).splitlines() for f in (FOLDER, FOLDER / "solutions"))
    edits = difflib.SequenceMatcher(None, exercise, solution, autojunk=False).get_opcodes()
    sizes = [end - start for kind, start, end, *_ in edits if kind != "equal"]
    assert sizes in ([1], [1, 1])


@pytest.mark.parametrize(
    ("number", "old", "new", "hint"),
    [(*place, *wrong) for place, answers in MISTAKES.items() for wrong in answers.items()],
)
def test_a_usual_mistake_gets_its_hint(number, old, new, hint, tmp_path, capsys):
    message = verdict(changed(number, old, new, tmp_path))
    assert message.startswith("Not yet") and hint in message
    assert str(tmp_path) not in message and str(FOLDER) not in message
    assert "Right" not in capsys.readouterr().out


@pytest.mark.parametrize(("number", "old", "new"), ALSO_RIGHT)
def test_another_right_answer_passes(number, old, new, tmp_path):
    assert verdict(changed(number, old, new, tmp_path)) is None


@pytest.mark.parametrize(("folder", "status"), [(".", 1), ("solutions", 0)])
def test_from_a_shell_in_any_folder(folder, status, tmp_path):
    command = [sys.executable, FOLDER / folder / "03_multiply.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert (done.stderr or done.stdout).startswith("To do" if status else "Right")
