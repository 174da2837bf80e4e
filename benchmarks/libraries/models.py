"""The models and losses as a course would write them. `torch` is tinygrad_lr or PyTorch."""

from workloads import CLASSES, HEADS, VOCABULARY


def mlp(torch, workload):
    nn, layers = torch.nn, []
    for (outputs, inputs), _ in workload.layers():
        layers += [nn.Linear(inputs, outputs), nn.Tanh() if workload.model == "pinn" else nn.ReLU()]
    return nn.Sequential(*layers[:-1]) if len(layers) > 2 else layers[0]


def cnn(torch, workload):
    nn, layers = torch.nn, []
    *convolutions, (classes, features) = (weight for weight, _ in workload.layers())
    for outputs, inputs, size, _ in convolutions:
        layers += [nn.Conv2d(inputs, outputs, size, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, classes))


def resnet(torch, workload):
    nn, (_, c1, c2) = torch.nn, workload.sizes

    def normalized(inputs, outputs, size=3, stride=1):
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.first = normalized(inputs, outputs, 3, stride)
            self.second = normalized(outputs, outputs)
            self.shortcut = normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return torch.relu(self.second(torch.relu(self.first(x))) + self.shortcut(x))

    body = [normalized(3, c1), nn.ReLU(), Block(c1, c1, 1), Block(c1, c2, 2)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c2, CLASSES))


def attention(torch, workload):
    nn, F, width, dropout = torch.nn, torch.nn.functional, workload.sizes[1], workload.dropout

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1 = nn.LayerNorm(width)
            self.qkv = nn.Linear(width, 3 * width)
            self.project = nn.Linear(width, width)
            self.norm2 = nn.LayerNorm(width)
            self.up = nn.Linear(width, 4 * width)
            self.down = nn.Linear(4 * width, width)
            self.drop = nn.Dropout(dropout)

        def forward(self, x):
            batch, tokens, _ = x.shape
            q, k, v = self.qkv(self.norm1(x)).split(width, dim=2)
            q = q.view(batch, tokens, HEADS, -1).transpose(1, 2)
            k = k.view(batch, tokens, HEADS, -1).transpose(1, 2)
            v = v.view(batch, tokens, HEADS, -1).transpose(1, 2)
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
            x = x + self.drop(self.project(mixed.transpose(1, 2).reshape(batch, tokens, width)))
            return x + self.drop(self.down(F.gelu(self.up(self.norm2(x)))))

    return Block()


def gpt(torch, workload):
    nn, (tokens, width, blocks) = torch.nn, workload.sizes

    class Gpt(nn.Module):
        def __init__(self):
            super().__init__()
            self.token = nn.Embedding(VOCABULARY, width)
            self.position = nn.Embedding(tokens, width)
            self.blocks = nn.Sequential(*(attention(torch, workload) for _ in range(blocks)))
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, VOCABULARY)

        def forward(self, x):
            x = self.token(x) + self.position(torch.arange(x.shape[1], device=x.device))
            return self.head(self.norm(self.blocks(x)))

    return Gpt()


def recurrent(torch, workload):
    nn, (_, width, hidden) = torch.nn, workload.sizes

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.token = nn.Embedding(VOCABULARY, width)
            self.layer = getattr(nn, workload.model.upper())(width, hidden, batch_first=True)
            self.head = nn.Linear(hidden, VOCABULARY)

        def forward(self, x):
            return self.head(self.layer(self.token(x))[0])

    return Recurrent()


def vae(torch, workload):
    nn, (pixels, hidden, code), random = torch.nn, workload.sizes, workload.random

    class Vae(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode = nn.Sequential(nn.Linear(pixels, hidden), nn.ReLU())
            self.mean = nn.Linear(hidden, code)
            self.log_variance = nn.Linear(hidden, code)
            self.decode = nn.Sequential(
                nn.Linear(code, hidden), nn.ReLU(), nn.Linear(hidden, pixels)
            )

        def forward(self, x):
            x = self.encode(x)
            mean, log_variance = self.mean(x), self.log_variance(x)
            noise = torch.randn_like(mean) if random else 1
            return self.decode(mean + noise * torch.exp(0.5 * log_variance)), mean, log_variance

    return Vae()


MODELS = {"mlp": mlp, "cnn": cnn, "attention": attention, "lstm": recurrent, "gru": recurrent}
MODELS |= {"gpt": gpt, "resnet": resnet, "vae": vae, "pinn": mlp}


def criterion(torch, workload, functional=False):
    """`loss(model, x, y)`. With `functional`, it takes derivatives by torch.func alone."""
    F = torch.nn.functional

    def next_token(model, x, y):
        return F.cross_entropy(model(x).reshape(-1, VOCABULARY), y.reshape(-1))

    def elbo(model, x, y):
        logits, mean, log_variance = model(x)
        divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        return (F.binary_cross_entropy_with_logits(logits, y, reduction="sum") + divergence) / len(
            x
        )

    def residual(model, x, y):
        x = x.clone().requires_grad_()
        u = model(x)
        (slope,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
        (curvature,) = torch.autograd.grad(slope, x, torch.ones_like(u), create_graph=True)
        return F.mse_loss(curvature + u, y)

    def functional_residual(model, x, y):
        def total(x):
            u = model(x)
            return u.sum(), u

        def total_slope(x):
            slope, u = torch.func.grad(total, has_aux=True)(x)
            return slope.sum(), u

        curvature, u = torch.func.grad(total_slope, has_aux=True)(x)
        return F.mse_loss(curvature + u, y)

    compare = F.mse_loss if workload.loss == "mse" else F.cross_entropy
    special = dict.fromkeys(("lstm", "gru", "gpt"), next_token)
    special |= {"vae": elbo, "pinn": functional_residual if functional else residual}
    return special.get(workload.model, lambda model, x, y: compare(model(x), y))
