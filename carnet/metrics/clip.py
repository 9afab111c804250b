"""CLIPScore and RefCLIPScore (Hessel et al., 2021), and the same formulas with SigLIP.

torchmetrics' CLIPScore is another number: it has no prompt, a factor of 100, and no references.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from carnet.devices import usable_device
from carnet.errors import CarnetError, require
from carnet.metrics.plugins import Metric, Result, Sample, Score

WEIGHT = 2.5  # which stretches CLIP's cosines to about 0 to 1 (section 3)
BATCH = 32


class ContrastiveScore(Metric):
    """`scores` has the key without references, and then the key with them."""

    needs = ("images",)

    def __init__(self, weights: str, prompt: str, device: str | None = None) -> None:
        self.prompt, self.device = prompt, usable_device(device)
        with _loading(weights):
            self.model = self.load(weights).eval().to(self.device)
        # Training and comparing ask again and again about the same pictures and references.
        self.images: dict[str, Tensor] = {}
        self.references: dict[str, Tensor] = {}

    @abstractmethod
    def load(self, weights: str) -> Any: ...

    @abstractmethod
    def encode_images(self, pictures: list[Image.Image]) -> Tensor: ...

    @abstractmethod
    def encode_texts(self, texts: list[str]) -> Tensor: ...

    @torch.no_grad()
    def __call__(self, samples: Sequence[Sample]) -> dict[str, Result]:
        key, reference_key = self.scores
        openers = {each.image_id: each.image for each in samples}
        self._embed(self.images, [*openers], lambda ids: [openers[each]() for each in ids])
        vectors: dict[str, Tensor] = {}
        self._embed(vectors, [each.caption for each in samples])
        captions = torch.stack([vectors[each.caption] for each in samples])  # [B, D]
        images = torch.stack([self.images[each.image_id] for each in samples])
        scores = WEIGHT * (images * captions).sum(1).clamp(min=0)
        if not all(each.references for each in samples):
            return {key: scores.tolist()}

        self._embed(self.references, [text for each in samples for text in each.references])
        nearest = torch.stack(
            [
                (torch.stack([self.references[text] for text in each.references]) @ caption).max()
                for each, caption in zip(samples, captions, strict=True)
            ]
        ).clamp(min=0)
        harmonic_means = (2 * scores * nearest / (scores + nearest)).nan_to_num()
        return {key: scores.tolist(), reference_key: harmonic_means.tolist()}

    def _embed(
        self,
        known: dict[str, Tensor],
        names: Sequence[str],
        pictures: Callable[[list[str]], list[Image.Image]] | None = None,
    ) -> None:
        """Adds the unit vectors that `known` lacks: of these texts, or of the named pictures."""
        new = sorted(set(names) - known.keys(), key=lambda name: (len(name), name))
        title = next(iter(self.scores.values())).heading
        for start in tqdm(range(0, len(new), BATCH), title, delay=2, leave=False, unit="batch"):
            batch = new[start : start + BATCH]
            if pictures:
                vectors = self.encode_images(pictures(batch))
            else:
                vectors = self.encode_texts([f"{self.prompt} {text}".strip() for text in batch])
            known.update(zip(batch, F.normalize(vectors).cpu(), strict=True))


class ClipScore(ContrastiveScore):
    """`weights` is a hub repository or a folder in OpenCLIP's layout."""

    scores: ClassVar[Mapping[str, Score]] = {
        "clip": Score("CLIPScore"),
        "refclip": Score("RefCLIPScore"),
    }

    def load(self, weights: str) -> Any:
        import open_clip

        name = f"{'local-dir' if Path(weights).is_dir() else 'hf-hub'}:{weights}"
        model, self.preprocess = open_clip.create_model_from_pretrained(name)
        self.tokenizer = open_clip.get_tokenizer(name)
        return model

    def encode_images(self, pictures: list[Image.Image]) -> Any:
        pixels = torch.stack(list(map(self.preprocess, pictures)))
        return self.model.encode_image(pixels.to(self.device))

    def encode_texts(self, texts: list[str]) -> Any:
        model, ids = self.model, self.tokenizer(texts).to(self.device)
        is_causal = getattr(model, "attn_mask", None) is not None
        if not (is_causal and model.text_pool_type == "argmax"):
            return model.encode_text(ids)
        # The end token cannot see the padding after it, which is most of CLIP's 77 places.
        length = int(ids.argmax(1).max()) + 1
        shortened = {
            "positional_embedding": model.positional_embedding[:length],
            "attn_mask": model.attn_mask[:length, :length],
        }
        return torch.func.functional_call(model, shortened, (None, ids[:, :length]))[1]


class SiglipScore(ContrastiveScore):
    """`weights` is a hub repository or a folder that transformers reads."""

    scores: ClassVar[Mapping[str, Score]] = {
        "siglip": Score("SigLIPScore"),
        "refsiglip": Score("RefSigLIPScore"),
    }

    def load(self, weights: str) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model, report = transformers.SiglipModel.from_pretrained(
            weights, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        require(not report["missing_keys"], f"{weights} is not a SigLIP model with both towers.")
        self.processor = transformers.AutoProcessor.from_pretrained(
            weights, trust_remote_code=False
        )
        return model

    def encode_images(self, pictures: list[Image.Image]) -> Any:
        pixels = self.processor(images=pictures, return_tensors="pt").pixel_values
        return self.model.vision_model(pixels.to(self.device)).pooler_output

    def encode_texts(self, texts: list[str]) -> Any:
        # It was trained on lower-case text that is padded to one length, with no mask.
        ids = self.processor.tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            max_length=self.model.config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        ).input_ids
        return self.model.text_model(ids.to(self.device)).pooler_output


@contextmanager
def _loading(weights: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CarnetError(f"Cannot load the weights {weights} for scoring: {cause}") from error
