"""Scores for plain strings."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from carnet import metrics
from carnet.errors import CarnetError, require, require_choice
from carnet.text import ptb

Predictions = Sequence[str] | Mapping[Any, str]
References = Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]


class Scorer:
    """Scores a caption an image against these references. Every command scores through one."""

    def __init__(self, references: Sequence[Sequence[str]], tokenizer: str = "words") -> None:
        self.by_character = tokenizer == "characters"
        self.references = [list(map(self.tokens, group)) for group in references]

    @property
    def protocol(self) -> str:
        """The name of the tokens that are counted."""
        return "characters" if self.by_character else "ptb"

    def tokens(self, text: str) -> list[str]:
        words = ptb.tokenize(text)
        return list("".join(ptb.without_brackets(words))) if self.by_character else words

    def per_image(self, captions: Sequence[str]) -> metrics.ImageScores:
        return metrics.score_images(list(map(self.tokens, captions)), self.references)

    def meteor(self, captions: Sequence[str]) -> float:
        return metrics.meteor(list(map(self.tokens, captions)), self.references)

    def summary(self, captions: Sequence[str], meteor: bool = False) -> dict[str, float]:
        """The scores, and what the captions are like. Without Java, the other scores survive."""
        scores = self.per_image(captions).corpus()
        if meteor:
            try:
                scores["meteor"] = self.meteor(captions)
            except CarnetError as error:
                print(error, file=sys.stderr)
        return scores | metrics.describe(list(map(self.tokens, captions)))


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
    require_choice("tokenizer", tokenizer, ("words", "characters"))
    captions, groups = _in_one_order(predictions, references)
    scorer = Scorer(groups, tokenizer)
    scores = scorer.per_image(captions).corpus()
    return scores | {"meteor": scorer.meteor(captions)} if meteor else scores


def _in_one_order(
    predictions: Predictions, references: References
) -> tuple[list[str], list[Sequence[str]]]:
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
    return list(predictions), [[group] if isinstance(group, str) else group for group in references]
