"""Beam search in several lists of beams, for diversity and for required words."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from carnet.search.requiring import Requirements
from carnet.search.rows import spread
from carnet.search.selectors import Beams, Extensions, best_tokens


@dataclass
class GroupedTopK:
    """Several groups make diverse beam search (Vijayakumar et al. 2018): a group chooses after
    those before it, and counts `penalty` against a token for each of their beams that chose it.

    Requirements make grid beam search (Hokamp and Liu 2017): a group keeps a list of `width`
    beams for each number of required tokens that are still missing.

    A label is the state of the requirements times `groups`, plus the group.
    """

    width: int
    groups: int
    penalty: float
    required: Requirements | None
    repeats = True

    def __post_init__(self) -> None:
        self.lists = self.required.most_missing + 1 if self.required else 1

    def __call__(self, log_probs: Tensor, beams: Beams, step: int) -> Extensions:
        values, tokens, states, missing = self._candidates(log_probs, beams)  # each [R, k]
        image, lists = np.arange(len(beams.scores))[:, None, None], np.arange(self.lists)[:, None]
        uses = np.zeros((len(image), self.lists, log_probs.shape[1]), np.int16)
        chosen, first = [], np.s_[..., : self.width]
        for group in range(self.groups):
            places, scores, rows = self._members(beams, group, step)
            totals, lacking, own = (
                each.reshape(len(image), 1, -1)
                for each in (scores[..., None] + values[rows], missing[rows], tokens[rows])
            )
            totals = np.where(lacking == lists, totals, -np.inf)  # [B, lists, candidates]
            costs = self.penalty * uses[image, lists, own] - totals if group else -totals
            order = costs.argsort(kind="stable")[..., : 2 * self.width]
            member, column = np.divmod(order, values.shape[1])
            row, totals = rows[image, member], totals[image, lists, order]
            own, labels = tokens[row, column], states[row, column] * self.groups + group
            if group + 1 < self.groups:
                np.add.at(uses, (image, lists, own[first]), totals[first] > -np.inf)
            chosen.append((totals, row, labels, places[image, member], own))
        *extended, parents, tokens = (np.concatenate(x, 1) for x in zip(*chosen, strict=True))
        return Extensions(Beams(*extended), parents, tokens)

    def _candidates(self, log_probs: Tensor, beams: Beams) -> tuple[np.ndarray, ...]:
        """Each row's best tokens: their log-probabilities, ids, next states and missing tokens."""
        count = self.groups * self.width + 1  # enough, if all the other groups' are penalised
        if self.required:
            states = spread(beams.labels // self.groups, beams.rows, len(log_probs), 0)
            return self.required.candidates(log_probs, states, count)
        values, tokens = best_tokens(log_probs, count)
        return values, tokens, (zeros := np.zeros_like(tokens)), zeros

    def _members(self, beams: Beams, group: int, step: int) -> tuple[np.ndarray, ...]:
        """The places, scores and rows of a group's beams. All groups begin from one."""
        scores = np.where((beams.labels % self.groups == group) | (not step), beams.scores, -np.inf)
        places = (scores == -np.inf).argsort(kind="stable")[:, : self.lists * self.width]
        return places, *(np.take_along_axis(each, places, 1) for each in (scores, beams.rows))
