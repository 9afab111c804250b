"""A data set's usable images and captions, before they are split."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from carnet.data.copies import exact_hash, picture_labels
from carnet.data.demo import read_demo
from carnet.data.download import download_if_asked
from carnet.data.inspection import Inspection, inspect_images
from carnet.data.readers import read_annotations
from carnet.data.readers.keys import check_keys
from carnet.data.records import Problem, Record
from carnet.errors import CarnetError, require
from carnet.settings.data import DataSettings
from carnet.settings.values import Count, check_value
from carnet.text import ptb
from carnet.text.scripts import is_unspaced, split_words

ImageId = int | str

MAX_CAPTION_CHARACTERS = 10_000


class NoUsableImage(CarnetError):
    def __init__(self, problems: list[Problem], data: DataSettings) -> None:
        lines = ["No image can be used.", *describe_problems(problems, 5)]
        if "images" in data.source.arguments:
            lines.append("If the pictures lie elsewhere, set data.images=FOLDER.")
        super().__init__("\n".join(lines))
        self.problems = problems


@dataclass
class Listing:
    data: DataSettings
    records: list[Record]  # as the data set states them
    digests: dict[ImageId, str]  # of each image's content
    hashes: dict[ImageId, bytes]  # perceptual
    problems: list[Problem]
    images_left_out: int

    @cached_property
    def pictures(self) -> dict[ImageId, int]:
        """A number for each image, which its copies share."""
        labels = picture_labels([*self.digests.values()], [*self.hashes.values()])
        return dict(zip(self.digests, labels, strict=True))


def list_images(data: DataSettings, outside: Container[str] | None = None) -> Listing:
    """With `outside` region features, no image is opened."""
    listed, problems = _read(data)
    captioned = [_usable_captions(record, data.tokenizer, problems) for record in listed]
    captioned = [record for record in captioned if record.captions]
    if data.tokenizer == "words" and data.conventions:
        _require_spaces(captioned)

    records, digests, hashes = [], {}, {}
    for record, found in zip(captioned, _inspect(captioned, outside), strict=True):
        if found.digest is None:
            message = f"{record.path}: {found.error}" if outside is None else str(found.error)
            problems.append(Problem(record.source, record.line, message, len(record.captions)))
        else:
            digests[record.image_id], hashes[record.image_id] = found.digest, found.perceptual
            records.append(record)
    if not records:
        raise NoUsableImage(problems, data)
    return Listing(data, records, digests, hashes, problems, len(listed) - len(records))


def region_key(record: Record) -> str:
    """An image's name in outside region files."""
    return str(record.image_id).removesuffix(record.path.suffix)


def describe_problems(problems: Sequence[Problem], most: int) -> list[str]:
    lines = [str(problem) for problem in problems[:most]]
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more. `carnet check` lists them all.")
    return lines


def _read(data: DataSettings) -> tuple[list[Record], list[Problem]]:
    problems = download_if_asked(data.source, data.encoding)
    source = data.source.without("download")
    if source.name == "demo":
        check_keys(source, ["scenes"])
        check_value("data.scenes", source.get("scenes"), Count)
        annotations = read_demo(source.get("scenes"), data.paragraphs)
    else:
        annotations = read_annotations(source, data.encoding, data.conventions)
    return annotations.records, problems + annotations.problems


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
        return inspect_images([record.path for record in records])
    return [
        Inspection(key, None, exact_hash(ascii(key).encode()))
        if key in outside
        else Inspection(None, f"no features for {key}")
        for key in map(region_key, records)
    ]
