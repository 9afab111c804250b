"""Search as the settings describe it: beam, sampling, or a consensus of both."""

from collections.abc import Sequence
from functools import partial

import torch

from carnet.metrics import DocumentFrequencies
from carnet.models.decoders.base import Decoder
from carnet.models.decoders.ensemble import Ensemble
from carnet.models.kernels import fixed_weights
from carnet.search.consensus import by_consensus
from carnet.search.constraints import constraints_for
from carnet.search.loop import search
from carnet.search.memory import within_memory
from carnet.search.selectors import Sampler, TopK
from carnet.settings.search import SearchSettings
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses, Memory, map_tensors

CPU_ROWS, ACCELERATOR_ROWS = 1024, 8192  # hypotheses decoded at once, which bounds memory
USUAL_VOCABULARY = 2**14  # a larger one leaves room for fewer rows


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
        rows = min(rows, rows * USUAL_VOCABULARY // len(self.tokenizer))
        size = max(1, rows // max(samples, settings.beams))
        with fixed_weights(), within_memory("search.beam_size, search.samples"):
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
            return run(Sampler(settings.n_best, *shaping, self.random))
        if settings.method != "consensus":  # the maps of a wide beam's losers would fill the memory
            return run(TopK(settings.beams), n_best=settings.n_best if with_attention else None)
        beams = run(TopK(settings.beams))
        self.random.manual_seed(settings.seed)
        samples = run(Sampler(settings.samples, *shaping, self.random, shared_draws=True))
        return by_consensus(beams, samples, self.tokenizer, self.frequencies)
