"""COCO's object annotations, as in instances_val2014.json, for the scores that need them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from carnet.data.readers.locating import as_id
from carnet.data.records import Record
from carnet.errors import CarnetError, require
from carnet.files import parse_json, read_text

Annotation = dict[str, Any]


def find_instance_files(records: Sequence[Record]) -> list[Path]:
    """Those beside the captions, or in COCO's `annotations` folder. The smallest comes first."""
    near = {each.source.parent for each in records} | {each.path.parent.parent for each in records}
    folders = near | {folder / "annotations" for folder in near}
    found = {file.resolve() for folder in folders for file in folder.glob("instances_*.json")}
    return sorted(filter(Path.is_file, found), key=lambda file: (file.stat().st_size, file))


def read_instances(files: Iterable[Path], records: Sequence[Record]) -> dict[str, list[Annotation]]:
    """Each record's annotations, by its id. Files are read until every image has been found."""
    found: dict[str, list[Annotation]] = {}
    lacking, names = list(records), []
    for file in files:
        if lacking:
            found |= _read(file, lacking)
            lacking = [each for each in lacking if str(each.image_id) not in found]
            names.append(str(file))
    examples = ", ".join(str(each.image_id) for each in lacking[:3])
    require(
        not lacking,
        f"{len(lacking):,} of the {len(records):,} images, such as {examples}, are not in "
        f"{' or '.join(names)}.",
    )
    return found


def _read(file: Path, records: Sequence[Record]) -> dict[str, list[Annotation]]:
    """An image is known by its file's name, or else by its id."""
    content = parse_json(read_text(file), file, _without_outline)
    try:
        categories = {each["id"]: each["name"] for each in content["categories"]}
        by_image = defaultdict(list)
        for each in content["annotations"]:
            by_image[str(as_id(each["image_id"]))].append(each)
        names = {str(as_id(each["id"])): each.get("file_name", "") for each in content["images"]}
        by_name = {name: image for image, name in names.items()}
        return {
            str(record.image_id): [
                each | {"category": categories[each["category_id"]]} for each in by_image[image]
            ]
            for record in records
            if (image := by_name.get(record.path.name) or _by_id(record, names))
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise CarnetError(
            f'{file} is not a COCO instances file, which has "images", "categories", and '
            '"annotations" with an "image_id" and a "category_id".'
        ) from error


def _by_id(record: Record, names: Mapping[str, str]) -> str | None:
    """Not if that id is another picture's. COCO's names of 2014 end in those of 2017."""
    image, ours = str(record.image_id), record.path.stem if record.path.suffix else ""
    theirs = Path(names.get(image, "")).stem
    return image if image in names and (ours.endswith(theirs) or theirs.endswith(ours)) else None


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    """The polygons are most of a file, and would take gigabytes."""
    entry.pop("segmentation", None)
    return entry
