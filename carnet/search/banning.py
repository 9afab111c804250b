"""`search.ban`: a decoder that never writes some words, however its tokens could spell them.

Where tokens are pieces, what is banned is the end of the word: "dog" may still become "dogs".
A search that walked in blindly would then have to invent an ending, such as "dogo". So a likely
token on the way to a banned word is tried first, and is discounted by the share of its
continuations that are allowed. The next step returns the discount, which keeps scores exact.
"""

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
# How many of a row's tokens are tried, and how likely each must be, as a share of the safe ones.
FIRST_TRIES, LATER_TRIES = (4, 0.01), (1, 0.1)
NOISE = -3.0  # a log share below this is mostly misspellings, so the rest of it counts twice
DEEPEST_DISCOUNT = -30.0


class Options(NamedTuple):
    banned: Tensor  # [V]
    risky: Tensor  # the ids of the tokens that are worth trying first
    onward: Tensor  # those of them that go on with a phrase that has begun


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
        words = {word for pattern in own.patterns for word in pattern.split()}
        self.stems = {word[: end + 1] for word in words for end in range(len(word))}
        self.texts = folded_tokens(tokenizer)
        self.examples, self.kinds = self._kinds_of_token("".join(own.patterns))
        self.begins_word = np.array([(self.texts[n] or "").startswith(" ") for n in self.examples])
        self.after, self.verdict = cache(self._after), cache(self._verdict)
        self.after_gap = cache(self._after_gap)
        self.options = lru_cache(maxsize=1024)(self._options)

    def _after(self, state: int, token: int) -> int:
        match = self.numbers.states[state]
        return self.numbers[match and self.phrases.after(match, token)]

    def _verdict(self, match: Match | None) -> int:
        if self.phrases.is_complete(match):
            return COMPLETE if match and self.has_pieces else BANNED
        return RISKY if match in self.on_the_way else SAFE

    def _options(self, state: int, is_last: bool) -> Options:
        match = self.numbers.states[state] or Match()  # a spare row may hold anything
        gap = self.phrases.after(match, self.phrases.special.eos)
        by_kind, word = self.after_gap(gap).copy(), match.tail.rpartition(" ")[2]
        for kind in np.flatnonzero(~self.begins_word).tolist():
            text = self.texts[token := self.examples[kind]]
            if not text or " " in text or word + text in self.stems:  # or else it is safe
                by_kind[kind] = self.verdict(self.phrases.after(match, token))
        verdicts = by_kind[self.kinds]
        verdicts[self.spaces] = verdicts[self.spaces].clip(RISKY)  # if a spelling begins with one
        verdicts[self.never] = BANNED
        banned = verdicts >= (COMPLETE if is_last else BANNED)
        risky = np.flatnonzero(~banned & (verdicts > SAFE) & (not is_last))
        onward = risky[~self.begins_word[self.kinds[risky]]] if gap == Match() != match else risky
        return Options(*map(torch.from_numpy, (banned, risky, onward)))

    def _after_gap(self, match: Match | None) -> np.ndarray:
        """Verdicts on the kinds that begin a word, which most texts share. The others are safe."""
        verdicts = np.full(len(self.examples), SAFE, np.int8)
        for kind in np.flatnonzero(self.begins_word):
            verdicts[kind] = self.verdict(match and self.phrases.after(match, self.examples[kind]))
        return verdicts

    def _kinds_of_token(self, patterns: str) -> tuple[list[int], np.ndarray]:
        """A token of each kind, and each token's kind. Letters that no phrase has are all alike."""

        def outline(token: int, text: str | None) -> object:
            if text is None or token == self.phrases.special.sep:
                return token
            first, *others = text.split(" ")
            return first in patterns and first, *((not x or x in self.stems) and x for x in others)

        numbers = Numbering[object](outline(0, self.texts[0]))
        kinds = np.array([numbers[outline(*each)] for each in enumerate(self.texts)])
        return np.unique(kinds, return_index=True)[1].tolist(), kinds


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
        (log_probs, attention, rows), risky = self._masked_step(tokens, context, rows, depth=0)
        tried, discounts = self._discount(log_probs, risky, context, rows, depth=0)
        if owed.any():
            log_probs -= owed
        return StepOutput(log_probs, attention, (rows, tried, discounts))

    def _masked_step(
        self, tokens: Tensor, context: Any, rows: _Rows, depth: int
    ) -> tuple[StepOutput, Tensor]:
        """Also the risky tokens [R, k], padded with one that is banned."""
        log_probs, attention, state = self.decoder.step(tokens, context[0], rows.decoder)
        matches = list(map(self.bans.after, rows.matches.tolist(), tokens.tolist(), strict=True))
        lengths = (rows.lengths + 1) * (tokens != self.special.sep)
        are_last = (lengths + 1 >= self.most_tokens).tolist()
        banned, risky, onward = zip(
            *map(self.bans.options, matches, are_last, strict=True), strict=True
        )
        log_probs.masked_fill_(torch.stack(banned).to(tokens.device), -torch.inf)
        padded = pad_sequence([*(onward if depth else risky)], True, self.special.pad)
        rows = _Rows(state, tokens.new_tensor(matches), lengths)
        return StepOutput(log_probs, attention, rows), padded.to(tokens.device)

    def _discount(
        self, log_probs: Tensor, risky: Tensor, context: Any, rows: _Rows, depth: int
    ) -> tuple[Tensor, Tensor]:
        """Discount the likeliest risky tokens. Returns them [R, k], and their discounts."""
        most, negligible = LATER_TRIES if depth else FIRST_TRIES
        probs = log_probs.softmax(1).gather(1, risky) if risky.numel() else risky.float()
        floor = negligible * (1 - probs.sum(1, keepdim=True)).clamp(min=1e-4)
        chances, places = probs.topk(min(risky.shape[1], most))
        tried, discounts = risky.gather(1, places), torch.zeros_like(chances)
        row, column = (chances > floor).cpu().numpy().nonzero()
        if not len(row) or depth == self.bans.longest:
            return tried, discounts

        images, counts = np.unique(row // (len(log_probs) // len(context[1])), return_counts=True)
        table = Table.of(counts)
        own = tuple(to_device(each[table.items], risky) for each in (row, column))
        context, rows = select_rows(context, to_device(images, risky)), select_rows(rows, own[0])
        (ahead, _, rows), risky = self._masked_step(tried[own], context, rows, depth + 1)
        self._discount(ahead, risky, context, rows, depth + 1)
        shares = ahead.logsumexp(1)[to_device(table.rows, risky)]
        shares = shares.minimum(2 * shares - NOISE).clamp(DEEPEST_DISCOUNT, 0)
        discounts[to_device(row, risky), to_device(column, risky)] = shares
        log_probs.scatter_add_(1, tried, discounts)
        return tried, discounts
