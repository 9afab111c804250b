"""The rules that count words, for a tokenizer whose tokens are pieces of words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from carnet.models.layout import to_device
from carnet.text.lengths import WORD, most_pieces
from carnet.text.pieces import PieceTokenizer

Words = tuple[str, ...]


class WordLimits:
    """The fewest and the most words in a sentence. `text/lengths.py` says how they are counted."""

    def __init__(self, tokenizer: PieceTokenizer, fewest: int, most: int) -> None:
        self.special = tokenizer.special
        self.steps, self.most_added = _steps(tokenizer)
        self.shortest, self.longest = (fewest - 1) * WORD + 1, most * WORD
        self.most_tokens = most_pieces(most, tokenizer.pieces_per_word)

    def require_length(self, log_probs: Tensor, history: Tensor) -> None:
        length, in_word, tokens = self._sentence(history.cpu().numpy())
        missing, left = self.shortest - length, self.most_tokens - tokens  # each [R]
        if not (is_short := (missing > 0) & (left > 0)).any():
            return
        for boundary in (self.special.eos, self.special.sep):
            log_probs[:, boundary].masked_fill_(to_device(is_short, log_probs), -torch.inf)
        # When only two tokens are left for each missing word, each must begin a word or end one.
        if len(late := np.flatnonzero(is_short & (left <= 2 * (missing // WORD + 1)))):
            added, then_in_word = self.steps[:, in_word[late]]  # each [late, V]
            idle = to_device((added == 0) & (then_in_word >= in_word[late, None]), log_probs)
            rows = to_device(late, log_probs)
            log_probs[rows] = log_probs[rows].masked_fill(idle, -torch.inf)

    def end_sentence(self, log_probs: Tensor, history: Tensor) -> None:
        """A word too many gives its probability to the boundaries, or the last word would grow."""
        length, in_word, tokens = self._sentence(history.cpu().numpy())
        is_spent = tokens >= self.most_tokens
        is_near = (length + self.most_added > self.longest) & (length > 0)
        if not len(near := np.flatnonzero(is_near | is_spent)):
            return
        added, boundaries = self.steps[0, in_word[near]], [self.special.sep, self.special.eos]
        is_over = (added > 0) & (length[near, None] + added > self.longest) | is_spent[near, None]
        is_over[:, boundaries] = False
        rows, too_long = to_device(near, log_probs), to_device(is_over, log_probs)
        own = log_probs[rows]  # [near, V]
        freed = own.masked_fill(~too_long, -torch.inf).logsumexp(1, keepdim=True)
        shares = own[:, boundaries].log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf)
        own[:, boundaries] = own[:, boundaries].logaddexp(freed + shares)
        log_probs[rows] = own.masked_fill(too_long, -torch.inf)

    def overflows(self, history: np.ndarray, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Whether each token would begin a word too many, after its row of the history."""
        length, in_word, _ = self._sentence(history)
        length, added = length[rows], self.steps[0, in_word[rows], tokens]
        return (length > 0) & (added > 0) & (length + added > self.longest)

    def _sentence(self, history: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each [R]: the current sentence's length, whether a word is open, and its tokens."""
        added, then_in_word = self.steps.take(history, 2)  # each [2, R, t]
        rows, places = np.arange(len(history))[:, None], np.arange(history.shape[1])
        is_start = (history == self.special.bos) | (history == self.special.sep)
        start = (places * is_start).max(1, keepdims=True)
        # Punctuation leaves a word as it was, so the last other token decides.
        decides = (then_in_word[0] == then_in_word[1]) | is_start
        in_word = then_in_word[0][rows, np.maximum.accumulate(places * decides, 1)]  # after each
        own = np.where(in_word[:, :-1], added[1, :, 1:], added[0, :, 1:])
        return (own * (places[1:] > start)).sum(1), in_word[:, -1], places[-1] - start[:, 0]


@lru_cache(maxsize=2)  # self-critical training asks at every batch, and a server at every picture
def _steps(tokenizer: PieceTokenizer) -> tuple[np.ndarray, int]:
    """The tokenizer's steps as [2 fields, 2, V], and the most that any token adds to a length."""
    steps = np.array([[list(field) for field in zip(*own, strict=True)] for own in tokenizer.steps])
    return steps.swapaxes(0, 1).copy(), int(steps[:, 0].max())


class WordTrigrams:
    """Subtracts `penalty` for each earlier use of a trigram of words that a token completes."""

    def __init__(self, tokenizer: PieceTokenizer, penalty: float) -> None:
        self.tokenizer, self.penalty = tokenizer, penalty
        self.words = lru_cache(maxsize=1 << 14)(self._words)
        self.by_first_word: dict[str, list[int]] = defaultdict(list)
        self.of_several_words = set()
        for index in set(range(len(tokenizer))).difference(tokenizer.unwritten):
            if words := self._words((index,)):
                self.by_first_word[_letters(words[0])].append(index)
            if len(words) > 1:
                self.of_several_words.add(index)

    def __call__(self, log_probs: Tensor, history: Tensor) -> None:
        found = [
            (row, token, uses)
            for row, ids in enumerate(history[:, 1:].tolist())
            for token, uses in self._repeats(ids)
        ]
        if found:
            rows, tokens, uses = history.new_tensor(found).T
            log_probs[rows, tokens] -= self.penalty * uses

    def _repeats(self, ids: list[int]) -> Iterator[tuple[int, int]]:
        """Each token that would repeat trigrams, with the number of their earlier uses."""
        sep = self.tokenizer.special.sep
        sentences = [tuple(run) for is_sep, run in groupby(ids, sep.__eq__) if not is_sep]
        current = sentences[-1] if ids and ids[-1] != sep else ()
        used = Counter(each for ids in sentences for each in _trigrams(self.words(ids)))
        words = self.words(current)
        # A token may be the third word, or the rest of it. Decoding then settles which are.
        endings = [_letters(each[2]) for each in used if each[:2] == words[-2:]]
        endings += [
            _letters(each[2].removeprefix(words[-1])) for each in used if each[:2] == words[-3:-1]
        ]
        suspects = self.of_several_words.intersection(ids)
        for token in suspects.union(*(self.by_first_word.get(each, ()) for each in endings)):
            longer = self._words((*current, token))
            new = Counter(_trigrams(longer)) - Counter(_trigrams(words))
            if uses := sum(used[trigram] for trigram in new):
                yield token, uses

    def _words(self, ids: tuple[int, ...]) -> Words:
        return tuple(self.tokenizer.language.scored_tokens(self.tokenizer.spell(ids)))


def _trigrams(words: Sequence[str]) -> Iterator[Words]:
    return zip(words, words[1:], words[2:], strict=False)


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word))
