"""A data set, checked and split. `carnet check` and training both start here."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from carnet.data.copies import shared_labels
from carnet.data.image_lists import ImageLists
from carnet.data.leaks import divided_groups, find_leaks
from carnet.data.listing import Listing, describe_problems, list_images
from carnet.data.packed import NO_SPLIT, Digests, Split, pack_problems, unpack_problems
from carnet.data.picture_files import file_holding
from carnet.data.prepared import Content, prepared
from carnet.data.ragged import Ragged
from carnet.data.records import SPLITS, ImageId, Problem, Record
from carnet.data.splits import assign_splits, fingerprint
from carnet.errors import require
from carnet.settings.data import DataSettings

PROBLEMS_SHOWN, LEAKS_SHOWN = 20, 10


@dataclass(eq=False)
class Corpus:
    listing: Listing
    split_of: np.ndarray  # for each listed record, a place in SPLITS, or NO_SPLIT if it is unused
    earlier: ImageLists = field(default_factory=ImageLists)  # of the model that a run starts from
    missing: Mapping[str, int] = field(default_factory=dict)  # by split: gone since the run began
    began_as: Mapping[str, str] = field(default_factory=dict)  # fingerprints from before they went

    @property
    def name(self) -> str:
        return self.listing.data.name

    @property
    def digests(self) -> Digests:
        return self.listing.digests

    @cached_property
    def splits(self) -> dict[str, Split]:
        keys = self._divided["text keys"]
        return {name: self._split(self._divided, name, keys[name]) for name in SPLITS}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return self._divided["fingerprint"] | dict(self.began_as)

    @cached_property
    def leaks(self) -> dict[str, list[Problem]]:
        return {split: unpack_problems(own) for split, own in self._divided["leaks"].items()}

    @property
    def overlaps(self) -> list[Problem]:
        """The pictures and groups that lie in two splits."""
        leaks = [leak for own in self.leaks.values() for leak in own]
        return leaks + unpack_problems(self._divided["divided groups"])

    @property
    def problems(self) -> list[Problem]:
        return self.listing.problems + self.overlaps

    def copies(self) -> list[list[ImageId]]:
        """The ids of each picture that the data set has more than once, in any split."""
        ids, pictures = defaultdict(list), self.listing.pictures
        for row in np.flatnonzero(np.bincount(pictures)[pictures] > 1).tolist():
            ids[pictures[row]].append(self.listing.records.at(row).image_id)
        return list(ids.values())

    @property
    def training_captions(self) -> list[str]:
        return [caption for image in self.splits["train"].fields() for caption in image.captions]

    @property
    def files(self) -> list[Path]:
        """The caption files and pictures that it was read from."""
        images = self.listing.records.fields()
        files = dict.fromkeys(name for image in images for name in (image.source, image.path))
        return [*{problem.file for problem in self.listing.problems}, *map(Path, files)]

    def without(self, gone: Collection[Record]) -> Self:
        """The same splits, less images that can no longer be read."""
        if not gone:
            return self
        rows = {self.listing.records.row_of(record.image_id) for record in gone}
        split_of = self.split_of.copy()
        for copies in _identical_files(self.listing):
            if copies[0] in rows:
                rows.update(copies)
        split_of[list(rows)] = NO_SPLIT
        lost = [record.split for record in gone]
        return replace(
            self,
            split_of=split_of,
            missing={split: self.missing.get(split, 0) + lost.count(split) for split in SPLITS},
            began_as=self.fingerprint,
        )

    def without_deleted(self) -> Self:
        """Only a path that names no file may lead into an archive, which is slower to tell."""
        images = (image for split in self.splits.values() for image in split.fields())
        absent = [image.record() for image in images if not os.access(image.path, os.F_OK)]
        return self.without([each for each in absent if not file_holding(each.path).exists()])

    def counts(self) -> dict[str, Any]:
        images = sum(map(len, self.splits.values()))
        return {
            "images": images,
            "captions": self._divided["captions"],
            "splits": {name: len(split) for name, split in self.splits.items()},
            "leaks": {name: len(leaks) for name, leaks in self.leaks.items()},
            "copies_merged": int((self.split_of != NO_SPLIT).sum()) - images,
            "captions_left_out": sum(problem.captions_lost for problem in self.listing.problems),
            "images_left_out": self.listing.images_left_out,
            "images_missing": sum(self.missing.values()),
        }

    def leak_warning(self) -> str | None:
        parts = [
            f"{len(leaks):,} of the {len(self.splits[split]):,} {split} images"
            for split, leaks in self.leaks.items()
            if leaks
        ]
        fault = "leak from another split, which flatters the scores"
        return f"Warning: {' and '.join(parts)} {fault}." if parts else None

    def missing_warning(self) -> str | None:
        parts = [f"{count:,} in {split}" for split, count in self.missing.items() if count]
        fault = "images have gone missing since the run began, and are left out"
        return f"Warning: {fault}: {', '.join(parts)}." if parts else None

    def remarks(self) -> list[str]:
        """What a user should read before the scores. Leaks come first, and crowd nothing out."""
        merged = self.counts()["copies_merged"]
        lines = [
            self.leak_warning(),
            *describe_problems(self.overlaps, LEAKS_SHOWN),
            *describe_problems(self.listing.problems, PROBLEMS_SHOWN),
            merged and f"{merged:,} files are identical to another, which takes their captions.",
            self.missing_warning(),
        ]
        return list(filter(None, lines))

    def require_usable(self, max_bad_fraction: float) -> None:
        counts = self.counts()
        lost = counts["captions_left_out"]
        share = lost / (lost + counts["captions"])
        require(
            share <= max_bad_fraction,
            f"{lost} captions ({share:.1%}) cannot be used, which is over the limit of "
            f"{max_bad_fraction:.1%}. Mend them, or leave them out with "
            f"data.max_bad_fraction={min(1, share + 0.005):.2f}",
        )

    @cached_property
    def _divided(self) -> Content:
        data, earlier = self.listing.data, self.earlier.splits_of(self.listing)
        settings = data.merge_copies, data.join_captions, data.tokenizer
        inputs = self.listing.key, self.split_of, earlier, settings
        return prepared("splits", inputs, lambda: self._divide(earlier))

    def _divide(self, earlier: np.ndarray) -> Content:
        """Each split's rows, and all that it takes a pass over their records to learn."""
        listing, places = self.listing, self.split_of.tolist()
        rows: dict[str, Any] = {}
        images = _identical_files(listing, self.split_of != NO_SPLIT)
        for place, name in enumerate(SPLITS):
            rows |= Ragged.pack(name, (each for each in images if places[each[0]] == place))
        packed = [self._split(rows, name) for name in SPLITS]
        splits = dict(zip(SPLITS, map(list, packed), strict=True))
        ids = [record.image_id for split in splits.values() for record in split]
        used = np.concatenate([split.rows for split in packed])
        pictures = dict(zip(ids, listing.pictures[used].tolist(), strict=True))
        leaks = find_leaks(splits, pictures, _by_id(ids, earlier[used]))
        digests = dict(zip(ids, listing.digests.at(used), strict=True))
        return rows | {
            "fingerprint": fingerprint(splits, digests),
            "text keys": {name: _text_key(records) for name, records in splits.items()},
            "captions": sum(len(record.captions) for own in splits.values() for record in own),
            "leaks": {split: pack_problems(own) for split, own in leaks.items()},
            "divided groups": pack_problems(divided_groups(splits)),
        }

    def _split(self, rows: Content, name: str, text_key: str = "") -> Split:
        joined_for = self.listing.data.tokenizer if self.listing.data.join_captions else None
        return Split(self.listing.records, Ragged(rows, name), joined_for, text_key)


def load_corpus(data: DataSettings, outside: Container[str] | None = None) -> Corpus:
    """The usable part of a data set. With `outside` region features, no image is needed."""
    listing = list_images(data, outside)
    return Corpus(listing, draw_splits(listing))


def draw_splits(
    listing: Listing, known: np.ndarray | None = None, first: int | None = None
) -> np.ndarray:
    """Each record's split: as stated, or as `known`, or else drawn with its copies and group.

    With `first`, only so many records get one.
    """
    data, count = listing.data, len(listing.records)
    known = np.full(count, NO_SPLIT, np.int8) if known is None else known
    settings = data.conventions, data.merge_copies, data.splits, data.split_seed
    inputs = listing.key, known, first or count, settings
    return prepared("draw", inputs, lambda: _draw(listing, known, first or count))["split_of"]


def _draw(listing: Listing, known: np.ndarray, count: int) -> Content:
    data, records = listing.data, listing.records[:count]
    by_look = data.conventions or data.merge_copies
    pictures = listing.pictures[:count].tolist() if by_look else listing.digests.at(slice(count))
    labels = shared_labels(pictures, [record.group for record in records])
    images = _identical_files(listing, np.arange(len(known)) < count)
    firsts, units = [records[each[0]] for each in images], [labels[each[0]] for each in images]
    earlier = _by_id([record.image_id for record in records], known[:count])
    splits = assign_splits(firsts, units, data.splits, data.split_seed, earlier)
    copies = {record.image_id: rows for record, rows in zip(firsts, images, strict=True)}
    split_of = np.full_like(known, NO_SPLIT)
    for place, split in enumerate(SPLITS):
        split_of[[row for record in splits[split] for row in copies[record.image_id]]] = place
    return {"split_of": split_of}


def _identical_files(listing: Listing, is_used: np.ndarray | None = None) -> list[list[int]]:
    """Lists of rows that are one image, in order of id. Published splits keep every id."""
    rows = listing.records.in_order_of_id
    rows = rows if is_used is None else rows[is_used[rows]]
    merges = (listing.data.merge_copies & ~listing.records.states_split[rows]).tolist()
    merged = defaultdict(list)
    for row, digest, by_digest in zip(rows.tolist(), listing.digests.at(rows), merges, strict=True):
        merged[digest if by_digest else row].append(row)
    return list(merged.values())


def _by_id(ids: list[ImageId], places: np.ndarray) -> dict[ImageId, str]:
    pairs = zip(ids, places.tolist(), strict=True)
    return {image: SPLITS[place] for image, place in pairs if place != NO_SPLIT}


def _text_key(records: list[Record]) -> str:
    digest = hashlib.sha256()
    for record in records:
        digest.update(ascii(record.captions).encode())
    return digest.hexdigest()
