"""Caption scores. For English they equal coco-caption's.

`scoring.Scorer` splits text into tokens, and every command scores through it. The other modules
work on token lists. To add a score:

1. Write it in a module here, as `rouge.py` does, from a candidate and its references.
2. In `scores.py`, add it to `per_image` in `score_images`, and its key to `SCORE_KEYS`.
3. Name its column in `headings.py`.

It is then logged as `val/KEY`, and appears in results and tables. To choose checkpoints by it,
add it to `Monitor` in `settings/training.py`.
A measure that needs no references goes in `description.py` instead.
"""

from carnet.metrics.cider import DocumentFrequencies, mean_cider
from carnet.metrics.description import describe, has_bad_ending, repeated_trigrams
from carnet.metrics.java_meteor import meteor
from carnet.metrics.scores import SCORE_KEYS, ImageScores, score_images
from carnet.metrics.words import is_word

__all__ = [
    "SCORE_KEYS",
    "DocumentFrequencies",
    "ImageScores",
    "describe",
    "has_bad_ending",
    "is_word",
    "mean_cider",
    "meteor",
    "repeated_trigrams",
    "score_images",
]
