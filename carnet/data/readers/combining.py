"""Several caption files, shards or data sets as one, and the splits that their names say."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from carnet.data.copies import shared_labels
from carnet.data.readers.collector import DamagedFile, NoCaptions
from carnet.data.readers.split_names import are_divided, split_of_file, split_of_folders
from carnet.data.records import Annotations, Problem, Record
from carnet.errors import CarnetError

Part = tuple[Path, Callable[[], Annotations]]  # a file or folder, and what reads it


def read_parts(parts: Sequence[Part], conventions: bool) -> Annotations:
    paths = [path for path, _ in parts]
    found = _read_each(parts)
    if conventions:
        _split_by_part(paths, found)
        _split_by_folder([each for each in found if not any(r.split for r in each.records)])
    return _with_joined_groups(found[0] if len(found) == 1 else _merged(paths, found))


def read_files(
    files: Sequence[Path], read: Callable[[Path], Annotations], conventions: bool
) -> Annotations:
    """For a reader that finds several files. A lone one's damage is left to the reader's caller."""
    if len(files) == 1:
        return read(files[0])
    return read_parts([(path, partial(read, path)) for path in files], conventions)


def _read_each(parts: Sequence[Part]) -> list[Annotations]:
    """A damaged file loses its captions, as a bad row does. The others tell about how many."""
    found: list[Annotations] = []
    damaged: dict[int, DamagedFile] = {}
    errors: list[CarnetError] = []
    for position, (_, read) in enumerate(parts):
        try:
            found.append(read())
        except DamagedFile as error:
            found.append(error.rescued or Annotations([]))
            damaged[position] = error
            errors.append(error)
        except NoCaptions as error:
            found.append(Annotations([], error.problems))
            errors.append(error)
    sizes = [sum(len(record.captions) for record in each.records) for each in found]
    if not any(sizes):
        raise errors[0]
    sound = [size for position, size in enumerate(sizes) if position not in damaged]
    for position, file in damaged.items():
        lost = max(1, sum(sound) // max(1, len(sound)) - sizes[position])
        found[position].problems.append(Problem(file.path, None, file.fault, lost))
    return found


def _split_by_part(paths: Sequence[Path], found: Sequence[Annotations]) -> None:
    """train/metadata.jsonl beside test/metadata.jsonl, or train.csv beside test.csv."""
    below = _below_common([_parts(path) for path in paths])
    splits = [
        split_of_folders(names[:-1]) or split_of_file(names[-1]) if names else None
        for names in below
    ]
    if are_divided(splits):
        for each, split in zip(found, splits, strict=True):
            each.records = [r if r.split else replace(r, split=split) for r in each.records]


def _split_by_folder(found: Sequence[Annotations]) -> None:
    """The pictures lie in train/, validation/ and test/."""
    folders = list({_folder(record) for each in found for record in each.records})
    below = _below_common([_parts(Path(folder)) for folder in folders])
    splits = dict(zip(folders, map(split_of_folders, below), strict=True))
    if are_divided(splits.values()):
        for each in found:
            each.records = [replace(r, split=splits[_folder(r)]) for r in each.records]


def _merged(paths: Sequence[Path], found: Sequence[Annotations]) -> Annotations:
    """One record a picture. An id that several pictures have gets its part's name in front."""
    merged = Annotations([], [problem for each in found for problem in each.problems])
    by_picture: dict[str, tuple[int, Record]] = {}
    for part, each in enumerate(found):
        merged.all_flagged += each.all_flagged
        merged.linked_groups += each.linked_groups
        for record in each.records:
            picture = os.path.abspath(record.path)  # noqa: PTH100 (Path's keeps "..")
            if picture not in by_picture:
                by_picture[picture] = part, record
                continue
            owner, first = by_picture[picture]
            if first.split and record.split and first.split != record.split:
                fault = (
                    f"{record.image_id} is in {record.split} here but in {first.split} in "
                    f"{first.source}: give each image one split"
                )
                lost = len(record.captions)
                merged.problems.append(Problem(record.source, record.line, fault, lost))
                continue
            if first.group and record.group and first.group != record.group:
                merged.linked_groups.append((first.group, record.group))
            both = first.captions + record.captions
            split, group = first.split or record.split, first.group or record.group
            by_picture[picture] = owner, replace(first, captions=both, split=split, group=group)

    labels, uses = _labels(paths), Counter(str(r.image_id) for _, r in by_picture.values())
    for part, record in by_picture.values():
        image_id = record.image_id
        if uses[str(image_id)] > 1:
            while uses[str(image_id)]:
                image_id = f"{labels[part]}/{image_id}"
            uses[str(image_id)] = 1
        if record.image_id in found[part].other_ids:
            merged.other_ids[image_id] = found[part].other_ids[record.image_id]
        merged.records.append(replace(record, image_id=image_id))
    return merged


def _with_joined_groups(found: Annotations) -> Annotations:
    """A record has one group, so the groups that share a picture take one name."""
    if groups := [group for pair in found.linked_groups for group in pair]:
        labels = shared_labels(groups, [place // 2 for place in range(len(groups))])
        names = {group: groups[label] for group, label in zip(groups, labels, strict=True)}
        found.records = [
            replace(each, group=names[each.group]) if each.group in names else each
            for each in found.records
        ]
    return found


def _labels(paths: Sequence[Path]) -> list[str]:
    """The fewest names that tell the parts apart, so that ids stay the same if the data moves."""
    backwards = _below_common([_parts(path)[::-1] for path in paths])
    for length in range(1, max(map(len, backwards)) + 1):
        labels = ["/".join(reversed(names[:length])) for names in backwards]
        if len(set(labels)) == len(labels):
            return labels
    return [str(number) for number in range(1, len(paths) + 1)]


def _below_common(paths: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    shared = len(os.path.commonprefix(paths))  # noqa: RUF071 (these are tuples of names)
    return [names[shared:] for names in paths]


def _parts(path: Path) -> tuple[str, ...]:
    return Path(os.path.abspath(path)).parts  # noqa: PTH100


def _folder(record: Record) -> str:
    """Without a last number, which names no split: each row of a Parquet file has its own."""
    return re.sub(r"[/\\]\d+$", "", os.path.dirname(record.path))  # noqa: PTH120 (Path is slow)
