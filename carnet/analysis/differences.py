"""The settings that tell runs apart."""

from collections.abc import Sequence
from typing import Any

from carnet.settings.base import flatten
from carnet.settings.model import MODEL_GROUPS
from carnet.settings.training import WIDTHS, TrainSettings

Settings = dict[str, Any]

ABSENT = "-"
# These cannot change a score. Where the data lies is covered by its fingerprint.
_IGNORED = {
    *("seed", "resume", "trust", "checkpoint_minutes", "score_test", "meteor"),
    *("data.root", "data.captions", "data.images", "data.download", "data.workers"),
}
_GROUPS = (*MODEL_GROUPS, "objective")
_NAMES = ("_target_", "weights", "name")  # of a group's choice, the most telling first
_SET_BY = {"head.pooled_region": "encoder"}  # keys whose default depends on another group


def differing_settings(settings: Sequence[TrainSettings]) -> list[Settings]:
    """For each run, its values of the keys that differ and do not merely follow another key."""
    runs = list(map(_settings, settings))
    keys = dict.fromkeys(key for run in runs for key in run)
    columns = {key: [run.get(key, ABSENT) for run in runs] for key in keys}

    def comes_with_choice(key: str) -> bool:
        groups = {key.partition(".")[0], _SET_BY.get(key, key)} & {*_GROUPS} - {key}
        choices = list(zip(*(columns[group] for group in groups if group in columns), strict=True))
        return bool(choices) and is_decided_by(columns[key], choices)

    def follows_width(key: str) -> bool:
        leaders = WIDTHS[: WIDTHS.index(key)] if key in WIDTHS else WIDTHS
        return key.endswith("_dim") and any(
            all(run[key] == run.get(leader) for run in runs if key in run) for leader in leaders
        )

    shown = [
        key
        for key, values in columns.items()
        if len(set(values)) > 1 and not comes_with_choice(key) and not follows_width(key)
    ]
    # A decoder brings its head and attention, so it is the more telling and goes first.
    shown.sort(key=lambda key: key != "decoder")
    return [{key: run.get(key, ABSENT) for key in shown} for run in runs]


def is_decided_by(values: Sequence[Any], causes: Sequence[Any]) -> bool:
    """Whether equal causes always go with equal values."""
    return len(set(zip(causes, values, strict=True))) == len(set(causes))


def as_typed(value: Any) -> str:
    """A value as the command line spells it."""
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def _settings(run: TrainSettings) -> Settings:
    """Flat and hashable, with each group's choice under the group's own name."""
    settings, config = {}, run.plain()
    for key, value in flatten(config):
        group = key.partition(".")[0]
        if group in _GROUPS:
            settings[group] = next(filter(None, map(dict(config[group]).get, _NAMES)), ABSENT)
        if key not in _IGNORED:
            settings[key] = str(value) if isinstance(value, list) else value
    return settings
