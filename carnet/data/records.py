"""What every reader produces, whatever the layout on disk."""

from dataclasses import dataclass, field
from pathlib import Path

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Record:
    """One image with all of its captions, as written."""

    image_id: int | str  # the data set's own id, or else the file name as the captions give it
    path: Path
    captions: tuple[str, ...]
    split: str | None  # one of SPLITS, or None where the data set does not say
    source: Path  # the file that lists it
    line: int | None = None  # of its first caption there
    group: str | None = None  # such as a study or a patient, whose images share one split


@dataclass(frozen=True, slots=True)
class Problem:
    """A row or image that was repaired, left out, or deserves a look."""

    file: Path
    line: int | None
    message: str
    captions_lost: int = 0

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


@dataclass
class Annotations:
    records: list[Record]
    problems: list[Problem] = field(default_factory=list)
