"""What a checkpoint holds of its backbone, and how the backbone is built again from that."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from carnet.errors import require
from carnet.models.backbones.base import Backbone, as_bytes, hash_of
from carnet.models.backbones.choice import build_backbone
from carnet.settings.component import Component
from carnet.types import Preprocessing

BACKBONE = "backbone."  # begins the names of its weights in a model


@dataclass(frozen=True)
class StoredEncoder:
    """Each field is a key of the checkpoint file. One that has a default may be absent there."""

    feature_dim: int
    preprocessing: dict[str, Any] | None  # None for outside features
    backbone_hash: str | None  # of the weights before any fine-tuning
    architecture: dict[str, Any] | None = None  # set when the checkpoint has all of the weights

    @classmethod
    def of(cls, backbone: Backbone, encoder: Component) -> Self:
        can_be_fetched = encoder.get("pretrained")
        return cls(
            backbone.feature_dim,
            asdict(backbone.preprocessing),
            backbone.weights_hash(),
            None if can_be_fetched else backbone.architecture(),
        )

    def build(self, encoder: Component) -> Backbone | None:
        """The backbone, before the checkpoint's own weights are loaded into it."""
        if self.architecture is not None:
            encoder = encoder.updated(**self.architecture, pretrained=False)
        backbone = build_backbone(encoder)
        if backbone is not None and self.preprocessing is not None:
            backbone.preprocessing = Preprocessing(**self.preprocessing)
            require(
                self.architecture is not None or has_hash(backbone, self.backbone_hash),
                f"The weights now published as {backbone.weights} are not the ones that this "
                "checkpoint was trained on. `carnet export backbone=true` stores them with it.",
            )
        return backbone


def has_hash(backbone: Backbone, stored: str | None) -> bool:
    """Format 1 hashed the weights in the library's order."""
    in_order = map(as_bytes, backbone.network.state_dict().values())
    return backbone.weights_hash() == stored or hash_of(in_order) == stored


def to_stored_names(backbone: Backbone | None, by_name: dict[str, Any]) -> dict[str, Any]:
    """Values by a model's parameter names, in their order, under the names that are stored."""
    return by_name


def to_model_names(backbone: Backbone | None, by_name: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `to_stored_names`."""
    return by_name
