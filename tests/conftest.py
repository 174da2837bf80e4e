import os
import sys
from pathlib import Path

import hypothesis
import pytest
from common import installed

import tinygrad_lr as tl

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "cuda", "emulator"),
        default="cpu",
        help="the default device of the tests; emulator is cuda, with CuPy running on the CPU",
    )
    parser.addoption("--playground", type=Path, help="a built playground, to test in a browser")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only(reason): the test is about the CPU")
    device = config.getoption("device")
    # By way of the environment, so that the programs which tests start follow.
    os.environ["TINYGRAD_LR_DEVICE"] = "cpu" if device == "cpu" else "cuda"
    if device == "emulator":
        import emulator

        sys.path.insert(0, str(emulator.PATH))
        paths = [str(emulator.PATH), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    try:
        tl.set_default_device(None)
    except RuntimeError as error:
        raise pytest.UsageError(error) from error


def pytest_collection_modifyitems(config, items):
    on_cpu = config.getoption("device") == "cpu"
    for item in items:
        if on_cpu and "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.skip(reason="it needs --device emulator or cuda"))
        elif not on_cpu and (marker := item.get_closest_marker("cpu_only")):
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
def gpu():
    """The test needs "cuda" as the default device, and may switch to the CPU to compare."""
    yield
    tl.set_default_device(None)


@pytest.fixture
def emulator(request, gpu):
    """The emulator, to count what the GPU is asked to do, or to reorder its threads."""
    if request.config.getoption("device") != "emulator":
        pytest.skip("it needs --device emulator")
    return sys.modules["emulator"]


@pytest.fixture(scope="session")
def torch():
    """PyTorch, as an oracle."""
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    return torch


@pytest.fixture(scope="module")
def chromium():
    """A module's tests share one browser, since starting it is slow."""
    path = installed("chromium", "chromium-browser")
    offline = """--disable-gpu --disable-quic --no-first-run --disable-sync
        --disable-background-networking --disable-component-update"""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=offline.split())
        yield browser
        browser.close()
