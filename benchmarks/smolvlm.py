"""SmolVLM's fine-tuning and captioning, in carnet and in transformers with peft."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import peft
import torch
import transformers
from PIL import Image

from benchmarks.work import CAPTIONS_PER_IMAGE, DEVICE, Shape, Work, captions, photos
from carnet import Captioner
from carnet.objectives import CrossEntropy
from carnet.types import Batch, Captions, Features

WEIGHTS, PROMPT = "HuggingFaceTB/SmolVLM-256M-Instruct", "Caption the image."
BATCH, BEAM, TOKENS = 8, 3, 13
WORDS = ("a", "man", "dog", "on", "the", "red", "street", "with", "two", "in", "white", "water")


def sentences() -> Iterator[list[str]]:
    """Each image's, as long as Flickr8k's, of words that are one token each."""
    for image in captions(Shape.vocabulary):
        yield [" ".join(WORDS[i % len(WORDS)] for i in ids[:-1]) + "." for ids in image]


def dataset(folder: Path, images: int) -> list[Path]:
    paths = photos(folder, images, (640, 480))
    pairs = zip(paths, sentences(), strict=False)
    rows = [f"{path.name},{text}" for path, own in pairs for text in own]
    (folder / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    return paths


class Ours:
    captions_per_step = BATCH * CAPTIONS_PER_IMAGE

    def __init__(self, run: Path) -> None:
        self.captioner = Captioner.load(run)

    def captioning(self, paths: list[Path]) -> Work:
        captioner = self.captioner
        generator = captioner.generator(beam_size=BEAM, min_length=TOKENS)
        generator.max_length = TOKENS - 1  # in tokens, as the peer's; then comes the end token

        def caption() -> object:
            return captioner.describe_pixels(generator, list(map(captioner.pixels, paths)), paths)

        return caption

    def training_step(self) -> Work:
        [model], tokenizer, texts = self.captioner.models, self.captioner.tokenizer, sentences()
        learning = [each for each in model.train().parameters() if each.requires_grad]
        optimizer, objective = torch.optim.AdamW(learning, 1e-5, fused=True), CrossEntropy(0, 0)
        regions = torch.randn(BATCH, 64, model.head.memory_dim, device=DEVICE).half()  # as cached

        def step() -> None:
            ids = [list(map(tokenizer.encode, own)) for own in itertools.islice(texts, BATCH)]
            features = Features(regions.mean(1), regions)
            batch = Batch([], features, Captions.of(ids, tokenizer.special.bos))
            optimizer.zero_grad()
            objective(model, batch, 0)["loss"].backward()
            optimizer.step()

        return step


class Peer:
    """At its fastest: in bf16, on one tile, and with LoRA on the language model alone."""

    captions_per_step = BATCH

    def __init__(self) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(
            WEIGHTS, do_image_splitting=False
        )
        base = transformers.AutoModelForImageTextToText.from_pretrained(WEIGHTS, dtype="bfloat16")
        lora = peft.LoraConfig(r=16, target_modules=r".*text_model.*_proj")
        self.model = peft.get_peft_model(base, lora).to(DEVICE)
        content = [{"type": "image"}, {"type": "text", "text": PROMPT}]
        self.prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )

    def training_step(self, paths: list[Path]) -> Work:
        learning = [each for each in self.model.train().parameters() if each.requires_grad]
        optimizer, texts = torch.optim.AdamW(learning, 1e-5, fused=True), sentences()

        def step() -> None:
            answers = [f" {next(texts)[0]}<end_of_utterance>" for _ in paths]
            inputs = self._inputs(paths, answers)
            is_text = inputs.attention_mask.bool() & (inputs.input_ids != self.image_token)
            optimizer.zero_grad()
            self.model(**inputs, labels=inputs.input_ids.where(is_text, -100)).loss.backward()
            optimizer.step()

        return step

    def captioning(self, paths: list[Path]) -> Work:
        """This merges the adapters, so it comes after training."""
        model = self.model.merge_and_unload().eval()
        lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        empty = [""] * len(paths)
        return lambda: model.generate(**self._inputs(paths, empty), num_beams=BEAM, **lengths)

    @property
    def image_token(self) -> int:
        return self.model.config.image_token_id

    def _inputs(self, paths: list[Path], answers: list[str]) -> transformers.BatchFeature:
        texts, images = [self.prompt + each for each in answers], [[Image.open(p)] for p in paths]
        inputs = self.processor(text=texts, images=images, padding=True, return_tensors="pt")
        return inputs.to(DEVICE, dtype=torch.bfloat16)
