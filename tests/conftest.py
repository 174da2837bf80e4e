import functools
import os
import sys

import hypothesis
import pytest

import tinygrad_lr as tl
from tinygrad_lr.backend import devices

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "cuda", "standin"),
        default="cpu",
        help="the default device of the tests; standin is cuda on a strict imitation of CuPy",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only(reason): the test is about the CPU")
    device = config.getoption("device")
    if device == "standin":
        import standin

        standin.install()
        paths = [standin.PATH, standin.PATH.parent.parent, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    # By way of the environment, so that the programs which tests start follow.
    on_gpu = device != "cpu" and tl.cuda.is_available()
    os.environ["TINYGRAD_LR_DEVICE"] = "cuda" if on_gpu else "cpu"


def pytest_collection_modifyitems(config, items):
    if config.getoption("device") == "cpu":
        return
    try:
        tl.set_default_device("cuda")
    except RuntimeError as error:
        for item in items:
            item.add_marker(pytest.mark.skip(reason=str(error)))
    for item in items:
        if marker := item.get_closest_marker("cpu_only"):
            item.add_marker(pytest.mark.skip(reason=f"CPU only: {marker.args[0]}"))


def pytest_terminal_summary(terminalreporter):
    reasons = [str(report.longrepr) for report in terminalreporter.stats.get("skipped", [])]
    if count := sum("'torch'" in reason or "'expecttest'" in reason for reason in reasons):
        terminalreporter.write_line(
            f"{count} tests or whole files that compare with PyTorch were skipped. "
            'To include them: pip install ".[dev,oracle]"',
            yellow=True,
        )


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


@pytest.fixture
def gpu(request):
    """Makes "cuda" the default device: the real one under `--device cuda`, else the stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "default", devices.CUDA)
        if request.config.getoption("device") == "cpu":  # for this test only
            import standin

            for name, module in standin.MODULES.items():
                patch.setitem(sys.modules, name, module)
            patch.setattr(standin.arrays.memory, "allocator", standin.arrays.memory.malloc)
            patch.setattr(devices, "_cupy", functools.cache(devices._cupy.__wrapped__))
        yield


@pytest.fixture
def synchronisations(request, gpu):
    """How often the stand-in has made the host wait, by the function that asked."""
    if request.config.getoption("device") == "cuda":
        pytest.skip("this needs the stand-in")
    from standin import synchronisations

    synchronisations.clear()
    return synchronisations


@pytest.fixture(scope="session")
def torch():
    """PyTorch, as an oracle."""
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    return torch
