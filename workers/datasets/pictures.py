"""Turn an image file of any mode and size into RGB pixels of the stored shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from workers.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".ppm", ".pgm", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")
LARGEST_KEPT_SIDE = 512
PHOTO_SIDE = 224


@contextmanager
def _blaming(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {name}: {error}") from error


def upright_rgb(stored: Image.Image, name: object) -> Image.Image:
    """The image turned as its EXIF data says, in 8-bit RGB. Transparency is dropped."""
    with _blaming(name):
        picture = ImageOps.exif_transpose(stored)
        if picture.mode == "F":
            raise ValueError("its pixels are floating-point numbers of unknown range; save it with 8 or 16 bits")
        if picture.mode.startswith("I"):
            # Pillow clips 16-bit grey to 255 where it should scale.
            picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
        picture.info.pop("transparency", None)
        return picture.convert("RGB")


def read_picture(file: Path | IO[bytes], name: object) -> Image.Image:
    with _blaming(name), Image.open(file) as stored:
        return upright_rgb(stored, name)


def upright_shape(file: Path | IO[bytes], name: object) -> tuple[int, int]:
    """Height and width as `read_picture` gives them, from the header."""
    with _blaming(name), Image.open(file) as stored:
        # The base method reads the header alone; PNG's own decodes the image in search of a trailing EXIF chunk.
        turned = stored.format != "TIFF" and Image.Image.getexif(stored).get(0x0112) in (5, 6, 7, 8)
        return stored.size if turned else (stored.height, stored.width)


def common_shape(shapes: list[tuple[int, int]], side: int | None = None) -> tuple[int, int]:
    """The shape that small images share, or else a square: by default of the typical shorter side, at most 224."""
    if len(set(shapes)) == 1 and max(shapes[0]) <= LARGEST_KEPT_SIDE:
        return shapes[0]
    side = side or min(median_low(min(shape) for shape in shapes), PHOTO_SIDE)
    return side, side


@dataclass(frozen=True)
class Frame:
    """How an image of any size becomes one of the stored shape."""

    shape: tuple[int, int]
    crop: float | None = None
    """The central share of the shorter side that is kept. None stretches the whole image."""

    def fit(self, picture: Image.Image) -> np.ndarray:
        """uint8 of shape (3, height, width), equal to torchvision's Resize, or Resize and CenterCrop."""
        height, width = self.shape
        if self.crop is None:
            picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        else:
            shorter, side = min(picture.size), round(min(self.shape) / self.crop)
            wide, high = (side * length // shorter for length in picture.size)
            left, top = round((wide - width) / 2), round((high - height) / 2)
            picture = picture.resize((wide, high), Image.Resampling.BILINEAR)
            picture = picture.crop((left, top, left + width, top + height))
        return np.asarray(picture).transpose(2, 0, 1)
