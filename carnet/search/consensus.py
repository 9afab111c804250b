"""Consensus decoding, or minimum Bayes risk (MBR): the caption that the samples agree with most."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from carnet.metrics import DocumentFrequencies, mean_cider
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses


def by_consensus(
    beams: Hypotheses,
    samples: Hypotheses,
    tokenizer: Tokenizer,
    frequencies: DocumentFrequencies,
    allows: Callable[[list[int]], bool] = lambda _: True,
    temperature: float = math.inf,
) -> Hypotheses:
    """Rank beams and samples by their mean CIDEr-D against the samples.

    Every sample votes, but only one that `allows` accepts can be chosen. Beams are not drawn
    by their probability, so where they vote, a `temperature` weighs each by exp(score / it).
    """

    def counted(tokens: Sequence[int]) -> tuple[int, ...]:
        return tuple(tokenizer.scored_ids([*tokens, tokenizer.special.eos]))

    ranked = []
    for own_beams, own_samples in zip(beams, samples, strict=True):
        # Of several spellings of the same words, the likeliest whole one stands for all.
        worst_first = sorted([*own_samples, *own_beams], key=lambda h: (not h.cut, h.score))
        words = {tokens: counted(tokens) for tokens in {tuple(h.tokens) for h in worst_first}}
        candidates = {
            words[tuple(each.tokens)]: each for each in worst_first if allows(each.tokens)
        }
        votes = defaultdict[tuple[int, ...], float](float)
        best = max((each.score for each in own_samples), default=0.0)
        for each in own_samples:
            votes[words[tuple(each.tokens)]] += math.exp((each.score - best) / temperature)
        if not (candidates and votes):
            ranked.append(own_beams)
            continue
        [utility] = mean_cider([list(candidates)], [list(votes)], frequencies, [[*votes.values()]])
        scored = [
            h._replace(score=u) for h, u in zip(candidates.values(), utility.tolist(), strict=True)
        ]
        ranked.append(sorted(scored, key=lambda each: (each.cut, -each.score, each.tokens)))
    return ranked
