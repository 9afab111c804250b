"""Which images a model has seen, and the splits that follow from that."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from carnet.data.corpus import Corpus, draw_splits, load_corpus
from carnet.data.image_lists import ImageLists
from carnet.data.listing import list_images
from carnet.data.packed import NO_SPLIT, Records
from carnet.data.readers.keys import PATH_KEYS
from carnet.data.records import SPLITS, ImageId
from carnet.errors import CarnetError, require
from carnet.settings.base import Plain
from carnet.settings.data import DataSettings
from carnet.storage.checkpoint import Checkpoint

Outside = Container[str] | None  # region features, which stand in for the pictures
Say = Callable[[str], object]

# A split that has lost more than this, and more than one image, is no longer the run's own.
MISSING_SHARE = 0.25
UNKNOWN = (
    "it, or a model that it started from, stores no lists of images, and its data is not at "
    "hand as it was"
)


class Trained(NamedTuple):
    images: Container[ImageId]
    is_complete: bool  # false if there may be more


@dataclass(frozen=True, eq=False)
class _Chosen:
    """The ids of some of the records, without a set that holds them all."""

    records: Records
    is_chosen: np.ndarray

    def __contains__(self, image_id: Any) -> bool:
        return bool(self.is_chosen[self.records.row_of(image_id)])


def training_corpus(
    data: DataSettings,
    outside: Outside,
    say: Say,
    last: Checkpoint | None,
    parent: Checkpoint | None,
) -> Corpus:
    """The data of a run that resumes from `last`, starts from `parent`, or is new."""
    if last:
        corpus = own_corpus(last, data, outside, say)
        changed = [s for s, own in corpus.fingerprint.items() if last.fingerprint[s] != own]
        require(
            not changed,
            f"The data has changed since this run began ({', '.join(changed)}), so it cannot "
            "resume. To go on with the new data, start a run with init_from= its last.ckpt.",
        )
        return corpus
    listing = list_images(data, outside)
    earlier = _seen_by(parent, data, outside) if parent else ImageLists()
    known = earlier.splits_of(listing)
    corpus = _announced(Corpus(listing, draw_splits(listing, known), earlier), say)
    if kept := np.count_nonzero(corpus.split_of == known):
        say(f"{kept:,} images keep the split that they had for the model in init_from.")
    if not earlier.is_complete:
        say(f"Warning: it is unknown which images the model in init_from has seen: {UNKNOWN}.")
    return corpus


def seen_images(corpus: Corpus, last: Checkpoint | None) -> Plain:
    """The `images` field of this run's checkpoints. The corpus knows the parent's."""
    if last:
        return last.images or _recovered(last, corpus).plain()
    return corpus.earlier.followed_by(corpus.listing, corpus.split_of).plain()


def own_corpus(checkpoint: Checkpoint, data: DataSettings, outside: Outside, say: Say) -> Corpus:
    """A run's data in the splits that it stored. A split that has changed has a new fingerprint."""
    if checkpoint.images is None:
        return _announced(load_corpus(data, outside), say)
    lists, listing = ImageLists.parse(checkpoint.images), list_images(data, outside)
    found = lists.recognise(listing)
    left = {split: np.count_nonzero(found.split_of == n) for n, split in enumerate(SPLITS)}

    def is_intact(split: str) -> bool:
        gone, there = found.missing[split], left[split]
        is_usable = there or not gone or split == "test"
        few_are_gone = gone <= max(1, MISSING_SHARE * (gone + there))
        return bool(is_usable and few_are_gone) and split not in found.changed

    began_as = {split: checkpoint.fingerprint[split] for split in SPLITS if is_intact(split)}
    corpus = Corpus(listing, found.split_of, lists.ancestors(), found.missing, began_as)
    for line in corpus.remarks():
        say(line)
    if added := len(listing.records) - sum(left.values()):
        say(f"{added:,} images were added after the run began, and are in none of its splits.")
    return corpus


def other_corpus(
    checkpoint: Checkpoint, data: DataSettings, outside: Outside, say: Say, redraw: bool
) -> Corpus:
    """Any data to score on. Unless it is to be redrawn, images keep the split that they had."""
    trained = checkpoint.settings.data
    if checkpoint.images is None and data.name == trained.name and not redraw:
        with suppress(CarnetError):
            old = replace(data, conventions=trained.conventions, merge_copies=trained.merge_copies)
            corpus = load_corpus(old, outside)
            if corpus.fingerprint == checkpoint.fingerprint:
                return _announced(corpus, say)
    listing = list_images(data, outside)
    known = None if redraw else _seen_by(checkpoint, data, outside).splits_of(listing)
    return _announced(Corpus(listing, draw_splits(listing, known)), say)


def trained_on(checkpoints: Sequence[Checkpoint], corpus: Corpus, outside: Outside) -> Trained:
    """The corpus's images that any of these models, or one that it started from, trained on."""
    is_trained, is_complete = np.zeros(len(corpus.split_of), bool), True
    for checkpoint in checkpoints:
        if checkpoint.images is None and checkpoint.fingerprint == corpus.fingerprint:
            lists = _recovered(checkpoint, corpus)
        else:
            lists = _seen_by(checkpoint, corpus.listing.data, outside)
        is_trained |= lists.splits_of(corpus.listing) == SPLITS.index("train")
        is_complete &= lists.is_complete
    return Trained(_Chosen(corpus.listing.records, is_trained), is_complete)


def _seen_by(checkpoint: Checkpoint, given: DataSettings, outside: Outside) -> ImageLists:
    """Without stored lists, its splits are drawn again: from the given data, or from its own."""
    if checkpoint.images is not None:
        return ImageLists.parse(checkpoint.images)
    trained = checkpoint.settings.data
    sources = [own := trained.source.without("download")]
    paths = {key: given.source.get(key) for key in own.arguments.keys() & {*PATH_KEYS}}
    if given.name == trained.name and own.updated(**paths) != own:
        sources.insert(0, own.updated(**paths))
    for source in sources:
        with suppress(CarnetError):
            listing = list_images(replace(trained, source=source), outside)
            for size in _possible_sizes(checkpoint, len(listing.records)):
                corpus = Corpus(listing, draw_splits(listing, first=size))
                if corpus.fingerprint["train"] == checkpoint.fingerprint["train"]:
                    return _recovered(checkpoint, corpus)
    return ImageLists(is_complete=False)


def _possible_sizes(checkpoint: Checkpoint, now: int) -> list[int]:
    """Rows may have been appended. The number of training images tells how many there were."""
    train, *others = checkpoint.settings.data.splits
    then = round(checkpoint.frequencies.images * (train + sum(others)) / train) if train else now
    return [now, *(then + step for step in (0, 1, -1, 2, -2) if 0 < then + step < now)]


def _recovered(checkpoint: Checkpoint, corpus: Corpus) -> ImageLists:
    """The lists of the splits whose fingerprints are the checkpoint's."""
    own, stored = corpus.fingerprint, checkpoint.fingerprint
    same = [place for place, split in enumerate(SPLITS) if own[split] == stored[split]]
    split_of = np.where(np.isin(corpus.split_of, same), corpus.split_of, NO_SPLIT)
    earlier = ImageLists(is_complete=not checkpoint.settings.init_from)
    return earlier.followed_by(corpus.listing, split_of)


def _announced(corpus: Corpus, say: Say) -> Corpus:
    """Says what was left out, and refuses a data set that loses too much."""
    for line in corpus.remarks():
        say(line)
    corpus.require_usable(corpus.listing.data.max_bad_fraction)
    return corpus
