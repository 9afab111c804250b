"""Systems grouped by their settings, and how each group differs from a baseline."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from carnet.analysis.bootstrap import interval, resampled
from carnet.analysis.differences import ABSENT, Settings, as_typed, differing_settings
from carnet.analysis.systems import Split, System, shared_scores
from carnet.errors import require, require_choice
from carnet.metrics import SCORE_KEYS
from carnet.metrics.headings import Score
from carnet.settings.base import Plain
from carnet.settings.training import TrainSettings

SYSTEM = "system"  # the column of names, where there are files or the user has given some


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ in nothing but their seed, or one file."""

    settings: Settings
    systems: list[System]

    @property
    def label(self) -> str:
        given = {key: value for key, value in self.settings.items() if value != ABSENT}
        return ",".join(f"{key}={as_typed(value)}" for key, value in given.items())

    @property
    def is_file(self) -> bool:
        return self.systems[0].run is None

    def values(self, score: str) -> list[float]:
        return [system.scores[score] for system in self.systems]

    def mean(self, score: str) -> float:
        return statistics.fmean(self.values(score))

    def spread(self, score: str) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.values(score)) if len(self.systems) > 1 else None


class Difference(NamedTuple):
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    split: str
    groups: list[Group]
    differences: dict[Group, Difference]  # from the baseline, which has no entry
    scores: dict[str, Score]  # those that every system has
    chosen: list[str] | None  # the scores to show, if the user has said
    score: str  # of the differences
    confidence: float

    @property
    def keys(self) -> list[str]:
        return list(self.groups[0].settings)


def compare(
    split: Split,
    groups: list[Group],
    baseline: Group,
    score: str,
    columns: list[str] | None,
    confidence: float,
    resamples: int,
    seed: int,
) -> Comparison:
    systems = [system for group in groups for system in group.systems]
    scores, ids = shared_scores(systems), split.ids
    require(score != "cider" or score in scores, "There is no cider: one image is too few for it.")
    require_choice("score", score, [key for key in scores if _can_resample(key, systems)])
    for key in columns or ():
        require_choice("columns", key, scores)

    differences = {}
    if len(groups) > 1:
        samples = {
            group: resampled(
                [each.statistic(score, ids) for each in group.systems], len(ids), resamples, seed
            )
            for group in groups
        }
        for group in groups:
            if group is not baseline:
                limits = interval(samples[group] - samples[baseline], confidence)
                differences[group] = Difference(group.mean(score) - baseline.mean(score), *limits)
    return Comparison(split.name, groups, differences, scores, columns, score, confidence)


def group_systems(
    systems: Sequence[System],
    defaults: Callable[[TrainSettings], Plain],
    names: Sequence[str] | None,
) -> list[Group]:
    """`defaults` gives what a run's choices imply, and `names` has one for each group."""
    runs = [each.run for each in systems if each.run]
    settings = [run.settings for run in runs]
    rows = dict(zip(runs, differing_settings(settings, [*map(defaults, settings)]), strict=True))
    if len({run.precision for run in runs} - {None}) > 1:  # the hardware chooses it
        for run, row in rows.items():
            row["precision"] = run.precision or ABSENT
    blank = dict.fromkeys(next(iter(rows.values()), {}), ABSENT)
    stems = Counter(each.path.stem if not each.run else "carnet" for each in systems)

    groups: dict[tuple[Any, ...], Group] = {}
    for system in systems:
        if system.run:
            row = ({SYSTEM: "carnet"} if len(runs) < len(systems) else {}) | rows[system.run]
        else:
            path = system.path
            row = {SYSTEM: path.stem if stems[path.stem] == 1 else path.as_posix()} | blank
        groups.setdefault(tuple(row.values()), Group(row, [])).systems.append(system)
    if names is None:
        return list(groups.values())
    require(
        len(set(names)) == len(names) == len(groups),
        f"names= needs {len(groups)} different names, one for each of these rows: "
        + "  ".join(group.label or "the runs" for group in groups.values()),
    )
    return [
        replace(group, settings={SYSTEM: ""} | group.settings | {SYSTEM: name})
        for group, name in zip(groups.values(), names, strict=True)
    ]


def find_baseline(groups: Sequence[Group], name: str | None) -> Group:
    """By a folder or a file, or by settings as in `decoder=vH,hidden_dim=512`."""
    if name is None:
        return groups[0]

    def is_named(group: Group) -> bool:
        has_path = any(each.path.resolve() == Path(name).resolve() for each in group.systems)
        pairs = ",".join(f"{key}={as_typed(value)}" for key, value in group.settings.items())
        is_called = group.settings.get(SYSTEM) == name
        return has_path or is_called or {*name.split(",")} <= {*pairs.split(",")}

    named = list(filter(is_named, groups))
    require(
        len(named) == 1,
        f"baseline={name} names {len(named)} rows. Give the folder of one of the runs, or one of: "
        + "  ".join(f"baseline={group.label}" for group in groups),
    )
    return named[0]


def _can_resample(key: str, systems: Sequence[System]) -> bool:
    measurements = [each.measurements.get(key) for each in systems]
    return key in SCORE_KEYS or all(each and each.images for each in measurements)
