"""A timm network without its classifier, from a name, a folder or what a checkpoint has kept."""

from pathlib import Path
from typing import Any, NamedTuple

import timm
from huggingface_hub import hf_hub_download

from carnet.errors import require
from carnet.files import read_json
from carnet.models.backbones.hub import downloaded_commit, local_folder

_INPUT_SETTINGS = ("input_size", "fixed_input_size", "mean", "std", "interpolation")
_LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir")  # stored settings may load nothing


class Loaded(NamedTuple):
    network: Any
    commit: str | None = None
    settings: dict[str, Any] | None = None  # they rebuild a network that timm has no name for


def load_timm(weights: str, pretrained: bool, revision: str | None) -> Loaded:
    if ":" not in weights and "/" not in weights and timm.is_model(weights):
        return _by_name(weights, pretrained, revision)
    if weights.startswith(("hf-hub:", "hf_hub:")):
        repository, _, own_revision = weights.partition(":")[2].partition("@")
        revision = revision or own_revision or None
        config = Path(hf_hub_download(repository, "config.json", revision=revision))
        commit = downloaded_commit(repository, revision, "config.json")
        return _by_config(f"hf-hub:{repository}@{commit}", config, pretrained, commit)
    folder = local_folder(weights, revision)
    require(
        folder,
        f"encoder.weights={weights} is not a timm model or a folder: see timm.list_pretrained().",
    )
    assert folder is not None
    return _by_config(f"local-dir:{folder}", folder / "config.json", pretrained, None)


def rebuild_timm(settings: dict[str, Any], revision: str | None) -> Loaded:
    """With random weights."""
    name, given = settings["name"], settings["arguments"]
    require(name in timm.list_models(), f"This version of timm has no {name}. Upgrade it.")
    arguments = {key: x for key, x in given.items() if not key.startswith(_LOADING_ARGUMENTS)}
    pixels = {key: settings["pixels"][key] for key in _INPUT_SETTINGS}
    arguments |= {"num_classes": 0, "pretrained_cfg_overlay": pixels}
    return Loaded(timm.create_model(name, **arguments), revision, settings)


def _by_name(name: str, pretrained: bool, revision: str | None) -> Loaded:
    source = timm.models.get_pretrained_cfg(name)
    if not (pretrained and source and source.hf_hub_id):
        return Loaded(timm.create_model(name, pretrained, num_classes=0), revision)
    pinned = {"hf_hub_id": f"{source.hf_hub_id}@{revision}", "custom_load": source.custom_load}
    network = timm.create_model(
        name, True, pretrained_cfg_overlay=pinned if revision else None, num_classes=0
    )
    own = source.hf_hub_filename or "pytorch_model.bin"
    files = "model.safetensors", "open_clip_model.safetensors", own
    return Loaded(network, downloaded_commit(source.hf_hub_id, revision, *files))


def _by_config(source: str, path: Path, pretrained: bool, commit: str | None) -> Loaded:
    config = read_json(path)
    require("architecture" in config, f"{path} is not a timm model's. Choose another encoder=.")
    network: Any = timm.create_model(source, pretrained, num_classes=0)
    settings = {
        "name": config["architecture"].partition(".")[0],
        "arguments": config.get("model_args") or {},
        "pixels": {key: network.pretrained_cfg[key] for key in _INPUT_SETTINGS},
    }
    return Loaded(network, commit, settings)
