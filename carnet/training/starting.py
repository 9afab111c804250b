"""A run's first weights: fresh, from word vectors, or from another run."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from carnet.data.corpus import Corpus
from carnet.errors import require
from carnet.metrics import DocumentFrequencies
from carnet.models.model import CaptionModel
from carnet.settings.config import Config
from carnet.storage.checkpoint import BACKBONE, Checkpoint, load_weights
from carnet.text.vectors import read_vectors
from carnet.text.vocabulary import Vocabulary
from carnet.tokens import FIRST_WORD

PER_TOKEN_WEIGHTS = ("decoder.embedding.", "decoder.output.")


def first_checkpoint(
    config: Config, corpus: Corpus, vocabulary: Vocabulary, model: CaptionModel, feature_dim: int
) -> Checkpoint:
    """All that this run's checkpoints have in common."""
    backbone = model.backbone
    references = [list(map(vocabulary.encode, image)) for image in corpus.training_sentences]
    counted = DocumentFrequencies.count(references)
    cannot_be_fetched = backbone is not None and not config["encoder"].get("pretrained", False)
    return Checkpoint(
        config=config,
        vocabulary=vocabulary.tokens,
        feature_dim=feature_dim,
        preprocessing=asdict(backbone.preprocessing) if backbone else None,
        backbone_hash=backbone.weights_hash() if backbone else None,
        fingerprint=corpus.fingerprint,
        frequencies={
            "keys": torch.from_numpy(counted.keys),
            "counts": torch.from_numpy(counted.counts),
            "images": counted.images,
        },
        weights={},
        architecture=backbone.architecture() if backbone and cannot_be_fetched else None,
    )


@torch.no_grad()
def load_word_vectors(model: CaptionModel, vocabulary: Vocabulary, path: Path) -> str:
    """Words that the file lacks get random rows of the same spread. Returns the coverage."""
    words = vocabulary.tokens[FIRST_WORD:]
    vectors = read_vectors(path, set(words))
    require(vectors, f"{path} has none of the {len(words):,} words of the vocabulary.")
    found = torch.from_numpy(np.stack(list(vectors.values()))).float()
    table = model.decoder.embedding.weight
    table.normal_(std=float(found.std()))
    table[[vocabulary.ids[word] for word in vectors]] = found
    share = len(found) / len(words)
    return f"Word vectors cover {len(found):,} of {len(words):,} words ({share:.1%})."


def inherit_weights(
    model: CaptionModel, parent: Checkpoint, backbone_hash: str | None
) -> dict[str, torch.Tensor]:
    """Load a model whose vocabulary begins with the parent's. Returns what changes the backbone."""
    require(
        parent.architecture is not None or parent.backbone_hash == backbone_hash,
        f"The checkpoint was trained on other encoder weights: {parent.config['encoder']}.",
    )
    weights, fresh, known = dict(parent.weights), model.state_dict(), len(parent.vocabulary)
    for name, old in parent.weights.items():
        if (
            name.startswith(PER_TOKEN_WEIGHTS)
            and name in fresh
            and old.shape[1:] == fresh[name].shape[1:]
        ):
            weights[name] = torch.cat([old.float(), fresh[name][known:]])
    changed = {
        name: tensor
        for name, tensor in weights.items()
        if name.startswith(BACKBONE) and name in fresh and not torch.equal(tensor, fresh[name])
    }
    load_weights(model, weights)
    return changed
