"""The rows of a JSON or JSON Lines file, whichever way it nests them."""

import json
from collections.abc import Iterator
from typing import Any

from carnet.data.readers.collector import Collector
from carnet.data.readers.columns import ColumnNames, find_columns
from carnet.data.readers.image_names import IMAGE_NAME
from carnet.data.readers.locating import as_id
from carnet.data.readers.split_names import split_of_folder
from carnet.errors import CarnetError
from carnet.files import parse_json

LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *LINES_SUFFIXES)
KNOWN_LAYOUTS = (
    "a list of objects with an image and a caption, such lists under train, val and test, "
    "COCO's and Karpathy's layouts, and an object from each image to its captions"
)
Entry = dict[str, Any]


def collect_json(text: str, names: ColumnNames, collector: Collector) -> None:
    for line, split, entry in _rows(text, names, collector):
        if not isinstance(entry, dict):
            found = f"but found {entry!r:.60}"
            collector.report(line, f"expected an object with an image and a caption, {found}", 1)
        elif columns := find_columns(tuple(entry), names, collector.conventions):
            collector.add_row(list(entry.values()), columns, line, split)
        else:
            collector.report(line, names.not_found_in(", ".join(entry)), 1)


def _rows(
    text: str, names: ColumnNames, collector: Collector
) -> Iterator[tuple[int | None, str | None, object]]:
    """Each row's line if it has one of its own, the split that it stands under, and the row."""
    try:
        content = parse_json(text, collector.source)
    except CarnetError:
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        whole = sum(line.strip()[0] + line.strip()[-1] == "{}" for _, line in lines)
        is_named_so = collector.source.suffix.lower() in LINES_SUFFIXES
        if text.lstrip().startswith("[") or not (is_named_so or 2 * whole >= len(lines)):
            raise
        for number, line in lines:
            try:
                yield number, None, json.loads(line)
            except json.JSONDecodeError as error:
                collector.report(number, f"not a whole JSON object on one line: {error.msg}", 1)
        return
    for split, entry in _unnest(content, names, collector):
        yield 1 if entry is content else None, split, entry


def _unnest(
    content: Any, names: ColumnNames, collector: Collector, split: str | None = None
) -> Iterator[tuple[str | None, object]]:
    if isinstance(content, list):
        yield from ((split, entry) for entry in content)
        return
    if not isinstance(content, dict) or not content:
        raise _unknown_layout(content, collector)
    lists = {key: value for key, value in content.items() if _are_objects(value)}
    splits = {key: split_of_folder(key) for key in content if _may_hold_rows(content[key])}
    rows: Any
    if "images" in lists and "annotations" in lists:
        rows = _coco_rows(lists["images"], lists["annotations"], collector)
    elif "images" in lists and "sentences" in lists["images"][0]:
        rows = map(_karpathy_row, lists["images"])
    elif split is None and any(splits.values()) and (lists or all(splits.values())):
        for key in filter(splits.get, splits):
            yield from _unnest(content[key] or [], names, collector, splits[key])
        others = [key for key in lists if not splits[key]]
        collector.report_several("lists that name no split, and are not read", others)
        return
    elif isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        header = list(map(str, content["columns"]))
        rows = (
            dict(zip(header, row, strict=False)) if isinstance(row, list) else row
            for row in content["data"]
        )
    elif find_columns(tuple(content), names):
        rows = _by_column(content) or [content]
    elif tables := [rows for rows in lists.values() if find_columns(tuple(rows[0]), names)]:
        if len(tables) > 1 and not all(map(_is_image_or_id, content)):
            raise _unknown_layout(content, collector)
        rows = (row for table in tables for row in table)
    elif _maps_images(content, names):
        rows = (_mapped_row(key, value) for key, value in content.items())
    elif len(lists) == 1:  # its rows will be told which keys they lack
        [rows] = lists.values()
    else:
        raise _unknown_layout(content, collector)
    yield from ((split, row) for row in rows)


def _may_hold_rows(value: Any) -> bool:
    """A list of texts is an image's captions, even under an id such as train_001."""
    return isinstance(value, dict) or (
        isinstance(value, list) and not (value and isinstance(value[0], str))
    )


def _karpathy_row(image: Any) -> Any:
    if not isinstance(image, dict):
        return image
    row = {key: value for key, value in image.items() if key not in ("filepath", "imgid")}
    row["filename"] = inside(image.get("filepath"), image.get("filename"))
    return row | (
        {"image_id": image["cocoid"]} if "cocoid" in image else {"id": image.get("imgid")}
    )


def inside(folder: object, name: object) -> object:
    return f"{folder}/{name}" if folder and as_id(name) else name


def _coco_rows(images: list[Any], annotations: list[Any], collector: Collector) -> Iterator[Entry]:
    """Each annotation, with its image's fields."""
    by_id = {str(as_id(image.get("id"))): image for image in images if isinstance(image, dict)}
    for annotation in annotations:
        image_id = as_id(annotation.get("image_id")) if isinstance(annotation, dict) else None
        if image_id is not None and (image := by_id.get(str(image_id))):
            yield image | annotation | {"image_id": image.get("id"), "id": None}
        else:
            collector.report(None, f'the image_id {image_id} is not among the "images"', 1)
    collector.report_uncaptioned(by_id)


def _by_column(content: Entry) -> list[Entry] | None:
    """pandas writes each column as an object from row to value, and `datasets` as a list."""
    columns = list(content.values())
    if all(isinstance(column, dict) for column in columns):
        return [{key: content[key].get(row) for key in content} for row in columns[0]]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def _maps_images(content: Entry, names: ColumnNames) -> bool:
    """Whether the keys are images or ids, rather than the sections of some other layout."""
    key, value = next(iter(content.items()))
    if not find_columns(tuple(_mapped_row(key, value)), names):
        return False
    are_alike = all(isinstance(each, type(value)) for each in content.values())
    is_text = isinstance(value, str) or (
        isinstance(value, list) and value and isinstance(value[0], str)
    )
    return _is_image_or_id(key) or bool(are_alike and (is_text or isinstance(value, dict)))


def _is_image_or_id(key: str) -> bool:
    return bool(IMAGE_NAME.search(key)) or any(sign.isdigit() for sign in key)


def _mapped_row(key: str, value: object) -> Entry:
    if not isinstance(value, dict):
        return {"image": key, "caption": value}
    # An object that names its image is filed under an id.
    return {"id": key} | value


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _unknown_layout(content: object, collector: Collector) -> CarnetError:
    found = f"{content!r:.60}"
    if isinstance(content, dict):
        found = f"an object with the keys {', '.join(content):.200}" if content else "{}"
    return CarnetError(
        f"{collector.source} holds {found}, which is not a layout that carnet knows. "
        f"It reads {KNOWN_LAYOUTS}."
    )
