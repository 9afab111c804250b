"""Pictures as a backbone's input."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from carnet.data.images import open_image, open_with_digest, quiet_pillow
from carnet.types import Preprocessing

# A large picture first shrinks by a cheap whole factor, to no less than this many times its final
# size. From 3 on, the result differs from a plain resize by about one grey level.
REDUCING_GAP = 3


class View(NamedTuple):
    """Where a crop lies within its room to move, and whether it is mirrored."""

    x: float = 0.5
    y: float = 0.5
    flip: bool = False


CENTRE = View()


def window(
    size: tuple[int, int], preprocessing: Preprocessing | None, view: View = CENTRE
) -> tuple[float, float, float, float]:
    """The part of a picture that the backbone sees: x1 y1 x2 y2, as fractions."""
    if preprocessing is None or preprocessing.resize is None:
        return 0.0, 0.0, 1.0, 1.0
    side = min(size) * preprocessing.size / preprocessing.resize
    width, height = side / size[0], side / size[1]
    left, top = (1 - width) * view.x, (1 - height) * view.y
    return left, top, min(left + width, 1.0), min(top + height, 1.0)


def to_pixels(
    source: Path | Image.Image, preprocessing: Preprocessing, view: View = CENTRE
) -> Tensor:
    """uint8 [size, size, 3]"""
    return _resized(open_image(source, _side_needed(preprocessing)), preprocessing, view)


def pixels_with_digest(path: Path, preprocessing: Preprocessing, view: View) -> tuple[Tensor, str]:
    """As `to_pixels`, with the digest of the very bytes that were decoded."""
    picture, digest = open_with_digest(path, _side_needed(preprocessing))
    return _resized(picture, preprocessing, view), digest


def _side_needed(preprocessing: Preprocessing) -> int:
    return REDUCING_GAP * (preprocessing.resize or preprocessing.size)


def _resized(picture: Image.Image, preprocessing: Preprocessing, view: View) -> Tensor:
    left, top, right, bottom = np.multiply(
        window(picture.size, preprocessing, view), picture.size * 2
    )
    picture = picture.resize(
        (preprocessing.size, preprocessing.size),
        Image.Resampling[preprocessing.interpolation.upper()],
        box=(left, top, right, bottom),
        reducing_gap=REDUCING_GAP,
    )
    pixels = torch.from_numpy(np.array(picture))
    return pixels.flip(1) if view.flip else pixels


def in_threads[Loaded](load: Callable[..., Loaded], *arguments: Iterable[Any]) -> list[Loaded]:
    """`map`, for work in Pillow, which releases the interpreter's lock."""
    with quiet_pillow(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(load, *arguments))
