"""Data sets from files of our own making, served on loopback."""

import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import socket
import tarfile
import threading

import numpy as np
import pytest
from common import close, host
from PIL import Image
from samples.pictures import idx

import tinygrad_lr as tl
from tinygrad_lr.utils.data import DataLoader, Subset, default_collate
from tinygrad_lr.vision import datasets
from tinygrad_lr.vision import transforms as T

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(0, 256, (6, 28, 28), np.uint8)
PHOTOS = RANDOM.integers(0, 256, (6, 3, 32, 32), np.uint8)
LABELS = [3, 1, 4, 1, 5, 9]
IMAGES_FILE, LABELS_FILE = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
SERVED = {IMAGES_FILE: gzip.compress(idx(DIGITS)), LABELS_FILE: gzip.compress(idx(LABELS))}
TEST_BATCH = "cifar-10-batches-py/test_batch"


def batch_file(protocol=4):
    return pickle.dumps({b"data": PHOTOS.reshape(6, -1), b"labels": LABELS}, protocol)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def md5(content):
    return hashlib.md5(content).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.asked.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.files[name]) + self.server.withheld)
        self.end_headers()
        self.wfile.write(self.server.files[name])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Takes the place of every address, so that no test can reach a real one."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.withheld = dict(SERVED), [], 0
        server.url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for kind in (datasets.MNIST, datasets.FashionMNIST):
            resources = [(name, md5(SERVED.get(name, b""))) for name, _ in kind.resources]
            monkeypatch.setattr(kind, "mirrors", [server.url])
            monkeypatch.setattr(kind, "resources", resources)
        monkeypatch.setattr(datasets.CIFAR10, "url", server.url + "cifar")
        threading.Thread(target=server.serve_forever, args=[0.001]).start()
        yield server
        server.shutdown()


@pytest.fixture
def mnist(tmp_path):
    return functools.partial(datasets.MNIST, tmp_path, train=False, download=True)


@pytest.fixture
def cifar(tmp_path):
    put(tmp_path / TEST_BATCH, batch_file())
    return functools.partial(datasets.CIFAR10, tmp_path, train=False)


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
def test_only_the_split_asked_for_is_fetched_and_only_once(tmp_path, server, name):
    for download in (True, True, False):
        data = getattr(datasets, name)(str(tmp_path), False, download=download)
    assert server.asked == list(SERVED)
    assert files_in(tmp_path) == [f"{name}/raw/{file}" for file in SERVED]
    put(tmp_path / "plain", b"")
    assert len({path.stat().st_mode for path in tmp_path.rglob("*") if path.is_file()}) == 1
    picture, label = data[-2]
    assert (len(data), picture.mode, label, type(label)) == (6, "L", 5, int)
    close(picture, DIGITS[4])
    assert (data.data.dtype, data.targets.dtype) == (tl.uint8, tl.int64)
    assert data.test_data is data.data and data.test_labels.tolist() == LABELS
    assert data.class_to_idx[data.classes[9]] == 9


def test_files_that_torchvision_unpacked_are_found(tmp_path, mnist, server):
    for name, content in SERVED.items():
        put(tmp_path / "MNIST/raw" / name.removesuffix(".gz"), gzip.decompress(content))
    close(mnist().data, DIGITS)
    assert not server.asked


@pytest.mark.parametrize(
    "served, withheld, message",
    [
        ({}, 0, "404"),
        ({IMAGES_FILE: SERVED[IMAGES_FILE][:-9]}, 0, "cut off or altered"),
        ({IMAGES_FILE: SERVED[IMAGES_FILE][:-9]}, 9, "IncompleteRead"),
        ({IMAGES_FILE: gzip.compress(idx(255 - DIGITS))}, 0, "cut off or altered"),
    ],
)
def test_a_bad_download_leaves_no_file(tmp_path, mnist, server, served, withheld, message):
    server.files, server.withheld = served, withheld
    with pytest.raises(RuntimeError, match=f"(?s)could not download.*{message}.*save it as"):
        mnist()
    assert files_in(tmp_path) == []


def test_a_mirror_that_is_down_is_named_or_passed_over(tmp_path, mnist, server, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        monkeypatch.setattr(datasets.MNIST, "mirrors", [down])
        with pytest.raises(RuntimeError, match=f"{down}.*Check the network"):
            mnist()
        assert files_in(tmp_path) == []
        monkeypatch.setattr(datasets.MNIST, "mirrors", [down, server.url])
        assert len(mnist()) == 6


@pytest.mark.parametrize(
    "name, content, message",
    [
        (IMAGES_FILE, SERVED[IMAGES_FILE][:99], "is damaged"),
        (IMAGES_FILE, b"<html>", "is damaged"),
        (IMAGES_FILE, gzip.compress(idx(DIGITS)[:-1]), "is damaged"),
        (IMAGES_FILE, SERVED[LABELS_FILE], "another format"),
        (LABELS_FILE, gzip.compress(idx([1, 2])), "6 images for 2 labels"),
    ],
    ids=range(5),
)
def test_a_damaged_file_is_named_or_fetched_again(tmp_path, mnist, name, content, message):
    with pytest.raises(RuntimeError, match="is missing: pass download=True"):
        mnist(download=False)
    mnist()
    put(tmp_path / "MNIST/raw" / name, content)
    with pytest.raises(RuntimeError, match=message):
        mnist(download=False)
    assert len(mnist()) == 6


# As Python 2 wrote the real files: strings of bytes, and NumPy's module under its old name.
PYTHON_2 = (
    b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    b"(K\x01K\x06M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
    b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x48\x00\x00"
    + PHOTOS.tobytes()
    + b"tbU\x06labels](K\x03K\x01K\x04K\x01K\x05K\x09eu."
)


@pytest.mark.parametrize("content", [PYTHON_2, *map(batch_file, (2, 4, 5))], ids=range(4))
def test_cifar_files_of_any_python(tmp_path, cifar, content):
    put(tmp_path / TEST_BATCH, content)
    data = cifar()
    close(data.data, PHOTOS.transpose(0, 2, 3, 1))
    assert data.targets == LABELS and data[0][0].mode == "RGB" and data.classes[data[0][1]] == "cat"


def test_a_cifar_file_never_runs_code(tmp_path, cifar):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, message in [
        (pickle.dumps(Call()), "asks to run"),
        (batch_file()[:-99], "damaged"),
    ]:
        put(tmp_path / TEST_BATCH, content)
        with pytest.raises(RuntimeError, match=message):
            cifar()
    assert not (tmp_path / "ran").exists()


def test_cifar_unpacks_its_own_files_and_no_others(tmp_path, server, monkeypatch):
    names = [f"cifar-10-batches-py/data_batch_{n}" for n in range(1, 6)]
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        link = tarfile.TarInfo(names[0])
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "linked")
        tar.addfile(link)
        for name in [*names, TEST_BATCH, "../outside", str(tmp_path / "absolute")]:
            member = tarfile.TarInfo(name)
            member.size = len(batch_file())
            tar.addfile(member, io.BytesIO(batch_file()))
    server.files["cifar"] = archive.getvalue()
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(archive.getvalue()))
    assert datasets.CIFAR10(tmp_path / "data", download=True).targets == LABELS * 5
    assert files_in(tmp_path) == [f"data/{name}" for name in [*names, "cifar-10-python.tar.gz"]]
    assert len(datasets.CIFAR10(tmp_path / "data", False, download=True)) == 6
    assert server.asked == ["cifar"]


PIPELINES = {
    "plain": T.ToTensor(),
    "normalized": T.Compose([T.ToTensor(), T.Normalize(0.5, 0.25)]),
    "random": T.Compose([T.RandomCrop(24, 2), T.RandomHorizontalFlip(), T.ToTensor()]),
    "v2": T.Compose([T.v2.ToImage(), T.v2.ToDtype(tl.float32, scale=True), T.Normalize(0.5, 2)]),
    "one's own": T.Compose([T.ToTensor(), lambda x: x[0] - x.mean(), T.ToDtype(tl.float64)]),
    "arrays": np.array,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_batch_holds_exactly_the_samples(mnist, cifar, name):
    for make in (mnist, cifar):
        data = make(transform=PIPELINES[name], target_transform=lambda label: label / 2)
        tl.manual_seed(0)
        (batch,) = DataLoader(Subset(data, [5, 0, 2]), 3)
        tl.manual_seed(0)
        for ours, each in zip(batch, default_collate([data[i] for i in (5, 0, 2)]), strict=True):
            assert ours.dtype == each.dtype and ours.is_contiguous()
            np.testing.assert_array_equal(host(ours), host(each))


def test_a_plain_batch_makes_no_pictures(mnist, monkeypatch):
    monkeypatch.setattr(Image, "fromarray", lambda _: pytest.fail("made a picture"))
    ((images, labels),) = DataLoader(mnist(transform=PIPELINES["normalized"]), 6)
    close(images, (DIGITS[:, None] / 255 - 0.5) / 0.25, atol=1e-6)
    assert labels.tolist() == LABELS and labels.dtype == tl.int64


def test_batches_follow_what_a_user_changes(tmp_path, mnist):
    class Unlabelled(datasets.MNIST):
        @functools.wraps(datasets.MNIST.__getitem__)
        def __getitem__(self, index):
            return super().__getitem__(index)[0]

    data = mnist(transform=T.ToTensor())
    data.data, data.targets = data.data[data.targets == 1], np.array([7, 8])
    ((images, labels),) = DataLoader(data, 6)
    close(images[:, 0] * 255, DIGITS[[1, 3]])
    assert labels.tolist() == [7, 8]
    (tmp_path / "Unlabelled").symlink_to("MNIST")  # the folder has the name of the class
    (images,) = DataLoader(Unlabelled(tmp_path, False, T.ToTensor()), 6)
    assert images.shape == (6, 1, 28, 28)
    with pytest.raises(TypeError, match="ToTensor"):
        next(iter(DataLoader(mnist())))


def test_image_folder(tmp_path):
    for level, name in enumerate(["dog/b.png", "dog/a.PNG", "dog/more/0.bmp", "cat/z.png"]):
        put(tmp_path / name, b"")
        Image.new("L", (3, 2), level).save(tmp_path / name)
    put(tmp_path / "dog/notes.txt", b"")
    data = datasets.ImageFolder(tmp_path, T.PILToTensor())
    assert data.class_to_idx == {"cat": 0, "dog": 1} and data.targets == [0, 1, 1, 1]
    ((images, _),) = DataLoader(data, 4)
    assert images.shape == (4, 3, 2, 3) and images[:, 0, 0, 0].tolist() == [3, 1, 0, 2]
    with pytest.raises(FileNotFoundError, match="no folders"):
        datasets.ImageFolder(tmp_path / "cat")
    with pytest.raises(FileNotFoundError, match="'cat'.*no picture"):
        datasets.ImageFolder(tmp_path, is_valid_file=lambda path: path.endswith("bmp"))


def test_postscript_is_never_opened(tmp_path):
    put(tmp_path / "cat/a.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n")
    with pytest.raises(OSError, match="cannot identify.*a.jpg"):
        datasets.ImageFolder(tmp_path)[0]


def test_fake_data_repeats():
    data = datasets.FakeData(20, (3, 4, 5), 2, T.ToTensor())
    assert {label for _, label in data} == {0, 1} and data[0][0].shape == (3, 4, 5)
    assert data[1][0].equal(data[1][0]) and not data[1][0].equal(data[2][0])
