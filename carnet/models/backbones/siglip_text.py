"""SigLIP's text tower: how well a caption matches an image."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from carnet.models.backbones.hub_backbones import load_network, read_network_settings
from carnet.models.kernels import has_fast_bfloat16, swap_linear_layers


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

    def forward(self, captions: Sequence[str], image: Tensor) -> Tensor:
        """The cosine [C] between each caption and the image's pooled vector."""
        # It was trained on texts padded to one length, with no mask, and reads the last place.
        length = self.network.config.max_position_embeddings
        ids = self.tokenizer(
            captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        ).input_ids
        with torch.autocast(image.device.type, torch.bfloat16, has_fast_bfloat16(image.device)):
            texts = self.network(input_ids=ids.to(image.device)).pooler_output
        return F.cosine_similarity(texts.float(), image.float()[None])
