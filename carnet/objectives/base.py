"""What the training loop asks of an objective."""

from typing import Protocol

from torch import Tensor

from carnet.models.model import CaptionModel
from carnet.types import Batch

Measures = dict[str, Tensor]  # scalars to log, of which "loss" is minimised


class Objective(Protocol):
    def __call__(self, model: CaptionModel, batch: Batch, progress: float) -> Measures:
        """`progress` is the share of this objective's epochs that has passed, from 0 to 1."""
