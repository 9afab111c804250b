"""Runs grouped by their settings, and how each group differs from a baseline."""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from carnet.analysis.bootstrap import interval, resampled
from carnet.analysis.differences import ABSENT, Settings, as_typed, differing_settings
from carnet.analysis.finished import FinishedRun
from carnet.errors import require, require_choice
from carnet.metrics import SCORE_KEYS
from carnet.metrics.headings import HEADINGS
from carnet.settings.base import Plain, flatten
from carnet.settings.data import DataPaths
from carnet.settings.training import TrainSettings

_REASONS = {
    "fingerprint": "Their splits hold different images or captions.",
    "tokenizer": "Their scores count different tokens.",
    "references": "They were scored against different references.",
    "search": "To compare the searches as well, add vary_search=true.",
}


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ in nothing but their seed."""

    settings: Settings
    runs: list[FinishedRun]

    @property
    def label(self) -> str:
        return ",".join(f"{key}={as_typed(value)}" for key, value in self.settings.items())

    def values(self, score: str) -> list[float]:
        return [run.scores[score] for run in self.runs]

    def mean(self, score: str) -> float:
        return statistics.fmean(self.values(score))

    def spread(self, score: str) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.values(score)) if len(self.runs) > 1 else None


class Difference(NamedTuple):
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    groups: list[Group]
    differences: dict[Group, Difference]  # from the baseline, which has no entry
    score: str
    confidence: float

    @property
    def keys(self) -> list[str]:
        return list(self.groups[0].settings)

    @property
    def scores(self) -> list[str]:
        """Those that every run has."""
        runs = [run for group in self.groups for run in group.runs]
        return [key for key in HEADINGS if all(key in run.scores for run in runs)]


def compare(
    runs: Sequence[FinishedRun],
    baseline: str | None,
    score: str,
    confidence: float,
    resamples: int,
    seed: int,
    moved: DataPaths,
    defaults: Callable[[TrainSettings], Plain],
) -> Comparison:
    """`moved` has the data's new paths, and `defaults` gives what a run's choices imply."""
    require_choice("score", score, SCORE_KEYS)
    require(score in runs[0].scores, f"These runs have no {score}: one image is too few for it.")
    groups = _group_by_settings(runs, [defaults(run.settings) for run in runs])
    base = _find_baseline(groups, baseline)
    differences = {}
    if len(groups) > 1:
        source = next((run for run in runs if run.stored_references), runs[0])
        if source.stored_references and any(moved.plain().values()):
            print(f"The data is not read: {source.folder} stores the references.", file=sys.stderr)
        references = source.references(moved)
        samples = {
            group: resampled(
                [run.rescored(references).scores for run in group.runs], score, resamples, seed
            )
            for group in groups
        }
        for group in groups:
            if group is not base:
                limits = interval(samples[group] - samples[base], confidence)
                differences[group] = Difference(group.mean(score) - base.mean(score), *limits)
    return Comparison(groups, differences, score, confidence)


def require_comparable(runs: Sequence[FinishedRun], vary_search: bool) -> None:
    require(len(runs) > 1, "A comparison needs at least two runs.")
    first = runs[0]
    for other in runs[1:]:
        for part in first.protocol:
            ours, theirs = (dict(flatten({part: run.protocol[part]})) for run in (first, other))
            changes = [
                f"{k} is {v} and {theirs.get(k)}" for k, v in ours.items() if v != theirs.get(k)
            ]
            require(
                not changes or (part == "search" and vary_search),
                f"{first.folder} and {other.folder} cannot be compared: {'; '.join(changes)}. "
                f"{_REASONS[part]}",
            )
        known = [run.stored_references.keys() for run in (first, other)]
        require(
            not all(known) or known[0] == known[1],
            f"{first.folder} and {other.folder} cannot be compared: they lost different images.",
        )


def _group_by_settings(runs: Sequence[FinishedRun], defaults: Sequence[Plain]) -> list[Group]:
    groups: dict[tuple[Any, ...], Group] = {}
    rows = differing_settings([run.settings for run in runs], defaults)
    if len({run.precision for run in runs} - {None}) > 1:  # the hardware chooses it
        for run, row in zip(runs, rows, strict=True):
            row["precision"] = run.precision or ABSENT
    for run, settings in zip(runs, rows, strict=True):
        groups.setdefault(tuple(settings.values()), Group(settings, [])).runs.append(run)
    return list(groups.values())


def _find_baseline(groups: Sequence[Group], name: str | None) -> Group:
    """By one of its run folders, or by settings as in `decoder=vH,hidden_dim=512`."""
    if name is None:
        return groups[0]

    def is_named(group: Group) -> bool:
        has_folder = any(run.folder.resolve() == Path(name).resolve() for run in group.runs)
        return has_folder or {*name.split(",")} <= {*group.label.split(",")}

    named = list(filter(is_named, groups))
    require(
        len(named) == 1,
        f"baseline={name} names {len(named)} rows. Give the folder of one of the runs, or one of: "
        + "  ".join(f"baseline={group.label}" for group in groups),
    )
    return named[0]
