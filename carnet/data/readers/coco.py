"""COCO's own caption files, and Karpathy's split files for COCO and Flickr."""

from collections import defaultdict
from pathlib import Path

from carnet.data.flags import is_flagged
from carnet.data.readers.cells import FLAGGED
from carnet.data.readers.collector import Collector
from carnet.data.readers.json_layouts import inside
from carnet.data.readers.locating import as_id, find_file, load_json, objects_in, require_file
from carnet.data.readers.table import read_table
from carnet.data.records import Annotations
from carnet.errors import CarnetError, require, require_choice

COCO_YEARS = ("2017", "2014")
KARPATHY_FILES = ("dataset_coco.json", "dataset_flickr30k.json", "dataset_flickr8k.json")


def coco_year(root: Path, year: str | None) -> str:
    """The year asked for, or else the latest one under `root`, or else the latest."""
    if year is not None:
        require_choice("data.year", year, COCO_YEARS)
        return year
    present = (each for each in COCO_YEARS if find_file(root, [f"captions_train{each}.json"]))
    return next(present, COCO_YEARS[0])


def read_coco(
    root: Path,
    year: str | None = None,
    captions: Path | None = None,
    images: Path | None = None,
    *,
    encoding: str = "utf-8",
    conventions: bool = True,
) -> Annotations:
    if captions:
        require(year is None, "data.year chooses COCO's own files, so not with data.captions.")
        return read_table(root, captions, images, encoding=encoding, conventions=conventions)
    year = coco_year(root, year)
    # COCO's test captions are not public, so its val images are left to be divided.
    train = _read_part(root, images, f"train{year}", "train", encoding, conventions)
    held_out = _read_part(root, images, f"val{year}", None, encoding, conventions)
    train_ids = {str(record.image_id) for record in train.records}
    for record in held_out.records:
        if str(record.image_id) in train_ids:
            fault = f"the image id {record.image_id} is also in the train file"
            raise CarnetError(f"{record.source}: {fault}. Give each image its own id.")
    return Annotations(train.records + held_out.records, train.problems + held_out.problems)


def _read_part(
    root: Path, images: Path | None, part: str, split: str | None, encoding: str, conventions: bool
) -> Annotations:
    path = require_file(root, [f"captions_{part}.json"])
    content, collector = load_json(path, encoding), Collector(path, conventions)
    captions = defaultdict(list)
    for annotation in objects_in(content, path, "annotations"):
        key = collector.id_key(as_id(annotation.get("image_id")))
        captions[key].append(_caption(annotation, "caption", conventions))
    listed = []
    for image in objects_in(content, path, "images"):
        if (image_id := as_id(image.get("id"))) is not None:
            listed.append(image_id)
            if own := captions.pop(collector.id_key(image_id), None):
                name = inside(part, image.get("file_name"))
                collector.add(name, own, image_id=image_id, split=split)
    for image_id, orphans in captions.items():
        collector.report(None, f'the image_id {image_id} is not among the "images"', len(orphans))
    collector.report_uncaptioned(listed)
    return collector.finish(images or collector.image_folder(root))


def read_karpathy(
    root: Path,
    captions: Path | None = None,
    images: Path | None = None,
    *,
    encoding: str = "utf-8",
    conventions: bool = True,
) -> Annotations:
    path = captions or _only_karpathy_file(root)
    collector = Collector(path, conventions)
    for image in objects_in(load_json(path, encoding), path, "images"):
        sentences = image["sentences"] if isinstance(image.get("sentences"), list) else []
        collector.add(
            inside(image.get("filepath"), image.get("filename")),
            [_caption(each, "raw", conventions) for each in sentences],
            image_id=image.get("cocoid"),
            split=image.get("split"),
            other_id=None if "cocoid" in image else image.get("imgid"),
        )
    return collector.finish(images or collector.image_folder(root))


def _only_karpathy_file(root: Path) -> Path:
    # The published archive unpacks all three side by side.
    present = [name for name in KARPATHY_FILES if find_file(root, [name])]
    require(len(present) < 2, f"{root} has {' and '.join(present)}. Choose: data.captions=FILE.")
    return require_file(root, [*KARPATHY_FILES, "dataset.json"])


def _caption(entry: object, key: str, conventions: bool) -> object:
    if not isinstance(entry, dict):
        return entry
    return FLAGGED if conventions and is_flagged(entry) else entry.get(key)
