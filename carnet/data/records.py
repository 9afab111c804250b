"""What every reader produces, whatever the layout on disk."""

from dataclasses import dataclass, field
from pathlib import Path

SPLITS = ("train", "val", "test")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

ImageId = int | str


@dataclass(frozen=True, slots=True)
class Record:
    """One image with all of its captions, as written."""

    image_id: ImageId  # the data set's own id, or else the file name as the captions give it
    path: Path  # may lead into a file, as in shard.tar/12.jpg: see `picture_files`
    captions: tuple[str, ...]
    split: str | None  # one of SPLITS, or None where the data set does not say
    source: Path  # the file that lists it
    line: int | None = None  # of its first caption there
    group: str | None = None  # such as a study or a patient, whose images share one split


def by_id(record: Record) -> tuple[bool, ImageId]:
    """Sorts a mixture of numbers and names."""
    return isinstance(record.image_id, str), record.image_id


@dataclass(frozen=True, slots=True)
class Problem:
    """A row or image that was repaired, left out, or deserves a look."""

    file: Path
    line: int | None
    message: str
    captions_lost: int = 0

    def __str__(self) -> str:
        has_rows = self.file.suffix.lower() in PARQUET_SUFFIXES + WORKBOOK_SUFFIXES
        place = f", {'row' if has_rows else 'line'} {self.line}" if self.line else ""
        return f"{self.file}{place}: {self.message}"


@dataclass
class Annotations:
    records: list[Record]
    problems: list[Problem] = field(default_factory=list)
    linked_groups: list[tuple[str, str]] = field(default_factory=list)  # which share a picture
    # These two serve to match another system's predictions.
    other_ids: dict[ImageId, ImageId] = field(default_factory=dict)  # such as Karpathy's imgid
    all_flagged: list[Record] = field(default_factory=list)  # images with only rejected captions
