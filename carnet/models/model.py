"""A captioning model: backbone, head, decoder and tokenizer."""

from torch import Tensor, nn

from carnet.models.backbones.base import Backbone
from carnet.models.decoders.base import Decoder
from carnet.models.heads import Head
from carnet.text.tokenizer import Tokenizer
from carnet.types import Features, Memory, map_tensors


class CaptionModel(nn.Module):
    def __init__(
        self, backbone: Backbone | None, head: Head, decoder: Decoder, tokenizer: Tokenizer
    ) -> None:
        super().__init__()
        self.backbone = backbone  # None when the regions come from an outside detector
        self.head = head
        self.decoder = decoder
        self.tokenizer = tokenizer

    def features(self, images: Tensor | Features) -> Features:
        if isinstance(images, Features):
            return images
        assert self.backbone is not None
        return self.backbone(images)

    def encode(self, images: Tensor | Features) -> Memory:
        features = self.features(images)
        return self.head(map_tensors(lambda x: x.float() if x.is_floating_point() else x, features))
