"""What every check shares: comparing an answer, and telling the learner how it went."""

import contextlib
import os
import sys
import traceback

import numpy as np

import tinygrad_lr as tl


class Wrong(AssertionError):
    """The answer is not right, and the message says why."""


@contextlib.contextmanager
def verdict():
    """Goes round a check. Whatever stops it ends the program with a few plain lines."""
    tl.manual_seed(0)
    try:
        with np.errstate(all="ignore"):  # a NaN gets a hint, which says more than a warning
            yield
    except NotImplementedError as gap:
        stop(f"To do{place(gap)}: {gap}\nPut your code in place of that line, and run again.")
    except (Wrong, tl.testing.GradcheckError) as error:
        stop(f"Not yet: {error}")
    except Exception as error:
        lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])]
        stop("\n".join([f"Not yet: there is an error{place(error)}.", *lines]))


def stop(message):
    """Exit with a message, less its long folder names and where in these checks it arose."""
    ours = (f"  called at {os.path.dirname(__file__)}", "in rule ")
    lines = [line for line in message.splitlines() if not line.startswith(ours)]
    folder = os.path.dirname(os.path.abspath(sys.argv[0]))
    sys.exit("\n".join(lines).replace(f" {folder}{os.sep}", " "))


def place(error):
    """The last line of the learner's own file that an error came through, if there is one."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == "__main__":
            return f", at {os.path.basename(frame.f_code.co_filename)}:{line}"
    return ""


def numbers(value):
    """A tensor, a number or an array, as an array."""
    return np.array(value.tolist() if tl.is_tensor(value) else value, dtype=np.float64)


def random(*shape):
    return tl.randn(*shape, dtype=tl.float64)


def same(a, b):
    a, b = numbers(a), numbers(b)
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=1e-9, equal_nan=True)


def recognise(answer, mistakes):
    """The hint for a known wrong answer, or None. `mistakes` has the answer under each hint."""
    return next((hint for hint, wrong in mistakes.items() if same(answer, wrong)), None)


def expect(what, answer, right, mistakes):
    """Raise Wrong unless `answer` is `right`, with a hint if it is one of the `mistakes`."""
    if answer is None:
        raise Wrong(f"{what} is None. Is a `return` missing?")
    answer, right = numbers(answer), numbers(right)
    if same(answer, right):
        return
    if answer.shape != right.shape:
        fact = f"{what} has the shape {answer.shape}, and should have {right.shape}."
    else:
        worst = np.unravel_index(np.argmax(abs(answer - right)), right.shape)
        at = f" at {list(map(int, worst))}" if worst else ""
        fact = f"{what} is {answer[worst]:.6g}{at}, and should be {right[worst]:.6g}."
    hint = recognise(answer, mistakes)
    raise Wrong(f"{fact}\ndiagnosis: {hint}" if hint else fact)
