"""The backbone that the `encoder` config group names."""

from carnet.errors import CarnetError
from carnet.models.backbones.base import Backbone
from carnet.settings.component import Component
from carnet.settings.model import has_outside_features

# They are named, not imported, so that a ResNet never loads transformers.
BACKBONES = {
    "timm": "carnet.models.backbones.timm_backbone:TimmBackbone",
    "siglip": "carnet.models.backbones.hub_backbones:Siglip",
    "dinov2": "carnet.models.backbones.hub_backbones:Dinov2",
    "detr": "carnet.models.backbones.hub_backbones:Detr",
}


def build_backbone(encoder: Component) -> Backbone | None:
    if has_outside_features(encoder):
        return None
    construct = encoder.bind(encoder.resolve(BACKBONES))
    try:
        return construct()
    except (OSError, RuntimeError, ValueError) as error:
        if encoder.target:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise CarnetError(
            f"Cannot load the weights {encoder.get('weights')}: {reason}\n"
            "Check the name, and that huggingface.co can be reached for the first download."
        ) from error
