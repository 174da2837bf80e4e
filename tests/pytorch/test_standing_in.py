"""`tinygrad-lr run`, `tl.as_torch`, and the errors for names that we lack."""

import functools
import subprocess
import sys
import textwrap

import pytest

import tinygrad_lr as tl
from tinygrad_lr.pytorch import names


@pytest.fixture
def run(tmp_path):
    """Runs a script from another folder, through `tinygrad-lr run` or by Python itself."""
    (tmp_path / "course").mkdir()
    (tmp_path / "course/helper.py").write_text("ANSWER = 42")

    def run(source, *arguments, through=("-m", "tinygrad_lr", "run")):
        (tmp_path / "course/lesson.py").write_text(textwrap.dedent(source))
        command = [sys.executable, *through, "course/lesson.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    "ending", ["", "sys.exit(3)", "sys.exit('no data')", "f = lambda: 1 / 0\nf()", "def ("]
)
def test_a_script_runs_as_python_would_run_it(run, ending):
    source = f"""import sys, pickle, helper
class Own: pass
print(sys.argv, __name__, __file__, sys.path[0], helper.ANSWER, pickle.dumps(Own()))
{ending}"""
    arguments = "--help", "--", "-x", "--version", "a b"
    assert run(source, *arguments) == run(source, *arguments, through=())


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("raise SystemExit(3)", 3), ("1 / 0", 1)])
def test_a_script_is_watched_however_it_ends(run, tmp_path, ending, status):
    source = f"""import os, torch
os.chdir("course")
net = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(5):
    net(torch.ones(4, 2)).square().mean().backward()
    optimizer.step()
print("done")
{ending}"""
    code, out, report = run(source, through=("-m", "tinygrad_lr", "run", "--watch", "run.html"))
    assert (code, out) == (status, "done\n")
    assert "[gradients-not-cleared]" in report and "lesson.py:6" in report
    assert "net.weight" in (tmp_path / "run.html").read_text("utf-8")


def test_watching_never_overwrites_a_script(run, tmp_path):
    command = "-m", "tinygrad_lr", "run", "--watch", "course/helper.py"
    code, out, message = run("print('ran')", through=command)
    assert (code, out) == (1, "") and "must end in .html" in message
    assert (tmp_path / "course/helper.py").read_text() == "ANSWER = 42"


def test_pytorchs_paths_lead_to_our_modules(run):
    source = """
        import torch.nn.functional as F
        import torch.backends.cudnn as cudnn
        import torch.nn.parallel, torch.nn.modules.normalization, torch.optim.adam
        from torch.autograd import Variable, gradcheck
        from torch.nn.modules.module import Module
        from torch.nn.parameter import Parameter
        from torch.optim.optimizer import Optimizer
        from torch.utils.data.dataloader import DataLoader, default_collate
        import torchvision.transforms.functional as TF
        from torchvision.datasets.mnist import MNIST
        import tinygrad_lr as tl

        tl.as_torch()
        assert torch is tl and F is tl.nn.functional and cudnn is tl.backends.cudnn
        assert (Module, Parameter, Optimizer) == (tl.nn.Module, tl.nn.Parameter, tl.optim.Optimizer)
        assert DataLoader is tl.utils.data.DataLoader and torch.optim.adam.Adam is tl.optim.Adam
        assert MNIST is tl.vision.datasets.MNIST and TF is tl.vision.transforms.functional
        assert F.__spec__.name == "tinygrad_lr.nn.functional"
        assert tl.nn.normalization.__name__ == "tinygrad_lr.nn.normalization"
    """
    assert run(source) == (0, "", "")


def test_every_way_of_asking_for_what_we_lack_is_answered(run):
    lines = {
        "import torch.fft": "tinygrad_lr has no 'fft'",
        "from torch import hub": "tl.load",
        "import torch; torch.ones(1).to(torch.bfloat16)": "use float32",
        "from torch.distributed import init_process_group as f; f()": "tl.distributed",
        "from torch.optim.lr_scheduler import Odd": "lr_scheduler has no 'Odd'",
        "from torch.nn.parallel import DistributedDataParallel as f; f()": "tl.distributed",
        "import torch.onnx; torch.onnx.export": "onnx has no 'export'",
        "import torch; torch.ones(1).cfloat()": "NumPy or SciPy",
    }
    source = f"""
        for line in {list(lines)}:
            try:
                exec(line)
            except (ImportError, AttributeError, NotImplementedError) as error:
                print(error)
        torch.ones(1).odd()
    """
    status, out, err = run(source)
    for message, expected in zip(out.splitlines(), lines.values(), strict=True):
        assert expected in message and "subset of PyTorch" in message
    assert status == 1 and "tinygrad_lr.Tensor has no 'odd'" in err


def test_the_real_pytorch_is_never_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", type(sys)("torch"))
    with pytest.raises(RuntimeError, match="already imported.*restart"):
        tl.as_torch()


def reach(path):
    return functools.reduce(getattr, path.split("."), tl)


@pytest.mark.parametrize(
    "path, message",
    [
        ("nn.Odd", "tinygrad_lr.nn has no 'Odd': tinygrad_lr offers a subset of PyTorch$"),
        ("nn.DistributedDataParallel", "use tl.distributed"),
        ("nn.cross_entropy", "use tinygrad_lr.nn.functional.cross_entropy"),
        ("backward", "use tinygrad_lr.Tensor.backward"),
        ("nn.functional.gelu_", "use gelu, and copy_"),
        ("autograd.odd", "autograd has no 'odd'"),
    ],
)
def test_a_name_that_we_lack_says_so(path, message):
    with pytest.raises(AttributeError, match=message):
        reach(path)


def test_families_are_attributes_too():
    assert reach("utils.data.sampler.RandomSampler") is tl.utils.data.RandomSampler
    assert reach("distributions.normal.Normal") is tl.distributions.Normal
    assert reach("nn.modules.loss.MSELoss") is tl.nn.MSELoss


def test_substitutes_are_only_for_what_we_lack():
    for key in " ".join(names.SUBSTITUTES).split():
        for path in (key, f"nn.{key}", f"Tensor.{key}"):
            with pytest.raises((AttributeError, NotImplementedError), match="has no"):
                reach(path)()


def test_mixed_precision_code_takes_the_plain_step():
    weight = tl.ones(2, requires_grad=True)
    optimizer, scaler = tl.optim.SGD([weight], lr=0.25), tl.cuda.amp.GradScaler()
    with tl.autocast("cuda", dtype=tl.bfloat16):
        loss = weight.square().sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    assert weight.tolist() == [0.5, 0.5] and loss.dtype == tl.float32


def test_tensorboard_logs_take_tensors(run, tmp_path):
    pytest.importorskip("tensorboardX")
    source = f"""
        import struct, torch
        from pathlib import Path
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter({str(tmp_path / "logs")!r}) as writer:
            writer.add_scalar("the loss", torch.tensor(1.375, requires_grad=True), 1)
            writer.add_histogram("the weights", values=torch.randn(9))
        (log,) = [path.read_bytes() for path in Path(writer.log_dir).iterdir()]
        assert b"the_loss" in log.replace(b" ", b"_") and struct.pack("<f", 1.375) in log
    """
    assert run(source) == (0, "", "")


def test_sparse_tensors_have_the_numbers_of_pytorchs(torch):
    results = []
    for library in (tl, torch):
        values = library.tensor([1.0, 2.0, 4.0], requires_grad=True)
        edges = library.sparse_coo_tensor([[0, 1, 0], [2, 0, 2]], values, (2, 3))
        out = library.spmm(edges, library.arange(6.0).reshape(3, 2))
        out.square().sum().backward()
        results.append([x.tolist() for x in (edges.to_dense(), out, values.grad)])
    assert results[0] == results[1]
    with pytest.raises(IndexError, match="out of range"):
        tl.sparse_coo_tensor([[0], [3]], [1.0], (2, 3))
