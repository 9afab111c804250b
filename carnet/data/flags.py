"""Captions that their own data set rejects. VizWiz flags spam, and its stock sentence."""

from collections.abc import Mapping

FLAGS = ("is_rejected", "is_precanned")
FLAGGED_REMARK = "left out {:,} captions that are flagged " + " or ".join(FLAGS)


def is_set(flag: object) -> bool:
    return bool(flag) and str(flag).strip().casefold() in ("true", "1", "1.0", "yes", "y", "t")


def is_flagged(entry: Mapping[str, object]) -> bool:
    return any(map(is_set, map(entry.get, FLAGS)))
