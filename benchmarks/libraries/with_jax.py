"""JAX: the whole step is one compiled function, and its buffers are donated."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import BATCHES, BETA1, BETA2, EPS, HEADS

from . import Trainer


def mlp(params, x):
    for weight, bias in zip(params[:-2:2], params[1:-2:2]):
        x = jax.nn.relu(x @ weight + bias)
    return x @ params[-2] + params[-1]


def cnn(params, x):
    x = x.transpose(0, 2, 3, 1)  # channels last is XLA's quicker layout
    for weight, bias in (params[0:2], params[2:4]):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=layout)
        x = jax.nn.relu(x + bias)
        batch, height, width, channels = x.shape
        # Pooling by a reshape: the gradient of lax.reduce_window is several times slower.
        x = x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1) @ params[4] + params[5]


def attention(params, x):
    norm1, qkv, project, norm2, up, down = zip(params[::2], params[1::2])
    batch, tokens, width = x.shape

    def normalize(x, layer):
        return jax.nn.standardize(x, epsilon=1e-5) * layer[0] + layer[1]

    x = x.reshape(-1, width)
    heads = mlp(qkv, normalize(x, norm1)).reshape(batch, tokens, 3, HEADS, -1)
    q, k, v = heads.transpose(2, 0, 3, 1, 4)
    scores = jnp.where(np.tri(tokens, dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)
    x = x + mlp(project, (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape))
    x = x + mlp(down, jax.nn.gelu(mlp(up, normalize(x, norm2)), approximate=False))
    return x.reshape(batch, tokens, width)


def mse(out, y):
    return jnp.mean((out - y) ** 2)


def cross_entropy(out, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(out), y[:, None], axis=1).mean()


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
    model = {"mlp": mlp, "cnn": cnn, "attention": attention}[workload.model]
    criterion = mse if workload.loss == "mse" else cross_entropy
    update = adam if workload.optimizer == "adam" else sgd

    def put(array):
        return jax.device_put(np.array(array, order="C"))

    weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in workload.weights()]
    state = ([put(w) for w in weights],)
    if update is adam:
        means, squares = ([put(np.zeros_like(w)) for w in weights] for _ in range(2))
        state = (*state, means, squares, put(np.float32(0)))

    def train(state, x, y):
        loss, grads = jax.value_and_grad(lambda params: criterion(model(params, x), y))(state[0])
        return update(state, grads, workload.lr), loss

    def train_many(state, xs, ys):
        order = jnp.arange(steps) % BATCHES
        unroll = workload.model == "cnn"  # XLA's convolutions are far slower inside a loop
        return lax.scan(lambda state, i: train(state, xs[i], ys[i]), state, order, unroll=unroll)

    if name == "lax.scan":
        steps = BATCHES if workload.large else 100 * BATCHES
        batches = [tuple(put(np.stack(arrays)) for arrays in zip(*workload.batches()))]
    else:
        steps, batches = 1, [(put(x), put(y)) for x, y in workload.batches()]
    compiled = jax.jit(train_many if name == "lax.scan" else train, donate_argnums=0)

    def step(x, y):
        nonlocal state
        state, loss = compiled(state, x, y)
        return loss

    def read(loss):
        jax.block_until_ready(state)
        return np.ravel(np.asarray(loss)).tolist()

    return Trainer(step, batches, read, steps)
