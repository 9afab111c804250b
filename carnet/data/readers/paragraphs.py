"""The Stanford image-paragraph data set (Krause et al. 2017)."""

from pathlib import Path

from carnet.data.readers.collector import Collector
from carnet.data.readers.locating import as_id, find_folder, load_json, objects_in, require_file
from carnet.data.records import SPLITS, Annotations
from carnet.errors import require

PARAGRAPHS_FILE = "paragraphs_v1.json"
GENOME_FOLDERS = ("VG_100K", "VG_100K_2")  # what Visual Genome's two image archives unpack to


def read_stanford_paragraphs(
    root: Path, images: Path | None = None, *, encoding: str = "utf-8", conventions: bool = True
) -> Annotations:
    path = require_file(root, [PARAGRAPHS_FILE])
    collector = Collector(path, conventions)
    genome = find_folder(images or root, GENOME_FOLDERS[1:])
    for entry in objects_in(load_json(path, encoding), path):
        if (image_id := _as_number(entry.get("image_id"))) is None:
            collector.report(None, f"no whole number as image_id in {entry!r:.80}", 1)
            continue
        # In Visual Genome's layout only the address tells which folder an image is in.
        part = GENOME_FOLDERS["/VG_100K_2/" in str(entry.get("url"))] if genome else "."
        collector.add(f"{part}/{image_id}.jpg", [entry.get("paragraph")], image_id=image_id)
    collector.keep_listed({split: _read_ids(root, split, encoding) for split in SPLITS})
    return collector.finish(genome or images or root / "images")


def image_addresses(root: Path, encoding: str) -> dict[int | str | None, str]:
    path = require_file(root, [PARAGRAPHS_FILE])
    entries = objects_in(load_json(path, encoding), path)
    return {_as_number(entry.get("image_id")): str(entry.get("url")) for entry in entries}


def _as_number(value: object) -> int | None:
    text = str(as_id(value))
    return int(text) if text.isdecimal() else None


def _read_ids(root: Path, split: str, encoding: str) -> list[int]:
    path = require_file(root, [f"{split}_split.json"])
    content = load_json(path, encoding)
    ids = [_as_number(value) for value in content] if isinstance(content, list) else [None]
    require(None not in ids, f"{path}: expected a list of image ids, such as [12, 345].")
    return [image_id for image_id in ids if image_id is not None]
