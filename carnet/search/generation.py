"""Search as the settings describe it: beam, diverse beam, sampling or consensus."""

import math
from collections.abc import Hashable, Sequence
from functools import partial

import torch

from carnet.errors import require
from carnet.metrics import DocumentFrequencies
from carnet.models.decoders.base import Decoder
from carnet.models.decoders.ensemble import Ensemble
from carnet.models.kernels import fixed_weights
from carnet.models.kernels.quantised import in_int8
from carnet.search.consensus import by_consensus
from carnet.search.constraints import constraints_for
from carnet.search.grouped import GroupedTopK
from carnet.search.loop import search
from carnet.search.memory import within_memory
from carnet.search.selectors import Sampler, Selector, TopK
from carnet.search.steering import Steering
from carnet.settings.search import SearchSettings
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses, Memory, Steppable, map_tensors, select_rows

CPU_ROWS, ACCELERATOR_ROWS = 1024, 8192  # decoded at once, which bounds memory
SAMPLES_PER_ROW = 2  # roughly, as they share their first words, and end at different steps
MOST_BEAMS = 4096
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
        self.steering = Steering(settings, tokenizer)
        required, beams = self.steering.required, settings.beams
        groups = (settings.groups or beams) if settings.method == "diverse" else 1
        width = math.ceil(beams / groups)
        self.diverse = GroupedTopK(width, groups, settings.diversity_penalty, required)
        self.beam: Selector = GroupedTopK(beams, 1, 0, required) if required else TopK(beams)
        require(
            groups * width * self.beam.lists <= MOST_BEAMS,
            f"search.require needs {self.beam.lists} lists of {groups * width} beams, and an image "
            f"can have {MOST_BEAMS:,} beams. Lower search.beam_size or search.n_best.",
        )

    @torch.no_grad()
    def __call__(self, memories: Sequence[Memory], with_attention: bool = False) -> Hypotheses:
        """From each decoder's memory of the same images."""
        with (
            fixed_weights(),
            in_int8([*self.decoder.members] if self.settings.int8 else []),
            within_memory("search.beam_size, search.n_best, search.samples"),
        ):
            hypotheses = self._generate(memories, with_attention)
        require(
            all(hypotheses) or not self.settings.steers,
            "No caption within the limits on words and sentences obeys search.prefix, search.ban "
            "and search.require. Ask for less, or loosen the limits, such as search.max_length.",
        )
        return hypotheses

    def _generate(self, memories: Sequence[Memory], with_attention: bool) -> Hypotheses:
        settings, run = self.settings, partial(self._search, with_attention=with_attention)
        shaping = (settings.temperature, settings.top_k, settings.top_p)
        if settings.method == "consensus":
            beams = voters = run(memories, self.beam)
            if settings.samples:
                sampler = Sampler(settings.samples, *shaping, self.random, shared_draws=True)
                voters = run(memories, sampler)
            temperature = math.inf if settings.samples else settings.temperature
            return by_consensus(
                beams, voters, self.tokenizer, self.frequencies, self.steering.allows, temperature
            )
        if settings.method == "beam":  # the maps of a wide beam's losers would fill the memory
            return run(memories, self.beam, settings.n_best if with_attention else None)

        sampler = Sampler(settings.n_best, *shaping, self.random)
        selector = sampler if settings.method == "sample" else self.diverse
        chosen = run(memories, selector, settings.n_best)
        # Groups may agree, and a sample may find every token banned. Beam search makes up for them.
        if lacking := [image for image, own in enumerate(chosen) if len(own) < settings.n_best]:
            rows = torch.tensor(lacking, device=memories[0].pooled.device)
            more = run(select_rows(tuple(memories), rows), self.beam)
            for image, others in zip(lacking, more, strict=True):
                known = {self._identity(each.tokens) for each in chosen[image]}
                new = [each for each in others if self._identity(each.tokens) not in known]
                both = (chosen[image] + new)[: settings.n_best]
                chosen[image] = sorted(both, key=lambda each: (each.cut, -each.score))
        return chosen

    def _search(
        self,
        memories: Sequence[Memory],
        selector: Selector,
        n_best: int | None = None,
        with_attention: bool = False,
    ) -> Hypotheses:
        """For as many images at a time as memory allows."""
        settings, members, found = self.settings, self.decoder.members, []
        is_alone = len(members) == 1  # so it may take unequal groups, as an ensemble does not
        decoder: Steppable = members[0] if is_alone else self.decoder
        memory = memories[0] if is_alone else tuple(memories)
        is_sampler = isinstance(selector, Sampler)
        is_choosy = not is_sampler and (settings.n_best > 1 or settings.require)
        rows = CPU_ROWS if memories[0].pooled.is_cpu else ACCELERATOR_ROWS
        rows = min(rows, rows * USUAL_VOCABULARY // len(self.tokenizer))
        rows *= SAMPLES_PER_ROW if is_sampler else 1
        size = max(1, rows // (selector.groups * selector.lists * selector.width))
        for start in range(0, len(memories[0].pooled), size):
            if is_sampler and settings.method == "consensus":  # every part gets the same draws
                self.random.manual_seed(settings.seed)
            found += search(
                self.steering.steered(decoder),
                map_tensors(lambda x, i=start: x[i : i + size], memory),
                selector,
                [*self.constraints, *self.steering.constraints],
                self.max_length,
                settings.length_penalty,
                with_attention,
                n_best,
                self._identity if is_choosy else None,
            )
        return found

    def _identity(self, tokens: list[int]) -> Hashable | None:
        """Captions that differ only in their pieces, case or punctuation are one caption."""
        return tuple(self.tokenizer.scored_ids(tokens)) if self.steering.allows(tokens) else None
