"""tinygrad_lr and PyTorch: one program, in which `torch` stands for either."""

import importlib
import warnings

from workloads import BETA1, BETA2, EPS

from . import Trainer, as_floats, scalar_loss
from .models import MODELS, criterion


def build(name, workload, device):
    ours = name.startswith("tl")
    torch = importlib.import_module("tinygrad_lr" if ours else "torch")

    if ours:  # a step that fell back to a slower form must not be timed under a compiler's name
        warnings.filterwarnings("error", ".* runs .*(eagerly|on NumPy), ")

    def read(loss):
        if device == "cuda":
            torch.cuda.synchronize()
        return loss.reshape(-1).tolist()

    if workload.model == "scalar":
        return Trainer(scalar_step(torch, workload, device), as_floats(workload.batches()), read)

    model = MODELS[workload.model](torch, workload).to(device)
    load(torch, model, workload)
    batches = [tuple(torch.tensor(a, device=device) for a in pair) for pair in workload.batches()]
    if not ours and batches[0][0].ndim == 4:  # channels last is PyTorch's quicker layout
        model.to(memory_format=torch.channels_last)
        batches = [(x.to(memory_format=torch.channels_last), y) for x, y in batches]

    kind = torch.optim.Adam if workload.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(model.parameters(), lr=workload.lr, **quickest_options(name, workload))
    loss_of = criterion(torch, workload)
    if name == "tl.compile":
        model = torch.compile(model)
    elif name == "torch.compile":
        if not (workload.large and workload.optimizer == "adam"):
            return Trainer(one_graph(torch, model, workload), batches, read)
        loss_of = torch.compile(loss_of, dynamic=False)  # and fused Adam, which beats its own

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model, x, y)
        loss.backward()
        optimizer.step()
        return loss

    if name == "tl.jit":
        return Trainer(torch.jit(step), batches, read)
    if name == "tl.scan":
        xs, ys = (torch.tensor(a, device=device) for a in workload.stacked())
        return Trainer(torch.jit(step).scan, [(xs, ys)], read, len(xs))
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
    names = [name for name, _ in model.named_parameters()]
    weights = dict(zip(names, map(torch.tensor, workload.weights()), strict=True))
    model.load_state_dict(weights, strict=False)  # running statistics keep their start


def quickest_options(name, workload):
    """PyTorch's fused Adam is much quicker than its default. Its fused SGD is not."""
    if name.startswith("torch") and workload.optimizer == "adam":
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


def one_graph(torch, model, workload):
    """The step written with torch.func, so that torch.compile makes a single graph of it.

    Compiling the ordinary step breaks at `backward()` and is slower than not compiling.
    """
    params = {key: param.detach() for key, param in model.named_parameters()}
    means, squares = ({key: torch.zeros_like(p) for key, p in params.items()} for _ in range(2))
    count, lr, adam = torch.zeros(()), workload.lr, workload.optimizer == "adam"
    loss_of = criterion(torch, workload, functional=True)

    def loss_at(params, x, y):
        return loss_of(lambda x: torch.func.functional_call(model, params, x), x, y)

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
