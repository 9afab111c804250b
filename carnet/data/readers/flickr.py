"""Flickr8k and Flickr30k, as their authors and Kaggle publish them."""

from pathlib import Path

from carnet.data.readers.columns import ColumnNames
from carnet.data.readers.locating import find_file, load_text, require_file
from carnet.data.readers.table import collect_table
from carnet.data.records import Annotations

FLICKR8K_CAPTIONS = ("Flickr8k.token.txt", "captions.txt")
FLICKR8K_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
FLICKR30K_CAPTIONS = ("results.csv", "results_20130124.token", "captions.txt", "captions.csv")


def read_flickr8k(
    root: Path, captions: Path | None = None, *, encoding: str = "utf-8", conventions: bool = True
) -> Annotations:
    path = captions or require_file(root, FLICKR8K_CAPTIONS)
    collector = collect_table(path, encoding, ColumnNames(), conventions)
    if find_file(root, list(FLICKR8K_LISTS.values())):
        paths = {split: require_file(root, [name]) for split, name in FLICKR8K_LISTS.items()}
        collector.keep_listed({split: load_text(p, encoding).split() for split, p in paths.items()})
    return collector.finish(collector.image_folder(root, default="Flicker8k_Dataset"))


def read_flickr30k(root: Path, *, encoding: str = "utf-8", conventions: bool = True) -> Annotations:
    path = require_file(root, FLICKR30K_CAPTIONS)
    collector = collect_table(path, encoding, ColumnNames(), conventions)
    return collector.finish(collector.image_folder(root, default="images"))
