"""SigLIP's text tower: how well a caption matches an image."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from carnet.models.backbones.hub_backbones import load_network, read_network_settings
from carnet.models.kernels import has_fast_bfloat16, swap_linear_layers

CPU_CAPTIONS, ACCELERATOR_CAPTIONS = 32, 256  # read at once


class SiglipText(nn.Module):
    def __init__(self, weights: str, revision: str | None = None) -> None:
        super().__init__()
        settings = read_network_settings(weights, revision, "text_config")
        self.network = load_network(
            transformers.SiglipTextModel, weights, revision, settings
        ).eval()
        swap_linear_layers(self.network)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            weights, revision=revision, trust_remote_code=False
        )

    def forward(self, captions: Sequence[str], images: Tensor) -> Tensor:
        """The cosine [C] between each caption and its image's pooled vector [C, D]."""
        # It was trained on texts padded to one length, with no mask, and reads the last place.
        length = self.network.config.max_position_embeddings
        ids = self.tokenizer(
            captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        ).input_ids
        device = images.device
        parts = ids.to(device).split(CPU_CAPTIONS if images.is_cpu else ACCELERATOR_CAPTIONS)
        with torch.autocast(device.type, torch.bfloat16, has_fast_bfloat16(device)):
            texts = torch.cat([self.network(input_ids=part).pooler_output for part in parts])
        return F.cosine_similarity(texts.float(), images.float())
