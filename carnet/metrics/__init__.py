"""Caption scores. For English they equal coco-caption's.

`scoring.Scorer` splits text into tokens and gives the scores that are always reported, through
modules that work on token lists. Further scores are plug-ins: see `plugins.py`.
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
