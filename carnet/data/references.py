"""References in any layout that training reads, and which of them a prediction means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from carnet.data.readers import READERS
from carnet.data.readers.coco import KARPATHY_FILES
from carnet.data.readers.combining import read_parts
from carnet.data.readers.discovery import files_under
from carnet.data.readers.image_names import IMAGE_NAME
from carnet.data.readers.locating import expand, find_file
from carnet.data.readers.paragraphs import PARAGRAPHS_FILE
from carnet.data.records import Annotations, ImageId, Record
from carnet.errors import CarnetError, require

# The files by which a folder is known to be a published data set.
TELLING_FILES = {
    "flickr8k": ["Flickr8k.token.txt"],
    "flickr30k": ["results_20130124.token", "results.csv"],
    "coco": ["captions_train2017.json", "captions_train2014.json"],
    "karpathy": KARPATHY_FILES,
    "stanford_paragraphs": [PARAGRAPHS_FILE],
}
# Each set of namesakes is divided once, as every folder of a data set may hold an image.jpg.
_ByFolder = dict[tuple[ImageId, int, int], dict[str, list[Record]]]


def read_any_layout(pattern: Path) -> Annotations:
    """A file, a folder or a glob. The pictures need not be there."""
    return read_parts([(path, partial(_read, path)) for path in expand(pattern)], conventions=True)


def _read(path: Path) -> Annotations:
    files = files_under(path) if path.is_dir() else [path]
    if any(each.suffix.lower() == ".tar" for each in files):
        return READERS["webdataset"](path)
    if not path.is_dir():
        return READERS["table"](captions=path, images=path.parent)
    known = (name for name, telling in TELLING_FILES.items() if find_file(path, telling))
    return READERS[next(known, "table")](path)


def match(wanted: Sequence[ImageId], found: Annotations) -> tuple[dict[ImageId, Record], list[str]]:
    """The record for each id or file name that has one, and how they were matched, if not by id.

    One way serves all the ids, and one all the file names, so that the number 7 is never one
    image's id and, for want of that, 7.jpg.
    """
    records = found.records + found.all_flagged
    ways: dict[str, tuple[Callable[[Record], object], Callable[[str], object]]] = {
        "id": (lambda record: record.image_id, str),
        "the id or imgid field": (lambda record: found.other_ids.get(record.image_id), str),
        "file name": (lambda record: record.path.name, _file_name),
        "file name without its extension": (lambda record: _stem(record.path.name), _stem),
        "the number in the file name": (lambda record: _number(record.path.name), _number),
    }
    indexes: dict[str, dict[str, list[Record]]] = {way: defaultdict(list) for way in ways}
    for way, (key_of, _) in ways.items():
        for record in records:
            if (key := key_of(record)) is not None:
                indexes[way][str(key)].append(record)

    matched: dict[ImageId, Record] = {}
    used, by_folder = [], _ByFolder()
    for are_files in False, True:
        own = [each for each in wanted if bool(IMAGE_NAME.search(str(each))) == are_files]
        hits = {
            way: {
                each: candidates
                for each in own
                if (candidates := indexes[way].get(str(key_of(str(each)) or "")))
            }
            for way, (_, key_of) in ways.items()
        }
        best = max(hits, key=lambda way: len(hits[way]))
        matched |= {each: _closest(each, own, by_folder) for each, own in hits[best].items()}
        used += [best] if hits[best] and best != "id" else []
    _require_one_each(matched)
    return matched, used


def _closest(name: ImageId, candidates: list[Record], by_folder: _ByFolder) -> Record:
    """Of the files with one name, the one whose folders agree best: a/14.jpg is not b/14.jpg."""
    backwards = str(name).replace("\\", "/").split("/")[-2::-1]
    for depth, folder in enumerate(backwards, start=2):
        if (key := (candidates[0].image_id, len(candidates), depth)) not in by_folder:
            by_folder[key] = defaultdict(list)
            for each in candidates:
                by_folder[key][each.path.parts[-depth:][0]].append(each)
        if not (closer := by_folder[key].get(folder)):
            break
        candidates = closer
    if len({each.captions for each in candidates}) > 1:
        ids = " or ".join(str(each.image_id) for each in candidates[:3])
        raise CarnetError(f"The prediction for {name} may be for {ids}. Give it one of those ids.")
    return candidates[0]


def _require_one_each(matched: dict[ImageId, Record]) -> None:
    first_names: dict[ImageId, ImageId] = {}
    for name, record in matched.items():
        first = first_names.setdefault(record.image_id, name)
        require(
            first == name,
            f"The predictions for {first} and {name} are both for the image {record.image_id}.",
        )


def _file_name(name: str) -> str:
    return posixpath.basename(name.replace("\\", "/"))


def _stem(name: str) -> str:
    return IMAGE_NAME.sub("", _file_name(name))


def _number(name: str) -> str | None:
    """As in COCO_val2014_000000000042.jpg."""
    digits = re.fullmatch(r"(?:COCO_[a-z]+\d+_)?0*(\d+)", _stem(name))
    return digits[1] if digits else None
