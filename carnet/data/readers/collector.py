"""Gathering captions, a row at a time, into one record per image."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from carnet.data.readers.locating import as_id, find_folder
from carnet.data.records import Annotations, Problem, Record
from carnet.errors import CarnetError

SPLIT_SYNONYMS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
PROBED_IMAGES = 20  # enough to tell which folder holds the images, even if some are missing
EXAMPLES_SHOWN = 3


@dataclass(slots=True)
class _Image:
    image_id: int | str
    captions: list[str]
    split: str | None
    line: int | None


class Collector:
    """The usable captions of one file, and what was wrong with the others."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self._problems: list[Problem] = []
        self._images: dict[str, _Image] = {}  # by file name
        self._ids: set[int | str] = set()

    def report(self, line: int | None, message: str, captions_lost: int = 0) -> None:
        self._problems.append(Problem(self.source, line, message, captions_lost))

    def report_uncaptioned(self, listed: Iterable[int | str]) -> None:
        """One problem for all the images that are listed but have no caption."""
        if absent := [str(image_id) for image_id in listed if image_id not in self._ids]:
            examples = ", ".join(absent[:EXAMPLES_SHOWN])
            self.report(None, f"listed images with no caption: {len(absent):,}, such as {examples}")

    def add(
        self,
        name: object,
        captions: Sequence[object],
        *,
        image_id: object = None,
        split: object = None,
        line: int | None = None,
    ) -> None:
        """Add captions to the image file `name`. Values are as the file has them, unchecked."""
        if not (name := as_id(name)):
            self.report(line, f"no image is named for {list(captions)!r:.80}", len(captions) or 1)
            return
        texts = [text for item in captions if isinstance(item, str) and (text := item.strip())]
        if lost := (len(captions) or 1) - len(texts):
            self.report(line, f"a caption of {name} is empty or is not text", lost)
        if texts and (fault := self._file_under(str(name), texts, as_id(image_id), split, line)):
            self.report(line, f"{name} {fault}", len(texts))

    def _file_under(
        self,
        name: str,
        texts: list[str],
        image_id: int | str | None,
        said: object,
        line: int | None,
    ) -> str | None:
        """Store the captions, or say why not."""
        split_name = "" if said is None else str(said).strip().casefold()
        split = SPLIT_SYNONYMS.get(split_name)
        if split_name and not split:
            return f"has the split {said!r}: use train, val or test"
        name = posixpath.normpath(name.replace("\\", "/"))
        if name not in self._images:
            image_id = name if image_id is None else image_id
            if image_id in self._ids:
                return f"has the id {image_id}, which another image has: give each its own"
            self._ids.add(image_id)
            self._images[name] = _Image(image_id, [], split, line)
        image = self._images[name]
        if split and image.split and split != image.split:
            return f"is in {split} here but in {image.split} above: give each image one split"
        image.split = image.split or split
        image.captions += texts
        return None

    def keep_listed(self, lists: Mapping[str, Sequence[int | str]]) -> None:
        """Take the splits from a data set's lists of ids. Images on no list are not part of it."""
        split_of: dict[int | str, str] = {}
        for split, ids in lists.items():
            for image_id in ids:
                if (first := split_of.setdefault(image_id, split)) != split:
                    self.report(None, f"{image_id} is listed for {first} and {split}: in {first}")
        self.report_uncaptioned(split_of)
        for image in self._images.values():
            image.split = split_of.get(image.image_id)
        self._images = {name: image for name, image in self._images.items() if image.split}

    def image_folder(self, root: Path, default: str = "") -> Path:
        """Where under `root` the images are."""
        return find_folder(root, list(islice(self._images, PROBED_IMAGES))) or root / default

    def finish(self, path_of: Callable[[str], Path]) -> Annotations:
        if not self._images:
            cause = f" The first problem: {self._problems[0]}" if self._problems else ""
            raise CarnetError(f"{self.source} has no usable captions.{cause}")
        records = [
            Record(i.image_id, path_of(name), tuple(i.captions), i.split, self.source, i.line)
            for name, i in self._images.items()
        ]
        return Annotations(records, self._problems)
