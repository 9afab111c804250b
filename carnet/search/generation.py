"""Search as the settings describe it: beam, sampling, or a consensus of both."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import torch

from carnet.metrics import DocumentFrequencies, mean_cider
from carnet.models.decoders.base import Decoder
from carnet.models.decoders.ensemble import Ensemble
from carnet.models.kernels import fixed_weights
from carnet.search.constraints import constraints_for
from carnet.search.loop import search
from carnet.search.selectors import Sampler, TopK
from carnet.settings.search import SearchSettings
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses, Memory, map_tensors

CPU_ROWS, ACCELERATOR_ROWS = 1024, 8192  # hypotheses decoded at once, which bounds memory


class Generator:
    def __init__(
        self,
        decoders: Sequence[Decoder],
        settings: SearchSettings,
        tokenizer: Tokenizer,
        frequencies: DocumentFrequencies,
    ) -> None:
        self.decoder = Ensemble(decoders)
        self.settings = settings
        self.constraints, self.max_length = constraints_for(settings, tokenizer)
        self.tokenizer, self.frequencies = tokenizer, frequencies
        self.random = torch.Generator().manual_seed(settings.seed)

    @torch.no_grad()
    def __call__(self, memories: Sequence[Memory], with_attention: bool = False) -> Hypotheses:
        """From each decoder's memory of the same images."""
        settings, hypotheses = self.settings, []
        samples = settings.samples if settings.method == "consensus" else 1
        rows = CPU_ROWS if memories[0].pooled.is_cpu else ACCELERATOR_ROWS
        size = max(1, rows // max(samples, settings.beam_size))
        with fixed_weights():
            for start in range(0, len(memories[0].pooled), size):
                part = map_tensors(lambda x, i=start: x[i : i + size], tuple(memories))
                hypotheses += self._generate(part, with_attention)
        return hypotheses

    def _generate(self, memories: Sequence[Memory], with_attention: bool) -> Hypotheses:
        settings = self.settings
        run = partial(
            search,
            self.decoder,
            memories,
            constraints=self.constraints,
            max_length=self.max_length,
            length_penalty=settings.length_penalty,
            with_attention=with_attention,
        )
        shaping = (settings.temperature, settings.top_k, settings.top_p)
        if settings.method == "sample":
            return run(Sampler(1, *shaping, self.random))
        beams = run(TopK(settings.beam_size))
        if settings.method == "beam":
            return beams
        self.random.manual_seed(settings.seed)
        samples = run(Sampler(settings.samples, *shaping, self.random, shared_draws=True))
        return by_consensus(beams, samples, self.tokenizer, self.frequencies)


def by_consensus(
    beams: Hypotheses, samples: Hypotheses, tokenizer: Tokenizer, frequencies: DocumentFrequencies
) -> Hypotheses:
    """Minimum Bayes risk: rank beams and samples by their mean CIDEr-D against the samples."""

    def counted(tokens: Sequence[int]) -> tuple[int, ...]:
        return tuple(tokenizer.scored_ids([*tokens, tokenizer.special.eos]))

    ranked = []
    for own_beams, own_samples in zip(beams, samples, strict=True):
        # Of several spellings of the same words, the likeliest whole one stands for all.
        worst_first = sorted([*own_samples, *own_beams], key=lambda h: (not h.cut, h.score))
        words = {tokens: counted(tokens) for tokens in {tuple(h.tokens) for h in worst_first}}
        candidates = {words[tuple(each.tokens)]: each for each in worst_first}
        votes = Counter(words[tuple(each.tokens)] for each in own_samples)
        [utility] = mean_cider([list(candidates)], [list(votes)], frequencies, [[*votes.values()]])
        scored = [
            h._replace(score=u) for h, u in zip(candidates.values(), utility.tolist(), strict=True)
        ]
        ranked.append(sorted(scored, key=lambda each: (each.cut, -each.score, each.tokens)))
    return ranked
