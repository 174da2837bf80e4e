"""The data sets' files: fetching them, and reading them without trusting them."""

import gzip
import io
import os
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Array
from ..utils.files import replacing


class DamagedFile(RuntimeError):
    """A file is missing, cut off, or not what its name says."""


def download(urls: list[str], md5: str, path: Path) -> None:
    """Have the file with this checksum at `path`, from the first address that serves it."""
    import pooch

    failures = []
    for url in urls:
        try:
            pooch.retrieve(url, f"md5:{md5}", path.name, path.parent, progressbar=True)
            path.chmod(path.parent.stat().st_mode & 0o666)  # pooch leaves it private
            return
        except (OSError, ValueError) as error:
            altered = "what came is cut off or altered: " * isinstance(error, ValueError)
            failures.append(f"{url} ({altered}{error})")
    raise RuntimeError(
        f"could not download {' or '.join(failures)}. Check the network and try again, or fetch "
        f"the file another way and save it as {path}"
    )


def unpack(archive: Path, names: list[str]) -> None:
    """Put these members of a tar file beside it. The archive never chooses a path or a link."""
    with tarfile.open(archive) as members:
        for member in members:
            if member.name in names and member.isfile() and (file := members.extractfile(member)):
                (archive.parent / member.name).parent.mkdir(exist_ok=True)
                with replacing(archive.parent / member.name) as draft:
                    draft.write_bytes(file.read())


def read_idx(packed: Path, ndim: int) -> Array:
    """The bytes in one of MNIST's files, from its unpacked copy if that is there and whole."""
    problem = f"{packed} is missing"
    for path in filter(Path.exists, (packed.with_suffix(""), packed)):
        try:
            data = gzip.decompress(path.read_bytes()) if path == packed else path.read_bytes()
            if data[:4] != bytes([0, 0, 8, ndim]):
                raise ValueError("it has another format")
            shape = np.frombuffer(data, ">u4", ndim, offset=4).tolist()
            return np.frombuffer(data, np.uint8, offset=4 + 4 * ndim).reshape(shape)
        except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
            problem = f"{path} is damaged ({error})"
    raise DamagedFile(problem)


class _Pickled:
    """Stands for a NumPy array or dtype in a pickle, and only notes what it would be made of."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __setstate__(self, parts: tuple[Any, ...]) -> None:
        self.parts = parts


class _DataOnly(pickle.Unpickler):
    """A pickle runs whatever functions it names. This one is given none that does anything."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how an old protocol spells bytes
            return lambda text, _: text.encode("latin-1")
        if module.startswith("numpy") and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return _Pickled
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_cifar(path: Path) -> tuple[Array, list[int]]:
    """The pictures (N, 32, 32, 3) and the labels in one of CIFAR-10's files."""
    if not path.exists():
        raise DamagedFile(f"{path} is missing")
    file = io.BytesIO(path.read_bytes())
    try:
        batch = {os.fsdecode(k): v for k, v in _DataOnly(file, encoding="bytes").load().items()}
        (pixels,) = (p for p in batch["data"].parts if isinstance(p, (bytes, bytearray)))
        labels = [int(label) for label in batch["labels"]]
        planes = np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, 32, 32)
    except Exception as error:  # a damaged pickle can raise anything
        raise DamagedFile(f"{path} is damaged ({error!r})") from error
    return planes.transpose(0, 2, 3, 1), labels
