"""Caption scores over a whole split, whichever ranks its images went to."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from carnet.tokens import PAD

ScoreSplit = Callable[[dict[int, list[int]]], dict[str, float]]  # from token ids by image


class CaptionScores(Metric):
    """BLEU and CIDEr do not average over batches, so this gathers captions and scores once."""

    rows: list[Tensor]  # each row is an image's index, then its tokens, then padding

    def __init__(self, score: ScoreSplit, max_length: int) -> None:
        super().__init__()
        self.score, self.max_length = score, max_length
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, indices: Sequence[int], captions: Sequence[list[int]]) -> None:
        rows = [
            [index, *tokens, *[PAD] * (self.max_length - len(tokens))]
            for index, tokens in zip(indices, captions, strict=False)  # drops a stand-in
        ]
        table = torch.tensor(rows, dtype=torch.int64, device=self.device)
        self.rows.append(table.view(-1, 1 + self.max_length))

    def compute(self) -> Any:
        rows = sorted(dim_zero_cat(self.rows).tolist())
        return self.score({index: [t for t in tokens if t != PAD] for index, *tokens in rows})
