"""Dividing images between train, val and test, and naming the result."""

import hashlib
import json
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from carnet.data.records import SPLITS, Record
from carnet.errors import require

Copies = list[Record]  # the images that have one content
FINGERPRINT_LENGTH = 12


def assign_splits(
    records: Sequence[Record], identities: Sequence[str], fractions: Sequence[float], seed: int
) -> dict[str, list[Record]]:
    """The records of each split, in order of id. `identities[i]` is a digest of image i.

    A record that states its split keeps it. The others follow a copy that states one, or else are
    divided among the splits that no record states, or else go to train. If that leaves val
    empty, it is drawn from train.
    """
    shares = _shares(fractions)
    by_content: dict[str, Copies] = defaultdict(list)
    for record, identity in zip(records, identities, strict=True):
        by_content[identity].append(record)

    groups: dict[str, list[Copies]] = {split: [] for split in SPLITS}
    unplaced = []
    for copies in by_content.values():
        stated = [split for split in SPLITS if any(record.split == split for record in copies)]
        for split in stated:
            groups[split].append([r for r in copies if (r.split or stated[0]) == split])
        if not stated:
            unplaced.append(copies)

    vacant = {split: shares[split] for split in SPLITS if shares[split] and not groups[split]}
    for split, drawn in _draw(unplaced, vacant or {"train": 1}, seed).items():
        groups[split] += drawn
    if shares["val"] and not groups["val"]:
        groups |= _draw(groups["train"], {split: shares[split] for split in SPLITS[:2]}, seed)

    require(
        groups["train"], "No image is in the train split. Check data.splits and the data's own."
    )
    require(groups["val"] or not shares["val"], "Train and val need a different image each.")
    return {
        split: sorted(
            (replace(r, split=split) for copies in groups[split] for r in copies), key=_id
        )
        for split in SPLITS
    }


def fingerprint(
    splits: Mapping[str, Sequence[Record]], identities_by_id: Mapping[int | str, str]
) -> dict[str, str]:
    """A short hash of each split's ids, images and captions, whatever their order or place."""

    def content(record: Record) -> object:
        return record.image_id, identities_by_id[record.image_id], sorted(record.captions)

    return {
        split: _hash([content(record) for record in sorted(records, key=_id)])[:FINGERPRINT_LENGTH]
        for split, records in splits.items()
    }


def _shares(fractions: Sequence[float]) -> dict[str, float]:
    require(
        isinstance(fractions, Sequence)
        and len(fractions) == len(SPLITS)
        and all(isinstance(share, int | float) and share >= 0 for share in fractions)
        and any(math.isclose(sum(fractions), whole, rel_tol=0.011) for whole in (1, 100)),
        f"data.splits={fractions} must be the shares of train, val and test, adding up to 1 or "
        "100. For example: data.splits=[80,10,10]",
    )
    # Rounded so that 60,30,10 and 0.6,0.3,0.1 give the very same numbers.
    shares = (round(share / sum(fractions), 9) for share in fractions)
    return dict(zip(SPLITS, shares, strict=True))


def _draw(groups: list[Copies], shares: Mapping[str, float], seed: int) -> dict[str, list[Copies]]:
    """Deal out whole groups, in an order that depends only on the seed and their ids."""
    room = _quotas(sum(map(len, groups)), shares)
    drawn: dict[str, list[Copies]] = {split: [] for split in shares}
    tickets = {_hash([seed, min(map(_id, copies))]): copies for copies in groups}
    # Copies go first, so that single images can fill each split exactly.
    order = sorted(tickets, key=lambda ticket: (-len(tickets[ticket]), ticket))
    for dealt, ticket in enumerate(order):
        copies = tickets[ticket]
        empty = [split for split in shares if shares[split] and not drawn[split]]
        fitting = [split for split in shares if room[split] >= len(copies)]
        if len(empty) >= len(order) - dealt:
            split = empty[0]
        elif not fitting:
            split = max(room, key=room.__getitem__)
        elif len(copies) > 1:
            [split] = random.Random(ticket).choices(fitting, [room[each] for each in fitting])
        else:
            split = fitting[0]
        drawn[split].append(copies)
        room[split] -= len(copies)
    return drawn


def _quotas(total: int, shares: Mapping[str, float]) -> dict[str, int]:
    """Whole numbers as near to the shares as can be, and no 0 for a share above 0."""
    exact = {split: total * share / sum(shares.values()) for split, share in shares.items()}
    quotas = {split: max(math.floor(exact[split]), int(shares[split] > 0)) for split in shares}
    while sum(quotas.values()) < total:
        quotas[max(quotas, key=lambda split: exact[split] - quotas[split])] += 1
    while sum(quotas.values()) > total:
        quotas[max(quotas, key=quotas.__getitem__)] -= 1
    return quotas


def _id(record: Record) -> tuple[bool, int | str]:
    """Sorts a mixture of numbers and names."""
    return isinstance(record.image_id, str), record.image_id


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
