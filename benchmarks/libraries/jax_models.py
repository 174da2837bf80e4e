"""The models and losses of models.py, written for JAX: channels last, and rows flattened."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import HEADS

MOMENTUM, NORM_EPS = 0.1, 1e-5  # of PyTorch's normalization layers


class Forward:
    """One forward pass. Each layer takes the next parameters, and each model gives its loss."""

    def __init__(self, workload, params, key=None):
        self.workload, self.params, self.key = workload, iter(params), key
        self.statistics = []  # the mean and variance at each BatchNorm

    def take(self, count):
        return [next(self.params) for _ in range(count)]

    def new_key(self):
        self.key, key = jax.random.split(self.key)
        return key

    def compare(self, out, y):
        if self.workload.loss != "ce":
            return jnp.mean((out - y.reshape(out.shape)) ** 2)
        return -jnp.take_along_axis(jax.nn.log_softmax(out), y.reshape(-1, 1), axis=1).mean()

    def linear(self, x):
        weight, bias = self.take(2)
        return x @ weight + bias

    def embed(self, tokens):
        return next(self.params).T[tokens]

    def dropout(self, x):
        if not (p := self.workload.dropout):
            return x
        return jnp.where(jax.random.bernoulli(self.new_key(), 1 - p, x.shape), x / (1 - p), 0)

    def convolve(self, x, stride=1):
        weight, layout = next(self.params), ("NHWC", "HWIO", "NHWC")
        padding = [(len(weight) // 2,) * 2] * 2
        return lax.conv_general_dilated(x, weight, (stride,) * 2, padding, dimension_numbers=layout)

    def layer_norm(self, x):
        weight, bias = self.take(2)
        return jax.nn.standardize(x, epsilon=NORM_EPS) * weight + bias

    def batch_norm(self, x):
        (weight, bias), rows = self.take(2), x.reshape(-1, x.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
        self.statistics += [mean, variance * len(rows) / (len(rows) - 1)]
        return ((rows - mean) * (lax.rsqrt(variance + NORM_EPS) * weight) + bias).reshape(x.shape)

    def block(self, x):
        batch, tokens = self.workload.batch, self.workload.sizes[0]
        heads = self.linear(self.layer_norm(x)).reshape(batch, tokens, 3, HEADS, -1)
        q, k, v = heads.transpose(2, 0, 3, 1, 4)
        scores = jnp.where(np.tri(tokens, dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)
        mixed = (self.dropout(jax.nn.softmax(scores)) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
        x = x + self.dropout(self.linear(mixed))
        wide = jax.nn.gelu(self.linear(self.layer_norm(x)), approximate=False)
        return x + self.dropout(self.linear(wide))

    def recur(self, cell, parts, x, y):
        x = self.embed(x.T.ravel())
        weight_ih, weight_hh, bias_ih, bias_hh = self.take(4)
        inputs = (x @ weight_ih + bias_ih).reshape(*y.T.shape, -1)  # one product for all steps

        def turn(state, x):
            state = cell(x, state[0] @ weight_hh + bias_hh, *state)
            return state, state[0]

        _, hidden = lax.scan(turn, (jnp.zeros((len(y), len(weight_hh))),) * parts, inputs)
        return self.compare(self.linear(hidden.reshape(len(x), -1)), y.T)

    def mlp(self, x, y):
        for _ in self.workload.sizes[2:]:
            x = jax.nn.relu(self.linear(x))
        return self.compare(self.linear(x), y)

    def cnn(self, x, y):
        for _ in range(2):
            x = jax.nn.relu(self.convolve(x) + next(self.params))
            batch, height, width, channels = x.shape
            # Pooling by a reshape: the gradient of lax.reduce_window is several times slower.
            x = x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
        return self.compare(self.linear(x.transpose(0, 3, 1, 2).reshape(len(x), -1)), y)

    def attention(self, x, y):
        return self.compare(self.block(x.reshape(-1, x.shape[-1])), y)

    def lstm(self, x, y):
        def cell(x, h, hidden, memory):
            admit, forget, candidate, show = jnp.split(x + h, 4, -1)
            memory = jax.nn.sigmoid(forget) * memory + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
            return jax.nn.sigmoid(show) * jnp.tanh(memory), memory

        return self.recur(cell, 2, x, y)

    def gru(self, x, y):
        def cell(x, h, hidden):
            x, h = jnp.split(x, 3, -1), jnp.split(h, 3, -1)
            candidate = jnp.tanh(x[2] + jax.nn.sigmoid(x[0] + h[0]) * h[2])
            return (candidate + jax.nn.sigmoid(x[1] + h[1]) * (hidden - candidate),)

        return self.recur(cell, 1, x, y)

    def gpt(self, x, y):
        x = (self.embed(x) + self.embed(np.arange(x.shape[1]))).reshape(x.size, -1)
        for _ in range(self.workload.sizes[2]):
            x = self.block(x)
        return self.compare(self.linear(self.layer_norm(x)), y)

    def resnet(self, x, y):
        def normalized(x, stride=1):
            return self.batch_norm(self.convolve(x, stride))

        x = jax.nn.relu(normalized(x))
        x = jax.nn.relu(normalized(jax.nn.relu(normalized(x))) + x)
        x = jax.nn.relu(normalized(jax.nn.relu(normalized(x, 2))) + normalized(x, 2))
        return self.compare(self.linear(x.mean((1, 2))), y)

    def vae(self, x, y):
        x = jax.nn.relu(self.linear(x))
        mean, log_variance = self.linear(x), self.linear(x)
        noise = jax.random.normal(self.new_key(), mean.shape) if self.workload.random else 1
        logits = self.linear(jax.nn.relu(self.linear(mean + noise * jnp.exp(0.5 * log_variance))))
        divergence = -0.5 * jnp.sum(1 + log_variance - mean**2 - jnp.exp(log_variance))
        return (jnp.sum(jax.nn.softplus(logits) - logits * y) + divergence) / len(x)

    def pinn(self, x, y):
        *hidden, last = (self.take(2) for _ in self.workload.sizes[1:])

        def network(x):
            for weight, bias in hidden:
                x = jnp.tanh(x @ weight + bias)
            return x @ last[0] + last[1]

        def with_slope(x):  # forward mode, since there is one input
            return jax.jvp(network, (x,), (jnp.ones_like(x),))

        (u, _), (_, curvature) = jax.jvp(with_slope, (x,), (jnp.ones_like(x),))
        return self.compare(curvature + u, y)
