"""Scores for plain strings."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from carnet import metrics
from carnet.errors import CarnetError, require, require_choice
from carnet.text.tokenizer import Tokenizer

Predictions = Sequence[str] | Mapping[Any, str]
References = Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]


def score(
    predictions: Predictions,
    references: References,
    *,
    tokenizer: str = "words",
    meteor: bool = False,
) -> dict[str, float]:
    """Accuracy, BLEU-1 to 4, ROUGE-L and CIDEr-D, on coco-caption's scale.

    Give a caption and its references for each image: as two lists in one order, or as two
    dictionaries by image id. CIDEr needs a corpus, and is left out for a single image.
    """
    candidates, truths = tokenised(predictions, references, tokenizer)
    scores = metrics.score_images(candidates, truths).corpus()
    return scores | {"meteor": metrics.meteor(candidates, truths)} if meteor else scores


def score_leniently(
    candidates: list[list[str]], references: list[list[list[str]]], meteor: bool
) -> dict[str, float]:
    """From tokens, with what the captions are like. Without Java, the other scores survive."""
    scores = metrics.score_images(candidates, references).corpus()
    if meteor:
        try:
            scores["meteor"] = metrics.meteor(candidates, references)
        except CarnetError as error:
            print(error, file=sys.stderr)
    return scores | metrics.describe(candidates)


def tokenised(
    predictions: Predictions, references: References, tokenizer: str = "words"
) -> tuple[list[list[str]], list[list[list[str]]]]:
    require_choice("tokenizer", tokenizer, ("words", "characters"))
    require(not isinstance(predictions, str), "Give predictions as a list of captions.")
    if isinstance(predictions, Mapping) and isinstance(references, Mapping):
        missing = [image for image in predictions if image not in references]
        require(not missing, f"No references for {len(missing)} images, such as {missing[:3]}.")
        references = [references[image] for image in predictions]
        predictions = list(predictions.values())
    require(
        not isinstance(predictions, Mapping) and not isinstance(references, Mapping),
        "Give predictions and references both as lists, or both as dictionaries.",
    )
    groups = [[group] if isinstance(group, str) else group for group in references]
    split = Tokenizer(tokenizer).for_scoring
    return list(map(split, predictions)), [list(map(split, group)) for group in groups]
