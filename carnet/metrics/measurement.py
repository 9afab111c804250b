"""A plug-in's result for one score, in a form that can be stored, shown and resampled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from carnet.metrics.headings import Score
from carnet.metrics.plugins import Ratio, Result
from carnet.settings.base import Plain


@dataclass(frozen=True)
class Measurement:
    score: Score
    settings: Plain  # of its metric. Values are comparable only where these are equal.
    value: float
    # Each image's numerator and denominator, by id. Empty for a score of the whole corpus alone.
    images: Mapping[str, Sequence[float]]

    @classmethod
    def of(cls, result: Result, ids: Sequence[str], score: Score, settings: Plain) -> Self:
        """Raises ValueError or TypeError unless it is finite numbers, one in all or one an id."""
        if isinstance(result, Ratio):
            parts = np.array([list(map(float, each)) for each in result]).T
        elif (values := np.array(_as_numbers(result), float)).ndim:
            parts = np.column_stack([values, np.ones(len(values))])
        else:
            parts, ids = np.array([[values, 1.0]]), ()
        if parts.shape != (len(ids) or 1, 2) or not np.isfinite(parts).all():
            raise ValueError("expected one finite number, or one for each image")
        images = dict(zip(ids, parts.tolist(), strict=False))
        return cls(score, settings, quotient(parts.sum(0)), images)

    def description(self) -> Plain:
        """What `protocol` records."""
        return self.score._asdict() | {"settings": self.settings}

    def parts(self, ids: Sequence[str]) -> np.ndarray:
        """[images, 2] An image that was not measured counts for nothing."""
        return np.array([self.images.get(image, (0, 0)) for image in ids], float)


def quotient(total: Sequence[float] | np.ndarray) -> float:
    """Of a numerator and a denominator. Nothing out of nothing is 0."""
    return float(total[0] / total[1]) if total[1] else 0.0


def _as_numbers(result: object) -> object:
    """A tensor may be on any device."""
    return result.tolist() if hasattr(result, "tolist") else result
