"""A model from a plain config."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from carnet.errors import CarnetError, require, require_choice
from carnet.models.backbones.base import Backbone
from carnet.models.model import CaptionModel
from carnet.settings.config import Config, has_outside_features

# Under carnet.models. They are named, not imported, so that a ResNet never loads transformers.
COMPONENTS = {
    "encoder": {
        "timm": "backbones.timm_backbone:TimmBackbone",
        "siglip": "backbones.hub_backbones:Siglip",
        "dinov2": "backbones.hub_backbones:Dinov2",
        "detr": "backbones.hub_backbones:Detr",
    },
    "head": {
        "pooled": "heads:PooledHead",
        "grid": "heads:GridHead",
        "highway": "heads:HighwayHead",
    },
    "attention": {"soft": "attention:SoftAttention", "dot": "attention:DotAttention"},
    "decoder": {
        "vI": "decoders.inject:VI",
        "vH": "decoders.inject:VH",
        "vHC": "decoders.inject:VHC",
        "vHCAttention": "decoders.attend:VHCAttention",
        "updown": "decoders.updown:UpDown",
        "transformer": "decoders.transformer:Transformer",
        "hierarchical": "decoders.hierarchical:Hierarchical",
    },
}


def build_backbone(encoder: Mapping[str, Any]) -> Backbone | None:
    if has_outside_features(encoder):
        return None
    construct = _constructor("encoder", encoder)
    try:
        return construct()
    except (OSError, RuntimeError, ValueError) as error:
        if "_target_" in encoder:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise CarnetError(
            f"Cannot load the weights {encoder['weights']}: {reason}\n"
            "Check the name, and that huggingface.co can be reached for the first download."
        ) from error


def build_model(
    config: Config, backbone: Backbone | None, feature_dim: int, vocabulary_size: int
) -> CaptionModel:
    require(
        config["head"].get("encoder_dim", True) or config["head"].get("name") == "grid",
        "encoder_dim=null leaves regions unprojected, which only head=grid can do.",
    )
    pooled_dim = backbone.pooled_dim if backbone else feature_dim
    if not getattr(_component("head", config["head"]), "reads_regions", True):
        feature_dim = pooled_dim
    head = _constructor("head", config["head"], feature_dim=feature_dim, pooled_dim=pooled_dim)()
    attention = None
    if config["attention"].get("name") != "none":
        attention = _constructor("attention", config["attention"], memory_dim=head.memory_dim)
    decoder = _constructor(
        "decoder",
        config["decoder"],
        vocabulary_size=vocabulary_size,
        memory_dim=head.memory_dim,
        attention=attention,
    )
    name = config["decoder"].get("name") or config["decoder"]["_target_"]
    if "attention" in decoder.keywords:
        require(attention, f"decoder={name} needs attention. Choose from: soft, dot.")
        require(head.gives_regions, f"decoder={name} needs regions. Use head=grid or head=highway.")
    else:
        require(
            attention is None,
            f"decoder={name} does not attend. Use attention=none, or choose a decoder from: "
            "vHCAttention, updown, transformer.",
        )
    return CaptionModel(backbone, head, decoder())


def accepted_keys(group: str, config: Mapping[str, Any]) -> set[str]:
    return {"name", "_target_", *inspect.signature(_component(group, config)).parameters}


def _constructor(group: str, config: Mapping[str, Any], **offered: Any) -> partial[Any]:
    """A group's class, with its config and those of the `offered` arguments that it names."""
    arguments = {key: value for key, value in config.items() if key not in ("name", "_target_")}
    component = _component(group, config)
    parameters = inspect.signature(component).parameters
    for key in arguments:
        known = [f"{group}.{name}" for name in parameters if name not in offered]
        require_choice("key", f"{group}.{key}", known)
    return partial(component, **arguments, **{k: v for k, v in offered.items() if k in parameters})


def _component(group: str, config: Mapping[str, Any]) -> Callable[..., Any]:
    if "_target_" not in config:
        require_choice(f"{group}.name", config["name"], COMPONENTS[group])
        return pkgutil.resolve_name(f"carnet.models.{COMPONENTS[group][config['name']]}")
    try:
        return pkgutil.resolve_name(config["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise CarnetError(
            f"Cannot import {group}._target_={config['_target_']}: {error}. Is it on PYTHONPATH?"
        ) from error
