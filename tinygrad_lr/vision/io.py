"""Pictures from files, as tensors."""

import enum
import os

from PIL import Image

from ..core.tensor import Tensor
from .transforms.functional import pil_to_tensor


class ImageReadMode(enum.Enum):
    """The channels that `read_image` gives."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = None, "L", "LA", "RGB", "RGBA"


def read_image(
    path: str | os.PathLike[str], mode: ImageReadMode | str = ImageReadMode.UNCHANGED
) -> Tensor:
    """The pixels of a file as (channels, height, width), from 0 to 255."""
    wanted = (ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).value
    with Image.open(path) as picture:
        return pil_to_tensor(picture.convert(wanted) if wanted else picture)


decode_image = read_image
