"""Exercise 1. Measure a slope.

The derivative of f at x is its slope there: how far f moves, for each unit that
x moves. You can measure it with no calculus. Look at f a small step h to the
left of x, and the same step to the right, and divide the rise by the run.

This is called a central difference. The rules that you write in later exercises
are checked against it.
"""

from checks.by_hand import check_slope


def slope(f, x, h=1e-4):
    return (f(x + h) - f(x - h)) / (2 * h)


check_slope(slope)
