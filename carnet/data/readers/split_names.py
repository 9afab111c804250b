"""The words that say a split: in a cell, in a file's name, or as a folder."""

import re
from collections.abc import Iterable, Sequence

SPLIT_SYNONYMS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_IN_NAMES = SPLIT_SYNONYMS | {"eval": "test", "evaluation": "test"}  # as on Hugging Face
_FILLERS = {"images", "image", "imgs", "img", "photos", "data", "set", "split"}
NEAREST_FOLDERS = 3  # as in train/cats/indoor/1.jpg


def split_of_folder(name: str) -> str | None:
    """For train, val2017 or test_images, but not for train_stations."""
    words = [word for word in _words(name) if word not in _FILLERS]
    return _IN_NAMES.get(words[0]) if len(words) == 1 else None


def split_of_folders(names: Sequence[str]) -> str | None:
    """The outermost decides: test/train/1.jpg is a test picture of a train."""
    return next(filter(None, map(split_of_folder, names[-NEAREST_FOLDERS:])), None)


def split_of_file(name: str) -> str | None:
    """For train-00000-of-00004.parquet or captions_val2017.json."""
    said = {_IN_NAMES[word] for word in _words(name) if word in _IN_NAMES}
    return said.pop() if len(said) == 1 else None


def are_divided(splits: Iterable[str | None]) -> bool:
    """One name alone divides nothing: Hugging Face calls a whole data set train."""
    return len(set(splits) - {None}) > 1


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
