"""COCO's own caption files, and Karpathy's split files for COCO and Flickr."""

from collections import defaultdict
from pathlib import Path

from carnet.data.readers.collector import Collector
from carnet.data.readers.locating import as_id, find_file, load_json, objects_in, require_file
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


def read_coco(root: Path, year: str | None = None, encoding: str = "utf-8") -> Annotations:
    year = coco_year(root, year)
    # COCO's test captions are not public, so its val images are left to be divided.
    train = _read_part(root, f"train{year}", "train", encoding)
    held_out = _read_part(root, f"val{year}", None, encoding)
    train_ids = {record.image_id for record in train.records}
    for record in held_out.records:
        if record.image_id in train_ids:
            fault = f"the image id {record.image_id} is also in the train file"
            raise CarnetError(f"{record.source}: {fault}. Give each image its own id.")
    return Annotations(train.records + held_out.records, train.problems + held_out.problems)


def _read_part(root: Path, part: str, split: str | None, encoding: str) -> Annotations:
    path = require_file(root, [f"captions_{part}.json"])
    content, collector = load_json(path, encoding), Collector(path)
    captions = defaultdict(list)
    for annotation in objects_in(content, path, "annotations"):
        captions[as_id(annotation.get("image_id"))].append(annotation.get("caption"))
    listed = []
    for image in objects_in(content, path, "images"):
        if (image_id := as_id(image.get("id"))) is not None:
            listed.append(image_id)
            if image_id in captions:
                name = _inside(part, image.get("file_name"))
                collector.add(name, captions.pop(image_id), image_id=image_id, split=split)
    for image_id, orphans in captions.items():
        collector.report(None, f'the image_id {image_id} is not among the "images"', len(orphans))
    collector.report_uncaptioned(listed)
    return collector.finish(collector.image_folder(root).joinpath)


def read_karpathy(
    root: Path, captions: Path | None = None, images: Path | None = None, encoding: str = "utf-8"
) -> Annotations:
    path = captions or _only_karpathy_file(root)
    collector = Collector(path)
    for image in objects_in(load_json(path, encoding), path, "images"):
        sentences = image.get("sentences")
        collector.add(
            _inside(image.get("filepath"), image.get("filename")),
            [_as_written(each) for each in sentences] if isinstance(sentences, list) else [],
            image_id=image.get("cocoid"),
            split=image.get("split"),
        )
    return collector.finish((images or collector.image_folder(root)).joinpath)


def _only_karpathy_file(root: Path) -> Path:
    # The published archive unpacks all three side by side.
    present = [name for name in KARPATHY_FILES if find_file(root, [name])]
    require(len(present) < 2, f"{root} has {' and '.join(present)}. Choose: data.captions=FILE.")
    return require_file(root, [*KARPATHY_FILES, "dataset.json"])


def _as_written(sentence: object) -> object:
    return sentence.get("raw") if isinstance(sentence, dict) else sentence


def _inside(folder: object, name: object) -> object:
    return f"{folder}/{name}" if folder and as_id(name) else name
