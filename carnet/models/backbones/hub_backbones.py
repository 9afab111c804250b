"""SigLIP, DINOv2 and DETR, through the transformers library."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn
from transformers.image_processing_base import ImageProcessingMixin

from carnet.errors import require
from carnet.models.backbones.base import Backbone
from carnet.types import Features, Preprocessing

# Settings that could make transformers fetch and run code.
_UNSAFE_SETTINGS = ("implementation", "auto_map", "quantization", "remote_code", "custom_")


def load_network(network_class: Any, weights: str) -> Any:
    transformers.logging.set_verbosity_error()  # it lists every weight of the other tower
    transformers.logging.disable_progress_bar()
    return network_class.from_pretrained(
        weights, use_safetensors=True, attn_implementation="sdpa", dtype=torch.float32
    )


def _safe(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {
        key: _safe(value)
        for key, value in settings.items()
        if not any(word in str(key) for word in _UNSAFE_SETTINGS)
    }


def _tokens_first_in_memory(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """With any other layout, a frozen `MultiheadAttention` copies its weights for each token."""
    return tuple(each.transpose(0, 1).contiguous().transpose(0, 1) for each in inputs)


class HubBackbone(Backbone):
    network_class: ClassVar[str]
    layers_name: ClassVar[str]  # the ending of the name of its list of blocks

    def __init__(
        self,
        weights: str,
        pretrained: bool = True,
        size: int | None = None,
        resize: int | None = None,
        grid: int | None = None,
        bfloat16: bool = False,
        settings: dict[str, Any] | None = None,
    ) -> None:
        network_class = getattr(transformers, self.network_class)
        if settings is None:
            settings = {
                "network": network_class.config_class.from_pretrained(weights).to_dict(),
                "pixels": ImageProcessingMixin.get_image_processor_dict(weights)[0],
            }
        if pretrained:
            network = load_network(network_class, weights)
        else:
            network = network_class(network_class.config_class(**_safe(settings["network"])))
        pixels = settings["pixels"]
        preprocessing = Preprocessing(
            size or pixels.get("crop_size", pixels["size"]).get("height", 800),
            tuple(pixels["image_mean"]),
            tuple(pixels["image_std"]),
            "bicubic" if pixels.get("resample") == 3 else "bilinear",
            resize,
        )
        width = network.config.hidden_size
        super().__init__(weights, network, width, preprocessing, grid, bfloat16)
        self.settings = settings
        for module in network.modules():
            if isinstance(module, nn.MultiheadAttention):  # SigLIP pools with one
                module.register_forward_pre_hook(_tokens_first_in_memory)

    def architecture(self) -> dict[str, Any]:
        return {"settings": self.settings}

    def block_ends(self) -> Sequence[str]:
        return [
            f"{name}.{index}"
            for name, module in self.network.named_modules()
            if isinstance(module, nn.ModuleList) and name.endswith(self.layers_name)
            for index in range(len(module))
        ]


class Siglip(HubBackbone):
    """Zhai et al. 2023. The pooled vector is the one that is aligned with text."""

    network_class, layers_name = "SiglipVisionModel", "encoder.layers"

    def extract(self, pixels: Tensor) -> Features:
        other_size = pixels.shape[-1] != self.network.config.image_size
        output = self.network(pixel_values=pixels, interpolate_pos_encoding=other_size)
        return Features(output.pooler_output, output.last_hidden_state)


class Dinov2(HubBackbone):
    """Oquab et al. 2023. The pooled vector is the class token."""

    network_class, layers_name = "Dinov2Model", "encoder.layer"

    def extract(self, pixels: Tensor) -> Features:
        tokens = self.network(pixel_values=pixels).last_hidden_state
        return Features(tokens[:, 0], tokens[:, 1:])


class Detr(HubBackbone):
    """Carion et al. 2020. The regions are the object queries most likely to hold an object."""

    network_class, layers_name = "DetrForObjectDetection", "decoder.layers"

    def __init__(
        self,
        weights: str,
        regions: int,
        pretrained: bool = True,
        size: int | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(weights, pretrained, size, settings=settings)
        queries = self.network.config.num_queries
        require(regions <= queries, f"encoder.regions={regions}: {weights} finds {queries}.")
        self.regions = regions

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "regions": self.regions}

    def extract(self, pixels: Tensor) -> Features:
        output = self.network(pixel_values=pixels)
        objectness = -output.logits.log_softmax(2)[..., -1]  # the last class is "no object"
        best = objectness.topk(self.regions).indices[..., None]  # [B, N, 1]
        regions = output.last_hidden_state.take_along_dim(best, dim=1)
        centre, size = output.pred_boxes.take_along_dim(best, dim=1).chunk(2, dim=2)
        boxes = torch.cat([centre - size / 2, centre + size / 2], dim=2).clamp(0, 1)
        return Features(regions.mean(1), regions, boxes=boxes)
