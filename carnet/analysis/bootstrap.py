"""The paired bootstrap over images (Koehn, 2004)."""

from collections.abc import Sequence

import numpy as np

from carnet.metrics import ImageScores


def resampled(runs: Sequence[ImageScores], score: str, resamples: int, seed: int) -> np.ndarray:
    """[resamples] The runs' mean score on images that are drawn with replacement.

    One seed always draws the same images, which is what pairs two calls.
    """
    images, random = len(runs[0].bleu_counts), np.random.default_rng(seed)
    means = np.empty(resamples)
    for number in range(resamples):
        weights = np.bincount(random.integers(images, size=images), minlength=images)
        means[number] = sum(run.corpus(weights)[score] for run in runs) / len(runs)
    return means


def interval(differences: np.ndarray, confidence: float) -> tuple[float, float]:
    """The percentile interval. NumPy's default quantiles make it too narrow for few resamples."""
    tail = (1 - confidence) / 2
    low, high = np.quantile(differences, [tail, 1 - tail], method="weibull")
    return float(low), float(high)
