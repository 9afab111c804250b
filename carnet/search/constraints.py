"""Rules on the next token. Each edits log-probabilities [R, V] in place, given the history [R, t].

A history starts with BOS.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from carnet.settings.search import SearchSettings
from carnet.tokens import BOS, EOS, FIRST_WORD, PAD, SEP, UNK

Constraint = Callable[[Tensor, Tensor], None]


def banned_tokens(paragraphs: bool) -> list[int]:
    return [PAD, BOS, UNK] if paragraphs else [PAD, BOS, UNK, SEP]


def constraints_for(settings: SearchSettings, paragraphs: bool) -> tuple[list[Constraint], int]:
    """The constraints that the settings ask for, and the most tokens that they allow."""
    rules: list[Constraint] = [partial(ban, banned_tokens(paragraphs))]
    if settings.trigram_penalty:
        rules.append(partial(penalise_trigrams, settings.trigram_penalty))
    if not paragraphs:
        return [*rules, partial(require_length, settings.min_length)], settings.max_length
    most = settings.sentences or settings.max_sentences
    rules.append(partial(count_sentences, settings.sentences, most))
    rules.append(partial(limit_sentence, max(settings.min_length, 1), settings.max_length))
    return rules, most * (settings.max_length + 1) - 1


def ban(tokens: list[int], log_probs: Tensor, history: Tensor) -> None:
    for token in tokens:
        log_probs[:, token] = -torch.inf


def require_length(fewest: int, log_probs: Tensor, history: Tensor) -> None:
    if history.shape[1] <= fewest:
        log_probs[:, EOS] = -torch.inf


def limit_sentence(fewest: int, most: int, log_probs: Tensor, history: Tensor) -> None:
    """Keep the number of words in the current sentence within limits."""
    words = (history.flip(1) >= FIRST_WORD).cumprod(1).sum(1, keepdim=True)  # [R, 1]
    log_probs[:, :FIRST_WORD].masked_fill_(words < fewest, -torch.inf)
    log_probs[:, FIRST_WORD:].masked_fill_(words >= most, -torch.inf)


def count_sentences(fewest: int, most: int, log_probs: Tensor, history: Tensor) -> None:
    """A banned boundary gives its probability to the other: masking it makes sentences run on."""
    number = (history == SEP).sum(1) + 1  # of the current sentence
    either = log_probs[:, SEP].logaddexp(log_probs[:, EOS])
    for rows, allowed, banned in ((number < fewest, SEP, EOS), (number >= most, EOS, SEP)):
        log_probs[:, allowed] = either.where(rows, log_probs[:, allowed])
        log_probs[:, banned].masked_fill_(rows, -torch.inf)


def penalise_trigrams(penalty: float, log_probs: Tensor, history: Tensor) -> None:
    """Subtract `penalty` for each earlier use of a trigram (Melas-Kyriazi et al. 2018)."""
    if history.shape[1] < 3:
        return
    trigrams = history.unfold(1, 3, 1)  # [R, t - 2, 3]
    same_start = (trigrams[..., :2] == history[:, None, -2:]).all(2)
    within_sentence = (trigrams >= FIRST_WORD).all(2)
    uses = (same_start & within_sentence).to(log_probs.dtype)
    log_probs.scatter_add_(1, trigrams[..., 2], -penalty * uses)
