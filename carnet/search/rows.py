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


class Rows(NamedTuple):
    """The decoder's rows for some hypotheses, of which each image has consecutive ones."""

    hypotheses: np.ndarray  # [R] the one that each row holds
    of_hypothesis: np.ndarray  # [n]
    table: Table | None = None  # for a decoder that takes unequal groups, where they are unequal

    @classmethod
    def of(cls, keys: np.ndarray, counts: np.ndarray, repeats: bool, is_ragged: bool) -> Self:
        """Hypotheses with equal `keys` [n], which ascend from image to image, share a row."""
        held = rows = np.arange(len(keys))
        if repeats:
            _, held, rows = np.unique(keys, return_index=True, return_inverse=True)
            counts = np.bincount(counts.cumsum().searchsorted(held, "right"))
        if len(held) == len(counts) * counts.max():
            return cls(held, rows)
        table = Table.of(counts)
        return cls(held, rows, table) if is_ragged else cls(held[table.items], table.rows[rows])


def spread(values: np.ndarray, places: np.ndarray, size: int, spare: float) -> np.ndarray:
    array = np.full(size, spare, values.dtype)
    array[places] = values
    return array


def first_tensor(nested: Any) -> Tensor:
    while not isinstance(nested, Tensor):
        nested = next(item for item in nested if item is not None)
    return nested
