"""Self-critical sequence training (SCST) on CIDEr-D, in which the end token counts as a word."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from carnet.metrics import DocumentFrequencies, mean_cider, score_images
from carnet.models.kernels import fixed_weights
from carnet.models.layout import to_device
from carnet.models.model import CaptionModel
from carnet.objectives.base import Measures
from carnet.objectives.cross_entropy import token_log_probs
from carnet.search.constraints import banned_tokens, constraints_for
from carnet.search.loop import search
from carnet.search.memory import within_memory
from carnet.search.selectors import Sampler
from carnet.settings.search import SearchSettings
from carnet.settings.values import Between
from carnet.text.special import SpecialTokens
from carnet.types import Batch, Captions

Ids = Sequence[Sequence[Sequence[int]]]  # by image and caption


@dataclass
class SelfCritical:
    """REINFORCE (Rennie et al. 2017), with the other samples' mean as baseline (Luo 2020)."""

    samples: Annotated[int, Between(2, 1024)]  # per image
    search: SearchSettings  # whose limits the samples keep
    frequencies: DocumentFrequencies  # of the training captions

    def __call__(self, model: CaptionModel, batch: Batch, progress: float) -> Measures:
        decoder, tokenizer, memory = model.decoder, model.tokenizer, model.encode(batch.images)
        special, limits = tokenizer.special, constraints_for(self.search, tokenizer)
        decoder.eval()  # without dropout, the samples come from the policy that is differentiated
        with fixed_weights(), within_memory("objective.samples, batch_size"):
            found = search(decoder, memory, Sampler(self.samples), *limits)
        samples = [[h.tokens if h.cut else [*h.tokens, special.eos] for h in own] for own in found]
        captions = Captions.of(samples, special.bos)
        output = decoder(memory, captions)
        decoder.train()
        # Samples come from the allowed tokens alone, and so must the likelihood. Otherwise
        # probability drifts to the banned ones, at no cost in reward, until training collapses.
        banned = np.array([*banned_tokens(tokenizer), *decoder.idle_outputs])
        logits = output.logits.index_fill(1, to_device(banned, output.logits), -torch.inf)
        log_probs = token_log_probs(output._replace(logits=logits))

        candidates = [list(map(tokenizer.scored_ids, own)) for own in samples]
        references = [list(map(tokenizer.reference_ids, own)) for own in batch.references]
        rewards = np.stack(mean_cider(candidates, references, self.frequencies))  # [B, samples]
        baselines = (rewards.sum(1, keepdims=True) - rewards) / (self.samples - 1)
        advantages = (rewards - baselines).astype(np.float32).ravel()[captions.caption]
        return {
            "loss": -(to_device(advantages, logits) * log_probs).mean(),
            "accuracy": torch.tensor(_sample_accuracy(candidates, references, special)),
            "reward": torch.tensor(rewards.mean()),
        }


def _sample_accuracy(samples: Ids, references: Ids, special: SpecialTokens) -> float:
    """The Jaccard accuracy of each image's first sample, as no caption is teacher-forced."""

    def words(ids: Sequence[int]) -> list[str]:
        return [str(token) for token in ids if token not in special.ids]

    firsts = [words(image[0]) for image in samples]
    scores = score_images(firsts, [list(map(words, image)) for image in references])
    return scores.corpus()["accuracy"]
