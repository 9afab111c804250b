"""A caption, with what is needed to draw it."""

import base64
import html
import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from carnet.data.images import open_image
from carnet.data.pixels import window
from carnet.figures.drawing import attention_figure, caption_figure, save_figure
from carnet.types import Preprocessing

FIGURE_PIXELS = 640


@dataclass(frozen=True, eq=False)
class Caption:
    text: str
    words: list[str] = field(repr=False)
    score: float  # what the search ranked it by
    cut: bool  # it reached the length limit without ending
    attention: np.ndarray | None = field(repr=False)  # [words, regions]; a grid goes row by row
    boxes: np.ndarray | None = field(repr=False)  # [regions, 4], as fractions; None for a grid
    image: Path | Image.Image = field(repr=False)
    preprocessing: Preprocessing | None = field(repr=False)  # None for outside features
    alternatives: list[Caption] = field(default_factory=list, repr=False)  # the rest of n_best

    def __str__(self) -> str:
        return self.text

    def fields(self, with_alternatives: bool = False) -> dict[str, Any]:
        """As a row of `carnet predict`'s output has it, or an answer of `carnet serve`."""
        own = {"caption": self.text, "score": self.score, "cut": self.cut}
        others = {"alternatives": [each.fields() for each in self.alternatives]}
        return own | others if with_alternatives else own

    @property
    def has_regions(self) -> bool:
        """Whether it is known where on the picture the regions lie."""
        count = 0 if self.attention is None else self.attention.shape[1]
        is_grid = self.preprocessing is not None and math.isqrt(count) ** 2 == count
        return is_grid or self.boxes is not None

    def figures(self) -> dict[str, Image.Image]:
        """The "caption" figure, and the "attention" figure where the decoder attends."""
        photo = open_image(self.image, FIGURE_PIXELS)
        figures = {"caption": caption_figure(photo, self.text)}
        if self.attention is not None and self.has_regions:
            side = math.isqrt(self.attention.shape[1])
            grid = (side, side) if self.boxes is None else None
            seen = window(photo.size, self.preprocessing)
            figures["attention"] = attention_figure(
                photo, self.words, self.attention, grid, self.boxes, seen
            )
        return figures

    def save_figures(self, folder: Path) -> dict[str, Image.Image]:
        figures = self.figures()
        for name, figure in figures.items():
            save_figure(figure, folder / f"{name}.png")
        return figures

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        figures, jpeg = self.figures(), io.BytesIO()
        figures.get("attention", figures["caption"]).save(jpeg, "JPEG", quality=90)
        source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
        text = html.escape(self.text)
        return f'<figure><img src="{source}"><figcaption>{text}</figcaption></figure>'
