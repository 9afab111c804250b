"""Which images were in which split, as hashes: a checkpoint can hold them, and still be shared."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from carnet.data.copies import HASH_BYTES, picture_labels
from carnet.data.listing import ImageId, Listing
from carnet.data.records import SPLITS, Record
from carnet.errors import CarnetError
from carnet.settings.base import Plain

ROW = np.dtype(
    [
        ("id", "<u8"),
        ("digest", "<u8"),
        ("captions", "<u4"),  # with the split that the data set states
        ("split", "u1"),  # a place in SPLITS
        ("perceptual", f"V{HASH_BYTES}"),
    ]
)


def _no_rows() -> np.ndarray:
    return np.empty(0, ROW)


@dataclass(frozen=True)
class Recognised:
    split_of: dict[ImageId, str]  # for those of the run's images that are still there
    missing: dict[str, int]  # by split
    changed: set[str]  # the splits in which a picture or a caption is not what it was


@dataclass(frozen=True, eq=False)
class ImageLists:
    own: np.ndarray = field(default_factory=_no_rows)  # a row for each image of the run
    inherited: np.ndarray = field(default_factory=_no_rows)  # and of the runs that it started from
    is_complete: bool = True  # false if one of those left no lists

    @classmethod
    def parse(cls, stored: Plain) -> Self:
        try:
            rows = [np.frombuffer(base64.b64decode(stored[k]), ROW) for k in ("own", "inherited")]
            return cls(rows[0], rows[1], bool(stored["is_complete"]))
        except (KeyError, TypeError, ValueError) as error:
            raise CarnetError("The checkpoint's lists of images are damaged.") from error

    def plain(self) -> Plain:
        own, inherited = (
            base64.b64encode(x.tobytes()).decode() for x in (self.own, self.inherited)
        )
        return {"own": own, "inherited": inherited, "is_complete": self.is_complete}

    def followed_by(self, listing: Listing, split_of: Mapping[ImageId, str]) -> "ImageLists":
        """The lists of a run that starts from this one. A row that its own imply is not kept."""
        rows = [
            (*_keys(record, listing), SPLITS.index(split), listing.hashes[record.image_id])
            for record in listing.records
            if (split := split_of.get(record.image_id))
        ]
        places = {digest: place for _, digest, _, place, _ in rows}
        earlier = np.concatenate([self.own, self.inherited])
        pairs = earlier[["digest", "split"]].tolist()
        kept = [place < places.get(digest, len(SPLITS)) for digest, place in pairs]
        return ImageLists(np.array(rows, ROW), earlier[np.array(kept, bool)], self.is_complete)

    def ancestors(self) -> "ImageLists":
        return ImageLists(inherited=self.inherited, is_complete=self.is_complete)

    def splits_of(self, listing: Listing) -> dict[ImageId, str]:
        """The split of each known picture, under any name. Train goes before val, and val test."""
        rows = np.concatenate([self.own, self.inherited])
        if not len(rows):
            return {}
        labels = picture_labels(
            [*rows["digest"].tolist(), *map(_number, listing.digests.values())],
            [*rows["perceptual"].tolist(), *listing.hashes.values()],
        )
        places = dict(sorted(zip(labels, rows["split"].tolist(), strict=False), reverse=True))
        listed = zip(listing.digests, labels[len(rows) :], strict=True)
        return {image: SPLITS[places[label]] for image, label in listed if label in places}

    def recognise(self, listing: Listing) -> Recognised:
        """The run's own images in its data as it is now, by their ids."""
        rows = {row[0]: row for row in self.own[["id", "digest", "captions", "split"]].tolist()}
        split_of, changed = {}, set()
        for record in listing.records:
            keys = _keys(record, listing)
            if row := rows.pop(keys[0], None):
                split_of[record.image_id] = SPLITS[row[3]]
                if row[:3] != keys:
                    changed.add(SPLITS[row[3]])
        gone = [SPLITS[row[3]] for row in rows.values()]
        return Recognised(split_of, {split: gone.count(split) for split in SPLITS}, changed)


def _keys(record: Record, listing: Listing) -> tuple[int, int, int]:
    captions = _number([record.split, sorted(record.captions)]) % 2**32
    return _number(record.image_id), _number(listing.digests[record.image_id]), captions


def _number(content: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(content).encode()).digest()[:8])
