"""Exercise 9. Softmax, and its loss.

A classifier gives each class a score. Softmax turns each row of scores into
probabilities:

    p[j] = exp(score[j]) / the sum over k of exp(score[k])

Cross-entropy is -log(p[right class]), averaged over the rows. For one row, that
comes to

    log(the sum over k of exp(score[k])) - score[right class]

Differentiate this by score[j], and you will find p[j] in the answer.

`scores` and `target` are (rows, classes). A row of `target` is 1 at the right
class, and else 0.
"""

import numpy as np
from checks.rules import check_cross_entropy

import tinygrad_lr as tl


def softmax(scores):
    raise NotImplementedError("return each row's probabilities; np.sum takes axis= and keepdims=")


@tl.op
def cross_entropy(scores, target):
    return np.mean(-np.log(np.sum(softmax(scores) * target, axis=1)))


@cross_entropy.derivative("scores")
def cross_entropy_grad(grad, scores, target):
    rows = len(scores)
    raise NotImplementedError("return the gradient of the scores")


check_cross_entropy(softmax, cross_entropy)
