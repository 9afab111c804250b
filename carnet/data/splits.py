"""Dividing images between train, val and test, and naming the result."""

import hashlib
import json
import math
import random
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from carnet.data.records import SPLITS, Record, by_id
from carnet.errors import require

Unit = list[Record]  # images that share a split: the copies of a picture, or a group
FINGERPRINT_LENGTH = 12


def assign_splits(
    records: Sequence[Record],
    identities: Sequence[Hashable],
    fractions: Sequence[float],
    seed: int,
    known: Mapping[int | str, str] | None = None,
) -> dict[str, list[Record]]:
    """The records of each split, in order of id. Images with equal `identities` are one unit.

    A record that states its split keeps it. The others follow one in their unit that states a
    split or has a `known` one, or else are divided among the splits that no record states, or else
    go to train. If that leaves val empty, it is drawn from train.
    """
    shares, known = _shares(fractions), known or {}
    by_identity: dict[Hashable, Unit] = defaultdict(list)
    for record, identity in zip(records, identities, strict=True):
        by_identity[identity].append(record)

    units: dict[str, list[Unit]] = {split: [] for split in SPLITS}
    unplaced = []
    for unit in by_identity.values():
        stated = [split for split in SPLITS if any(record.split == split for record in unit)]
        for split in stated:
            units[split].append([r for r in unit if (r.split or stated[0]) == split])
        if not stated:
            unplaced.append(unit)

    vacant = {split: shares[split] for split in SPLITS if shares[split] and not units[split]}
    for split, drawn in _draw(unplaced, vacant or {"train": 1}, seed, known).items():
        units[split] += drawn
    # What is known gives way if train or val would be left without an image.
    pool, two_shares = units["train"], {split: shares[split] for split in SPLITS[:2]}
    for kept in ({image: s for image, s in known.items() if s != "test"}, {}):
        if shares["val"] and pool and not (units["train"] and units["val"]):
            units |= _draw(pool, two_shares, seed, kept)

    advice = "Check data.splits and the data's own."
    if known:
        advice = "An image that the model held out stays so, unless the data states its split."
    require(units["train"], f"No image is in the train split. {advice}")
    require(
        units["val"] or not shares["val"],
        "Train and val need a different image each, and copies or a group count as one.",
    )
    return {
        split: sorted((replace(r, split=split) for unit in units[split] for r in unit), key=by_id)
        for split in SPLITS
    }


def fingerprint(
    splits: Mapping[str, Sequence[Record]], identities_by_id: Mapping[int | str, str]
) -> dict[str, str]:
    """A short hash of each split's ids, images and captions, whatever their order or place."""

    def of(records: Sequence[Record]) -> str:
        digest = hashlib.sha256(b"[")  # of one JSON list, an image at a time
        for place, record in enumerate(sorted(records, key=by_id)):
            content = record.image_id, identities_by_id[record.image_id], sorted(record.captions)
            digest.update(b", " * (place > 0) + json.dumps(content).encode())
        digest.update(b"]")
        return digest.hexdigest()[:FINGERPRINT_LENGTH]

    return {split: of(records) for split, records in splits.items()}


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


def _draw(
    units: list[Unit], shares: Mapping[str, float], seed: int, known: Mapping[int | str, str]
) -> dict[str, list[Unit]]:
    """Deal out whole units, in an order that depends only on the seed and their ids."""
    room = _quotas(sum(map(len, units)), shares)
    drawn: dict[str, list[Unit]] = {split: [] for split in shares}
    tickets = {}
    for unit in units:
        if earlier := [known[record.image_id] for record in unit if record.image_id in known]:
            drawn.setdefault(split := min(earlier, key=SPLITS.index), []).append(unit)
            if split in room:
                room[split] -= len(unit)
        else:
            tickets[_hash([seed, min(map(by_id, unit))])] = unit
    # Large units go first, so that single images can fill each split exactly.
    order = sorted(tickets, key=lambda ticket: (-len(tickets[ticket]), ticket))
    for dealt, ticket in enumerate(order):
        unit = tickets[ticket]
        empty = [split for split in shares if shares[split] and not drawn[split]]
        fitting = [split for split in shares if room[split] >= len(unit)]
        if len(empty) >= len(order) - dealt:
            split = empty[0]
        elif not fitting:
            split = max(room, key=room.__getitem__)
        elif len(unit) > 1:
            [split] = random.Random(ticket).choices(fitting, [room[each] for each in fitting])
        else:
            split = fitting[0]
        drawn[split].append(unit)
        room[split] -= len(unit)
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


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
