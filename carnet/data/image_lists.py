"""Which images were in which split, as hashes: a checkpoint can hold them, and still be shared."""

import base64
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from carnet.data.copies import picture_labels
from carnet.data.listing import Listing
from carnet.data.packed import NO_SPLIT, ROW
from carnet.data.prepared import Content, prepared
from carnet.data.records import SPLITS
from carnet.errors import CarnetError
from carnet.settings.base import Plain


def _no_rows() -> np.ndarray:
    return np.empty(0, ROW)


@dataclass(frozen=True)
class Recognised:
    split_of: np.ndarray  # for each listed record; NO_SPLIT for those that the run did not have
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

    def followed_by(self, listing: Listing, split_of: np.ndarray) -> ImageLists:
        """The lists of a run that starts from this one. A row that its own imply is not kept."""
        own = listing.hashed[split_of != NO_SPLIT]
        own["split"] = split_of[split_of != NO_SPLIT]
        earlier = np.concatenate([self.own, self.inherited])
        implied = _looked_up(own["digest"], own["split"], earlier["digest"], len(SPLITS))
        return ImageLists(own, earlier[earlier["split"] < implied], self.is_complete)

    def ancestors(self) -> ImageLists:
        return ImageLists(inherited=self.inherited, is_complete=self.is_complete)

    def splits_of(self, listing: Listing) -> np.ndarray:
        """The split of each known picture, under any name. Train goes before val, and val test."""
        rows, listed = np.concatenate([self.own, self.inherited]), listing.hashed
        if not len(rows):
            return np.full(len(listed), NO_SPLIT, np.int8)

        def match() -> Content:
            if np.array_equal(rows["digest"], listed["digest"]):  # a run's own data, as it was
                labels = own = listing.pictures
            else:
                both = np.concatenate([rows, listed])
                joint = picture_labels(both["digest"].tolist(), both["perceptual"].tolist())
                labels, own = np.split(np.array(joint), [len(rows)])
            order = rows["split"].argsort()[::-1]
            return {"split_of": _looked_up(labels[order], rows["split"][order], own, NO_SPLIT)}

        return prepared("known", (listing.key, rows), match)["split_of"]

    def recognise(self, listing: Listing) -> Recognised:
        """The run's own images in its data as it is now, by their ids."""
        own, listed = self.own, listing.hashed
        rows = _looked_up(listed["id"], np.arange(len(listed)), own["id"], -1, np.int64)
        is_there, split_of = rows >= 0, np.full(len(listed), NO_SPLIT, np.int8)
        split_of[rows[is_there]] = own["split"][is_there]
        differs = own[["digest", "captions"]] != listed[["digest", "captions"]][rows]
        changed = {SPLITS[place] for place in np.unique(own["split"][is_there & differs])}
        missing = np.bincount(own["split"][~is_there], minlength=len(SPLITS)).tolist()
        return Recognised(split_of, dict(zip(SPLITS, missing, strict=True)), changed)


def _looked_up(
    keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, default: int, kind: type = np.int8
) -> np.ndarray:
    """As in a dictionary of the keys and values, where a key's last value counts."""
    found: np.ndarray = np.full(len(wanted), default, kind)
    if len(keys) and len(wanted):
        order = keys.argsort(kind="stable")
        last = order[keys[order].searchsorted(wanted, "right") - 1]
        is_known = keys[last] == wanted
        found[is_known] = values[last[is_known]]
    return found
