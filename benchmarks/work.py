"""The pieces of work that are timed. Each function prepares one, and returns it as a callable."""

import itertools
import json
import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import hydra
import numpy as np
import torch
from PIL import Image

import carnet
from carnet.cli.launch import CONF, plain
from carnet.data.corpus import load_corpus
from carnet.data.features.shards import Shard, read_rows
from carnet.data.pixels import in_threads, to_pixels
from carnet.metrics import DocumentFrequencies
from carnet.models.backbones.choice import build_backbone
from carnet.models.build import build_model
from carnet.models.kernels import prefers_bfloat16
from carnet.objectives import CrossEntropy
from carnet.objectives.graphs import GraphedObjective
from carnet.search.generation import Generator
from carnet.settings.training import TrainSettings
from carnet.text import ptb
from carnet.text.choice import train_tokenizer
from carnet.text.special import SPECIAL_NAMES
from carnet.text.words import WordTokenizer
from carnet.types import Batch, Captions, Features, map_tensors

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
FEATURE_DIM, CAPTIONS_PER_IMAGE, SEARCH_STEPS = 2048, 5, 20
BOS, EOS, SEP, FIRST_WORD = *WordTokenizer.special.ids[1:4], len(SPECIAL_NAMES)
Work = Callable[[], Any]


@dataclass(frozen=True)
class Shape:
    images: int = 32
    width: int = 512
    vocabulary: int = 2531
    regions: int = 49
    beam: int = 3


def settings_for(*overrides: str) -> TrainSettings:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return TrainSettings.parse(plain(hydra.compose("train", list(overrides))))


@cache
def captions(vocabulary: int) -> list[list[list[int]]]:
    """Flickr8k's, if CARNET_TEST_DATA has it and the size fits, or else ids that resemble them."""
    if (data := os.environ.get("CARNET_TEST_DATA")) and vocabulary == Shape.vocabulary:
        settings = settings_for("data=flickr8k", f"data.root='{data}/flickr8k'").data
        corpus = load_corpus(settings)
        words = train_tokenizer(settings, corpus.training_captions)
        images = [list(map(words.encode, record.captions)) for record in corpus.splits["train"]]
        return [[[min(i, vocabulary - 1) for i in ids] for ids in image] for image in images]
    rng = np.random.default_rng(0)
    zipf = np.cumsum(1 / np.arange(1, vocabulary - FIRST_WORD + 1) ** 1.1)
    lengths = rng.gamma(8, 1.35, (6000, CAPTIONS_PER_IMAGE)).round().clip(2, 36).astype(int)
    return [
        [[*(FIRST_WORD + zipf.searchsorted(rng.random(n) * zipf[-1])).tolist(), EOS] for n in image]
        for image in lengths
    ]


def caption_batches(shape: Shape) -> itertools.cycle[list[list[list[int]]]]:
    images = captions(shape.vocabulary)
    starts = range(0, len(images) - shape.images, shape.images)
    return itertools.cycle(images[start : start + shape.images] for start in starts)


def features(shape: Shape) -> Features:
    regions = torch.randn(shape.images, shape.regions, FEATURE_DIM, device=DEVICE).relu().half()
    return Features(regions.mean(1), regions)


def _model(decoder: str, shape: Shape) -> tuple[TrainSettings, Any, Features]:
    torch.manual_seed(0)
    config = settings_for(f"decoder={decoder}", f"hidden_dim={shape.width}")
    words = [*SPECIAL_NAMES, *(f"w{n}" for n in range(FIRST_WORD, shape.vocabulary))]
    model = build_model(config, None, FEATURE_DIM, WordTokenizer(words, False)).to(DEVICE)
    raw = features(shape)
    return config, model, raw if model.head.reads_regions else Features(raw.pooled)


def training_step(decoder: str, shape: Shape) -> Work:
    config, model, raw = _model(decoder, shape)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    objective = GraphedObjective(CrossEntropy(**config.objective.arguments))
    batches = caption_batches(shape)

    def step() -> None:
        targets = next(batches)
        if decoder == "hierarchical":  # an image's captions as one paragraph
            streams = ([SEP if i == EOS else i for ids in own for i in ids] for own in targets)
            targets = [[[*stream[:-1], EOS]] for stream in streams]
        batch = Batch([], raw, Captions.of(targets, BOS))
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=prefers_bfloat16(DEVICE)):
            measures = objective(model, batch, 0)
        measures["loss"].backward()
        optimizer.step()

    return step


def beam_search(decoder: str, shape: Shape) -> Work:
    """No beam may end before the last of the steps."""
    config, model, raw = _model(decoder, shape)
    lengths = {"min_length": SEARCH_STEPS - 1, "max_length": SEARCH_STEPS - 1}
    settings = config.search.updated(lengths | {"beam_size": shape.beam})
    generator = Generator(
        [model.eval().decoder], settings, model.tokenizer, DocumentFrequencies.count([])
    )
    return torch.no_grad()(lambda: generator([model.encode(raw)]))


def photos(folder: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """JPEG files with a photograph's density: about 3 bits a pixel."""
    folder.mkdir(exist_ok=True)
    rng, paths = np.random.default_rng(0), [folder / f"{n}.jpg" for n in range(count)]
    for path in paths:
        coarse = rng.integers(0, 256, (size[1] // 5, size[0] // 5, 3), np.uint8)
        Image.fromarray(coarse).resize(size).save(path, quality=88)
    return paths


def extraction(encoder: str, paths: list[Path]) -> Work:
    backbone = build_backbone(settings_for(f"encoder={encoder}").encoder)
    assert backbone is not None
    backbone.to(DEVICE)
    each = [backbone.preprocessing] * len(paths)
    return lambda: backbone(torch.stack(in_threads(to_pixels, paths, each)).to(DEVICE))


def cached_batch(folder: Path, shape: Shape) -> Work:
    """A shuffled batch from the feature cache to float32 on the device."""
    raw, names = features(shape), [str(n) for n in range(shape.images)]
    shards = [Shard.write(folder / str(n), names, raw) for n in range(8)]
    places = [(shard, row) for shard in shards for row in range(shape.images)]

    def load() -> None:
        batch = read_rows(random.sample(places, shape.images), with_regions=True)
        map_tensors(lambda x: x.to(DEVICE).float(), batch)

    return load


def reading(folder: Path, images: int) -> Work:
    """Read, tokenise and split an annotation file. Its images are not opened."""
    _, texts = scored_text(images)
    for part, ids in (("val", range(images // 25)), ("train", range(images // 25, images))):
        content = {
            "images": [{"id": n, "file_name": f"{n}.jpg"} for n in ids],
            "annotations": [{"image_id": n, "caption": text} for n in ids for text in texts[n]],
        }
        (folder / f"coco/{part}2017").mkdir(parents=True, exist_ok=True)
        (folder / f"coco/captions_{part}2017.json").write_text(json.dumps(content))
    config = settings_for("data=coco", f"data.root='{folder}/coco'").data
    every_id = {str(n) for n in range(images)}
    return lambda: train_tokenizer(config, load_corpus(config, every_id).training_captions)


def scored_text(images: int) -> tuple[list[str], list[list[str]]]:
    rows = itertools.islice(itertools.cycle(captions(10_000)), images)
    texts = [[" ".join(f"w{i}" for i in ids[:-1]) + "." for ids in image] for image in rows]
    return [image[0] for image in texts[1:] + texts[:1]], texts


def scoring(images: int) -> Work:
    predictions, references = scored_text(images)

    def score() -> None:
        ptb._remembered.cache_clear()  # each time from raw text, as in a new process
        carnet.score(predictions, references)

    return score
