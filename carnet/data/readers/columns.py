"""Which columns of a table hold the image, its captions, its id and its split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

# Usual names without case, spaces or punctuation, the most telling first.
USUAL_IMAGE = (
    *("filename", "imagefilename", "imagefile", "imagepath", "imgpath", "filepath", "imagename"),
    *("imgname", "image", "img", "file", "path", "photo", "picture", "images", "imageid", "imgid"),
    *("name", "id"),
)
USUAL_CAPTION = (
    *("caption", "captions", "captiontext", "paragraph", "sentence", "sentences", "text"),
    *("description", "descriptions", "comment", "alttext", "raw"),
)
USUAL_ID = ("imageid", "imgid")  # a bare "id" is as often the row's
USUAL_SPLIT = ("split", "subset", "set", "partition")
USUAL_COUNTER = ("commentnumber", "captionnumber", "captionid", "index", "id", "unnamed0", "")

HOW_TO_NAME = (
    "Call them image and caption, or with data=table name them: "
    "data.image_column=NAME data.caption_column=NAME."
)


def simplify(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass(frozen=True)
class Columns:
    """Positions in a row."""

    image: int
    captions: tuple[int, ...]
    image_id: int | None
    split: int | None
    counters: tuple[int, ...]  # row and caption numbers
    passed_over: tuple[str, ...]  # names of other columns that might hold the captions

    @property
    def known(self) -> set[int | None]:
        return {self.image, *self.captions, self.image_id, self.split, *self.counters}


@dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave. The usual names stand in for the others."""

    image: str | None = None
    caption: str | None = None
    image_id: str | None = None
    split: str | None = None

    def not_found_in(self, header: str) -> str:
        given = ", ".join(repr(name) for name in vars(self).values() if name)
        wanted = "an image column and a caption column" + (f", and {given}" if given else "")
        return f"expected {wanted}, but found {header!r:.200}. {HOW_TO_NAME}"


@lru_cache(maxsize=64)  # every line of a JSON Lines file has its own header
def find_columns(header: tuple[str, ...], names: ColumnNames) -> Columns | None:
    """None unless the header has an image column, a caption column and all those named."""
    simple = [simplify(cell) for cell in header]
    if any(name and simplify(name) not in simple for name in vars(names).values()):
        return None

    def position(name: str | None, usual: Sequence[str]) -> int | None:
        wanted = [simplify(name)] if name else usual
        return next((simple.index(each) for each in wanted if each in simple), None)

    # Unless one is named, caption_1, caption_2, ... all hold captions.
    stems = simple if names.caption else [name.rstrip("0123456789") for name in simple]
    wanted = [simplify(names.caption)] if names.caption else USUAL_CAPTION
    present = [name for name in wanted if name in stems]
    image = position(names.image, USUAL_IMAGE)
    if image is None or not present:
        return None
    return Columns(
        image=image,
        captions=tuple(i for i, stem in enumerate(stems) if stem == present[0]),
        image_id=position(names.image_id, USUAL_ID),
        split=position(names.split, USUAL_SPLIT),
        counters=tuple(i for i, name in enumerate(simple) if name in USUAL_COUNTER),
        passed_over=tuple(header[stems.index(name)].strip() for name in present[1:]),
    )
