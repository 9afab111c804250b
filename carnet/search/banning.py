"""`search.ban`: a decoder that never writes some words, however its tokens could spell them.

Where tokens are pieces, what is banned is the end of the word: "dog" may still become "dogs".
A search that walked in blindly would then have to invent an ending, such as "dogo". So a likely
token on the way to a banned word is tried first, and is discounted by the share of its
continuations that are allowed. The next step returns the discount, which keeps scores exact.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from carnet.models.layout import to_device
from carnet.search.constraints import banned_tokens
from carnet.search.phrases import Match, Numbering, Phrases, folded_tokens, usual_spellings
from carnet.search.rows import Table, first_tensor
from carnet.text.format1 import Format1Characters
from carnet.text.pieces import PieceTokenizer
from carnet.text.tokenizer import Tokenizer
from carnet.types import StepOutput, Steppable, select_rows

SAFE, RISKY, COMPLETE, BANNED = range(4)  # a token leads towards a phrase, to its end, or past it
MOST_TRIED = 4  # tokens of one hypothesis at one step
NEGLIGIBLE = 0.01  # a token is not tried if it is this much less likely than the safe ones
DEEPEST_DISCOUNT = -30.0


class Bans:
    """Which tokens may follow a text, whose `Match` is given by its number."""

    def __init__(self, tokenizer: Tokenizer, phrases: Sequence[str]) -> None:
        self.phrases = own = Phrases(tokenizer, phrases)
        self.numbers = Numbering[Match | None](Match())
        self.never = banned_tokens(tokenizer)
        self.has_pieces = isinstance(tokenizer, PieceTokenizer | Format1Characters)
        spellings = [
            ids for each in phrases if self.has_pieces for ids in usual_spellings(tokenizer, each)
        ]
        self.longest = max(map(len, spellings), default=1)
        self.on_the_way = {match for ids in spellings for match in own.along(ids)} - {Match()}
        self.spaces = [*{ids[0] for ids in spellings if own.along(ids[:1]) == [Match()]}]
        self.examples, self.kinds = _kinds_of_token(tokenizer, own)
        self.after, self.verdict = cache(self._after), cache(self._verdict)
        self.options = lru_cache(maxsize=1024)(self._options)

    def _after(self, state: int, token: int) -> int:
        match = self.numbers.states[state]
        return self.numbers[match and self.phrases.after(match, token)]

    def _verdict(self, match: Match | None) -> int:
        if self.phrases.is_complete(match):
            return COMPLETE if match and self.has_pieces else BANNED
        return RISKY if match in self.on_the_way else SAFE

    def _options(self, state: int, is_last: bool) -> tuple[Tensor, Tensor]:
        """Whether each token is banned [V], and the ids of those that are worth trying first."""
        match = self.numbers.states[state]
        by_kind = [self.verdict(match and self.phrases.after(match, x)) for x in self.examples]
        verdicts = np.array(by_kind, np.int8)[self.kinds]
        verdicts[self.spaces] = verdicts[self.spaces].clip(RISKY)  # if a spelling begins with one
        verdicts[self.never] = BANNED
        banned = verdicts >= (COMPLETE if is_last else BANNED)
        risky = np.flatnonzero(~banned & (verdicts > SAFE) & (not is_last))
        return torch.from_numpy(banned), torch.from_numpy(risky)


def _kinds_of_token(tokenizer: Tokenizer, phrases: Phrases) -> tuple[list[int], np.ndarray]:
    """A token of each kind, and each token's kind. Letters that are in no phrase are all alike."""
    patterns, examples, kinds = "".join(phrases.patterns), {}, []
    for token, text in enumerate(folded_tokens(tokenizer)):
        if text is None or token == tokenizer.special.sep:
            key: object = token
        else:
            first, *others = text.split(" ")
            key = first in patterns and first, *(f" {x}" in patterns and x for x in others)
        kinds.append(examples.setdefault(key, (len(examples), token))[0])
    return [token for _, token in examples.values()], np.array(kinds)


class _Rows(NamedTuple):
    decoder: Any  # its own state
    matches: Tensor  # [R]
    lengths: Tensor  # [R] the current sentence's tokens


class Banning:
    """`most_tokens` are a sentence's, whose last must not complete a banned word."""

    def __init__(self, decoder: Steppable, bans: Bans, most_tokens: int) -> None:
        self.decoder, self.special = decoder, decoder.special
        self.bans, self.most_tokens = bans, most_tokens

    def start(self, memory: Any) -> tuple[Any, Any]:
        context, state = self.decoder.start(memory)
        zeros = torch.zeros(len(like := first_tensor(state)), dtype=torch.long, device=like.device)
        nothing = zeros[:, None][:, :0]
        return (context, zeros), (_Rows(state, zeros, zeros - 1), nothing, nothing.float())

    def step(self, tokens: Tensor, context: Any, state: Any) -> StepOutput:
        rows, tried, discounts = state
        owed = (discounts * (tried == tokens[:, None])).sum(1, keepdim=True)
        (log_probs, attention, rows), risky = self._masked_step(tokens, context, rows)
        chances = log_probs.gather(1, risky)
        safe = (1 - chances.exp().sum(1, keepdim=True)).clamp(min=1e-4).log()
        floor = safe + math.log(NEGLIGIBLE)
        tried, discounts = self._discount(log_probs, risky, context, rows, floor, depth=0)
        return StepOutput(
            log_probs.sub_(owed) if owed.any() else log_probs, attention, (rows, tried, discounts)
        )

    def _masked_step(self, tokens: Tensor, context: Any, rows: _Rows) -> tuple[StepOutput, Tensor]:
        """Also the risky tokens [R, k], padded with one that is banned."""
        log_probs, attention, state = self.decoder.step(tokens, context[0], rows.decoder)
        matches = list(map(self.bans.after, rows.matches.tolist(), tokens.tolist()))
        lengths = (rows.lengths + 1) * (tokens != self.special.sep)
        are_last = (lengths + 1 >= self.most_tokens).tolist()
        banned, risky = zip(*map(self.bans.options, matches, are_last), strict=True)
        log_probs.masked_fill_(torch.stack(banned).to(tokens.device), -torch.inf)
        padded = pad_sequence(list(risky), batch_first=True, padding_value=self.special.pad)
        rows = _Rows(state, tokens.new_tensor(matches), lengths)
        return StepOutput(log_probs, attention, rows), padded.to(tokens.device)

    def _discount(
        self, log_probs: Tensor, risky: Tensor, context: Any, rows: _Rows, floor: Tensor, depth: int
    ) -> tuple[Tensor, Tensor]:
        """Discount the likeliest risky tokens above `floor` [R, 1]. Returns them and how much."""
        count = min(risky.shape[1], 1 if depth else MOST_TRIED)
        chances, places = log_probs.gather(1, risky).topk(count)
        tried, discounts = risky.gather(1, places), torch.zeros_like(chances)
        row, column = (chances > floor).cpu().numpy().nonzero()
        if not len(row) or depth == self.bans.longest:
            return tried, discounts

        images, counts = np.unique(row // (len(log_probs) // len(context[1])), return_counts=True)
        table = Table.of(counts)
        own = tuple(to_device(each[table.items], risky) for each in (row, column))
        context, rows = select_rows(context, to_device(images, risky)), select_rows(rows, own[0])
        (ahead, _, rows), risky = self._masked_step(tried[own], context, rows)
        self._discount(ahead, risky, context, rows, (floor - chances)[own][:, None], depth + 1)
        shares = ahead.logsumexp(1)[to_device(table.rows, risky)].clamp(DEEPEST_DISCOUNT, 0)
        discounts[to_device(row, risky), to_device(column, risky)] = shares
        log_probs.scatter_add_(1, tried, discounts)
        return tried, discounts
