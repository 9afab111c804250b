"""Held-out images that are not new to a model, and so flatter its scores."""

from collections.abc import Mapping, Sequence

from carnet.data.records import SPLITS, ImageId, Problem, Record

HELD_OUT = SPLITS[1:]


def find_leaks(
    splits: Mapping[str, Sequence[Record]],
    pictures: Mapping[ImageId, int],
    earlier: Mapping[ImageId, str],
) -> dict[str, list[Problem]]:
    """The images of val and of test that a split before theirs has, or had for an earlier model."""
    first_seen: dict[int, Record] = {}
    leaks: dict[str, list[Problem]] = {split: [] for split in HELD_OUT}
    for place, split in enumerate(SPLITS):
        for record in splits[split]:
            first = first_seen.setdefault(pictures[record.image_id], record)
            if first.split != split:
                fault = f"is the same picture as {first.path.name} in {first.split}"
            elif (was := earlier.get(record.image_id)) in SPLITS[:place]:
                fault = f"was in {was} for a model that this one started from"
            else:
                continue
            message = f"{record.path.name} in {split} {fault}, which flatters the scores"
            leaks[split].append(Problem(record.source, record.line, message))
    return leaks


def divided_groups(splits: Mapping[str, Sequence[Record]]) -> list[Problem]:
    """One problem for all the groups that a data set's own splits divide."""
    first_seen: dict[str, Record] = {}
    divided: dict[str, Record] = {}
    for record in (record for split in SPLITS for record in splits[split]):
        if record.group and first_seen.setdefault(record.group, record).split != record.split:
            divided.setdefault(record.group, record)
    message = f"{len(divided):,} groups have images in two splits, such as group "
    return [Problem(r.source, r.line, message + group) for group, r in [*divided.items()][:1]]
