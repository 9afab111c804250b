"""Joining what the user typed with settings from elsewhere: a run, a checkpoint or a preset."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

from carnet.cli.launch import typed_overrides
from carnet.errors import require
from carnet.settings.base import Plain
from carnet.settings.component import Component, parameters_of
from carnet.settings.model import MODEL_GROUPS
from carnet.settings.training import PATH_SETTINGS, WIDTHS
from carnet.storage.runs import Run
from carnet.storage.trust import require_no_foreign_code

# What may differ when a run resumes: where it runs, for how long, and where its files now lie.
RESUME_GROUPS = ("trainer", "logger", "callbacks")
RESUME_SETTINGS = (
    *PATH_SETTINGS,
    *("data.workers", "patience", "checkpoint_minutes", "trust", "meteor", "score_test"),
    "accelerate",
)
# What a tuned language model also passes on: the defaults suit a decoder that starts from nothing.
LANGUAGE_MODEL_RECIPE = (
    *("batch_size", "monitor", "objective.label_smoothing", "search.int8"),
    *("trainer.max_epochs", "trainer.gradient_clip_val"),
)


def may_change_on_resuming(key: str) -> bool:
    return key in RESUME_SETTINGS or key.partition(".")[0] in RESUME_GROUPS


def require_resumable(keys: Iterable[str]) -> None:
    for key in keys:
        require(
            may_change_on_resuming(key),
            f"{key} cannot change when a run resumes. These can: {'.*, '.join(RESUME_GROUPS)}.*, "
            f"{', '.join(RESUME_SETTINGS)}. For other changes, start a run with init_from=.",
        )


def resumed(typed: Plain, run: Run, trust: bool) -> Plain:
    """The run's own settings, with those of the typed ones that may change."""
    stored = run.read_settings()
    if not trust:
        require_no_foreign_code(stored.foreign_training_code(), run.config_file)
    config = stored.plain() | {"trust": typed["trust"]}
    for key in filter(may_change_on_resuming, typed_overrides()):
        if key == "trainer":  # a choice of devices, not of how long to train
            config[key] |= {k: typed[key][k] for k in ("accelerator", "devices", "strategy")}
        else:
            _copy(key, typed, config)
    return config


def with_parent_model(typed: Plain) -> Plain:
    """The model is the parent's, but for the groups and keys that the user has named."""
    from carnet.storage.checkpoint import Checkpoint, find_checkpoint

    path, keys = find_checkpoint(typed["init_from"]).absolute(), typed_overrides()
    stored = Checkpoint.load(path, typed["trust"] is True).settings
    config: Plain = {**typed, "init_from": str(path)}
    parent = stored.plain()
    if parent["data"]["name"] == config["data"]["name"]:
        for name in ("splits", "split_seed"):
            if f"data.{name}" not in keys:
                config["data"][name] = parent["data"][name]
    if "sentence_case" not in keys:
        config["sentence_case"] = parent["sentence_case"]
    if "data.tokenizer" not in keys:
        config["data"]["tokenizer"] = parent["data"]["tokenizer"]
    if "experiment" in keys:
        return config
    for key in keys.keys() & WIDTHS:
        require(typed[key] == parent[key], f"{path} has {key}={parent[key]}, which cannot change.")
    inherited = {*MODEL_GROUPS, *WIDTHS} - _chosen_groups()
    if not keys.keys() & {"optimizer", "optimizer._target_"}:
        inherited |= {"lr", "optimizer"} - keys.keys()
        if typed["trust"] is not True:
            require_no_foreign_code(stored.optimizer.algorithm.foreign_code(), path)
    config |= {key: parent[key] for key in inherited}
    if stored.data.tokenizer == "pretrained":
        for key in LANGUAGE_MODEL_RECIPE:
            is_in_both = all(
                name in own for own, name in map(locate, (parent, config), [key] * 2, strict=True)
            )
            if is_in_both and key not in keys:
                _copy(key, parent, config)
    for group in _chosen_groups():
        for name in config[group].keys() & parent[group].keys() & {*WIDTHS, "pooled_region"}:
            if f"{group}.{name}" not in keys:
                config[group][name] = parent[group][name]
    for key in keys:
        if "." in key and key.partition(".")[0] in (*MODEL_GROUPS, "optimizer"):
            _copy(key, typed, config)
    encoder = config["encoder"]
    if "encoder.bfloat16" in keys and "encoder.int8" not in keys and encoder.get("int8"):
        encoder["int8"] = encoder["bfloat16"]  # float32 is what was asked for
    return config


def without_replaced_keys(config: Plain) -> Plain:
    """When the user replaces a class, the keys that only its predecessor took are dropped."""
    keys = typed_overrides()
    if "experiment" in keys and "decoder" in keys:
        from carnet.models.build import COMPONENTS

        for group, built_in in COMPONENTS.items():
            config[group] = _accepted(Component.parse(config[group], group), built_in)
    if "encoder._target_" in keys:
        config["encoder"] = _accepted(Component.parse(config["encoder"], "encoder"), {})
    if "objective._target_" in keys:
        from carnet.objectives.choice import LIKELIHOOD_KEYS, STAGE_KEYS

        own = config["objective"]
        staged = own.keys() & {*STAGE_KEYS, *LIKELIHOOD_KEYS} if "from_epoch" in own else ()
        accepted = _accepted(Component.parse(own, "objective"), {})
        config["objective"] = accepted | {key: own[key] for key in staged}
    return config


def with_absolute_paths(config: Plain) -> Plain:
    def absolute(path: object) -> object:
        if isinstance(path, list):
            return list(map(absolute, path))
        return str(Path(str(path)).expanduser().absolute())

    for key in PATH_SETTINGS:
        group, name = locate(config, key)
        if group.get(name):
            group[name] = absolute(group[name])
    for own in (config["encoder"], config["decoder"]):
        folder = Path(str(own.get("weights")).removeprefix("local-dir:")).expanduser()
        if "_target_" not in own and (folder / "config.json").is_file():
            own["weights"] = absolute(folder)
    return config


def locate(config: Plain, key: str) -> tuple[Plain, str]:
    """The dictionary that holds a dotted key, and the key's name there."""
    *groups, name = key.split(".")
    return reduce(lambda outer, group: outer.setdefault(group, {}), groups, config), name


def _accepted(component: Component, built_in: dict[str, str]) -> Plain:
    is_none, typed = component.label == "none", typed_overrides()
    taken = () if is_none else parameters_of(component.resolve(built_in))
    others = [k for k in component.arguments if k not in taken]
    return component.without(*(k for k in others if f"{component.group}.{k}" not in typed)).plain()


def _chosen_groups() -> set[str]:
    chosen = typed_overrides().keys() & MODEL_GROUPS
    return chosen | {"head", "attention"} if "decoder" in chosen else chosen


def _copy(key: str, source: Plain, target: Plain) -> None:
    (given, name), (stored, _) = locate(source, key), locate(target, key)
    if name in given:
        stored[name] = given[name]
    else:  # it was removed with a tilde
        stored.pop(name, None)
