"""The rules that count words, for a tokenizer whose tokens are pieces of words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import torch
from torch import Tensor

from carnet.text.lengths import WORD, most_pieces
from carnet.text.pieces import PieceTokenizer

Words = tuple[str, ...]


class WordLimits:
    """The fewest and the most words in a sentence. `text/lengths.py` says how they are counted."""

    def __init__(self, tokenizer: PieceTokenizer, fewest: int, most: int) -> None:
        self.special = tokenizer.special
        self.steps = torch.tensor(tokenizer.steps).permute(2, 0, 1).contiguous()  # [2, 2, V]
        self.shortest, self.longest = (fewest - 1) * WORD + 1, most * WORD
        self.most_tokens = most_pieces(most, tokenizer.pieces_per_word)

    def require_length(self, log_probs: Tensor, history: Tensor) -> None:
        length, in_word, tokens = self._sentence(history)
        missing, left = self.shortest - length, self.most_tokens - tokens  # each [R]
        is_short = (missing > 0) & (left > 0)
        for boundary in (self.special.eos, self.special.sep):
            log_probs[:, boundary].masked_fill_(is_short, -torch.inf)
        # When only two tokens are left for each missing word, each must begin a word or end one.
        late = (is_short & (left <= 2 * (missing // WORD + 1))).nonzero()[:, 0]
        if len(late):
            added, then_in_word = self.steps[:, in_word[late]]  # each [late, V]
            idle = (added == 0) & (then_in_word >= in_word[late, None])
            log_probs[late] = log_probs[late].masked_fill(idle, -torch.inf)

    def end_sentence(self, log_probs: Tensor, history: Tensor) -> None:
        """A word too many gives its probability to the boundaries, or the last word would grow."""
        length, in_word, tokens = self._sentence(history)
        is_spent = tokens >= self.most_tokens
        near = (length + self.steps[0].max() > self.longest) & (length > 0)
        rows = (near | is_spent).nonzero()[:, 0]
        if not len(rows):
            return
        added, own = self.steps[0, in_word[rows]], log_probs[rows]  # [rows, V]
        too_long = (added > 0) & (length[rows, None] + added > self.longest) | is_spent[rows, None]
        boundaries = [self.special.sep, self.special.eos]
        too_long[:, boundaries] = False
        freed = own.masked_fill(~too_long, -torch.inf).logsumexp(1, keepdim=True)
        shares = own[:, boundaries].log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf)
        own[:, boundaries] = own[:, boundaries].logaddexp(freed + shares)
        log_probs[rows] = own.masked_fill(too_long, -torch.inf)

    def overflows(self, history: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """Whether each token would begin a word too many, after its row of the history."""
        length, in_word, _ = self._sentence(history)
        length, added = length[rows], self.steps[0, in_word[rows], tokens]
        return (length > 0) & (added > 0) & (length + added > self.longest)

    def _sentence(self, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each [R]: the current sentence's length, whether a word is open, and its tokens."""
        self.steps = self.steps.to(history.device)
        added, then_in_word = self.steps[:, :, history]  # each [2, R, t]
        places = torch.arange(history.shape[1], device=history.device)
        is_start = (history == self.special.bos) | (history == self.special.sep)
        start = (places * is_start).amax(1, keepdim=True)
        # Punctuation leaves a word as it was, so the last other token decides.
        decides = (then_in_word[0] == then_in_word[1]) | is_start
        in_word = then_in_word[0].gather(1, (places * decides).cummax(1).values)  # after each
        own = torch.where(in_word.roll(1, 1) > 0, added[1], added[0])
        return (own * (places > start)).sum(1), in_word[:, -1], places[-1] - start[:, 0]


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
