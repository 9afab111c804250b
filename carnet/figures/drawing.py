"""Figures of captions and attention, drawn with Pillow: matplotlib takes too long to import."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from carnet.data.images import open_image
from carnet.errors import require
from carnet.figures.fonts import Typesetter, is_right_to_left
from carnet.files import atomic_write

Picture = Path | Image.Image
Box = tuple[float, float, float, float]  # x1 y1 x2 y2, as fractions of the picture

PAPER, INK, GLOW, SHADE = (255, 255, 255), (33, 37, 41), (255, 190, 40), (12, 16, 38)
GAP = 12  # pixels around and between cards
SHEET_WIDTH = 1280
BOXES_DRAWN = 5  # per word; more hide the picture


def caption_figure(image: Picture, caption: str) -> Image.Image:
    """The picture above its caption."""
    return _sheet([_card(fitted(image, 640, 560), [caption], text_size=20, min_width=360)])


def attention_figure(
    image: Picture,
    words: Sequence[str],
    weights: np.ndarray,
    grid: tuple[int, int] | None,
    boxes: np.ndarray | None = None,
    window: Box = (0.0, 0.0, 1.0, 1.0),
) -> Image.Image:
    """The picture, then a panel per word that is lit where the word's weights are high.

    `weights` is [words, regions]. The regions are either the cells of `grid` (rows, columns),
    row by row, covering `window`; or `boxes` [regions, 4], in fractions of the whole picture.
    Each word's weights are shown relative to its largest.
    """
    require(grid or boxes is not None, "Attention cannot be drawn: the regions have no boxes.")
    photo = fitted(image, 240, 240)
    shaded = _tint(photo.convert("L").convert("RGB"), SHADE, 0.62)
    lit = _tint(photo, GLOW, 0.3)
    panels = [photo]
    for row in np.nan_to_num(np.asarray(weights, np.float32)):
        strength = row / (row.max() or 1)  # [regions], from 0 to 1
        if grid:
            panels.append(_grid_panel(lit, shaded, strength.reshape(grid), window))
        else:
            panels.append(_box_panel(lit, shaded, strength, np.asarray(boxes)))
    labelled = zip(panels, ["", *words], strict=True)
    cards = [_card(panel, [word], text_size=17, min_width=120) for panel, word in labelled]
    return _sheet(cards, is_right_to_left("".join(words)))


def contact_sheet(images: Sequence[Picture], captions: Sequence[Sequence[str]]) -> Image.Image:
    """Each picture above its captions."""
    cards = []
    for image, texts in zip(images, captions, strict=True):
        frame = Image.new("RGB", (304, 228), (241, 243, 245))  # equal frames line the texts up
        photo = fitted(image, *frame.size)
        frame.paste(photo, ((frame.width - photo.width) // 2, (frame.height - photo.height) // 2))
        cards.append(_card(frame, texts, text_size=13, centred=False))
    return _sheet(cards)


def save_figure(figure: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        figure.save(file, "PNG", compress_level=1)


def fitted(image: Picture, width: int, height: int) -> Image.Image:
    photo = open_image(image, at_least=max(width, height))
    scale = min(width / photo.width, height / photo.height)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    return photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def _tint(photo: Image.Image, colour: tuple[int, int, int], share: float) -> Image.Image:
    return Image.blend(photo, Image.new("RGB", photo.size, colour), share)


def _in_pixels(box: Box | np.ndarray, photo: Image.Image) -> tuple[int, int, int, int]:
    """At least one pixel wide and high; right and bottom are exclusive."""
    left, top, right, bottom = (round(edge) for edge in np.multiply(box, photo.size * 2))
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _grid_panel(
    lit: Image.Image, shaded: Image.Image, strength: np.ndarray, window: Box
) -> Image.Image:
    left, top, right, bottom = _in_pixels(window, lit)
    cells = Image.fromarray((strength * 255).astype(np.uint8))
    mask = Image.new("L", lit.size)
    mask.paste(cells.resize((right - left, bottom - top), Image.Resampling.BICUBIC), (left, top))
    return Image.composite(lit, shaded, mask)


def _box_panel(
    lit: Image.Image, shaded: Image.Image, strength: np.ndarray, boxes: np.ndarray
) -> Image.Image:
    heaviest_last = [index for index in np.argsort(strength)[-BOXES_DRAWN:] if strength[index] > 0]
    drawn = [(_in_pixels(boxes[index], lit), float(strength[index])) for index in heaviest_last]
    mask = Image.new("L", lit.size)
    for box, share in drawn:
        mask.paste(round(255 * share**2), box)
    panel = Image.composite(lit, shaded, mask)
    pen = ImageDraw.Draw(panel, "RGBA")
    for (left, top, right, bottom), share in drawn:
        colour, width = (*GLOW, round(255 * share)), 3 if share == 1 else 1
        pen.rectangle((left, top, right - 1, bottom - 1), outline=colour, width=width)
    return panel


def _card(
    photo: Image.Image,
    texts: Sequence[str],
    text_size: int,
    min_width: int = 0,
    centred: bool = True,
) -> Image.Image:
    """A picture with wrapped texts under it."""
    width, lines, y = max(photo.width, min_width), [], photo.height
    for text in texts:
        y += text_size // 2
        typesetter = Typesetter(text, text_size)
        for line in typesetter.lines(width):
            lines.append((typesetter, line, y))
            y += round(text_size * 1.3)
    card = Image.new("RGB", (width, y + text_size // 4), PAPER)  # Arabic reaches far below a line
    card.paste(photo, ((width - photo.width) // 2, 0))
    pen = ImageDraw.Draw(card)
    for typesetter, line, y in lines:
        spare = width - typesetter.width(line)
        typesetter.draw(
            pen, spare / 2 if centred else spare * typesetter.right_to_left, y, line, INK
        )
    return card


def _sheet(cards: Sequence[Image.Image], right_to_left: bool = False) -> Image.Image:
    """Cards of one width, in rows that are filled evenly."""
    if not cards:
        return Image.new("RGB", (2 * GAP, 2 * GAP), PAPER)
    pitch = cards[0].width + GAP
    columns = math.ceil(len(cards) / math.ceil(len(cards) / (SHEET_WIDTH // pitch)))
    rows = [cards[start : start + columns] for start in range(0, len(cards), columns)]
    heights = [max(card.height for card in row) + GAP for row in rows]
    sheet = Image.new("RGB", (GAP + columns * pitch, GAP + sum(heights)), PAPER)
    for index, card in enumerate(cards):
        row, column = divmod(index, columns)
        column = columns - 1 - column if right_to_left else column
        sheet.paste(card, (GAP + column * pitch, GAP + sum(heights[:row])))
    return sheet
