"""An augmentation: any callable from a PIL image to a PIL image."""

import random
from dataclasses import dataclass

from PIL import Image, ImageFilter


@dataclass
class RandomBlur:
    largest_radius: float

    def __call__(self, picture: Image.Image) -> Image.Image:
        return picture.filter(ImageFilter.GaussianBlur(random.uniform(0, self.largest_radius)))
