import hypothesis
import pytest

import tinygrad_lr as tl

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


@pytest.fixture(scope="session")
def torch():
    """PyTorch, as an oracle."""
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    return torch
