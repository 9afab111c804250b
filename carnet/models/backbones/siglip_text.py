"""SigLIP's text tower: how well a caption matches an image."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from carnet.models.backbones.hub_backbones import load_network, read_network_settings
from carnet.models.backbones.int8_blocks import Int8Blocks
from carnet.models.kernels import prefers_bfloat16, swap_linear_layers

CPU_CAPTIONS, ACCELERATOR_CAPTIONS = 32, 256  # read at once
LAYERS_AT_ONCE = 6


class SiglipText(nn.Module):
    def __init__(self, weights: str, revision: str | None = None, int8: bool = False) -> None:
        """With `int8`, which needs a processor that has it, the blocks run in 8 bits."""
        super().__init__()
        settings = read_network_settings(weights, revision, "text_config")
        load = partial(load_network, transformers.SiglipTextModel, weights, revision, settings)
        self.network = load().eval()
        if int8:
            # Loading maps the file, and what is read stays in memory as long as its mapping.
            # So the full-precision layers are read a few at a time, each from a mapping of its own.
            starts = range(0, self.network.config.num_hidden_layers, LAYERS_AT_ONCE)
            blocks = [Int8Blocks(_encoder(load()).layers[n : n + LAYERS_AT_ONCE]) for n in starts]
            _encoder(self.network).layers = nn.ModuleList(blocks)
        swap_linear_layers(self.network)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            weights, revision=revision, trust_remote_code=False
        )

    def forward(self, captions: Sequence[str], images: Tensor) -> Tensor:
        """The cosine [C] between each caption and its image's pooled vector [C, D]."""
        # It was trained on lower case, padded to one length with no mask, and reads the last place.
        captions = [each.lower() for each in captions]
        length = self.network.config.max_position_embeddings
        ids = self.tokenizer(
            captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        ).input_ids
        device = images.device
        parts = ids.to(device).split(CPU_CAPTIONS if images.is_cpu else ACCELERATOR_CAPTIONS)
        with torch.autocast(device.type, torch.bfloat16, prefers_bfloat16(device)):
            texts = torch.cat([self.network(input_ids=part).pooler_output for part in parts])
        return F.cosine_similarity(texts.float(), images.float())


def _encoder(network: Any) -> Any:
    return getattr(network, "text_model", network).encoder
