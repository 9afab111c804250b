"""What a checkpoint holds of its backbone, and how the backbone is built again from that."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

from carnet.errors import CarnetError, require
from carnet.models.backbones.base import Backbone, as_bytes, hash_of
from carnet.models.backbones.choice import build_backbone, load_backbone
from carnet.models.backbones.published_names import known_layouts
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
    backbone_commit: str | None = None  # of the weights' repository on the hub

    @classmethod
    def of(cls, backbone: Backbone, encoder: Component) -> Self:
        can_be_fetched = encoder.get("pretrained")
        return cls(
            backbone.feature_dim,
            asdict(backbone.preprocessing),
            backbone.weights_hash(),
            None if can_be_fetched else backbone.architecture(),
            backbone.commit,
        )

    def build(self, encoder: Component) -> Backbone | None:
        """The backbone, before the checkpoint's own weights are loaded into it."""
        backbone = self._fetched(encoder) if self.architecture is None else self._empty(encoder)
        if backbone is not None and self.preprocessing is not None:
            backbone.preprocessing = Preprocessing(**self.preprocessing)
        return backbone

    def build_for_child(self, own: Component, child: Component) -> Backbone | None:
        """The backbone of a run that starts from this checkpoint, whose encoder was `own`."""
        if (own.label, own.get("weights")) == (child.label, child.get("weights")):
            if self.architecture is None:
                return self._fetched(child)
            if not child.get("pretrained"):
                return self._empty(child)
            with suppress(CarnetError):
                return load_backbone(child, self.backbone_commit)
        backbone = build_backbone(child)  # such as the same weights, in a folder that has moved
        require(
            self.architecture is not None or self._describes(backbone),
            f"The checkpoint was trained on other weights: {own.plain()}.",
        )
        return backbone

    def _empty(self, encoder: Component) -> Backbone | None:
        random = {"pretrained": False} if "pretrained" in encoder.arguments else {}
        encoder = encoder.updated(**(self.architecture or {}) | random)
        return load_backbone(encoder, self.backbone_commit)

    def _fetched(self, encoder: Component) -> Backbone | None:
        if self.backbone_commit:
            with suppress(CarnetError):  # a mirror may have the latest commit alone
                if self._describes(backbone := load_backbone(encoder, self.backbone_commit)):
                    return backbone
        backbone = load_backbone(encoder)
        commit = f" (commit {self.backbone_commit})" if self.backbone_commit else ""
        require(
            self._describes(backbone),
            f"The weights now found as {encoder.get('weights')} are not the ones that this "
            f"checkpoint was trained on{commit}. Put those back. On a machine that still has them, "
            "`carnet export backbone=true` writes a checkpoint that holds them.",
        )
        return backbone

    def _describes(self, backbone: Backbone | None) -> bool:
        if backbone is None:
            return self.backbone_hash is None
        layouts = known_layouts(backbone.network.state_dict())  # format 1 hashed them in order
        return self.backbone_hash == backbone.weights_hash() or any(
            self.backbone_hash == hash_of(map(as_bytes, tensors)) for tensors in layouts
        )
