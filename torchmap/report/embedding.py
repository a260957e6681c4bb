"""Pictures and masks, made small and written as data URLs."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from torchmap.io.pictures import opened, shown_size

_MASK_PIXELS = 500


class Window(NamedTuple):
    """A part of a picture, in its pixels."""

    left: float
    top: float
    width: float
    height: float


def embedded_picture(file: Path, window: Window, pixels: int) -> str:
    """The window, with at most so many `pixels` on its longer side."""
    reduction = max(window.width / pixels, window.height / pixels, 1)
    with opened(file) as picture:
        picture.draft(None, [max(int(side / reduction), 1) for side in picture.size])
        picture = ImageOps.exif_transpose(picture)
        left, top, width, height = np.multiply(window, picture.width / shown_size(file)[0])
        part = _in_colour(picture.crop((left, top, left + width, top + height)))
    part.thumbnail((pixels, pixels))
    return _data_url(part, "JPEG")


def embedded_mask(mask: np.ndarray) -> str:
    picture = Image.fromarray(mask)
    picture.thumbnail((_MASK_PIXELS, _MASK_PIXELS))
    return _data_url(picture, "PNG")


def _in_colour(picture: Image.Image) -> Image.Image:
    if picture.mode[0] in "IF":  # more than 8 bits, which converting would cut off
        values = np.nan_to_num(np.asarray(picture, np.float32))
        low, high = np.percentile(values[::4, ::4], [0.1, 99.9])
        stretched = (values - low) * 255 / (high - low or 1)
        picture = Image.fromarray(stretched.clip(0, 255).astype(np.uint8))
    return picture.convert("RGB")


def _data_url(picture: Image.Image, kind: str) -> str:
    picture.save(buffer := io.BytesIO(), kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"
