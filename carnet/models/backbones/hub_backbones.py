"""SigLIP, DINOv2 and DETR, through the transformers library."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.image_processing_base import ImageProcessingMixin

from carnet.errors import CarnetError, require
from carnet.models.backbones.base import Backbone
from carnet.models.backbones.hub import downloaded_commit, local_folder
from carnet.models.backbones.int8_blocks import Int8Blocks
from carnet.models.backbones.published_names import published_names, with_own_names
from carnet.models.kernels.int8 import has_fast_int8, weight_bits
from carnet.settings.values import Count, Few, Pixels
from carnet.types import Features, Preprocessing

# Settings that could make transformers fetch and run code, or that name the user's folders.
_UNSAFE_SETTINGS = (
    *("implementation", "auto_map", "quantization", "remote_code", "custom_"),
    *("transformers_weights", "name_or_path"),
)


def read_network_settings(weights: str, revision: str | None, tower: str) -> dict[str, Any]:
    """As published, which every version of transformers reads. A model may have two towers."""
    settings = transformers.PreTrainedConfig.get_config_dict(weights, revision=revision)[0]
    return safe_settings(settings.get(tower, settings))


def from_pretrained(
    network_class: Any, weights: str, revision: str | None, config: Any, dtype: Any, **options: Any
) -> tuple[Any, set[str]]:
    """The network, and the weights that the files lack, which transformers leaves random."""
    transformers.logging.set_verbosity_error()  # it lists every weight of the other tower
    transformers.logging.disable_progress_bar()
    options |= {"revision": revision, "config": config, "dtype": dtype, "use_safetensors": True}

    def load(local_files_only: bool) -> tuple[Any, set[str]]:
        network, report = network_class.from_pretrained(
            weights, local_files_only=local_files_only, output_loading_info=True, **options
        )
        return network, report["missing_keys"]

    if re.fullmatch("[0-9a-f]{40}", revision or ""):  # a commit never changes
        with suppress(OSError):  # offline, the hub would be asked again and again
            return load(local_files_only=True)
    return load(local_files_only=False)


def load_network(
    network_class: Any, weights: str, revision: str | None, settings: dict[str, Any]
) -> Any:
    config = _config(network_class, settings)
    network, missing = from_pretrained(network_class, weights, revision, config, torch.float32)
    if missing:
        raise CarnetError(
            f"{weights} is not a {network_class.__name__}: it lacks {len(missing)} of its weights, "
            f"such as {min(missing)}. Choose the encoder= that it belongs to."
        )
    return network


def _config(network_class: Any, settings: dict[str, Any]) -> Any:
    settings = safe_settings(settings)
    if settings.get("model_type") == "detr":  # or early versions would first download a ResNet
        settings["use_pretrained_backbone"] = False
    return network_class.config_class(**settings)


def is_smolvlm(settings: dict[str, Any]) -> bool:
    return settings.get("model_type") in ("idefics3", "smolvlm")


def safe_settings(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {
        key: safe_settings(value)
        for key, value in settings.items()
        if not any(word in str(key) for word in _UNSAFE_SETTINGS)
    }


def read_settings(weights: str, revision: str | None) -> tuple[dict[str, Any], str | None]:
    """Those of the network and of its input, and the commit that they come from."""
    folder = local_folder(weights, revision)
    network = read_network_settings(weights, revision, "vision_config")
    if folder:
        require(
            any(folder.glob("*processor_config.json")),
            f"{folder} has no preprocessor_config.json. Save its image processor there too.",
        )
    commit = None if folder else downloaded_commit(weights, revision, "config.json")
    pixels = ImageProcessingMixin.get_image_processor_dict(weights, revision=commit)[0]
    return {"network": network, "pixels": pixels}, commit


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
        size: Pixels | None = None,
        resize: Pixels | None = None,
        grid: Few | None = None,
        bfloat16: bool = False,
        settings: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        """`settings` are the published ones, where a checkpoint has kept them."""
        network_class = getattr(transformers, self.network_class)
        if settings is None:
            settings, revision = read_settings(weights, revision)
        if pretrained:
            network = load_network(network_class, weights, revision, settings["network"])
        else:
            network = network_class(_config(network_class, settings["network"]))
        pixels = settings["pixels"]
        own_size = pixels.get("crop_size") or pixels["size"]
        preprocessing = Preprocessing(
            size or (own_size if isinstance(own_size, int) else own_size.get("height") or 800),
            tuple(pixels["image_mean"]),
            tuple(pixels["image_std"]),
            "bicubic" if pixels.get("resample") == 3 else "bilinear",
            resize,
        )
        width = network.config.hidden_size
        super().__init__(weights, network, width, preprocessing, grid, bfloat16)
        self.settings, self.commit = settings, revision
        for module in network.modules():
            if isinstance(module, nn.MultiheadAttention):  # SigLIP pools with one
                module.register_forward_pre_hook(_tokens_first_in_memory)

    def architecture(self) -> dict[str, Any]:
        return {"settings": safe_settings(self.settings)}

    def published_weights(self) -> dict[str, Tensor]:
        """What `save_pretrained` would write."""
        return revert_weight_conversion(self.network, self.network.state_dict())

    def with_stored_names(self, values: dict[str, Any], prefix: str) -> dict[str, Any]:
        names = {prefix + own: prefix + stored for own, stored in self._published_names.items()}
        return {names.get(name, name): value for name, value in values.items()}

    def with_own_names(self, values: dict[str, Any], prefix: str) -> dict[str, Any]:
        return with_own_names(values, self._published_names, prefix)

    @cached_property
    def _published_names(self) -> dict[str, str]:
        own = self.network.state_dict()
        return published_names(own, revert_weight_conversion(self.network, dict(own)))

    def block_ends(self) -> Sequence[str]:
        return [
            f"{name}.{index}"
            for name, module in self.network.named_modules()
            if isinstance(module, nn.ModuleList) and name.endswith(self.layers_name)
            for index in range(len(module))
        ]


class SiglipTower(HubBackbone):
    """A backbone whose blocks are SigLIP's. While all are frozen, they can run in 8 bits."""

    layers_name = "encoder.layers"

    def __init__(
        self,
        weights: str,
        pretrained: bool = True,
        size: Pixels | None = None,
        resize: Pixels | None = None,
        grid: Few | None = None,
        bfloat16: bool = False,
        int8: bool = False,
        settings: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__(weights, pretrained, size, resize, grid, bfloat16, settings, revision)
        self.in_int8 = int8

    def precision(self) -> str:
        rest = super().precision()
        return f"int{weight_bits()}/{rest}" if self._uses_int8() else rest

    def blocks(self) -> AbstractContextManager[None]:
        """Within this, the network runs its blocks in the precision that is in force."""
        return self._int8_blocks.standing_in(self._encoder) if self._uses_int8() else nullcontext()

    def _uses_int8(self) -> bool:
        return (
            self.in_int8
            and has_fast_int8(self.current_device())
            and self._encoder.config.hidden_act == "gelu_pytorch_tanh"
            and not any(each.requires_grad for each in self.parameters())
        )

    @property
    def _encoder(self) -> Any:
        return getattr(self.network, "vision_model", self.network).encoder

    @cached_property
    def _int8_blocks(self) -> Int8Blocks:
        return Int8Blocks(self._encoder.layers)


class Siglip(SiglipTower):
    """Zhai et al. 2023. The pooled vector is the one that is aligned with text."""

    network_class = "SiglipVisionModel"

    def extract(self, pixels: Tensor) -> Features:
        other_size = pixels.shape[-1] != self.network.config.image_size
        with self.blocks():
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
        regions: Count,
        pretrained: bool = True,
        size: Pixels | None = None,
        settings: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__(weights, pretrained, size, settings=settings, revision=revision)
        queries = self.network.config.num_queries
        require(regions <= queries, f"encoder.regions={regions}: {weights} finds {queries}.")
        self.regions = regions

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "regions": self.regions}

    def extract(self, pixels: Tensor) -> Features:
        output = self.network(pixel_values=pixels)
        objectness = -output.logits.log_softmax(2)[..., -1]  # the last class is "no object"
        best = objectness.topk(self.regions).indices[..., None]  # [B, N, 1]
        regions = output.last_hidden_state.gather(1, best.expand(-1, -1, self.feature_dim))
        centre, size = output.pred_boxes.gather(1, best.expand(-1, -1, 4)).chunk(2, dim=2)
        boxes = torch.cat([centre - size / 2, centre + size / 2], dim=2).clamp(0, 1)
        return Features(regions.mean(1), regions, boxes=boxes)
