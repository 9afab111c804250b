"""The backbone that the `encoder` config group names."""

from pathlib import Path
from textwrap import shorten

from carnet.errors import CarnetError
from carnet.models.backbones.base import Backbone
from carnet.settings.component import Component, parameters_of
from carnet.settings.model import has_outside_features

# They are named, not imported, so that a ResNet never loads transformers.
BACKBONES = {
    "timm": "carnet.models.backbones.timm_backbone:TimmBackbone",
    "siglip": "carnet.models.backbones.hub_backbones:Siglip",
    "dinov2": "carnet.models.backbones.hub_backbones:Dinov2",
    "detr": "carnet.models.backbones.hub_backbones:Detr",
    "smolvlm": "carnet.models.backbones.smolvlm:SmolVlm",
}


def build_backbone(encoder: Component) -> Backbone | None:
    """For a new run."""
    backbone = load_backbone(encoder)
    if backbone is not None:
        backbone.check()
    return backbone


def load_backbone(encoder: Component, commit: str | None = None) -> Backbone | None:
    """With the weights of that commit on the hub, if the class takes a `revision`."""
    if has_outside_features(encoder):
        return None
    kind = encoder.resolve(BACKBONES)
    if commit and "revision" in parameters_of(kind):
        encoder = encoder.updated(revision=commit)
    construct = encoder.bind(kind)
    try:
        return construct()
    except Exception as error:  # the libraries meet unfit files with many kinds of exception
        if encoder.target or isinstance(error, CarnetError):
            raise
        weights, reason = str(encoder.get("weights")), shorten(str(error), 300)
        advice = ""
        if isinstance(error, OSError) and not Path(weights).is_dir():
            advice = (
                "\nCheck the name, and that huggingface.co can be reached for the first download."
            )
        raise CarnetError(f"Cannot load the weights {weights}: {reason}{advice}") from error
