"""Scores for plain strings."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from carnet import metrics
from carnet.errors import CarnetError, require, require_choice
from carnet.text.language import SCORED_TOKENS, Language

Predictions = Sequence[str] | Mapping[Any, str]
References = Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]
NO_METEOR = "METEOR is left out: it is for English words, and these scores do not count those."


class Scorer:
    """Scores a caption an image against these references. Every command scores through one."""

    def __init__(self, references: Sequence[Sequence[str]], tokenizer: str = "words") -> None:
        """`tokenizer` may be a `protocol`. Otherwise the references' language chooses one."""
        language = Language.of(chain.from_iterable(references))
        self.protocol = tokenizer if tokenizer in SCORED_TOKENS else language.tokens
        self.tokens = SCORED_TOKENS[self.protocol]
        self.english = language.english and self.protocol == "ptb"  # and is scored by word
        self.references = [list(map(self.tokens, group)) for group in references]

    def per_image(self, captions: Sequence[str]) -> metrics.ImageScores:
        return metrics.score_images(list(map(self.tokens, captions)), self.references)

    def meteor(self, captions: Sequence[str]) -> float:
        require(self.english, NO_METEOR)
        return metrics.meteor(list(map(self.tokens, captions)), self.references)

    def summary(self, captions: Sequence[str], meteor: bool = False) -> dict[str, float]:
        """The scores, and what the captions are like. Without Java, the other scores survive."""
        candidates = list(map(self.tokens, captions))
        scores = metrics.score_images(candidates, self.references).corpus()
        if meteor:
            try:
                scores["meteor"] = self.meteor(captions)
            except CarnetError as error:
                print(error, file=sys.stderr)
        return scores | metrics.describe(candidates, self.english)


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
    METEOR is left out for other languages than English.
    """
    require_choice("tokenizer", tokenizer, ("words", "characters"))
    captions, groups = _in_one_order(predictions, references)
    scorer = Scorer(groups, tokenizer)
    scores = scorer.per_image(captions).corpus()
    return scores | {"meteor": scorer.meteor(captions)} if meteor and scorer.english else scores


def _in_one_order(
    predictions: Predictions, references: References
) -> tuple[list[str], list[Sequence[str]]]:
    require(not isinstance(predictions, str), "Give predictions as a list of captions.")
    if isinstance(predictions, Mapping) and isinstance(references, Mapping):
        by_id = {str(image): group for image, group in references.items()}
        missing = [image for image in predictions if str(image) not in by_id]
        require(not missing, f"No references for {len(missing)} images, such as {missing[:3]}.")
        references = [by_id[str(image)] for image in predictions]
        predictions = list(predictions.values())
    require(
        not isinstance(predictions, Mapping) and not isinstance(references, Mapping),
        "Give predictions and references both as lists, or both as dictionaries.",
    )
    groups = map(_listed, references)
    return list(map(_as_text, predictions)), [list(map(_as_text, group)) for group in groups]


def _listed(group: Any) -> Any:
    return group if isinstance(group, Iterable) and not isinstance(group, str) else [group]


def _as_text(caption: Any) -> str:
    """Also from a `Caption`, or from pycocoevalcap's list of one."""
    [only] = caption if isinstance(caption, list) and len(caption) == 1 else [caption]
    if not isinstance(text := getattr(only, "text", only), str):
        raise CarnetError(f"A caption must be text, not {caption!r:.60}.")
    return text
