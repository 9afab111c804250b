"""Any system's captions, and the references to score them against.

Files in COCO's layouts are read here. The readers, which take longer to import, serve the others.
"""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from carnet.data.flags import FLAGGED_REMARK, FLAGS, is_flagged
from carnet.data.markers import find_markers, strip_markers
from carnet.data.records import ImageId
from carnet.errors import CarnetError, require
from carnet.files import from_cell, parse_json, read_text

References = dict[ImageId, list[str]]  # an image whose captions are all flagged has none

NAME_KEYS = ("image_id", "file_name", "filename", "image")
PROBLEMS_SHOWN = 10
_ENTRY = '{"image_id": 42, "caption": "A dog runs."}'
_SWAPPED = "Are the predictions and the references swapped?"


def pair_files(
    predictions: Path, references: Path
) -> tuple[dict[ImageId, str], list[list[str]], list[str]]:
    """The predicted captions by id, each one's references, and what the user should be told."""
    predicted, notes = without_markers(read_predictions(predictions), predictions)
    known, remarks = _read_coco(references) or ({}, [])
    total = sum(map(bool, known.values()))
    if not set(map(str, known)).issuperset(map(str, predicted)):
        known, remarks, total = _read_matching(references, list(predicted))
    notes += remarks

    all_flagged = {str(image_id) for image_id, captions in known.items() if not captions}
    scored = {key: text for key, text in predicted.items() if str(key) not in all_flagged}
    require(scored, f"Every reference in {references} for these images is flagged.")
    if skipped := len(predicted) - len(scored):
        notes.append(f"Not scoring {skipped:,} images whose references are all flagged.")
    _, captions, groups = pair(scored, known, (predictions, references))
    if len(captions) < total:
        notes.append(f"Scoring {len(captions):,} of the {total:,} images that have references.")
    return scored, groups, notes


def without_markers(
    predicted: dict[ImageId, str], path: Path
) -> tuple[dict[ImageId, str], list[str]]:
    """Less any <start> and <end> around every caption, and a note if there were."""
    if not (remark := find_markers(list(predicted.values()))):
        return predicted, []
    return {image: strip_markers(text) for image, text in predicted.items()}, [f"{path}: {remark}"]


def read_entries(path: Path) -> list[Any]:
    """A predictions file's rows, not yet checked."""
    content = _read(path)
    if isinstance(content, dict):
        require(
            not {"annotations", "images"} & content.keys(),
            f"{path} is a COCO annotation file, not a list of predictions. {_SWAPPED}",
        )
        is_entry = "caption" in content  # JSON Lines with one line
        content = [content] if is_entry else [_as_entry(*item) for item in content.items()]
    require(isinstance(content, list), f"{path} must hold a list of entries like {_ENTRY}.")
    return list(content)


def read_predictions(path: Path, entries: list[Any] | None = None) -> dict[ImageId, str]:
    """One caption an image, in the file's order. `entries` spares reading it again."""
    content = read_entries(path) if entries is None else entries
    predictions: dict[ImageId, str] = {}
    first_entries: dict[str, int] = {}
    for number, image_id, captions in _entries(content, path, "entry"):
        first = first_entries.setdefault(str(image_id), number)
        if first != number or len(captions) != 1:
            fault = f"already has a caption, in entry {first}"
            fault = fault if first != number else f"has {len(captions)} captions"
            raise CarnetError(
                f"{path}, entry {number}: image {_show(image_id)} {fault}. "
                f"Predictions have one caption an image. {_SWAPPED}"
            )
        predictions[image_id] = captions[0]
    return predictions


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


def _read_coco(path: Path) -> tuple[References, list[str]] | None:
    """None unless it is a COCO annotation file, or a plain list of its annotations."""
    text, content, noun = "", None, "entry"
    if path.suffix.lower() == ".json" or path.is_fifo():
        with suppress(CarnetError):  # it may be JSON Lines, or a glob
            content = parse_json(text := read_text(path), path)
    if isinstance(content, dict):
        content, noun = content.get("annotations"), "annotation"
    if not (isinstance(content, list) and content and _is_annotation(content[0])):
        return None
    references: References = {}
    first_spellings: dict[str, ImageId] = {}
    has_flags, flagged = any(flag in text for flag in FLAGS), 0
    for number, image_id, captions in _entries(content, path, noun):
        if (own := references.get(image_id)) is None:
            own = references.setdefault(first_spellings.setdefault(str(image_id), image_id), [])
        if has_flags and is_flagged(content[number - 1]):
            flagged += len(captions)
        else:
            own += captions
    remarks = [FLAGGED_REMARK.format(flagged)] if flagged else []
    if remark := find_markers([caption for own in references.values() for caption in own]):
        remarks.append(remark)
        references = {key: list(map(strip_markers, own)) for key, own in references.items()}
    return references, [f"{path}: {remark}" for remark in remarks]


def _is_annotation(entry: Any) -> bool:
    """With one caption, where other layouts have a list, or the spelling of one."""
    is_entry = isinstance(entry, dict) and {"image_id", "caption"} <= entry.keys()
    return is_entry and not str(entry["caption"]).startswith(("['", '["', "[{"))


def _read_matching(path: Path, wanted: list[ImageId]) -> tuple[References, list[str], int]:
    """The references under the predictions' names, remarks, and the number of their images."""
    from carnet.data.references import match, read_any_layout

    found = read_any_layout(path)
    matched, ways = match(wanted, found)
    # With no match, the ids are shown as an example of what to write.
    records = matched or {record.image_id: record for record in found.records}
    problems = sorted(found.problems, key=lambda problem: problem.line is not None)
    remarks = [str(problem) for problem in problems[:PROBLEMS_SHOWN]]
    if len(problems) > PROBLEMS_SHOWN:
        remarks.append(f"... and {len(problems) - PROBLEMS_SHOWN:,} more problems in {path}.")
    remarks += [f"Matched the predictions to the references by {way}." for way in ways]
    known = {key: list(record.captions) for key, record in records.items()}
    return known, remarks, len(found.records)


def _read(path: Path) -> Any:
    """The formats that `carnet predict` writes."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        from carnet.data.readers.locating import import_extra

        parquet = import_extra("pyarrow.parquet", "parquet", path)
        try:
            return parquet.read_table(path).to_pylist()
        except (OSError, ValueError) as error:
            raise CarnetError(f"Cannot read {path} as Parquet: {error}") from error
    text = read_text(path)
    require(text.strip(), f"{path} is empty.")
    if suffix == ".csv" and not text.startswith("["):
        return _read_csv(text, path)
    if re.match(r"\s*\{.*\}\s*\n\s*\{", text):  # JSON Lines, as a list that keeps their numbers
        lines = (f"{line}," if line.strip() else "" for line in text.rstrip().split("\n"))
        text = "[" + "\n".join(lines).removesuffix(",") + "]"
    return parse_json(text, path)


def _read_csv(text: str, path: Path) -> list[dict[str, str]]:
    """The header is found as a data set's is. A row is never mended, as a score depends on it."""
    from carnet.data.readers.columns import ColumnNames, simplify
    from carnet.data.readers.delimited import parse_table

    table = parse_table(text, path, ColumnNames(), conventions=False)
    spellings = {"imageid": "image_id", "filename": "file_name"}
    keys = [spellings.get(name, name) for name in map(simplify, table.header)]
    lines = (f"{line}\n" for line in table.lines[table.start :])
    try:
        rows = csv.reader(lines, delimiter=table.delimiter, strict=True)
        filled = (row for row in rows if "".join(row).strip())
        return [dict(zip(keys, map(from_cell, row), strict=False)) for row in filled]
    except csv.Error as error:
        raise CarnetError(f"{path}: not valid CSV: {error}.") from error


def _as_entry(image_id: str, value: object) -> dict[str, Any]:
    """pycocoevalcap's own layout has a list under each id, of texts or of entries."""
    items = value if isinstance(value, list) else [value]
    texts = [item.get("caption") if isinstance(item, dict) else item for item in items]
    return {"image_id": image_id, "caption": texts[0] if len(texts) == 1 else texts}


def _entries(entries: list[Any], path: Path, noun: str) -> Iterator[tuple[int, ImageId, list[str]]]:
    """Each entry's number (from 1), image id and captions."""
    require(entries, f"{path} has no captions.")
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, dict):
            image_id: Any = entry.get("image_id")
            caption = entry.get("caption")
            if type(caption) is str and type(image_id) in (int, str):  # nearly always, so first
                yield number, image_id, [caption]
                continue
            names = [entry[key] for key in NAME_KEYS if key in entry]
            entry = entry | {"image_id": names[0]} if names else entry
        if fault := _fault(entry):
            raise CarnetError(f"{path}, {noun} {number}: {fault}.")
        image_id, caption = entry["image_id"], entry["caption"]
        captions = [caption] if isinstance(caption, str) else caption
        yield number, image_id if isinstance(image_id, str) else int(image_id), captions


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
    if not isinstance(caption, str) and not (
        isinstance(caption, list) and caption and all(isinstance(each, str) for each in caption)
    ):
        return f"the caption of image {_show(image_id)} must be text, not {_show(caption)}"
    return None


def _show(value: object) -> str:
    """The value as JSON spells it, cut short."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."
