import io

import numpy as np
import pytest
from common import T as leaf
from common import close, host
from PIL import Image

import tinygrad_lr as tl
from tinygrad_lr.vision import transforms as T
from tinygrad_lr.vision.transforms import InterpolationMode
from tinygrad_lr.vision.transforms import functional as F
from tinygrad_lr.vision.utils import make_grid, save_image

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 5, 8), np.uint8)
PICTURE = Image.fromarray(PIXELS.transpose(1, 2, 0))


def padded(rows, columns, **options):
    return np.pad(PIXELS, [(0, 0), rows, columns], **options)


@pytest.fixture(params=["PIL", "tensor"])
def apply(request):
    """The pixels that a transform makes of the picture, in either of its forms."""
    if request.param == "PIL":
        return lambda transform: host(F.pil_to_tensor(transform(PICTURE)))
    return lambda transform: host(transform(tl.tensor(PIXELS)))


@pytest.mark.parametrize(
    "transform, expected",
    [
        (T.CenterCrop(2), PIXELS[:, 2:4, 3:5]),
        (T.CenterCrop((4, 3)), PIXELS[:, 0:4, 2:5]),  # halves round to even
        (T.CenterCrop((8, 4)), padded((1, 2), (0, 0))[..., 2:6]),
        (T.Pad(1, 7), padded((1, 1), (1, 1), constant_values=7)),
        (T.Pad((1, 2), padding_mode="edge"), padded((2, 2), (1, 1), mode="edge")),
        (T.Pad((1, 2, 3, 4), padding_mode="reflect"), padded((2, 4), (1, 3), mode="reflect")),
        (T.Pad([2], padding_mode="symmetric"), padded((2, 2), (2, 2), mode="symmetric")),
        (T.Pad(-1), PIXELS[:, 1:-1, 1:-1]),
        (T.RandomHorizontalFlip(1), PIXELS[..., ::-1]),
        (T.RandomVerticalFlip(1), PIXELS[:, ::-1]),
        (T.RandomVerticalFlip(0), PIXELS),
        (T.RandomApply([T.Pad(1)], 0), PIXELS),
        (T.RandomApply([T.Pad(1), T.Pad(2)], 1), padded((3, 3), (3, 3))),
        (T.Resize(10, InterpolationMode.NEAREST), PIXELS.repeat(2, 1).repeat(2, 2)),
        (T.RandomResizedCrop(5, (2, 2), (1, 1)), PIXELS[..., 1:6]),
        (
            T.Compose([T.CenterCrop(5), T.RandomRotation((90, 90))]),
            np.rot90(PIXELS[..., 2:7], 1, (1, 2)),
        ),
    ],
    ids=str,
)
def test_pixels_go_where_they_should(apply, transform, expected):
    np.testing.assert_array_equal(apply(transform), expected)


def test_sizes_and_greys(apply):
    assert apply(T.Resize(3)).shape == (3, 3, 4)
    assert apply(T.Resize(10, max_size=12)).shape == (3, 7, 12)
    assert apply(T.RandomCrop(9, pad_if_needed=True)).shape == (3, 9, 9)
    assert apply(T.RandomResizedCrop((2, 3))).shape == (3, 2, 3)
    assert apply(T.RandomRotation((45, 45), fill=9))[:, 0, 0].tolist() == [9, 9, 9]
    grey = np.tensordot([0.299, 0.587, 0.114], PIXELS, 1)
    close(apply(T.Grayscale(3)), [grey] * 3, atol=1.03)  # a tensor of bytes is rounded down


def test_random_crops_reach_every_place_and_follow_the_seed():
    def corners():
        tl.manual_seed(1)
        return [T.RandomCrop(2)(tl.arange(12).view(3, 4))[0, 0].item() for _ in range(80)]

    assert corners() == corners() and set(corners()) == {0, 1, 2, 4, 5, 6}


@pytest.mark.parametrize("size", [(3, 5), (11, 2), (5, 29)])
@pytest.mark.parametrize(
    "mode, antialias",
    [("bilinear", True), ("bilinear", False), ("bicubic", True), ("nearest", False)],
)
def test_a_tensor_is_resized_as_pytorch_interpolates(torch, size, mode, antialias):
    ours, theirs = leaf(PIXELS[None] / 255), torch.tensor(PIXELS[None] / 255, requires_grad=True)
    results = [
        F.resize(ours, size, InterpolationMode(mode), antialias=antialias),
        torch.nn.functional.interpolate(theirs, size, mode=mode, antialias=antialias),
    ]
    close(*results, atol=1e-6)
    for result in results:
        (result**2).sum().backward()
    close(ours.grad, theirs.grad, atol=1e-5)


def test_a_random_transform_stays_random_under_the_jit():
    step, x = tl.jit(lambda x: T.RandomHorizontalFlip()(x), backend="numpy"), tl.tensor([[1.0, 2]])
    with pytest.warns(UserWarning, match="eager"):
        assert {step(x)[0, 0].item() for _ in range(20)} == {1, 2}


def test_between_pictures_and_tensors():
    x = T.ToTensor()(PICTURE)
    assert x.dtype == tl.float32 and T.ToPILImage()(x) == PICTURE
    close(x, PIXELS / 255)
    close(T.ConvertImageDtype(tl.uint8)(x), PIXELS)
    close(F.to_tensor(np.array([[2.5, 300]])), [[[2.5, 300]]])
    close(F.to_tensor(Image.new("1", (1, 1), 1)), [[[1]]])
    close(F.to_pil_image(leaf([[-0.5, 0.5, 1.5]])), [[0, 127, 255]])
    assert F.to_pil_image(x, "HSV").mode == "HSV"


def test_normalize():
    x, mean, std = F.to_tensor(PICTURE), [0.1, 0.2, 0.3], tl.tensor([1.0, 2, 4])
    expected = ((PIXELS.T / 255 - mean) / [1, 2, 4]).T
    close(tl.nn.Sequential(T.Normalize(mean, std))(x[None])[0], expected)
    assert T.Normalize(mean, std, inplace=True)(x) is x
    close(x, expected)


@pytest.mark.parametrize(
    "setting, colour",
    [
        ({}, (200, 0, 0)),
        ({"brightness": (0.5, 0.5)}, (100, 0, 0)),
        ({"saturation": (0, 0)}, (60, 60, 60)),
        ({"contrast": (0.5, 0.5)}, (130, 30, 30)),
        ({"hue": (1 / 3, 1 / 3)}, (0, 200, 0)),
    ],
)
def test_colour_jitter(setting, colour):
    assert (
        T.ColorJitter(**setting)(Image.new("RGB", (1, 1), (200, 0, 0))).getpixel((0, 0)) == colour
    )


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: T.Normalize(0, 1)(PICTURE), r"ToTensor\(\) before"),
        (lambda: T.Normalize([0.5] * 3, [0.5] * 3)(tl.ones(1, 2, 2)), "1 channels"),
        (lambda: T.Normalize(0, 0)(tl.ones(1, 2, 2)), "is 0"),
        (lambda: T.ToTensor()(tl.ones(1, 2, 2)), "not Tensor"),
        (lambda: T.Resize(2)(PIXELS), "ToPILImage"),
        (lambda: T.Resize((1, 2, 3))(PICTURE), "a size is"),
        (lambda: T.RandomCrop(6)(PICTURE), "6 by 6 from 5 by 8"),
        (lambda: T.ColorJitter(0.5)(tl.ones(3, 2, 2)), "before ToTensor"),
        (lambda: T.Pad(1, padding_mode="wrap")(PICTURE), "padding_mode"),
        (lambda: T.ToPILImage()(tl.ones(2, 3, 4, 4)), "one picture"),
        (lambda: make_grid(PIXELS), "a tensor of images"),
        (lambda: tl.vision.models, "vision has no 'models'.*tl.load"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        make()


def test_make_grid():
    images = leaf([[[[1.0, 2]]], [[[3, 4]]], [[[5, 9]]]])
    line = [-1] * 7
    expected = [line, [-1, 1, 2, -1, 3, 4, -1], line, [-1, 5, 9, -1, -1, -1, -1], line]
    grid = make_grid(list(images), 2, 1, pad_value=-1)
    close(grid, [expected] * 3)
    assert not grid.requires_grad and make_grid(images[0]).shape == (3, 1, 2)
    for options, row in [
        ({}, np.array([0, 1, 2, 3, 4, 8]) / 8),
        ({"scale_each": True}, [0, 1] * 3),
        ({"value_range": (2, 4)}, [0, 0, 0.5, 1, 1, 1]),
    ]:
        close(make_grid(images, padding=0, normalize=True, **options)[0, 0], row)


def test_save_image(tmp_path):
    x = tl.tensor([[-1, 0.499, 0.501, 2]])
    save_image(x, tmp_path / "x.png")
    save_image(x, file := io.BytesIO(), "png")
    assert file.getvalue() == (tmp_path / "x.png").read_bytes()
    close(Image.open(file).getchannel("G"), [[0, 127, 128, 255]])


def test_read_image(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    close(tl.vision.io.read_image(path), pixels.transpose(2, 0, 1))
    rgb = tl.vision.io.read_image(path, tl.vision.io.ImageReadMode.RGB)
    close(rgb, pixels.transpose(2, 0, 1)[:3])
    assert rgb.dtype == tl.uint8
