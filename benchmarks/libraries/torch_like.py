"""tinygrad_lr and PyTorch: one program, in which `torch` stands for either."""

import importlib

from workloads import BETA1, BETA2, EPS, HEADS

from . import Trainer, as_floats, scalar_loss


def mlp(torch, workload):
    nn, layers = torch.nn, []
    for outputs, inputs in workload.weight_shapes():
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1]) if len(layers) > 2 else layers[0]


def cnn(torch, workload):
    nn, layers = torch.nn, []
    *convolutions, (classes, features) = workload.weight_shapes()
    for outputs, inputs, size, _ in convolutions:
        layers += [nn.Conv2d(inputs, outputs, size, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, classes))


def attention(torch, workload):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.norm1 = nn.LayerNorm(width)
            self.qkv = nn.Linear(width, 3 * width)
            self.project = nn.Linear(width, width)
            self.norm2 = nn.LayerNorm(width)
            self.up = nn.Linear(width, 4 * width)
            self.down = nn.Linear(4 * width, width)

        def forward(self, x):
            batch, tokens, width = x.shape
            q, k, v = self.qkv(self.norm1(x)).split(width, dim=2)
            q = q.view(batch, tokens, HEADS, -1).transpose(1, 2)
            k = k.view(batch, tokens, HEADS, -1).transpose(1, 2)
            v = v.view(batch, tokens, HEADS, -1).transpose(1, 2)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.project(mixed.transpose(1, 2).reshape(batch, tokens, width))
            return x + self.down(F.gelu(self.up(self.norm2(x))))

    return Block(workload.sizes[1])


def build(name, workload, device):
    ours = name.startswith("tl")
    torch = importlib.import_module("tinygrad_lr" if ours else "torch")

    def read(loss):
        if device == "cuda":
            torch.cuda.synchronize()
        return [loss.item()]

    if workload.model == "scalar":
        return Trainer(scalar_step(torch, workload, device), as_floats(workload.batches()), read)

    model = {"mlp": mlp, "cnn": cnn, "attention": attention}[workload.model](torch, workload)
    model.to(device)
    load(torch, model, workload)
    if not ours and workload.model == "cnn":
        model.to(memory_format=torch.channels_last)  # PyTorch's quicker layout

    kind = torch.optim.Adam if workload.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(model.parameters(), lr=workload.lr, **quickest_options(name, workload))
    F = torch.nn.functional
    criterion = F.mse_loss if workload.loss == "mse" else F.cross_entropy

    def step(x, y):
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    batches = [tuple(torch.tensor(a, device=device) for a in pair) for pair in workload.batches()]
    if name == "tl.jit":
        return Trainer(torch.jit(step), batches, read)
    if name == "torch.compile":
        return Trainer(one_graph(torch, model, criterion, workload), batches, read)
    if name == "torch.graph":
        replay = cuda_graph(torch, step, *batches[0])
        load(torch, model, workload)  # undo the steps that the capture took to warm up
        for state in optimizer.state.values():
            for value in state.values():
                value.zero_()
        return Trainer(replay, batches, read)
    return Trainer(step, batches, read)


def load(torch, model, workload):
    """Give the model the starting weights that all libraries share."""
    weights = map(torch.tensor, workload.weights())
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))


def quickest_options(name, workload):
    """PyTorch's fused Adam is much quicker than its default. Its fused SGD is not."""
    if name in ("torch", "torch.graph") and workload.optimizer == "adam":
        return {"fused": True, "capturable": name == "torch.graph"}
    return {}


def scalar_step(torch, workload, device):
    weight, bias = (
        torch.tensor(w.item(), device=device, requires_grad=True) for w in workload.weights()
    )
    optimizer = torch.optim.SGD([weight, bias], lr=workload.lr)

    def step(xs, ys):
        optimizer.zero_grad()
        loss = scalar_loss(weight, bias, xs, ys)
        loss.backward()
        optimizer.step()
        return loss

    return step


def one_graph(torch, model, criterion, workload):
    """The step written with torch.func, so that torch.compile makes a single graph of it.

    Compiling the ordinary step breaks at `backward()` and is slower than not compiling.
    """
    params = {key: param.detach() for key, param in model.named_parameters()}
    means, squares = ({key: torch.zeros_like(p) for key, p in params.items()} for _ in range(2))
    count, lr, adam = torch.zeros(()), workload.lr, workload.optimizer == "adam"

    def loss_at(params, x, y):
        return criterion(torch.func.functional_call(model, params, x), y)

    def step(x, y):
        grads, loss = torch.func.grad_and_value(loss_at)(params, x, y)
        if adam:
            count.add_(1)
            size, scale = 1 / (1 - BETA1**count), torch.rsqrt(1 - BETA2**count)
        for key, move in grads.items():
            if adam:
                mean = means[key].lerp_(move, 1 - BETA1)
                square = squares[key].lerp_(move * move, 1 - BETA2)
                move = size * mean / (square.sqrt() * scale + EPS)
            params[key].sub_(move, alpha=lr)
        return loss

    return torch.compile(step, fullgraph=True, dynamic=False)


def cuda_graph(torch, step, x, y):
    """Capture `step`, after warming it up on a side stream as PyTorch requires."""
    x, y = x.clone(), y.clone()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(x, y)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(x, y)

    def replay(new_x, new_y):
        x.copy_(new_x)
        y.copy_(new_y)
        graph.replay()
        return loss

    return replay
