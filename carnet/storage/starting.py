"""A run's first model: fresh, from word vectors, from another run, or where it stopped."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from carnet.data.corpus import Corpus
from carnet.data.features.region_files import RegionFiles
from carnet.data.tokens import document_frequencies, fitted_tokenizer, learnt_tokenizer
from carnet.errors import CarnetError, require
from carnet.models.backbones.base import Backbone
from carnet.models.backbones.choice import build_backbone
from carnet.models.build import build_model
from carnet.models.model import CaptionModel
from carnet.settings.training import TrainSettings
from carnet.storage.checkpoint import Checkpoint
from carnet.storage.encoder import BACKBONE, StoredEncoder
from carnet.storage.seen import seen_images
from carnet.storage.weights import load_weights, to_model_names, to_stored_names
from carnet.text.pretrained import PretrainedTokenizer
from carnet.text.special import SPECIAL_NAMES
from carnet.text.vectors import read_vectors, vector_width
from carnet.text.words import WordTokenizer

PER_TOKEN_WEIGHTS = ("decoder.embedding.", "decoder.output.")


def first_backbone(
    settings: TrainSettings,
    outside: RegionFiles | None,
    last: Checkpoint | None,
    parent: Checkpoint | None,
) -> tuple[Backbone | None, StoredEncoder]:
    """Also refuses a model that cannot work, before any data is read."""
    if last:
        return last.encoder.build(settings.encoder), last.encoder
    if parent:
        backbone = parent.encoder.build_for_child(parent.settings.encoder, settings.encoder)
    else:
        backbone = build_backbone(settings.encoder)
    if backbone:
        backbone.unfreeze(settings.finetune.blocks)
        stored = StoredEncoder.of(backbone, settings.encoder)
    else:
        assert outside is not None
        stored = StoredEncoder(outside.width, None, None)
    if settings.data.tokenizer != "pretrained":  # a language model is too slow to load twice
        build_model(settings, backbone, stored.feature_dim, WordTokenizer(SPECIAL_NAMES, False))
    if (path := settings.word_vectors) and (
        width := vector_width(Path(path))
    ) != settings.embedding_dim:
        raise CarnetError(f"{path} has {width} numbers a word: leave embedding_dim unset.")
    return backbone, stored


def first_model(
    settings: TrainSettings,
    backbone: Backbone | None,
    encoder: StoredEncoder,
    corpus: Corpus,
    last: Checkpoint | None,
    parent: Checkpoint | None,
    say: Callable[[str], object],
) -> tuple[CaptionModel, Checkpoint]:
    """The model, and all that this run's checkpoints have in common."""
    held_out = len(corpus.splits["val"])
    require(held_out, "Training needs validation images: give val a share of data.splits.")
    images = seen_images(corpus, last)
    if last:
        model = build_model(settings, backbone, encoder.feature_dim, last.tokenizer)
        load_weights(model, last.weights)
        return model, replace(last, settings=settings, images=images, training=None)
    require(
        held_out > 1 or settings.monitor != "val/cider",
        "monitor=val/cider needs two validation images: CIDEr weighs words by their rarity.",
    )

    train, data = corpus.splits["train"], settings.data
    tokenizer = parent.tokenizer if parent else None
    is_same_model = parent and all(
        settings.decoder.get(key) == parent.settings.decoder.get(key)
        for key in ("weights", "revision", "prompt")
    )
    require(  # the language model came with an export, so there is no tokenizer to fetch
        is_same_model or not (parent and settings.decoder.get("settings")),
        "decoder.prompt cannot change where init_from includes its language model.",
    )
    if is_same_model and isinstance(tokenizer, PretrainedTokenizer):
        own = PretrainedTokenizer(
            tokenizer.definition, tokenizer.prompt, data.paragraphs, tokenizer.language
        )
        tokenizer = fitted_tokenizer(train, own, settings.sentence_case)
    elif settings.data.tokenizer == "pretrained":
        from carnet.models.language.loading import pinned, read_tokenizer  # imports transformers

        settings = replace(settings, decoder=pinned(settings.decoder))
        published = read_tokenizer(settings.decoder, data.paragraphs)
        tokenizer = fitted_tokenizer(train, published, settings.sentence_case)
    else:
        tokenizer = learnt_tokenizer(train, data, settings.sentence_case, tokenizer)
    model = build_model(settings, backbone, encoder.feature_dim, tokenizer)
    model.decoder.check()
    if settings.word_vectors:
        say(_load_word_vectors(model, Path(settings.word_vectors)))
    inherited = _inherit_weights(model, parent) if parent else {}
    frequencies = document_frequencies(train, tokenizer)
    start = Checkpoint(settings, tokenizer, encoder, corpus.fingerprint, frequencies, inherited)
    start.require_searchable(settings.search)  # validation alone would not find out
    return model, replace(start, images=images)


@torch.no_grad()
def _load_word_vectors(model: CaptionModel, path: Path) -> str:
    """Words that the file lacks get random rows of the same spread. Returns the coverage."""
    ids = model.tokenizer.whole_words()  # two ids may spell one word, such as "Dog" and "dog"
    vectors = read_vectors(path, set(ids.values()))
    require(vectors, f"{path} has none of the {len(ids):,} words of the vocabulary.")
    rows = [row for row, word in ids.items() if word in vectors]
    found = torch.from_numpy(np.stack([vectors[ids[row]] for row in rows])).float()
    table = model.decoder.embedding.weight
    table.normal_(std=float(found.std()))
    table[rows] = found
    return f"Word vectors cover {len(found):,} of {len(ids):,} words ({len(found) / len(ids):.1%})."


def _inherit_weights(model: CaptionModel, parent: Checkpoint) -> dict[str, torch.Tensor]:
    """Load a model whose tokens begin with the parent's. Returns what changes the backbone."""
    weights, fresh = dict(parent.weights), model.state_dict()
    for name, old in parent.weights.items():
        is_per_token = name.startswith(PER_TOKEN_WEIGHTS) and name in fresh
        if is_per_token and old.shape[1:] == fresh[name].shape[1:]:
            weights[name] = torch.cat([old.float(), fresh[name][len(parent.tokenizer) :]])
    changed = {
        name: tensor
        for name, tensor in to_model_names(model, weights).items()
        if name.startswith(BACKBONE) and name in fresh and not torch.equal(tensor, fresh[name])
    }
    load_weights(model, weights)
    return to_stored_names(model, changed)
