"""Joining what the user typed with settings from elsewhere: a run, a checkpoint or a preset."""

from pathlib import Path

from carnet.cli.launch import typed_overrides
from carnet.errors import require
from carnet.settings.config import (
    MODEL_GROUPS,
    PATH_SETTINGS,
    WIDTHS,
    Config,
    place,
    require_known_components,
)
from carnet.storage.runs import Run

# What may differ when a run resumes: where it runs, for how long, and where its files now lie.
RESUME_SETTINGS = (
    *PATH_SETTINGS,
    *("data.workers", "patience", "checkpoint_minutes", "trust", "meteor", "score_test"),
)


def resumed(typed: Config, run: Run) -> Config:
    config = run.read_config() | {"trust": typed["trust"]}
    if not config["trust"]:
        require_known_components(config, run.config_file)
    for key in typed_overrides().keys() - {"resume"}:
        require(
            key in RESUME_SETTINGS or key.partition(".")[0] == "trainer",
            f"{key} cannot change when a run resumes. These can: trainer.*, "
            f"{', '.join(RESUME_SETTINGS)}. For other changes, start a run with init_from=.",
        )
        if key == "trainer":  # a choice of devices, not of how long to train
            config[key] |= {
                name: typed[key][name] for name in ("accelerator", "devices", "strategy")
            }
        else:
            _copy(key, typed, config)
    return config


def with_parent_model(typed: Config) -> Config:
    """The model is the parent's, but for the groups and keys that the user has named."""
    from carnet.storage.checkpoint import Checkpoint, find_checkpoint

    path = find_checkpoint(typed["init_from"]).absolute()
    parent, keys = Checkpoint.load(path, typed["trust"]).config, typed_overrides()
    config: Config = typed | {"init_from": str(path)}
    if "experiment" in keys:
        return config
    for key in keys.keys() & WIDTHS:
        require(typed[key] == parent[key], f"{path} has {key}={parent[key]}, which cannot change.")
    inherited = {*MODEL_GROUPS, *WIDTHS} - _chosen_groups()
    if "decoder" not in keys:  # their defaults depend on the decoder
        inherited |= {"lr", "optimizer"} - keys.keys()
    config |= {key: parent[key] for key in inherited}
    for group in _chosen_groups():
        for name in config[group].keys() & parent[group].keys() & {*WIDTHS, "pooled_region"}:
            if f"{group}.{name}" not in keys:
                config[group][name] = parent[group][name]
    if "data.tokenizer" not in keys:
        config["data"]["tokenizer"] = parent["data"]["tokenizer"]
    for key in keys:
        if "." in key and key.partition(".")[0] in (*MODEL_GROUPS, "optimizer"):
            _copy(key, typed, config)
    return config


def without_foreign_keys(config: Config) -> Config:
    """When the user replaces a preset's decoder, the preset's keys for its own are dropped."""
    keys = typed_overrides()
    if "experiment" in keys and "decoder" in keys:
        from carnet.models.build import accepted_keys

        for group in ("head", "attention", "decoder"):
            own = config[group]
            kept = {"name"} if own.get("name") == "none" else accepted_keys(group, own)
            config[group] = {k: v for k, v in own.items() if k in kept or f"{group}.{k}" in keys}
    return config


def with_absolute_paths(config: Config) -> Config:
    for key in PATH_SETTINGS:
        group, name = place(config, key)
        if group.get(name):
            group[name] = str(Path(str(group[name])).expanduser().absolute())
    return config


def _chosen_groups() -> set[str]:
    chosen = typed_overrides().keys() & MODEL_GROUPS
    return chosen | {"head", "attention"} if "decoder" in chosen else chosen


def _copy(key: str, source: Config, target: Config) -> None:
    (given, name), (stored, _) = place(source, key), place(target, key)
    if name in given:
        stored[name] = given[name]
    else:  # it was removed with a tilde
        stored.pop(name, None)
