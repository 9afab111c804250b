"""What a predictions file says besides its captions: alternatives, and where the pictures lie."""

import json
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from carnet.data.collection import list_pictures
from carnet.data.markers import strip_markers
from carnet.data.picture_files import picture_exists
from carnet.data.records import Annotations, ImageId, Record
from carnet.data.references import match, read_any_layout
from carnet.data.results import read_entries, read_predictions, without_markers
from carnet.errors import CarnetError, require

_FILE_KEYS = ("path", "file_name", "filename", "image")  # the most telling first


class Row(NamedTuple):
    caption: str
    alternatives: list[str]
    file: str | None


def read_rows(path: Path) -> tuple[dict[ImageId, Row], list[str]]:
    """The rows by id, and what the user should be told."""
    require(not path.is_fifo(), f"{path} is a pipe, and is read more than once. Save it first.")
    entries, rows = read_entries(path), {}
    captions, notes = without_markers(read_predictions(path, entries), path)
    for number, (image_id, entry) in enumerate(zip(captions, entries, strict=True), 1):
        others = _alternatives(entry.get("alternatives"), f"{path}, entry {number}")
        file = next((str(entry[key]) for key in _FILE_KEYS if entry.get(key)), None)
        others = list(map(strip_markers, others)) if notes else others
        rows[image_id] = Row(captions[image_id], others, file)
    return rows, notes


def locate_pictures(
    rows: Mapping[ImageId, Row], references: Path | None, images: str | None, needs: Collection[str]
) -> dict[ImageId, Path]:
    """Each image's file. It is only sure to be there if a score `needs` the images."""
    is_needed = "images" in needs or "annotations" in needs  # which are matched by file name
    names = _picture_names(rows, references if is_needed else None)
    return _find_pictures(names, images, references) if "images" in needs else names


def _picture_names(rows: Mapping[ImageId, Row], references: Path | None) -> dict[ImageId, Path]:
    """Each image's file, as the row or else the references give it. It need not be there."""
    listed = {}
    if references:
        unnamed = [key for key, row in rows.items() if not picture_exists(Path(row.file or ""))]
        with suppress(CarnetError):  # annotations alone name no files
            listed = match(unnamed, read_any_layout(references))[0] if unnamed else {}
    return {
        image: listed[image].path
        if image in listed and (not row.file or picture_exists(listed[image].path))
        else Path(row.file or str(image))
        for image, row in rows.items()
    }


def _find_pictures(
    names: Mapping[ImageId, Path], images: str | None, references: Path | None
) -> dict[ImageId, Path]:
    """In `images`, which is a folder or a glob; or else where they are named, or COCO has them."""
    if images is None and references and not all(map(picture_exists, names.values())):
        coco = references.absolute().parent.parent / references.stem.removeprefix("captions_")
        images = str(coco) if coco.is_dir() else None
    if images is None:
        found = {image: path for image, path in names.items() if picture_exists(path)}
    else:
        paths = (each.path for each in list_pictures([images], partial(print, file=sys.stderr)))
        # `match` takes namesakes for one image unless their captions differ.
        files = [Record(str(path), path, (str(path),), None, path) for path in paths]
        matched = match(list(dict.fromkeys(map(str, names.values()))), Annotations(files))[0]
        found = {image: matched[str(x)].path for image, x in names.items() if str(x) in matched}
    lacking = [path.name for image, path in names.items() if image not in found]
    require(
        not lacking,
        f"{len(lacking):,} of the {len(names):,} pictures, such as {', '.join(lacking[:3])}, "
        + (f"are not in {images}." if images else "cannot be found. Add images=DIR."),
    )
    return found


def _alternatives(value: Any, place: str) -> list[str]:
    """A list of texts, or of entries with a caption. A CSV cell holds it as JSON."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value or "[]")
    items = [] if value is None else value if isinstance(value, list) else [None]
    texts = [each.get("caption") if isinstance(each, dict) else each for each in items]
    require(
        all(isinstance(each, str) for each in texts),
        f'{place}: "alternatives" must be a list of captions.',
    )
    return texts  # type: ignore[return-value]
