"""Rules on the next token. Each edits log-probabilities [R, V] in place, given the history [R, t].

A history starts with BOS.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from carnet.settings.search import SearchSettings
from carnet.text.special import SpecialTokens
from carnet.text.tokenizer import Tokenizer

Constraint = Callable[[Tensor, Tensor], None]


def banned_tokens(tokenizer: Tokenizer) -> list[int]:
    special = tokenizer.special
    allowed = (special.eos, special.sep) if tokenizer.paragraphs else (special.eos,)
    return [token for token in special.ids if token not in allowed]


def constraints_for(settings: SearchSettings, tokenizer: Tokenizer) -> tuple[list[Constraint], int]:
    """The constraints that the settings ask for, and the most tokens that they allow."""
    special, longest = tokenizer.special, settings.max_length
    rules: list[Constraint] = [partial(ban, banned_tokens(tokenizer))]
    if settings.trigram_penalty:
        rules.append(partial(penalise_trigrams, special, settings.trigram_penalty))
    if not tokenizer.paragraphs:
        return [*rules, partial(require_length, special, settings.min_length)], longest
    most = settings.sentences or settings.max_sentences
    rules.append(partial(count_sentences, special, settings.sentences, most))
    rules.append(partial(limit_sentence, special, max(settings.min_length, 1), longest))
    return rules, most * (longest + 1) - 1


def ban(tokens: list[int], log_probs: Tensor, history: Tensor) -> None:
    for token in tokens:
        log_probs[:, token] = -torch.inf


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
