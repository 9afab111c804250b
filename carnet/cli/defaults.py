"""The settings that a run's choices, such as `decoder=vH`, bring with them."""

from functools import cache
from typing import cast

import yaml
from omegaconf import OmegaConf

from carnet.analysis.differences import CHOICES, choice_of
from carnet.cli.launch import CONF
from carnet.files import read_text
from carnet.settings.base import Plain
from carnet.settings.training import WIDTHS, TrainSettings


def default_settings(settings: TrainSettings) -> Plain:
    """The widths and the groups, had nothing been typed but the run's choices and `hidden_dim`."""
    own = settings.plain()
    widths = dict.fromkeys(WIDTHS[1:], "${hidden_dim}")
    groups = {}
    for group in CHOICES:
        chosen = _option_like(group, own[group])
        groups[group] = chosen.get(group, {})
        widths |= {key: chosen[key] for key in widths.keys() & chosen.keys()}
    config = OmegaConf.create({key: own[key] for key in WIDTHS} | groups | {"widths": widths})
    resolved = cast(Plain, OmegaConf.to_container(config, resolve=True))
    return {group: resolved[group] for group in CHOICES} | cast(Plain, resolved["widths"])


def _option_like(group: str, values: Plain) -> Plain:
    """The option with this class or these weights, or else the one of this name."""
    options = {file.stem: _option(group, file.stem) for file in (CONF / group).glob("*.yaml")}
    same = (each for each in options.values() if choice_of(each[group]) == choice_of(values))
    return next(same, {} if "_target_" in values else options.get(values.get("name", ""), {}))


@cache
def _option(group: str, name: str) -> Plain:
    """Its file, over those of its group that it builds on, with keys placed as in a config."""
    content = yaml.safe_load(read_text(CONF / group / f"{name}.yaml"))
    bases = [each for each in content.pop("defaults", []) if isinstance(each, str)]
    content = content if group in content else {group: content}
    for base in reversed([each.partition("@")[0] for each in bases if each != "_self_"]):
        content[group] = _option(group, base)[group] | content[group]
    return cast(Plain, content)
