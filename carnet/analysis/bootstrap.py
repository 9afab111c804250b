"""The paired bootstrap over images (Koehn, 2004)."""

from collections.abc import Callable, Sequence

import numpy as np

Statistic = Callable[[np.ndarray], float]  # a score, given how often each image counts


def resampled(runs: Sequence[Statistic], images: int, resamples: int, seed: int) -> np.ndarray:
    """[resamples] The runs' mean score on images that are drawn with replacement.

    One seed always draws the same images, which is what pairs two calls.
    """
    random, means = np.random.default_rng(seed), np.empty(resamples)
    for number in range(resamples):
        weights = np.bincount(random.integers(images, size=images), minlength=images)
        means[number] = sum(run(weights) for run in runs) / len(runs)
    return means


def interval(differences: np.ndarray, confidence: float) -> tuple[float, float]:
    """The percentile interval. NumPy's default quantiles make it too narrow for few resamples."""
    tail = (1 - confidence) / 2
    low, high = np.quantile(differences, [tail, 1 - tail], method="weibull")
    return float(low), float(high)
