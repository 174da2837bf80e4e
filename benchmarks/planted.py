"""Measure the checker: plant each kind of wrong rule in every rule of every op.

    python benchmarks/planted.py [--ops exp matmul] [--seeds 3]

Some changes leave a rule mathematically the same, such as the sign of a rule that gives zeros.
Those are no faults. They are found without the checker, by running both rules on the same inputs,
and a checker that objects to one has raised a false alarm.
"""

import argparse
import collections
import contextlib
import copy
import itertools
import sys
from pathlib import Path

import hypothesis
import numpy as np

import tinygrad_lr as tl
from tinygrad_lr.backend.trees import leaves, tree_map
from tinygrad_lr.ops.several import JointRule
from tinygrad_lr.testing import arguments, check_op, gradcheck
from tinygrad_lr.testing.sampling import has_rule


def transposed(x):
    return x if x.ndim < 2 else np.swapaxes(x, -1, -2)


def last_dropped(x):
    flat = x.reshape(-1)
    return np.concatenate([flat[:-1], flat[-1:] * 0]).reshape(x.shape)


# Each makes a wrong result from the right rule, here a function of the incoming gradient alone.
FAULTS = {
    "wrong sign": lambda rule, grad: -rule(grad),
    "factor of 2": lambda rule, grad: 2 * rule(grad),
    "off by 1%": lambda rule, grad: 1.01 * rule(grad),
    "gradient ignored": lambda rule, grad: rule(tree_map(np.ones_like, grad)),
    "gradient's sign lost": lambda rule, grad: rule(tree_map(np.abs, grad)),
    "transposed": lambda rule, grad: transposed(rule(grad)),
    "reversed": lambda rule, grad: np.flip(rule(grad)),
    "one element zero": lambda rule, grad: last_dropped(rule(grad)),
    "term added": lambda rule, grad: rule(grad) + 0.01,
}
# What the diagnosis should say, for the mistakes that it knows.
DIAGNOSES = {
    "wrong sign": "wrong sign",
    "factor of 2": "2 times",
    "off by 1%": "1.01 times",
    "gradient ignored": "gradient is ignored",
    "transposed": "transposed",
}


@contextlib.contextmanager
def planted(op, position, fault):
    """Inside this block, one rule of `op` has the fault."""
    right = op.rules[position]

    def faulty(grad, *saved):
        if not isinstance(right, JointRule):
            return FAULTS[fault](lambda g: right.run(g, *saved), grad)
        shares = list(right.run(grad, *saved))
        if shares[right.index] is not None:
            shares[right.index] = FAULTS[fault](lambda g: right.run(g, *saved)[right.index], grad)
        return tuple(shares)

    # The engine reads what a rule needs from its parameters, so the wrong one has the same ones.
    needs = ", ".join(right.needs)
    source = f"lambda grad, {needs}: faulty(grad, {needs})"
    op.rules[position] = wrong = copy.copy(right)
    wrong.function = wrong.run = eval(source, {"faulty": faulty})
    try:
        yield
    finally:
        op.rules[position] = right


def samples(op, count):
    """Valid arguments, largest first, from another seed than the checker's."""
    found = []

    @hypothesis.seed(12345)
    @hypothesis.settings(max_examples=count, database=None, deadline=None)
    @hypothesis.given(arguments(op))
    def collect(args):
        found.append(args)

    collect()
    return sorted(found, key=lambda args: -sum(x.numel() for x in args if tl.is_tensor(x)))


def tracked(op, args):
    return [
        x.detach().requires_grad_(has_rule(op, i) and x.is_floating_point())
        if tl.is_tensor(x)
        else x
        for i, x in enumerate(args)
    ]


def gradients(op, args, seed):
    """Every gradient of one call as a vector, or None if the engine refuses a rule's result."""
    args = tracked(op, args)
    out = [y for y in leaves(op(*args)) if y.requires_grad]
    if not out:
        return np.zeros(0)
    source = tl.Generator().manual_seed(seed)
    grad = [tl.randn(y.shape, dtype=y.dtype, generator=source) for y in out]
    try:
        grads = tl.autograd.grad(out, [x for x in args if getattr(x, "requires_grad", 0)], grad)
    except RuntimeError:
        return None
    return np.concatenate([g.cpu().numpy().ravel() for g in grads])


def differ(wrong, right):
    return wrong is None or not np.allclose(wrong, right, rtol=1e-9, atol=1e-12)


def complaint(check, *args, **options):
    """What a check says is wrong, or None. The engine's refusal of a shape counts."""
    try:
        check(*args, **options)
    except RuntimeError as error:
        return str(error)
    return None


def measure(op, faults=FAULTS, seeds=1, inputs=200):
    """Counts by (fault, outcome), and a line for each outcome that is not as it should be."""
    counts, problems = collections.defaultdict(collections.Counter), []

    def count(fault, outcome, rule=""):
        counts[fault][outcome] += 1
        if outcome in ("missed", "false alarm", "gradcheck missed"):
            problems.append(f"{outcome}: {fault} in {op.name} {rule}")

    for seed in range(seeds):
        count("none", "false alarm" if complaint(check_op, op, seed=seed) else "same rule")
    if problems:  # with a complaint about the right rules, every fault would look caught
        return counts, problems
    cases = list(enumerate(samples(op, inputs))) if op.rules else []
    right = [gradients(op, args, seed) for seed, args in cases]
    for position, fault in itertools.product(list(op.rules), faults):
        rule = op.rules[position].input
        with planted(op, position, fault):
            changed = (args for i, args in cases if differ(gradients(op, args, i), right[i]))
            args, said = next(changed, None), complaint(check_op, op)
            if args is None:
                count(fault, "false alarm" if said else "same rule", rule)
                continue
            count(fault, "caught" if said else "missed", rule)
            # gradcheck sees one input: the largest on which the fault changes the gradient.
            alone = complaint(gradcheck, op, tracked(op, args))
            count(fault, "gradcheck caught" if alone else "gradcheck missed", rule)
            if fault in DIAGNOSES and DIAGNOSES[fault] in (said or ""):
                count(fault, "diagnosed")
    return counts, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", nargs="+", help="names of ops (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="runs on each op's right rules")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from samples.ops import OPS  # with the arguments that the private ones take

    ops = {op.name: op for op in OPS}
    if unknown := set(options.ops or ()) - set(ops):
        parser.error(f"no op is named {min(unknown)!r}")
    totals, problems = collections.defaultdict(collections.Counter), []
    for name in options.ops or sorted(ops):
        counts, found = measure(ops[name], seeds=options.seeds)
        problems += found
        for fault, outcomes in counts.items():
            totals[fault] += outcomes
    totals["all"] = sum(totals.values(), collections.Counter())
    columns = ["caught", "missed", "same rule", "false alarm", "diagnosed"]
    columns += ["gradcheck caught", "gradcheck missed"]
    print(f"| fault | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for fault, outcomes in totals.items():
        print(f"| {fault} | {' | '.join(str(outcomes[column]) for column in columns)} |")
    print(*problems, sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
