"""The peers with no optimizer of their own: autograd, MyGrad, micrograd and NumPy by hand.

Each function returns `gradients(params, x, y)`, which gives the loss and its gradients.
"""

import sys

import numpy as np
from workloads import BETA1, BETA2, EPS

from . import Trainer, as_floats, scalar_loss


def by_hand(workload):
    rows = np.arange(workload.batch)

    def gradients(params, x, y):
        inputs = [x]
        for weight, bias in zip(params[:-2:2], params[1:-2:2]):
            hidden = inputs[-1] @ weight
            hidden += bias
            inputs.append(np.maximum(hidden, 0, out=hidden))
        out = inputs[-1] @ params[-2] + params[-1]
        if workload.loss == "mse":
            error = out - y
            loss, grad = np.vdot(error, error) / error.size, error * (2 / error.size)
        else:
            grad = np.exp(out - np.maximum.reduce(out, 1, keepdims=True))
            grad /= np.add.reduce(grad, 1, keepdims=True)
            loss = -np.add.reduce(np.log(grad[rows, y])) / len(x)
            grad[rows, y] -= 1
            grad /= len(x)
        grads = []
        for layer in reversed(range(len(inputs))):
            grads = [inputs[layer].T @ grad, np.add.reduce(grad, 0), *grads]
            if layer:
                grad = np.dot(grad, params[2 * layer].T)
                grad *= inputs[layer] > 0
        return loss, grads

    return gradients


def with_autograd(workload):
    import autograd
    import autograd.numpy as anp

    rows = np.arange(workload.batch)

    def loss(params, x, y):
        if workload.model == "scalar":
            return scalar_loss(params[0], params[1], x, y)
        for i in range(0, len(params) - 2, 2):
            x = anp.dot(x, params[i]) + params[i + 1]
            x = x * (x > 0)  # its rule for maximum() is slower, and computes in float64
        out = anp.dot(x, params[-2]) + params[-1]
        if workload.loss == "mse":
            return anp.sum((out - y) ** 2) / y.size
        out = out - autograd.tracer.getval(out).max(axis=1, keepdims=True)
        return anp.sum(anp.log(anp.sum(anp.exp(out), axis=1)) - out[rows, y]) / len(y)

    return autograd.value_and_grad(loss)


def with_mygrad(workload):
    import mygrad as mg
    from mygrad.nnet import conv_nd, max_pool, relu, softmax_crossentropy

    mg.turn_memory_guarding_off()  # the setting that its manual gives for speed

    def loss(params, x, y):
        if workload.model == "scalar":
            return scalar_loss(*params, x, y)
        for weight, bias in zip(params[:-2:2], params[1:-2:2]):
            if workload.model == "cnn":
                x = conv_nd(x, weight, stride=1, padding=1) + bias.reshape(-1, 1, 1)
                x = max_pool(relu(x), (2, 2), 2)
            else:
                x = relu(x @ weight + bias)
        out = (x.reshape(len(x), -1) if x.ndim > 2 else x) @ params[-2] + params[-1]
        return mg.square(out - y).mean() if workload.loss == "mse" else softmax_crossentropy(out, y)

    def gradients(params, x, y):
        tensors = [mg.astensor(p) for p in params]
        result = loss(tensors, x, y)
        result.backward()
        return result.data, [tensor.grad for tensor in tensors]

    return gradients


def with_micrograd(workload):
    from micrograd.engine import Value

    def gradients(params, x, y):
        values = [Value(float(p)) for p in params]
        loss = scalar_loss(*values, x, y)
        loss.backward()
        return loss.data, [value.grad for value in values]

    return gradients


def sgd(params, lr):
    def update(grads):
        for param, grad in zip(params, grads):
            grad *= lr  # in place, to spare a temporary
            param -= grad

    return update


def adam(params, lr):
    means, squares = ([np.zeros_like(p) for p in params] for _ in range(2))
    count = 0

    def update(grads):
        nonlocal count
        count += 1
        root = (1 - BETA2**count) ** 0.5
        for param, grad, mean, square in zip(params, grads, means, squares):
            mean *= BETA1
            mean += (1 - BETA1) * grad
            square *= BETA2
            square += (1 - BETA2) * grad * grad
            param -= lr * root / (1 - BETA1**count) * mean / (np.sqrt(square) + EPS * root)

    return update


def build(name, workload, device):
    makers = {"autograd": with_autograd, "mygrad": with_mygrad, "micrograd": with_micrograd}
    gradients = makers.get(name, by_hand)(workload)
    params = [w.T.copy() if w.ndim == 2 else w for w in workload.weights()]
    batches = workload.batches()
    if workload.model == "scalar":
        params, batches = [p.reshape(()) for p in params], as_floats(batches)
        sys.setrecursionlimit(1000 + 10 * workload.batch)  # micrograd and MyGrad recurse
    update = (adam if workload.optimizer == "adam" else sgd)(params, workload.lr)

    def step(x, y):
        loss, grads = gradients(params, x, y)
        update(grads)
        return loss

    return Trainer(step, batches, lambda loss: [float(loss)])
