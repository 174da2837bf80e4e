import io
import json
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from common import FIXTURES, T, close, host

import tinygrad_lr as tl
from tinygrad_lr.utils import saving

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def everything():
    """What version_1.safetensors holds. Never write that file again: users have its like."""
    weight = tl.nn.Parameter(tl.arange(6.0, device="cpu").reshape(2, 3))
    return {
        "model": {"a.weight": weight.detach(), "b.weight": weight.detach(), "live": weight},
        "state": {0: {"step": tl.tensor(2.0, dtype=tl.float64, device="cpu")}, "0": (0.9, [None])},
        "plain": [True, 2**100, 0.1, float("inf"), float("nan"), "전복", (), {}, {(1, 2): 3}],
        "array": np.array([[1, 2]], np.int16),
    }


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for a, b in zip(got, expected, strict=True):
            assert_same(a, b)
    elif hasattr(expected, "shape"):
        np.testing.assert_array_equal(host(got), host(expected), strict=True)
        for name in ("requires_grad", "device"):
            assert getattr(got, name, None) == getattr(expected, name, None)
    else:
        assert repr(got) == repr(expected)


@pytest.mark.parametrize(
    "make",
    [
        everything,
        lambda: None,
        lambda: T([1.0]) * 2,
        lambda: [tl.ones(2, dtype=d) for d in (tl.float16, tl.float64, tl.int8, tl.long, tl.bool)],
        lambda: [(x := tl.randn(3, 4)).T, x[::2, 1], x.sum(), x[:0], x[0].expand(2, 4)],
        lambda: {"a.b": tl.ones(1), "a": {"b": tl.zeros(1)}, "__metadata__": tl.ones(2)},
        lambda: {"tensor": {"tuple": [1]}, 1: tl.ones(1), "1": tl.zeros(1)},
        lambda: tl.default_generator.get_state(),
    ],
)
def test_round_trip(path, make):
    tl.save(saved := make(), path)
    assert_same(tl.load(str(path)), saved)
    assert os.listdir(path.parent) == [path.name]


def test_version_1_still_opens():
    assert_same(tl.load(FIXTURES / "checkpoint_v1.safetensors"), everything())


def test_numpy_scalars_and_byte_orders(path):
    tl.save([np.float32(0.5), np.int64(3), np.array([1, 2], ">i4")], path)
    assert_same(tl.load(path), [0.5, 3, np.array([1, 2], np.int32)])


def test_only_tied_weights_are_tied(path):
    tl.save([saved := everything()["model"], tl.ones(1).any(), tl.ones(1).any()], path)
    loaded, first, second = tl.load(path)
    loaded["a.weight"].zero_(), first.zero_()
    assert [x.sum().item() for x in loaded.values()] == [0, 0, 0] and second
    assert saved["live"].sum() == tl.load(path)[0]["live"].sum() == 15


def test_loaded_tensors_outlive_the_file(path):
    tl.save(tl.ones(5000), path)
    loaded = tl.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.sum() == 5000


def tied_model(nn):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    return model


def test_two_steps_save_load_and_two_more_equal_four(path):
    def start():
        optimizer = tl.optim.Adam((model := tied_model(tl.nn)).parameters(), lr=0.1)
        return model, optimizer, tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)

    def two_steps(model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step(), scheduler.step()

    x, first, second = tl.randn(5, 4), start(), start()
    two_steps(*first)
    tl.save([part.state_dict() for part in first], path)
    for part, state in zip(second, tl.load(path, map_location="cpu", weights_only=True)):
        part.load_state_dict(state)
    two_steps(*first), two_steps(*second)
    assert_same(*[[part.state_dict() for part in run] for run in (first, second)])
    assert second[0][3].weight is second[0][0].weight


def test_weights_go_to_pytorch_and_back(torch, path):
    from safetensors.torch import load_file, save_file

    ours, theirs, x = tied_model(tl.nn), tied_model(torch.nn), tl.randn(5, 4)
    ours(x)
    tl.save(ours.state_dict(), path)
    theirs.load_state_dict(load_file(path))
    close(ours.eval()(x), theirs.eval()(torch.tensor(host(x))), atol=1e-6)

    theirs = tied_model(torch.nn).eval()
    save_file({name: value.clone() for name, value in theirs.state_dict().items()}, path)
    ours.load_state_dict(tl.load(path))
    close(ours(x), theirs(torch.tensor(host(x))), atol=1e-6)

    for dtype in (torch.float8_e4m3fn, torch.complex64):
        save_file({"w": torch.ones(2).to(dtype)}, path)
        with pytest.raises(ValueError, match=r"\.float\(\)"):
            tl.load(path)
    torch.save(theirs.state_dict(), path)
    with pytest.raises(ValueError, match="torch.save"):
        tl.load(path)


def test_bfloat16_is_widened_exactly(torch, path):
    from safetensors.torch import save_file

    values = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).reshape(256, 256)
    saved = {"all": values, "one": values[200, 3].clone(), "none": values[:0].clone()}
    save_file(saved, path)
    for name, loaded in tl.load(path).items():
        np.testing.assert_array_equal(host(loaded), host(saved[name].float()), strict=True)
        loaded.zero_()


@pytest.mark.parametrize("noted", [True, False])
def test_a_tied_weight_that_is_stored_once_fills_both_names(torch, path, noted):
    from safetensors.torch import save_file, save_model

    ours, theirs = tied_model(tl.nn), tied_model(torch.nn)
    if noted:
        save_model(theirs, path)
        ours[3].weight = tl.nn.Parameter(tl.zeros(4, 4))
    else:
        save_file({k: v for k, v in theirs.state_dict().items() if k != "0.weight"}, path)
    assert ours.load_state_dict(tl.load(path)) == ([], [])
    for name, value in theirs.state_dict().items():
        close(ours.state_dict()[name], value, 0, 0)


def test_open_files(path):
    with open(path, "wb") as file:
        tl.save(everything(), file)
    with open(path, "rb") as file:
        assert_same(tl.load(file), everything())
    assert_same(tl.load(path), everything())
    tl.save([1], buffer := io.BytesIO())
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        tl.load(buffer)
    buffer.seek(0)
    assert tl.load(buffer) == [1]
    with open(path) as file, pytest.raises(TypeError, match="mode 'rb'"):
        tl.load(file)


def rewrite(path, structure, version="1"):
    arrays, text = {"w": np.ones(2, np.float32)}, json.dumps(structure)
    metadata = dict(zip(saving.KEYS, (version, text, saving._checksum(text, arrays))))
    safetensors.numpy.save_file(arrays, path, metadata)


def test_a_file_from_a_gpu_opens_anywhere(path):
    rewrite(path, {"tensor": ["w", "cuda", False, False]})
    assert tl.load(path).device == ("cuda" if tl.cuda.is_available() else "cpu")
    assert tl.load(path, map_location=tl.device("cpu")).device == "cpu"
    with pytest.raises(ValueError, match="expected 'cpu' or 'cuda'"):
        tl.load(path, map_location="tpu")


def test_every_cut_and_every_changed_byte_is_noticed(path):
    tl.save({"w": tl.ones(2), "epoch": 3}, path)
    whole = path.read_bytes()
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="model.safetensors (is damaged|has format)"):
                tl.load(path)


def test_foreign_and_later_files(path):
    with pytest.raises(FileNotFoundError):
        tl.load(path)
    path.write_bytes(pickle.dumps({"w": [1.0]}))
    with pytest.raises(ValueError, match="not a safetensors file"):
        tl.load(path)
    rewrite(path, None, version="2")
    with pytest.raises(ValueError, match="version '2'.*upgrade"):
        tl.load(path)
    for structure in ({"array": "missing"}, {"set": []}, {"dict": [1]}):
        rewrite(path, structure)
        with pytest.raises(ValueError, match="structure cannot be read"):
            tl.load(path)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    tl.save("old", path)
    loop = []
    loop.append(loop)
    for value, message in [
        ({"run": [tl.nn.Linear(1, 1)]}, r"'run.0', of type Linear.*state_dict\(\)"),
        (np.array(["text"]), "tolist"),
        (loop, "contains itself"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tl.save(value, path)
    with pytest.raises(OSError, match="not a file"):
        tl.save(1, path.parent)
    with pytest.raises(FileNotFoundError, match="make the folder"):
        tl.save(1, path.parent / "missing" / "file")
    assert tl.load(path) == "old"


@posix
@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_write_that_stops_half_way_leaves_the_old_file(path, action):
    tl.save("old", path)
    program = f"""
import resource, signal, tinygrad_lr as tl
save = tl.save
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
save(tl.ones(100_000, device="cpu"), {str(path)!r})
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert tl.load(path) == "old"
    if action == "SIG_DFL":
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "left as it was" in result.stderr and os.listdir(path.parent) == [path.name]


@posix
def test_links_and_permissions_are_kept(path):
    link, usual = path.with_name("latest"), path.with_name("usual")
    tl.save(1, path), usual.touch()
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640), link.symlink_to(path)
    tl.save(2, link)
    assert link.is_symlink() and tl.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640
