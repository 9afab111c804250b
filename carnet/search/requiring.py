"""`search.require`: how far a hypothesis is from holding every phrase, and how it gets nearer."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from carnet.errors import require
from carnet.models.layout import to_device
from carnet.search.phrases import Match, Numbering, Phrases, usual_spellings
from carnet.search.selectors import best_tokens
from carnet.text.tokenizer import Tokenizer

MOST_REQUIRED_TOKENS = 200  # search keeps a list of beams for each
Matches = tuple[Match | None, ...]  # one for each phrase; None once it is written


class _Goal:
    """A phrase, and the way to its end along its usual spellings."""

    def __init__(self, tokenizer: Tokenizer, phrase: str) -> None:
        self.phrase = own = Phrases(tokenizer, [phrase], joined=True)
        spellings = [ids for ids in usual_spellings(tokenizer, phrase) if own.are_in(ids)]
        require(spellings, f"search.require: this model's vocabulary cannot spell {phrase!r}.")
        self.length = max(map(len, spellings))
        self.first_tokens = {ids[0] for ids in spellings}
        self.next_tokens: dict[Match | None, set[int]] = defaultdict(set)
        self.progress: dict[Match | None, int] = defaultdict(int)  # in tokens
        for ids in spellings:
            for place, match in enumerate(own.along(ids[:-1]), 1):
                self.next_tokens[match].add(ids[place])
                self.progress[match] = max(self.progress[match], self.length - len(ids) + place)


class Requirements:
    def __init__(self, tokenizer: Tokenizer, phrases: Sequence[str]) -> None:
        self.special = tokenizer.special
        self.goals = [_Goal(tokenizer, phrase) for phrase in dict.fromkeys(phrases)]
        self.most_missing = sum(goal.length for goal in self.goals)
        require(
            self.most_missing <= MOST_REQUIRED_TOKENS,
            f"search.require takes {self.most_missing} tokens to spell, and at most "
            f"{MOST_REQUIRED_TOKENS} can be required.",
        )
        self.numbers = Numbering[Matches]((Match(),) * len(self.goals))
        self.after, self.missing = cache(self._after), cache(self._missing)
        self.proposals = cache(self._proposals)

    def are_met(self, tokens: Sequence[int]) -> bool:
        state = 0
        for token in tokens:
            state, _ = self.after(state, token)
        return not self.missing(state)

    def candidates(
        self, log_probs: Tensor, states: np.ndarray, count: int
    ) -> tuple[np.ndarray, ...]:
        """Each row's `count` best tokens, and those that bring it nearer, for `GroupedTopK`."""
        distinct, inverse = np.unique(states, return_inverse=True)
        lists = list(map(self.proposals, distinct.tolist()))
        longest, pad = max(map(len, lists)), self.special.pad  # no search writes it
        padded = np.array([each + [pad] * (longest - len(each)) for each in lists])
        proposed = to_device(padded[inverse], log_probs)
        own = log_probs.gather(1, proposed).float().cpu().numpy()
        best, others = best_tokens(log_probs.scatter_(1, proposed, -torch.inf), count)
        values, tokens = np.hstack([best, own]), np.hstack([others, padded[inverse]])

        size = log_probs.shape[1]
        pairs, inverse = np.unique((states[:, None] * size + tokens).ravel(), return_inverse=True)
        outcomes = np.array([self.after(*divmod(pair, size)) for pair in pairs.tolist()])
        return values, tokens, *outcomes[inverse].T.reshape(2, *tokens.shape)

    def _after(self, state: int, token: int) -> tuple[int, int]:
        """The next state, and its missing tokens: -1 for a caption that would end too soon."""
        pairs = zip(self.goals, self.numbers.states[state], strict=True)
        state = self.numbers[tuple(own and goal.phrase.after(own, token) for goal, own in pairs)]
        missing = self.missing(state)
        return state, -1 if missing and token == self.special.eos else missing

    def _missing(self, state: int) -> int:
        """Only one phrase can be under way."""
        pairs = zip(self.goals, self.numbers.states[state], strict=True)
        unmet = [(goal, match) for goal, match in pairs if not goal.phrase.is_complete(match)]
        progress = max((goal.progress[match] for goal, match in unmet), default=0)
        return sum(goal.length for goal, _ in unmet) - progress

    def _proposals(self, state: int) -> list[int]:
        tokens = {self.special.eos, self.special.sep}
        for goal, match in zip(self.goals, self.numbers.states[state], strict=True):
            if match is not None:
                tokens |= goal.first_tokens | goal.next_tokens[match]
        return sorted(tokens)
