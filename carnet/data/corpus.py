"""A data set, checked and split. `carnet check` and training both start here."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from carnet.data.copies import shared_labels
from carnet.data.image_lists import ImageLists
from carnet.data.leaks import divided_groups, find_leaks
from carnet.data.listing import ImageId, Listing, describe_problems, list_images
from carnet.data.listing import region_key as region_key
from carnet.data.records import SPLITS, Problem, Record
from carnet.data.splits import assign_splits, by_id, fingerprint
from carnet.errors import require
from carnet.settings.data import DataSettings
from carnet.text.sentences import split_sentences

PROBLEMS_SHOWN, LEAKS_SHOWN = 20, 10


@dataclass
class Corpus:
    listing: Listing
    split_of: Mapping[ImageId, str]  # the listed images that are used
    earlier: ImageLists = field(default_factory=ImageLists)  # of the model that a run starts from
    missing: Mapping[str, int] = field(default_factory=dict)  # by split: gone since the run began
    began_as: Mapping[str, str] = field(default_factory=dict)  # fingerprints from before they went

    @property
    def name(self) -> str:
        return self.listing.data.name

    @property
    def digests(self) -> dict[ImageId, str]:
        return self.listing.digests

    @cached_property
    def splits(self) -> dict[str, list[Record]]:
        """The records of each split, in order of id."""
        splits: dict[str, list[Record]] = {split: [] for split in SPLITS}
        used = [record for record in self.listing.records if record.image_id in self.split_of]
        for first, *copies in _identical_files(used, self.listing):
            captions = first.captions + tuple(text for copy in copies for text in copy.captions)
            if self.listing.data.join_captions:
                captions = (_joined(captions, self.listing.data.tokenizer),)
            split = self.split_of[first.image_id]
            splits[split].append(replace(first, captions=captions, split=split))
        return splits

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.splits, self.digests) | dict(self.began_as)

    @cached_property
    def leaks(self) -> dict[str, list[Problem]]:
        return find_leaks(self.splits, self.listing.pictures, self.earlier.splits_of(self.listing))

    @property
    def overlaps(self) -> list[Problem]:
        """The pictures and groups that lie in two splits."""
        return [leak for own in self.leaks.values() for leak in own] + divided_groups(self.splits)

    @property
    def problems(self) -> list[Problem]:
        return self.listing.problems + self.overlaps

    def copies(self) -> list[list[ImageId]]:
        """The ids of each picture that the data set has more than once, in any split."""
        ids = defaultdict(list)
        for image, picture in self.listing.pictures.items():
            ids[picture].append(image)
        return [each for each in ids.values() if len(each) > 1]

    @property
    def training_captions(self) -> list[str]:
        return [caption for record in self.splits["train"] for caption in record.captions]

    @property
    def files(self) -> list[Path]:
        """The caption files and pictures that it was read from."""
        records, problems = self.listing.records, self.listing.problems
        captions = {record.source for record in records} | {problem.file for problem in problems}
        return [*captions, *(record.path for record in records)]

    def without(self, gone: Collection[Record]) -> Self:
        """The same splits, less images that can no longer be read."""
        if not gone:
            return self
        ids = {record.image_id for record in gone}
        for first, *copies in _identical_files(self.listing.records, self.listing):
            ids.update(copy.image_id for copy in copies if first.image_id in ids)
        lost = [record.split for record in gone]
        return replace(
            self,
            split_of={image: split for image, split in self.split_of.items() if image not in ids},
            missing={split: self.missing.get(split, 0) + lost.count(split) for split in SPLITS},
            began_as=self.fingerprint,
        )

    def counts(self) -> dict[str, Any]:
        records = [record for split in self.splits.values() for record in split]
        return {
            "images": len(records),
            "captions": sum(len(record.captions) for record in records),
            "splits": {name: len(split) for name, split in self.splits.items()},
            "leaks": {name: len(leaks) for name, leaks in self.leaks.items()},
            "copies_merged": len(self.split_of) - len(records),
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


def load_corpus(data: DataSettings, outside: Container[str] | None = None) -> Corpus:
    """The usable part of a data set. With `outside` region features, no image is needed."""
    listing = list_images(data, outside)
    return Corpus(listing, draw_splits(listing, {}))


def draw_splits(listing: Listing, known: Mapping[ImageId, str]) -> dict[ImageId, str]:
    """Each image's split: as stated, or as `known`, or else drawn with its copies and group."""
    data, records = listing.data, listing.records
    pictures = listing.pictures if data.conventions or data.merge_copies else listing.digests
    labels = shared_labels([pictures[r.image_id] for r in records], [r.group for r in records])
    label_of = {record.image_id: label for record, label in zip(records, labels, strict=True)}
    copies = {each[0].image_id: each for each in _identical_files(records, listing)}
    firsts = [each[0] for each in copies.values()]
    units = [label_of[record.image_id] for record in firsts]
    splits = assign_splits(firsts, units, data.splits, data.split_seed, known)
    return {
        copy.image_id: split
        for split in SPLITS
        for record in splits[split]
        for copy in copies[record.image_id]
    }


def _identical_files(records: Iterable[Record], listing: Listing) -> list[list[Record]]:
    """Lists of records that are one image, in order of id. Published splits keep every id."""
    merged = defaultdict(list)
    for record in sorted(records, key=by_id):
        merges = listing.data.merge_copies and record.split is None
        key = listing.digests[record.image_id] if merges else record.image_id
        merged[merges, key].append(record)
    return list(merged.values())


def _joined(captions: Sequence[str], tokenizer: str) -> str:
    sentences = [sentence for caption in captions for sentence in split_sentences(caption)]
    if tokenizer == "subwords":  # it learns the text as it is written
        return " ".join(sentence + "." * sentence[-1].isalnum() for sentence in sentences)
    return " ".join(sentence.rstrip(" .") + " ." for sentence in sentences)
