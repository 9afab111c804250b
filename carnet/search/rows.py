"""Which of the decoder's rows holds what, when images have unequal numbers of hypotheses."""

from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor


class Table(NamedTuple):
    """Items laid out so that each image has `width` consecutive rows, as `Decoder.step` expects."""

    rows: np.ndarray  # [n] each item's row
    items: np.ndarray  # [B * width] each row's item; a spare row repeats the first
    width: int

    @classmethod
    def of(cls, counts: np.ndarray) -> Self:
        """For `counts` [B] consecutive items of each image."""
        width = int(counts.max())
        rows = np.flatnonzero(np.arange(width) < counts[:, None])
        return cls(rows, spread(np.arange(len(rows)), rows, len(counts) * width, 0), width)


def spread(values: np.ndarray, places: np.ndarray, size: int, spare: float) -> np.ndarray:
    array = np.full(size, spare, values.dtype)
    array[places] = values
    return array


def first_tensor(nested: Any) -> Tensor:
    while not isinstance(nested, Tensor):
        nested = next(item for item in nested if item is not None)
    return nested
