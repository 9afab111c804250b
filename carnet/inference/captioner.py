"""Captions for pictures, from a checkpoint. The commands use this too."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from carnet.data.pixels import in_threads, to_pixels
from carnet.devices import usable_device
from carnet.errors import CarnetError, require
from carnet.inference.caption import Caption
from carnet.models.backbones.base import Backbone
from carnet.models.model import CaptionModel
from carnet.search.generation import Generator
from carnet.search.reranking import rerank
from carnet.storage.checkpoint import Checkpoint, find_checkpoint
from carnet.storage.encoder import BACKBONE
from carnet.types import Features, Hypotheses, Hypothesis, map_tensors

Picture = str | os.PathLike[str] | Image.Image | Tensor | np.ndarray
BATCH_IMAGES = 32


class Captioner:
    def __init__(self, checkpoints: Sequence[Checkpoint], models: Sequence[CaptionModel]) -> None:
        first = checkpoints[0]
        require(
            all(other.tokenizer.tokens == first.tokenizer.tokens for other in checkpoints),
            "The checkpoints of an ensemble must share a vocabulary: train them on the same data.",
        )
        self.checkpoints = checkpoints
        self.models = models
        self.tokenizer = first.tokenizer
        self.settings = first.settings.search
        self._backbone_keys = list(map(_backbone_key, checkpoints))

    @classmethod
    def load(
        cls,
        path: str | Path | Sequence[str | Path] = "general",
        device: str | None = None,
        trust: bool = False,
    ) -> Self:
        """From a checkpoint, a run folder or a shipped model's name. Several make an ensemble.

        `trust` consents to importing components that are not part of carnet.
        """
        paths = [path] if isinstance(path, str | Path) else path
        require(paths, "Give at least one checkpoint.")
        checkpoints = [Checkpoint.load(find_checkpoint(each), trust) for each in paths]
        return cls(checkpoints, [each.model().to(usable_device(device)) for each in checkpoints])

    @property
    def device(self) -> torch.device:
        return next(self.models[0].decoder.parameters()).device

    @overload
    def caption(self, images: str | os.PathLike[str] | Image.Image, **search: Any) -> Caption: ...
    @overload
    def caption(self, images: Tensor | np.ndarray, **search: Any) -> Any: ...
    @overload
    def caption(self, images: Iterable[Picture], **search: Any) -> list[Caption]: ...
    def caption(self, images: Any, **search: Any) -> Caption | list[Caption]:
        """A caption for one picture, or a list for several. Keywords are search settings.

        A tensor is [3, H, W] or [H, W, 3], and uint8 or from 0 to 1. One with four axes is a batch.
        """
        if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
            return next(self.stream([images], **search))
        return list(self.stream(images, **search))

    def stream(self, images: Iterable[Picture], **search: Any) -> Iterator[Caption]:
        """Captions as they are made, holding one batch of pictures at a time."""
        generator, remaining = self.generator(**search), map(_as_picture, images)
        while pictures := list(islice(remaining, BATCH_IMAGES)):
            yield from self.describe_pixels(generator, in_threads(self.pixels, pictures), pictures)

    def pixels(self, picture: Path | Image.Image) -> list[Tensor]:
        """The picture as each distinct backbone takes it. Threads may call this at once."""
        return [to_pixels(picture, each.preprocessing) for each in self.backbones().values()]

    def describe_pixels(
        self,
        generator: Generator,
        pixels: Sequence[Sequence[Tensor]],
        pictures: Sequence[Path | Image.Image],
        with_attention: bool = True,
    ) -> list[Caption]:
        """As `describe`, from each picture's `pixels`."""
        stacked = map(torch.stack, zip(*pixels, strict=True))
        features = {
            key: backbone(own.to(self.device))
            for (key, backbone), own in zip(self.backbones().items(), stacked, strict=True)
        }
        inputs = [features[key] for key in self._backbone_keys]
        return self.describe(generator, inputs, pictures, with_attention)

    def generator(self, **search: Any) -> Generator:
        first = self.checkpoints[0]
        first.require_searchable(settings := self.settings.updated(search))
        decoders = [model.decoder for model in self.models]
        return Generator(decoders, settings, self.tokenizer, first.frequencies)

    @torch.no_grad()
    def n_best(
        self,
        generator: Generator,
        images: Sequence[Tensor | Features],
        with_attention: bool = False,
    ) -> Hypotheses:
        """Each image's `search.n_best` hypotheses, best first, or as many as there are."""
        settings = generator.settings
        images = map_tensors(lambda tensor: tensor.to(self.device), tuple(images))
        images = (first := self.models[0].features(images[0]), *images[1:])
        memories = [model.encode(own) for model, own in zip(self.models, images, strict=True)]
        found = generator(memories, with_attention)
        require(all(found), "The model gives no caption: its weights are not finite numbers.")
        if settings.reranks:
            pooled, tower = first.pooled, self._text_tower
            found = rerank(found, pooled, self.tokenizer, tower, settings)
        return [hypotheses[: settings.n_best] for hypotheses in found]

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens)

    @torch.no_grad()
    def describe(
        self,
        generator: Generator,
        images: Sequence[Tensor | Features],
        pictures: Sequence[Path | Image.Image],
        with_attention: bool = True,
    ) -> list[Caption]:
        """As `n_best`, with all that is needed to draw each caption on its picture."""
        backbone = self.models[0].backbone
        features = self.models[0].features(map_tensors(lambda x: x.to(self.device), images[0]))
        found = self.n_best(generator, [features, *images[1:]], with_attention)
        regions = features.regions if self.models[0].head.gives_regions else None

        def caption(hypothesis: Hypothesis, image: int) -> Caption:
            words = self.tokenizer.words(hypothesis.tokens)
            attention = boxes = None
            if hypothesis.attention is not None and regions is not None:
                maps = hypothesis.attention[:, : regions.shape[1]].numpy()
                pooled = [maps[word.places].mean(0) for word in words]
                attention = np.array(pooled, maps.dtype).reshape(len(words), maps.shape[1])
            if features.boxes is not None:
                boxes = features.boxes[image].float().cpu().numpy()
            return Caption(
                text=self.text(hypothesis.tokens),
                words=[word.text for word in words],
                score=hypothesis.score,
                cut=hypothesis.cut,
                attention=attention,
                boxes=boxes,
                image=pictures[image],
                preprocessing=backbone.preprocessing if backbone else None,
            )

        return [
            replace(caption(best, image), alternatives=[caption(each, image) for each in others])
            for image, (best, *others) in enumerate(found)
        ]

    def backbones(self) -> dict[str, Backbone]:
        """A backbone that several models share runs once."""
        backbones = {}
        members = zip(self._backbone_keys, self.models, self.checkpoints, strict=True)
        for key, model, checkpoint in members:
            if model.backbone is None:
                raise CarnetError(
                    f"This checkpoint needs {checkpoint.settings.encoder.name} features, which "
                    "an outside detector makes, so it cannot caption a photo. evaluate.py runs it "
                    "on those features. A model trained with encoder=detr needs no outside tool."
                )
            backbones[key] = model.backbone
        return backbones

    @cached_property
    def _text_tower(self) -> Any:
        from carnet.models.backbones.siglip_text import SiglipText  # transformers is slow to import

        backbone = self.models[0].backbone
        assert backbone is not None
        int8 = backbone.precision().startswith("int")  # as the vision tower
        return SiglipText(backbone.weights, backbone.commit, int8).to(self.device)


def _backbone_key(checkpoint: Checkpoint) -> str:
    own_weights = any(name.startswith(BACKBONE) for name in checkpoint.weights) and id(checkpoint)
    return repr((checkpoint.settings.encoder, checkpoint.encoder.backbone_hash, own_weights))


def _as_picture(image: Picture) -> Path | Image.Image:
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    require(isinstance(image, Tensor | np.ndarray), f"A {type(image).__name__} is not a picture.")
    pixels = torch.tensor(image.copy()) if isinstance(image, np.ndarray) else image.detach().cpu()
    if pixels.dim() == 3 and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.permute(1, 2, 0)
    require(
        pixels.dim() == 2 or (pixels.dim() == 3 and pixels.shape[2] in (1, 3, 4)),
        f"A picture has the shape [3, H, W] or [H, W, 3], not {list(image.shape)}.",
    )
    if pixels.dtype != torch.uint8:
        require(
            pixels.is_floating_point() and 0 <= pixels.min() <= pixels.max() <= 1,
            "A picture's values are uint8, or floats from 0 to 1 that are not normalised.",
        )
        pixels = (pixels.float() * 255).round().byte()
    return Image.fromarray(pixels.squeeze(-1).numpy() if pixels.dim() == 3 else pixels.numpy())
