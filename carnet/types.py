"""What passes between the data, the model and the search.

Shapes: B images, N regions, C captions, R rows being decoded, n real tokens, V vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from torch import Tensor


def map_tensors[Nested](function: Callable[..., Tensor], nested: Nested, *others: Any) -> Nested:
    """Apply `function` to each tensor inside tuples, and to its counterparts in `others`."""
    result: Any = nested
    if isinstance(nested, Tensor):
        result = function(nested, *others)
    elif isinstance(nested, tuple):
        items = [map_tensors(function, *each) for each in zip(nested, *others, strict=True)]
        result = getattr(nested, "_make", tuple)(items)
    return result


def select_rows[Nested](nested: Nested, rows: Tensor) -> Nested:
    return map_tensors(lambda tensor: tensor.index_select(0, rows), nested)


@dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes a backbone's square input."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    resize: int | None = None  # the shorter side before cropping; None squashes the whole picture


class Features(NamedTuple):
    """Raw regions, from a backbone, the cache or an outside detector."""

    pooled: Tensor  # [B, width]; narrower than a region where that joins several stages
    regions: Tensor | None = None  # [B, N, width]; not loaded when the head ignores them
    mask: Tensor | None = None  # [B, N], true for real regions; None when all are real
    boxes: Tensor | None = None  # [B, N, 4], x1 y1 x2 y2 as fractions; None for a grid


class Memory(NamedTuple):
    """What a decoder sees of its images."""

    pooled: Tensor  # [B, D]
    regions: Tensor | None = None  # [B, N, D]
    mask: Tensor | None = None  # [B, N]


@dataclass(frozen=True)
class Captions:
    """A batch's captions laid end to end.

    They are NumPy arrays so that index arithmetic on them never waits for an accelerator.
    """

    inputs: np.ndarray  # [n] BOS, then the words
    targets: np.ndarray  # [n] the words, then EOS
    lengths: np.ndarray  # [C]
    image: np.ndarray  # [C] each caption's image, ascending

    @classmethod
    def of(cls, targets_per_image: Sequence[Sequence[Sequence[int]]], bos: int) -> Self:
        captions = list(chain.from_iterable(targets_per_image))
        lengths = np.array([len(caption) for caption in captions])
        targets = np.fromiter(chain.from_iterable(captions), np.int64)
        inputs = np.roll(targets, 1)
        inputs[lengths.cumsum() - lengths] = bos
        image = np.repeat(np.arange(len(targets_per_image)), list(map(len, targets_per_image)))
        return cls(inputs, targets, lengths, image)

    def padded(self, length: int, pad: int) -> Self:
        """Every caption continued to `length` with `pad`, which counts in no loss."""
        inputs, targets = np.full((2, len(self.lengths), length), pad)
        real = np.arange(length) < self.lengths[:, None]
        inputs[real], targets[real] = self.inputs, self.targets
        lengths = np.full_like(self.lengths, length)
        return replace(self, inputs=inputs.ravel(), targets=targets.ravel(), lengths=lengths)

    def of_images(self, start: int, stop: int) -> Self:
        kept = (start <= self.image) & (self.image < stop)
        own = kept[self.caption]
        image = self.image[kept] - start
        return type(self)(self.inputs[own], self.targets[own], self.lengths[kept], image)

    @property
    def caption(self) -> np.ndarray:
        """[n] each token's caption."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


class Batch(NamedTuple):
    """Images, each with its captions."""

    indices: list[int]  # places in the split
    images: Tensor | Features  # uint8 pixels [B, H, W, 3], or raw regions
    captions: Captions | None = None  # for teacher forcing: generation never sees them
    references: Sequence[Sequence[str]] = ()  # each image's captions, all of them, as written


class StepOutput(NamedTuple):
    log_probs: Tensor  # [R, V]
    attention: Tensor | None  # [R, N]
    state: Any


class Steppable(Protocol):
    """All that search needs of a decoder."""

    @property
    def special(self) -> Any:
        """Its tokenizer's `SpecialTokens`."""

    def start(self, memory: Any) -> tuple[Any, Any]: ...

    def step(self, tokens: Tensor, context: Any, state: Any) -> StepOutput: ...


class DecoderOutput(NamedTuple):
    """Teacher-forced predictions, in the order of `Captions.targets`."""

    logits: Tensor  # [n, V]
    targets: Tensor  # [n]
    losses: dict[str, Tensor]  # weighted scalars to add to the mean cross-entropy
    other_log_probs: Tensor | None = None  # [n] of choices made outside `logits`, such as stopping


class Hypothesis(NamedTuple):
    tokens: list[int]  # without BOS and EOS
    score: float  # log-probability, after the constraints and the length penalty
    cut: bool  # it reached the length limit without ending
    attention: Tensor | None = None  # [len(tokens), N]


Hypotheses = list[list[Hypothesis]]  # per image, best first
