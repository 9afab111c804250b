"""Rules on the next token. Each edits log-probabilities [R, V] in place, given the history [R, t].

A history starts with BOS.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from carnet.search.piece_rules import WordLimits, WordTrigrams
from carnet.settings.search import SearchSettings
from carnet.text.pieces import PieceTokenizer
from carnet.text.special import SpecialTokens
from carnet.text.tokenizer import Tokenizer

Constraint = Callable[[Tensor, Tensor], None]
Limit = int | WordLimits  # the most tokens, or the most words where tokens are pieces of them


def banned_tokens(tokenizer: Tokenizer) -> list[int]:
    special = tokenizer.special
    allowed = (special.eos, special.sep) if tokenizer.paragraphs else (special.eos,)
    return [*(token for token in special.ids if token not in allowed), *tokenizer.unwritten]


def constraints_for(
    settings: SearchSettings, tokenizer: Tokenizer
) -> tuple[list[Constraint], Limit]:
    """The constraints that the settings ask for, and where to cut. All of them count words."""
    special, fewest, longest = tokenizer.special, settings.min_length, settings.max_length
    rules: list[Constraint] = [partial(ban, torch.tensor(banned_tokens(tokenizer)))]
    sentences = 1
    if settings.trigram_penalty:
        rules.append(
            WordTrigrams(tokenizer, settings.trigram_penalty)
            if isinstance(tokenizer, PieceTokenizer)
            else partial(penalise_trigrams, special, settings.trigram_penalty)
        )
    if tokenizer.paragraphs:
        sentences, fewest = settings.sentences or settings.max_sentences, max(fewest, 1)
        rules.append(partial(count_sentences, special, settings.sentences, sentences))

    if not isinstance(tokenizer, PieceTokenizer):
        if not tokenizer.paragraphs:
            return [*rules, partial(require_length, special, fewest)], longest
        rules.append(partial(limit_sentence, special, fewest, longest))
        return rules, sentences * (longest + 1) - 1
    words = WordLimits(tokenizer, fewest, longest)
    rules.append(words.require_length)
    if not tokenizer.paragraphs:
        return rules, words
    return [*rules, words.end_sentence], sentences * (words.most_tokens + 1) - 1


def ban(tokens: Sequence[int] | Tensor, log_probs: Tensor, history: Tensor) -> None:
    log_probs.index_fill_(1, torch.as_tensor(tokens, device=log_probs.device), -torch.inf)


def require_length(special: SpecialTokens, fewest: int, log_probs: Tensor, history: Tensor) -> None:
    if history.shape[1] <= fewest:
        log_probs[:, special.eos] = -torch.inf


def limit_sentence(
    special: SpecialTokens, fewest: int, most: int, log_probs: Tensor, history: Tensor
) -> None:
    """Keep the number of words in the current sentence within limits."""
    words = special.is_text(history.flip(1)).cumprod(1).sum(1, keepdim=True)  # [R, 1]
    boundaries = log_probs[:, special.ids].masked_fill_(words < fewest, -torch.inf)
    log_probs.masked_fill_(words >= most, -torch.inf)[:, special.ids] = boundaries


def count_sentences(
    special: SpecialTokens, fewest: int, most: int, log_probs: Tensor, history: Tensor
) -> None:
    """A banned boundary gives its probability to the other: masking it makes sentences run on."""
    sep, eos = special.sep, special.eos
    number = (history == sep).sum(1) + 1  # of the current sentence
    either = log_probs[:, sep].logaddexp(log_probs[:, eos])
    for rows, allowed, banned in ((number < fewest, sep, eos), (number >= most, eos, sep)):
        log_probs[:, allowed] = either.where(rows, log_probs[:, allowed])
        log_probs[:, banned].masked_fill_(rows, -torch.inf)


def penalise_trigrams(
    special: SpecialTokens, penalty: float, log_probs: Tensor, history: Tensor
) -> None:
    """Subtract `penalty` for each earlier use of a trigram (Melas-Kyriazi et al. 2018)."""
    if history.shape[1] < 3:
        return
    trigrams = history.unfold(1, 3, 1)  # [R, t - 2, 3]
    same_start = (trigrams[..., :2] == history[:, None, -2:]).all(2)
    uses = (same_start & special.is_text(trigrams).all(2)).to(log_probs.dtype)
    log_probs.scatter_add_(1, trigrams[..., 2], -penalty * uses)
