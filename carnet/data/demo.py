"""Generated scenes of coloured shapes, whose captions can only be got right by looking."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from carnet.data.records import Annotations, Record
from carnet.files import atomic_write, cache_root
from carnet.text.ptb import tokenize

SIZE = 224
COLOURS = {
    "red": (220, 40, 40),
    "green": (30, 160, 60),
    "blue": (40, 80, 220),
    "yellow": (240, 200, 20),
}
SHAPES = {  # the distances of an outline's corners from its centre, in turn
    "circle": [0.9] * 60,
    "square": [1.1] * 4,
    "triangle": [1.1] * 3,
    "star": [1.15, 0.45] * 5,
}
# One wording is the commonest, so that accuracy follows the objects and not a choice of wording.
CAPTIONS = ("there is {}",) * 3 + ("a picture of {}", "{} on a pale background")
SENTENCES = ("There is {}.", "We can see {}.")


class Shape(NamedTuple):
    colour: str
    kind: str
    x: float
    y: float
    radius: float


def read_demo(scenes: int, paragraphs: bool) -> Annotations:
    """The first `scenes` scenes, drawn into the cache folder where they are missing."""
    folder = cache_root() / "demo"
    records = []
    for number in range(scenes):
        shapes = _scene(number)
        path = folder / f"scene_{number:05}.png"
        if not path.exists():
            _draw(shapes, path)
        names = [f"a {shape.colour} {shape.kind}" for shape in shapes]
        if paragraphs:
            captions = [" ".join(map(sentence.format, names)) for sentence in SENTENCES]
        else:
            captions = [caption.format(" and ".join(names)) for caption in CAPTIONS]
        records.append(Record(number, path, tuple(captions), None, folder))
    return Annotations(records)


def object_word_accuracy(captions: Sequence[str], records: Sequence[Record]) -> float:
    """The share of captions that name exactly their scene's objects, each with its colour."""

    def objects(text: str) -> Counter[tuple[str, str]]:
        words = tokenize(text)
        pairs = zip(["", *words], [*words, ""], strict=True)
        return Counter(pair for pair in pairs if pair[0] in COLOURS or pair[1] in SHAPES)

    pairs = zip(captions, records, strict=True)
    return sum(objects(text) == objects(record.captions[0]) for text, record in pairs) / len(
        records
    )


def _scene(number: int) -> list[Shape]:
    """One to three shapes in different quarters, listed in the order of COLOURS."""
    rng = random.Random(number)
    count = rng.randint(1, 3)
    colours = sorted(rng.sample(list(COLOURS), count), key=list(COLOURS).index)
    quarters = rng.sample([(1, 1), (1, 3), (3, 1), (3, 3)], count)
    return [
        Shape(
            colour,
            rng.choice(list(SHAPES)),
            x * SIZE / 4 + rng.uniform(-9, 9),
            y * SIZE / 4 + rng.uniform(-9, 9),
            rng.uniform(32, 41),
        )
        for colour, (x, y) in zip(colours, quarters, strict=True)
    ]


def _draw(shapes: Sequence[Shape], path: Path) -> None:
    picture = Image.new("RGB", (SIZE, SIZE), (240, 240, 236))
    for colour, kind, x, y, radius in shapes:
        corners = []
        for corner, reach in enumerate(SHAPES[kind]):
            angle = math.tau * (corner + 0.5) / len(SHAPES[kind])
            distance = reach * radius
            corners.append((x + distance * math.sin(angle), y + distance * math.cos(angle)))
        ImageDraw.Draw(picture).polygon(corners, fill=COLOURS[colour])
    with atomic_write(path) as file:
        picture.save(file, "PNG", compress_level=1)
