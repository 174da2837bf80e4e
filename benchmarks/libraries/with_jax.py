"""JAX: the whole step is one compiled function, and its buffers are donated."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import BETA1, BETA2, EPS

from . import Trainer
from .jax_models import MOMENTUM, Forward

GENERATOR = "threefry2x32"


def sgd(state, grads, lr):
    return ([p - lr * g for p, g in zip(state[0], grads)],)


def adam(state, grads, lr):
    params, means, squares, count = state
    count = count + 1
    means = [BETA1 * m + (1 - BETA1) * g for m, g in zip(means, grads)]
    squares = [BETA2 * v + (1 - BETA2) * g * g for v, g in zip(squares, grads)]
    size, scale = lr / (1 - BETA1**count), lax.rsqrt(1 - BETA2**count)
    moves = [size * m / (jnp.sqrt(v) * scale + EPS) for m, v in zip(means, squares)]
    return [p - move for p, move in zip(params, moves)], means, squares, count


def build(name, workload, device):
    jax.config.update("jax_platforms", device)  # an error, not the CPU, if there is no GPU
    jax.config.update("jax_default_matmul_precision", "highest" if device == "cuda" else None)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # quicker on the small steps
    update = adam if workload.optimizer == "adam" else sgd

    def put(array):
        return jax.device_put(np.array(array, order="C"))

    def put_batch(x, y):
        images = workload.model in ("cnn", "resnet")
        return put(np.moveaxis(x, -3, -1) if images else x), put(y)

    weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in workload.weights()]
    learned = ([put(w) for w in weights],)
    if update is adam:
        means, squares = ([put(np.zeros_like(w)) for w in weights] for _ in range(2))
        learned = (*learned, means, squares, put(np.float32(0)))
    # Each BatchNorm has two vectors of parameters and two of running statistics.
    running = [put(w) for w in weights[:-2] if w.ndim == 1 and workload.model == "resnet"]
    state = learned, running, jax.random.key(0, impl=GENERATOR) if workload.random else None

    def loss_at(params, key, x, y):
        forward = Forward(workload, params, key)
        return getattr(forward, workload.model)(x, y), (forward.statistics, forward.key)

    def train(state, x, y):
        learned, running, key = state
        differentiate = jax.value_and_grad(loss_at, has_aux=True)
        (loss, (statistics, key)), grads = differentiate(learned[0], key, x, y)
        running = [r + MOMENTUM * (new - r) for r, new in zip(running, statistics, strict=True)]
        return (update(learned, grads, workload.lr), running, key), loss

    def train_many(state, xs, ys):
        unroll = workload.model == "cnn"  # XLA's convolutions are far slower inside a loop
        return lax.scan(lambda state, batch: train(state, *batch), state, (xs, ys), unroll=unroll)

    if name == "lax.scan":
        batches = [put_batch(*workload.stacked())]
        steps = len(batches[0][0])
    else:
        steps, batches = 1, [put_batch(x, y) for x, y in workload.batches()]
    compiled = jax.jit(train_many if name == "lax.scan" else train, donate_argnums=0)

    def step(x, y):
        nonlocal state
        state, loss = compiled(state, x, y)
        return loss

    def read(loss):
        jax.block_until_ready(state)
        return np.ravel(np.asarray(loss)).tolist()

    return Trainer(step, batches, read, steps)
