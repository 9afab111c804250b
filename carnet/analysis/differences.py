"""The settings that tell runs apart."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from carnet.settings.base import Plain, flatten
from carnet.settings.model import MODEL_GROUPS
from carnet.settings.training import TrainSettings

Settings = dict[str, Any]

ABSENT = "-"
CHOICES = (*MODEL_GROUPS, "objective", "optimizer")  # groups that get a column of their own
# These keys, and those below them, cannot change a score.
_IGNORED = {
    *("seed", "resume", "trust", "checkpoint_minutes", "score_test", "meteor", "logger"),
    "metrics",
    *("data.workers", "callbacks.lr_monitor", "trainer.profiler", "trainer.log_every_n_steps"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.default_root_dir"),
}
# What these do shows in the splits' fingerprints, which must be equal. So does a reader's key.
_IGNORED_DATA = (
    *("name", "encoding", "conventions", "merge_copies", "splits", "split_seed"),
    "max_bad_fraction",
)
_NAMES = ("_target_", "weights", "name")  # of a group's choice, the most telling first
_STOCK_MODULE = re.compile(r"^(pytorch_lightning\.callbacks|torchvision\.transforms)\.")


def differing_settings(
    settings: Sequence[TrainSettings], defaults: Sequence[Plain]
) -> list[Settings]:
    """For each run, its values of the keys that differ.

    A key is left out if, in every run, it has the default that the run's other columns imply.
    """
    runs, implied = list(map(_settings, settings)), list(map(_flat, defaults))

    def is_shown(key: str) -> bool:
        pairs = zip(runs, implied, strict=True)
        is_implied = all(run[key] == own.get(key) for run, own in pairs if key in run)
        if (entry := _entry_of(key)) not in (None, key):  # its class's column may say it all
            is_implied = len({run.get(key) for run in runs if entry in run}) == 1
        return len({run.get(key) for run in runs}) > 1 and not is_implied

    shown = list(filter(is_shown, dict.fromkeys(key for run in runs for key in run)))
    # A decoder brings its head and attention, so it is the more telling and goes first.
    shown.sort(key=lambda key: key != "decoder")
    return [{key: run.get(key, ABSENT) for key in shown} for run in runs]


def choice_of(group: Plain) -> Any:
    """The class, the weights or the name that a group's keys choose."""
    return next(filter(None, map(group.get, _NAMES)), ABSENT)


def deciding_keys(rows: Sequence[Settings], keys: Iterable[str]) -> list[str]:
    """Those of the keys that tell rows apart which the keys before them do not."""
    chosen: list[str] = []
    for key in keys:
        before, after = ({tuple(map(x.get, k)) for x in rows} for k in (chosen, [*chosen, key]))
        if len(after) > len(before):
            chosen.append(key)
    return chosen


def as_typed(value: Any) -> str:
    """A value as the command line spells it."""
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def _settings(run: TrainSettings) -> Settings:
    """With each group's choice under the group's own name."""
    config = run.plain()
    ignored = _IGNORED | {f"data.{key}" for key in (*_IGNORED_DATA, *run.data.source.arguments)}
    settings = {}
    for key, value in _flat(config).items():
        group, *inner = key.split(".")
        if group in CHOICES:
            settings[group] = choice_of(config[group])
            if inner == ["name"] or (inner[0] in _NAMES and value == settings[group]):
                continue
        if ignored.isdisjoint({group, ".".join([group, *inner[:1]])}):
            if key == f"{_entry_of(key)}._target_":
                key, value = key.removesuffix("._target_"), _STOCK_MODULE.sub("", value)
            settings[key] = value
    return settings


def _entry_of(key: str) -> str | None:
    """The callback or transform that a key belongs to, such as `callbacks.early_stopping`."""
    found = re.match(r"(callbacks|augment\.transforms)\.[^.]+", key)
    return found[0] if found else None


def _flat(config: Plain) -> Settings:
    return {key: str(value) if isinstance(value, list) else value for key, value in flatten(config)}
