"""A data set's usable images and captions, before they are split."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from carnet.data import disk
from carnet.data.copies import exact_hash, picture_labels
from carnet.data.demo import read_demo
from carnet.data.download import download_if_asked
from carnet.data.features.region_files import RegionFiles
from carnet.data.inspection import Inspection, inspect_image, inspect_images
from carnet.data.packed import Digests, Records, pack_problems, unpack_problems
from carnet.data.picture_files import file_holding
from carnet.data.prepared import Content, key_of, prepared, stored
from carnet.data.readers import read_annotations
from carnet.data.readers.keys import check_keys
from carnet.data.records import Annotations, Problem, Record
from carnet.errors import CarnetError, require
from carnet.settings.data import DataSettings
from carnet.settings.values import Count, check_value
from carnet.text import ptb
from carnet.text.scripts import is_unspaced, split_words

MAX_CAPTION_CHARACTERS = 10_000


class NoUsableImage(CarnetError):
    def __init__(self, problems: list[Problem], data: DataSettings) -> None:
        lines = ["No image can be used.", *describe_problems(problems, 5)]
        if "images" in data.source.arguments:
            lines.append("If the pictures lie elsewhere, set data.images=FOLDER.")
        super().__init__("\n".join(lines))
        self.problems = problems


class Listing:
    """Each array has a value for each of the records."""

    def __init__(self, data: DataSettings, content: Content) -> None:
        self.data, self.records = data, Records(content)
        self.digests = Digests(self.records)
        self.hashed: np.ndarray = content["hashed"]  # of `ROW`, without a split
        self.pictures: np.ndarray = content["pictures"]  # a number that an image's copies share
        self.key: str = content["key"]  # a hash of all the rest
        self.problems = unpack_problems(content["problems"])
        self.images_left_out: int = content["images left out"]


def list_images(data: DataSettings, outside: Container[str] | None = None) -> Listing:
    """Read again only if a file has changed. With `outside` region features, no image is opened."""
    unfetched = download_if_asked(data.source, data.encoding)
    if not isinstance(outside, RegionFiles | None):  # there is no telling what it holds
        return Listing(data, _listed(data, outside, unfetched))
    content: Content = {}

    def read() -> Content:
        nonlocal content
        with disk.recording() as asked:
            content = _listed(data, outside, unfetched)
        return {**asked.packed(), "key": content["key"]}

    def is_current(reading: Content) -> bool:
        nonlocal content
        content = stored("listing", reading["key"]) or {}
        return bool(content) and disk.is_unchanged(reading)

    source = repr(sorted(data.source.without("download").plain().items()))
    settings = source, data.encoding, data.conventions, data.tokenizer, data.paragraphs
    inputs = settings, pack_problems(unfetched), outside and sorted(outside.index)
    prepared("reading", inputs, read, is_current)
    return Listing(data, content)


def _listed(
    data: DataSettings, outside: Container[str] | None, unfetched: list[Problem]
) -> Content:
    annotations = _read(data)
    listed, problems = annotations.records, unfetched + annotations.problems
    for file in {record.source for record in listed}:  # in case a reader has not asked
        disk.stamp(file)
    captioned = [_usable_captions(record, data.tokenizer, problems) for record in listed]
    captioned = [record for record in captioned if record.captions]
    if data.tokenizer == "words" and data.conventions:
        _require_spaces(captioned)

    records, digests, hashes = [], [], []
    for record, found in zip(captioned, _inspect(captioned, outside), strict=True):
        if found.digest is None:
            message = f"{record.path}: {found.error}" if outside is None else str(found.error)
            problems.append(Problem(record.source, record.line, message, len(record.captions)))
        else:
            records.append(record)
            digests.append(found.digest)
            hashes.append(found.perceptual)
    if not records:
        raise NoUsableImage(problems, data)
    content = {
        **Records.pack(records, digests, hashes),
        "problems": pack_problems(problems),
        "images left out": len(listed) - len(records),
    }
    key = content["key"] = key_of(content)
    return prepared(
        "listing", key, lambda: content | {"pictures": np.array(picture_labels(digests, hashes))}
    )


def region_key(record: Record) -> str:
    """An image's name in outside region files."""
    return str(record.image_id).removesuffix(record.path.suffix)


def describe_problems(problems: Sequence[Problem], most: int) -> list[str]:
    lines = [str(problem) for problem in problems[:most]]
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more. `carnet check` lists them all.")
    return lines


def _read(data: DataSettings) -> Annotations:
    source = data.source.without("download")
    if source.name != "demo":
        return read_annotations(source, data.encoding, data.conventions)
    check_keys(source, ["scenes"])
    check_value("data.scenes", source.get("scenes"), Count)
    return read_demo(source.get("scenes"), data.paragraphs)


def _usable_captions(record: Record, tokenizer: str, problems: list[Problem]) -> Record:
    usable = []
    for caption in record.captions:
        if len(caption) > MAX_CAPTION_CHARACTERS:
            fault = f"is longer than {MAX_CAPTION_CHARACTERS:,} characters"
        elif not _has_words(caption, tokenizer):
            fault = f"has no words: {caption!r}"
        else:
            usable.append(caption)
            continue
        message = f"a caption of {record.image_id} {fault}"
        problems.append(Problem(record.source, record.line, message, captions_lost=1))
    return (
        record if len(usable) == len(record.captions) else replace(record, captions=tuple(usable))
    )


def _has_words(caption: str, tokenizer: str) -> bool:
    first = caption.partition(" ")[0]
    if first.isascii() and first.isalpha():  # which settles most captions, without a tokenizer
        return True
    if tokenizer == "subwords":
        return bool(split_words(caption))
    return bool(ptb.without_brackets(ptb.tokenize(caption)))


def _require_spaces(records: Sequence[Record]) -> None:
    unspaced = [record for record in records if is_unspaced(record.captions[0])]
    if len(unspaced) > len(records) / 4:
        fault = (
            "these captions have no spaces between words. "
            "Use data.tokenizer=subwords, or data.tokenizer=characters"
        )
        require(False, str(Problem(unspaced[0].source, unspaced[0].line, fault)))


def _inspect(records: Sequence[Record], outside: Container[str] | None) -> list[Inspection]:
    if outside is None:
        return _inspect_files(records)
    return [
        Inspection(key, None, exact_hash(ascii(key).encode()))
        if key in outside
        else Inspection(None, f"no features for {key}")
        for key in map(region_key, records)
    ]


def _inspect_files(records: Sequence[Record]) -> list[Inspection]:
    paths = [record.path for record in records]
    for file in dict.fromkeys(map(file_holding, paths)):
        disk.stamp(file)
    results = inspect_images(paths)
    for place, found in enumerate(results):
        if found.error and found.error.startswith(("unreadable", "missing")):
            results[place] = _inspect_again(paths[place])
    return results


@disk.question
def _inspect_again(path: str) -> Inspection:
    """Every start tries again, as a disk may recover, or the archive that holds it may arrive."""
    return inspect_image(Path(path))
