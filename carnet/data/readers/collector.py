"""Gathering captions, a row at a time, into one record per image."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from carnet.data.flags import FLAGGED_REMARK
from carnet.data.markers import find_markers, strip_markers
from carnet.data.readers.cells import FLAGGED, apply_flag, captions_in, images_in
from carnet.data.readers.columns import Columns
from carnet.data.readers.image_names import ImageFolder, search_for_images
from carnet.data.readers.locating import as_id
from carnet.data.readers.split_names import SPLIT_SYNONYMS
from carnet.data.records import Annotations, ImageId, Problem, Record
from carnet.errors import CarnetError
from carnet.files import from_cell

PROBED_IMAGES = 20  # enough to tell which folder holds the images, even if some are missing
EXAMPLES_SHOWN = 3
NO_GROUP = ("", "nan", "none", "null", "na", "n/a")


class DamagedFile(CarnetError):
    """A file that cannot be read to its end. Among several, it only loses its captions."""

    def __init__(self, path: Path, fault: str, rescued: Annotations | None = None) -> None:
        super().__init__(f"{path}: {fault}.")
        self.path, self.fault, self.rescued = path, fault, rescued


@dataclass(slots=True)
class _Image:
    image_id: ImageId
    captions: list[str]
    split: str | None
    source: Path
    line: int | None
    group: str | None = None
    other_id: ImageId | None = None


class Collector:
    """The usable captions of one file, and what was wrong with the others.

    Without `conventions`, markers, flags and lists of images are plain data.
    """

    def __init__(self, source: Path, conventions: bool = True) -> None:
        self.source, self.conventions = source, conventions
        self.section = ""  # such as a sheet, to be named in what is reported
        self.is_predicted = False  # its rows are from `carnet predict`
        self._inside: dict[str, Path] = {}  # by name, the pictures that lie in the source itself
        self._problems: list[Problem] = []
        self._images: dict[str, _Image] = {}  # by file name
        self._ids: set[ImageId | None] = set()
        self._passed_over: set[str] = set()
        self._linked_groups: list[tuple[str, str]] = []
        self._flagged = 0

    def report(
        self, line: int | None, message: str, captions_lost: int = 0, source: Path | None = None
    ) -> None:
        message = f"in {self.section}, {message}" if self.section else message
        self._problems.append(Problem(source or self.source, line, message, captions_lost))

    def report_several(self, what: str, names: Sequence[str]) -> None:
        if names:
            examples = ", ".join(names[:EXAMPLES_SHOWN])
            self.report(None, f"{what}: {len(names):,}, such as {examples}")

    def report_uncaptioned(self, listed: Iterable[ImageId]) -> None:
        absent = [str(image_id) for image_id in listed if self.id_key(image_id) not in self._ids]
        self.report_several("listed images with no caption", absent)

    def id_key(self, image_id: ImageId | None) -> ImageId | None:
        """The ids 1 and "1" are one, as they are in a file of predictions."""
        return str(image_id) if self.conventions and image_id is not None else image_id

    def place(self, name: str, path: Path) -> None:
        """Say where a picture lies that is inside the source."""
        self._inside[_file_name(name)] = path

    def add_row(
        self, cells: Sequence[object], columns: Columns, line: int | None, split: object = None
    ) -> None:
        """`split` is that of the row's section, unless the row has its own."""

        def cell(position: int | None) -> object:
            return None if position is None else cells[position]

        self._passed_over.update(columns.passed_over)
        if columns.is_predicted:
            self.is_predicted = True
            if self.source.suffix.lower() == ".csv":
                cells = [from_cell(each) if isinstance(each, str) else each for each in cells]
        captions: Sequence[object] = [
            each for i in columns.captions for each in captions_in(cells[i], self.conventions)
        ]
        for flag in columns.flags:
            captions = apply_flag(captions, cells[flag])
        names = images_in(cells[columns.image]) if self.conventions else [cells[columns.image]]
        are_views = len(names) > 1  # of one thing, so the row's id is not an image's
        for name in names:
            self.add(
                name,
                captions,
                image_id=None if are_views else cell(columns.image_id),
                split=split if cell(columns.split) in (None, "") else cell(columns.split),
                line=line,
                group=_as_group(cell(columns.group)) or (str(names[0]) if are_views else None),
                other_id=cell(columns.other_id),
            )

    def add(
        self,
        name: object,
        captions: Sequence[object],
        *,
        image_id: object = None,
        split: object = None,
        line: int | None = None,
        group: str | None = None,
        other_id: object = None,
        source: Path | None = None,
    ) -> None:
        """Add captions to the image file `name`. Values are as the file has them, unchecked."""
        if (name := as_id(name)) is None or not (name or self.conventions):
            self.report(line, f"no image is named for {list(captions)!r:.80}", len(captions) or 1)
            return
        texts = [text for item in captions if isinstance(item, str) and (text := item.strip())]
        self._flagged += (flagged := captions.count(FLAGGED))
        if lost := (len(captions) or 1) - len(texts) - flagged:
            self.report(line, f"a caption of {name} is empty or is not text", lost, source)
        if not (texts or flagged):
            return
        said = "" if split is None else str(split).strip().casefold()
        key = _file_name(name)
        own_id = key if (own_id := as_id(image_id)) is None else own_id
        image = _Image(own_id, texts, SPLIT_SYNONYMS.get(said), source or self.source, line)
        image.group, image.other_id = group, as_id(other_id)
        if said and not image.split:
            self.report(line, f"{name} has the split {split!r}: use train, val or test", len(texts))
        elif fault := self._file_under(key, image):
            self.report(line, f"{name} {fault}", len(texts))

    def _file_under(self, name: str, new: _Image) -> str | None:
        """Store the captions, or say why not."""
        if not (image := self._images.get(name)):
            if self.id_key(new.image_id) in self._ids:
                return f"has the id {new.image_id}, which another image has: give each its own"
            self._ids.add(self.id_key(new.image_id))
            self._images[name] = new
            return None
        if new.split and image.split and new.split != image.split:
            return f"is in {new.split} here but in {image.split} above: give each image one split"
        if image.group and new.group and image.group != new.group:
            self._linked_groups.append((image.group, new.group))
        image.split, image.group = image.split or new.split, image.group or new.group
        if new.other_id != image.other_id:  # so it numbers the rows
            image.other_id = None
        image.captions += new.captions
        return None

    def keep_listed(self, lists: Mapping[str, Sequence[ImageId]]) -> None:
        """Take the splits from a data set's lists of ids. Images on no list are not part of it."""
        split_of: dict[ImageId, str] = {}
        for split, ids in lists.items():
            for image_id in ids:
                if (first := split_of.setdefault(image_id, split)) != split:
                    self.report(None, f"{image_id} is listed for {first} and {split}: in {first}")
        self.report_uncaptioned(split_of)
        for image in self._images.values():
            image.split = split_of.get(image.image_id)
        self._images = {name: image for name, image in self._images.items() if image.split}

    def sample_names(self) -> list[str]:
        return list(islice(self._images, 0, None, len(self._images) // PROBED_IMAGES + 1))

    def image_folder(self, *roots: Path, default: str = "") -> Path:
        """Where under one of the roots the images are."""
        outside = (name for name in self._images if name not in self._inside)
        names = list(islice(outside, PROBED_IMAGES))
        return (search_for_images(roots, names) if names else None) or roots[0] / default

    def finish(
        self, folder: Path, matches: Callable[[str, str | None], Sequence[Path]] | None = None
    ) -> Annotations:
        """Names start from `folder`. `matches` gives the files that one may mean, in a split."""
        self.section = ""
        if self.conventions:
            self._strip_markers()
            matches = matches or ImageFolder(folder).matches
        found = Annotations([], self._problems, self._linked_groups)
        for name, image in self._images.items():
            if name in self._inside:
                paths: Sequence[Path] = [self._inside[name]]
            else:
                paths = (matches and matches(name, image.split)) or [folder / name]
            if len(paths) > 1:
                fault = (
                    f"{name} may be {' or '.join(map(str, paths))}: keep one, or name it in full"
                )
                self.report(image.line, fault, len(image.captions), image.source)
                continue
            listed = image.source, image.line, image.group
            record = Record(image.image_id, paths[0], tuple(image.captions), image.split, *listed)
            (found.records if record.captions else found.all_flagged).append(record)
            if image.other_id is not None:
                found.other_ids[image.image_id] = image.other_id
        if self._flagged:
            self.report(None, FLAGGED_REMARK.format(self._flagged))
        if not found.records:
            cause = f" The first problem: {self._problems[0]}" if self._problems else ""
            raise NoCaptions(f"{self.source} has no usable captions.{cause}", self._problems)
        for name in sorted(self._passed_over):
            self.report(None, f"the column {name!r} is not used: data.caption_column chooses")
        return found

    def _strip_markers(self) -> None:
        captions = [caption for image in self._images.values() for caption in image.captions]
        if not (remark := find_markers(captions)):
            return
        self.report(None, remark)
        for name, image in list(self._images.items()):
            texts = [text for caption in image.captions if (text := strip_markers(caption))]
            if lost := len(image.captions) - len(texts):
                self.report(image.line, f"a caption of {name} has only markers", lost, image.source)
                if not texts:
                    del self._images[name]
            image.captions = texts


class NoCaptions(CarnetError):
    """A file with no usable row. Among several, its rows are bad rows like any others."""

    def __init__(self, message: str, problems: list[Problem]) -> None:
        super().__init__(message)
        self.problems = problems


def _file_name(name: ImageId) -> str:
    return posixpath.normpath(str(name).strip().replace("\\", "/"))


def _as_group(cell: object) -> str | None:
    if cell is None:
        return None
    text = str(cell).strip().removesuffix(".0")  # pandas writes 12 as 12.0
    return None if text.casefold() in NO_GROUP else text
