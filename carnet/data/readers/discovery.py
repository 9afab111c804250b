"""Which files in a folder hold its captions, when the user names none."""

import re
from collections.abc import Sequence
from itertools import chain, product
from pathlib import Path

from carnet.data.readers.locating import MAX_DEPTH, find_file, walk
from carnet.data.readers.split_names import split_of_file, split_of_folder
from carnet.data.records import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from carnet.errors import require

USUAL_FILES = (
    *("metadata.jsonl", "metadata.csv", "captions.csv", "captions.tsv", "captions.jsonl"),
    *("metadata.parquet", "metadata.tsv", "metadata.xlsx", "captions.parquet"),
    *("captions.json", "captions.xlsx", "captions.txt"),
)
# These may as well describe the data set, so they come last.
VAGUE_FILES = ("annotation.json", "annotations.json", "dataset.json", "metadata.json")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *WORKBOOK_SUFFIXES)
_OF_A_SPLIT = re.compile(
    r"((captions|annotations|metadata|dataset)[-_.])?[a-z]+\d*([-_.](captions|annotations))?", re.I
)
_LESS_SURELY = re.compile(r"(data[-_.])?[a-z]+\d*([-_. ](set|split|data))?", re.I)


def files_under(root: Path) -> list[Path]:
    """All that might hold captions."""
    suffixes = (*TABLE_SUFFIXES, *PARQUET_SUFFIXES, ".json", ".tar", "captions.txt")
    return [
        folder / name
        for folder, names in walk(root, MAX_DEPTH)
        for name in names
        if name.lower().endswith(suffixes)
    ]


def usual_files(root: Path) -> list[Path]:
    """One file for all, a metadata file in each folder, or train.csv beside test.csv."""
    if path := find_file(root, USUAL_FILES):
        return [path]
    files = files_under(root)
    named = (path for name in USUAL_FILES[::-1] for path in files if path.name == name)
    if found := sorted({path.parent: path for path in named}.values()):
        # Hugging Face's may be in any folders. Others may be unrelated data sets.
        are_parts = all(p.stem == "metadata" or split_of_folder(p.parent.name) for p in found)
        require(
            are_parts or len(found) == 1,
            f"{root} has {' and '.join(map(str, found[:3]))}. "
            "Choose one, or a list: data.captions=[FILE,FILE].",
        )
        return found
    near = [path for path in files if path.parent in (root, root / "annotations")]
    return _one_kind_a_split(near, TABLE_SUFFIXES) or _one_kind_a_split(near, [".json"])


def _one_kind_a_split(files: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
    """train.csv and test.tsv are both read, but train.tsv beside train.csv is a copy."""
    found: dict[str, list[Path]] = {}
    for pattern, suffix in product((_OF_A_SPLIT, _LESS_SURELY), suffixes):
        taken = set(found)
        for path in files:
            split = path.suffix.lower() == suffix and split_of_file(path.stem)
            if split and split not in taken and pattern.fullmatch(path.stem):
                found.setdefault(split, []).append(path)
    return sorted(chain.from_iterable(found.values()))


def other_files(root: Path) -> list[Path]:
    """Parquet shards, as a Hugging Face repository has them, or else the folder's only table."""
    files = files_under(root)
    require(
        not any(path.suffix.lower() == ".tar" for path in files),
        f"{root} holds tar shards. Read them with data=webdataset, or set data.captions=FILE.",
    )
    if shards := [path for path in files if path.suffix.lower() in PARQUET_SUFFIXES]:
        # A repository with several configurations has a folder for each.
        folders = {p.parent.parent if split_of_folder(p.parent.name) else p.parent for p in shards}
        require(
            len(folders) == 1,
            f"There are Parquet files in {' and in '.join(sorted(map(str, folders))[:3])}. "
            f"Choose: data.captions='{shards[0].parent}/*.parquet'",
        )
        return shards
    if path := find_file(root, VAGUE_FILES):
        return [path]
    tables = [p for p in files if p.parent == root and p.suffix.lower() in TABLE_SUFFIXES]
    return tables if len(tables) == 1 else []
