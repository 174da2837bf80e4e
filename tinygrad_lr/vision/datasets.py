"""Data sets of pictures, with torchvision's arguments and folders."""

import os
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..backend import Array
from ..core.tensor import wrap
from ..utils.data import Dataset, default_collate
from ..utils.data.dataloader import in_batches
from . import files
from .transforms.functional import to_pil_image
from .transforms.transforms import on_batch

Folder = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None
IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class VisionDataset(Dataset[tuple[Any, Any]]):
    """Sample i is a PIL image through `transform`, and its label through `target_transform`."""

    classes: list[str]
    targets: Any

    def __init__(
        self, root: Folder = "", *, transform: Transform = None, target_transform: Transform = None
    ) -> None:
        self.root = os.path.expanduser(root)
        self.transform, self.target_transform = transform, target_transform

    def __len__(self) -> int:
        return len(self.targets)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} samples, transform={self.transform})"

    def _sample(self, picture: Any, label: Any) -> tuple[Any, Any]:
        return self.transform(picture) if self.transform else picture, self._target(label)

    def _target(self, label: Any) -> Any:
        return self.target_transform(label) if self.target_transform else label


class _Downloaded(VisionDataset):
    """A data set that is fetched once, and held in memory as `data` and `targets`."""

    data: Any

    def __init__(
        self,
        root: Folder,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, self.class_to_idx = train, {name: i for i, name in enumerate(self.classes)}
        try:
            self._read()
        except files.DamagedFile as error:
            if not download:
                raise RuntimeError(f"{error}: pass download=True, or check `root`") from None
            self._download()
            self._read()

    def _read(self) -> None:
        raise NotImplementedError

    def _download(self) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.data)

    def _batch(self, rows: Array) -> Any:
        pixels, labels = np.asarray(self.data)[rows], _labels(self.targets, rows)
        images = on_batch(self.transform, pixels)
        return [images, default_collate([self._target(label) for label in labels])]

    @in_batches(_batch)
    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        picture = Image.fromarray(np.asarray(self.data)[index].copy())
        return self._sample(picture, *_labels(self.targets, [index]))


def _labels(targets: Any, rows: Any) -> list[Any]:
    """Some labels from `targets`, which users replace with lists, arrays and tensors."""
    if isinstance(targets, list):
        return [targets[i] for i in rows]
    return np.asarray(targets)[rows].tolist()


class MNIST(_Downloaded):
    """Handwritten digits, 28 by 28 pixels (LeCun, Cortes, Burges): 60,000, and 10,000 to test."""

    mirrors = ["https://ossci-datasets.s3.amazonaws.com/mnist/"]
    resources = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes = [
        "0 - zero", "1 - one", "2 - two", "3 - three", "4 - four",
        "5 - five", "6 - six", "7 - seven", "8 - eight", "9 - nine",
    ]  # fmt: skip
    train_data = test_data = property(attrgetter("data"))  # older names, which lessons still use
    train_labels = test_labels = property(attrgetter("targets"))

    def _files(self) -> dict[Path, str]:
        folder = Path(self.root, type(self).__name__, "raw")
        needed = self.resources[:2] if self.train else self.resources[2:]
        return {folder / name: md5 for name, md5 in needed}

    def _read(self) -> None:
        images, labels = map(files.read_idx, self._files(), (3, 1))
        if len(images) != len(labels):
            folder = min(self._files()).parent
            raise files.DamagedFile(f"{folder} has {len(images)} images for {len(labels)} labels")
        self.data, self.targets = wrap(images.copy()), wrap(labels.astype(np.int64))

    def _download(self) -> None:
        for path, md5 in self._files().items():
            files.download([mirror + path.name for mirror in self.mirrors], md5, path)


class FashionMNIST(MNIST):
    """Ten kinds of clothing in MNIST's format (Xiao, Rasul and Vollgraf)."""

    mirrors = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes = [
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
        "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip


class CIFAR10(_Downloaded):
    """Colour photographs of 32 by 32 pixels (Krizhevsky): 50,000, and 10,000 to test."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename, tgz_md5 = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    classes = [
        "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"
    ]  # fmt: skip

    def _files(self) -> list[str]:
        names = [f"data_batch_{n}" for n in range(1, 6)] if self.train else ["test_batch"]
        return [f"cifar-10-batches-py/{name}" for name in names]

    def _read(self) -> None:
        batches = [files.read_cifar(Path(self.root, name)) for name in self._files()]
        self.data = np.concatenate([pictures for pictures, _ in batches])
        self.targets = [label for _, labels in batches for label in labels]

    def _download(self) -> None:
        archive = Path(self.root, self.filename)
        files.download([self.url], self.tgz_md5, archive)
        files.unpack(archive, self._files())


class FakeData(VisionDataset):
    """Pictures of noise with random labels, to try a program without downloading."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.image_size, self.seeds = image_size, range(random_offset, random_offset + size)
        self.targets = [int(np.random.default_rng(i).integers(num_classes)) for i in self.seeds]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        noise = np.random.default_rng(self.seeds[index]).integers(0, 256, self.image_size, np.uint8)
        return self._sample(to_pil_image(wrap(noise)), self.targets[index])


def default_loader(path: str) -> Image.Image:
    """A picture in RGB. Only pixel formats are read: PostScript in a .jpg file would be run."""
    with Image.open(path, formats=["JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF"]) as picture:
        return picture.convert("RGB")


class ImageFolder(VisionDataset):
    """The pictures in `root`, which has a folder for each class: root/cat/1.png, root/dog/2.jpg."""

    def __init__(
        self,
        root: Folder,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.loader, self.samples = loader, []
        wanted = is_valid_file or (lambda path: path.lower().endswith(IMG_EXTENSIONS))
        for name, label in sorted(self.class_to_idx.items()):
            walk = sorted(os.walk(os.path.join(self.root, name), followlinks=True))
            paths = [os.path.join(at, file) for at, _, names in walk for file in sorted(names)]
            found = [(path, label) for path in paths if wanted(path)]
            if not found and not allow_empty:
                raise FileNotFoundError(
                    f"the class folder {name!r} in {self.root} has no picture "
                    f"({', '.join(IMG_EXTENSIONS)}): remove it, or pass allow_empty=True"
                )
            self.samples += found
        self.imgs, self.targets = self.samples, [label for _, label in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        """The names of the folders in order, and each one's label."""
        if classes := sorted(path.name for path in Path(directory).iterdir() if path.is_dir()):
            return classes, {name: i for i, name in enumerate(classes)}
        raise FileNotFoundError(f"{directory} has no folders: make one for each class's pictures")

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._sample(self.loader(path), label)
