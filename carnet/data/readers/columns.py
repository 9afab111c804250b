"""Which columns of a table hold the image, its captions, its id, its split and its group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from carnet.data.flags import FLAGS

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
# Of radiology, instruction tuning and TextCaps. They count only where none of the above is there.
RARER_CAPTION = (
    *("report", "findings", "conversations", "conversation", "messages", "texts", "references"),
    *("referencestrs", "captionstr", "txt"),
)
RARER_IMAGE = ("imagepaths", "filenames", "jpg", "png", "webp")
# The widest first: one patient has several studies.
USUAL_GROUP = ("patientid", "subjectid", "studyid", "uid", "groupid", "group")
USUAL_ID = ("imageid", "imgid")  # a bare "id" is as often the row's
USUAL_SPLIT = ("split", "subset", "set", "partition")
USUAL_COUNTER = ("commentnumber", "captionnumber", "captionid", "index", "id", "unnamed0", "")

# The columns of `carnet predict`, whose file names lack their folders.
PREDICTED = ["imageid", "caption", "filename", "path", "score", "cut"]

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
    image_id: int | None = None
    split: int | None = None
    counters: tuple[int, ...] = ()  # row and caption numbers
    passed_over: tuple[str, ...] = ()  # names of other columns that might hold the captions
    group: int | None = None
    flags: tuple[int, ...] = ()  # that reject a row's captions
    other_id: int | None = None  # by which predictions may name the image
    is_predicted: bool = False  # by `carnet predict`

    @property
    def known(self) -> set[int | None]:
        single = {self.image, self.image_id, self.split, self.group, self.other_id}
        return {*single, *self.captions, *self.counters, *self.flags}


@dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave. The usual names stand in for the others."""

    image: str | None = None
    caption: str | None = None
    image_id: str | None = None
    split: str | None = None
    group: str | None = None

    @property
    def given(self) -> list[str]:
        return [name for name in vars(self).values() if name]

    def not_found_in(self, header: str) -> str:
        given = ", ".join(map(repr, self.given))
        wanted = "an image column and a caption column" + (f", and {given}" if given else "")
        return f"expected {wanted}, but found {header!r:.200}. {HOW_TO_NAME}"


@lru_cache(maxsize=64)  # every line of a JSON Lines file has its own header
def find_columns(
    header: tuple[str, ...], names: ColumnNames, conventions: bool = True
) -> Columns | None:
    """None unless the header has an image column, a caption column and all those named."""
    simple = [simplify(cell) for cell in header]
    if any(simplify(name) not in simple for name in names.given):
        return None

    def position(name: str | None, usual: Sequence[str]) -> int | None:
        wanted = [simplify(name)] if name else usual
        return next((simple.index(each) for each in wanted if each in simple), None)

    # Unless one is named, caption_1, caption_2, ... all hold captions.
    stems = simple if names.caption else [name.rstrip("0123456789") for name in simple]
    wanted = [simplify(names.caption)] if names.caption else USUAL_CAPTION
    present = [name for name in wanted if name in stems]
    if conventions and not present:
        present = [name for name in RARER_CAPTION if name in stems]
    is_predicted = conventions and not names.image and set(PREDICTED) <= set(simple)
    usual = USUAL_IMAGE + RARER_IMAGE if conventions else USUAL_IMAGE
    image = position(names.image, ["path"] if is_predicted else usual)
    if image is None or not present:
        return None
    return Columns(
        image=image,
        captions=tuple(i for i, stem in enumerate(stems) if stem == present[0]),
        image_id=position(names.image_id, USUAL_ID),
        split=position(names.split, USUAL_SPLIT),
        counters=tuple(i for i, name in enumerate(simple) if name in USUAL_COUNTER),
        passed_over=tuple(header[stems.index(name)].strip() for name in present[1:]),
        group=position(names.group, USUAL_GROUP if conventions else ()),
        flags=tuple(simple.index(f) for f in map(simplify, FLAGS) if conventions and f in simple),
        other_id=position(None, ["id"]),
        is_predicted=is_predicted,
    )
