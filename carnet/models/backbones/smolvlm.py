"""SmolVLM's vision tower and connector (Marafioti et al. 2025). Its regions are image tokens."""

from dataclasses import replace
from typing import Any

import transformers
from torch import Tensor, nn

from carnet.errors import require
from carnet.models.backbones.hub_backbones import (
    SiglipTower,
    is_smolvlm,
    read_network_settings,
    read_settings,
)
from carnet.models.kernels.attention import attention
from carnet.models.kernels.frozen import LinearGelu
from carnet.types import Features


class SmolVlm(SiglipTower):
    """The picture is squashed into one tile, as with its processor's `do_image_splitting=False`."""

    network_class = "Idefics3Model"  # SmolVLM2 has the same layers

    def __init__(
        self,
        weights: str,
        pretrained: bool = True,
        bfloat16: bool = False,
        int8: bool = False,
        settings: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        if settings is None:
            settings, revision = read_settings(weights, revision)
            whole = read_network_settings(weights, revision, "")
            require(is_smolvlm(whole), f"encoder.weights={weights} is not of the SmolVLM family.")
            # The language model is the decoder's to load, so here it has no layers.
            text = whole["text_config"] | {"num_hidden_layers": 0}
            settings["network"] = whole | {"text_config": text, "hidden_size": text["hidden_size"]}
        size = settings["network"]["vision_config"]["image_size"]
        super().__init__(weights, pretrained, size, None, None, bfloat16, int8, settings, revision)
        self.preprocessing = replace(self.preprocessing, interpolation="lanczos")
        del self.network.text_model

        tower = self.network.vision_model
        transformers.AttentionInterface.register("carnet_vision", _attention)
        tower.set_attn_implementation("carnet_vision")
        if tower.config.hidden_act == "gelu_pytorch_tanh":
            for layer in tower.encoder.layers:
                layer.mlp.fc1.__class__, layer.mlp.activation_fn = LinearGelu, nn.Identity()

    def extract(self, pixels: Tensor) -> Features:
        with self.blocks():
            tokens = self.network.connector(self.network.vision_model(pixels).last_hidden_state)
        return Features(tokens.mean(1), tokens)


def _attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, **__: Any
) -> tuple[Tensor, None]:
    return attention(query, key, value), None
