"""Any system's captions, in COCO's results format, and the references to score them against."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError, require
from carnet.files import parse_json, read_text

ImageId = int | str

_ENTRY = '{"image_id": 42, "caption": "A dog runs."}'
_SWAPPED = "Are the predictions and the references swapped?"


def pair_files(predictions: Path, references: Path) -> tuple[list[str], list[list[str]], list[str]]:
    """The predicted captions, each one's references, and what the user should be told."""
    known = read_references(references)
    _, captions, groups = pair(read_predictions(predictions), known, (predictions, references))
    note = f"Scoring {len(captions):,} of the {len(known):,} images that have references."
    return captions, groups, [note] if len(captions) < len(known) else []


def read_predictions(path: Path) -> dict[ImageId, str]:
    """One caption an image, in the file's order."""
    content = _read(path)
    require(
        not (isinstance(content, dict) and "annotations" in content),
        f"{path} is a COCO annotation file, not a list of predictions. {_SWAPPED}",
    )
    require(isinstance(content, list), f"{path} must hold a list of entries like {_ENTRY}.")
    predictions: dict[ImageId, str] = {}
    first_entries: dict[str, int] = {}
    for number, image_id, caption in _entries(content, path, "entry"):
        first = first_entries.setdefault(str(image_id), number)
        if first != number:
            raise CarnetError(
                f"{path}, entry {number}: image {_show(image_id)} already has a caption, in entry "
                f"{first}. Predictions have one caption an image. {_SWAPPED}"
            )
        predictions[image_id] = caption
    return predictions


def read_references(path: Path) -> dict[ImageId, list[str]]:
    """Each image's captions, from a COCO annotation file or a plain list of its annotations."""
    content, noun = _read(path), "entry"
    if isinstance(content, dict):
        content, noun = content.get("annotations"), "annotation"
    require(
        isinstance(content, list),
        f'{path} must hold a list of entries like {_ENTRY}, alone or under "annotations".',
    )
    references: dict[ImageId, list[str]] = {}
    first_spellings: dict[str, ImageId] = {}
    for _, image_id, caption in _entries(content, path, noun):
        image_id = first_spellings.setdefault(str(image_id), image_id)
        references.setdefault(image_id, []).append(caption)
    return references


def pair(
    predictions: Mapping[Any, str],
    references: Mapping[Any, Sequence[str]],
    names: tuple[str | os.PathLike[str], str | os.PathLike[str]] = (
        "the predictions",
        "the references",
    ),
) -> tuple[list[ImageId], list[str], list[list[str]]]:
    """The predicted images' ids, captions and references. The ids 42 and "42" are one image.

    References of other images are ignored. `names` is what an error calls the two sides.
    """
    by_id = {str(image_id): captions for image_id, captions in references.items() if captions}
    if unknown := [image_id for image_id in predictions if str(image_id) not in by_id]:
        known = f" The ids there look like {_show(next(iter(references)))}." if references else ""
        raise CarnetError(
            f"{len(unknown)} of the {len(predictions)} images in {names[0]} "
            f"(such as {', '.join(map(_show, unknown[:3]))}) cannot be scored: "
            f"no caption for them is in {names[1]}.{known}"
        )
    reference_lists = [list(by_id[str(image_id)]) for image_id in predictions]
    return list(predictions), list(predictions.values()), reference_lists


def _read(path: Path) -> Any:
    text = read_text(path)
    require(text.strip(), f"{path} is empty.")
    return parse_json(text, path)


def _entries(entries: list[Any], path: Path, noun: str) -> Iterator[tuple[int, ImageId, str]]:
    """Each entry's number (from 1), image id and caption."""
    require(entries, f"{path} has no captions.")
    for number, entry in enumerate(entries, 1):
        if fault := _fault(entry):
            raise CarnetError(f"{path}, {noun} {number}: {fault}.")
        image_id = entry["image_id"]
        yield number, image_id if isinstance(image_id, str) else int(image_id), entry["caption"]


def _fault(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return f"expected an object like {_ENTRY}, but found {_show(entry)}"
    for key in "image_id", "caption":
        if key not in entry:
            return f'there is no "{key}" among its keys, {_show(list(entry))}'
    image_id, caption = entry["image_id"], entry["caption"]
    is_whole_float = isinstance(image_id, float) and image_id.is_integer()  # as pandas may write
    if type(image_id) not in (int, str) and not is_whole_float:
        return f'"image_id" must be a whole number or text, not {_show(image_id)}'
    if not isinstance(caption, str):
        return f"the caption of image {_show(image_id)} must be text, not {_show(caption)}"
    return None


def _show(value: object) -> str:
    """The value as JSON spells it, cut short."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."
