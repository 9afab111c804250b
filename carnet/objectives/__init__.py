"""What training minimises."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from carnet.metrics import DocumentFrequencies, mean_cider, score_images
from carnet.models.decoders.base import Decoder
from carnet.models.kernels import fixed_weights, token_cross_entropy
from carnet.models.layout import to_device
from carnet.search.constraints import Constraint
from carnet.search.loop import search
from carnet.search.selectors import Sampler
from carnet.tokens import EOS, FIRST_WORD, PAD
from carnet.types import Batch, Captions, DecoderOutput, Memory

Ids = Sequence[Sequence[Sequence[int]]]  # by image and caption
Measures = dict[str, Tensor]  # scalars to log, of which "loss" is minimised


def token_log_probs(output: DecoderOutput) -> Tensor:
    """[n] each target's log-probability, as `Decoder.step` gives it."""
    log_probs = -token_cross_entropy(output.logits, output.targets)
    return log_probs if output.other_log_probs is None else log_probs + output.other_log_probs


@torch.no_grad()
def word_accuracy(output: DecoderOutput, captions: Captions) -> Tensor:
    """The mean Jaccard overlap between each caption's words and its teacher-forced argmax."""
    caption, size = to_device(captions.caption, output.logits), output.logits.shape[1]
    guesses = output.logits.argmax(1).masked_fill_(output.targets == PAD, PAD)
    present = caption.new_zeros(2, len(captions.lengths), size, dtype=torch.bool)
    present.view(2, -1).scatter_(1, caption * size + torch.stack([guesses, output.targets]), True)
    predicted, true = present[..., FIRST_WORD:]
    both, either = (predicted & true).count_nonzero(1), (predicted | true).count_nonzero(1)
    return (both / either.clamp(min=1)).mean()


@dataclass
class CrossEntropy:
    label_smoothing: float = 0.0
    scheduled_sampling: float = 0.0  # the share of input words that are the model's own, at the end

    def __call__(self, decoder: Decoder, memory: Memory, batch: Batch, done: float) -> Measures:
        """`done` is the share of this stage of training that has passed."""
        captions = batch.captions
        assert captions is not None
        if self.scheduled_sampling:
            captions = _mix_in_samples(decoder, memory, captions, self.scheduled_sampling * done)
        output = decoder(memory, captions)
        output = output._replace(logits=output.logits.float())
        words = token_cross_entropy(output.logits, output.targets, self.label_smoothing)
        real = output.targets != PAD
        loss = sum(output.losses.values(), (words * real).sum() / real.sum())
        return {"loss": loss, "accuracy": word_accuracy(output, captions), **output.losses}


@torch.no_grad()
def _mix_in_samples(decoder: Decoder, memory: Memory, captions: Captions, share: float) -> Captions:
    """Scheduled sampling in two passes (Duckworth et al. 2019), which serves every decoder."""
    drawn = (torch.rand(len(captions.inputs)) < share).numpy()
    places = np.flatnonzero(drawn & (captions.inputs >= FIRST_WORD))
    logits = decoder(memory, captions).logits
    words = logits[to_device(places - 1, logits), FIRST_WORD:].float().softmax(1).multinomial(1)
    inputs = captions.inputs.copy()
    inputs[places] = words[:, 0].cpu().numpy() + FIRST_WORD
    return replace(captions, inputs=inputs)


class Reward(NamedTuple):
    """CIDEr-D against the training captions, in which the end token counts as a word."""

    references: Ids
    frequencies: DocumentFrequencies


@dataclass
class SelfCritical:
    """REINFORCE (Rennie et al. 2017), with the other samples' mean as baseline (Luo 2020)."""

    samples: int
    reward: Reward
    constraints: Sequence[Constraint]
    max_length: int
    banned: Sequence[int]  # the tokens that the constraints never allow

    def __call__(self, decoder: Decoder, memory: Memory, batch: Batch) -> Measures:
        decoder.eval()  # without dropout, the samples come from the policy that is differentiated
        with fixed_weights():
            found = search(
                decoder, memory, Sampler(self.samples), self.constraints, self.max_length
            )
        samples = [[h.tokens if h.cut else [*h.tokens, EOS] for h in image] for image in found]
        captions = Captions.of(samples)
        output = decoder(memory, captions)
        decoder.train()
        # Samples come from the allowed tokens alone, and so must the likelihood. Otherwise
        # probability drifts to the banned ones, at no cost in reward, until training collapses.
        banned = to_device(np.array([*self.banned, *decoder.idle_outputs]), output.logits)
        output = output._replace(logits=output.logits.index_fill(1, banned, -torch.inf))

        references = [self.reward.references[index] for index in batch.indices]
        rewards = np.stack(mean_cider(samples, references, self.reward.frequencies))  # [B, samples]
        baselines = (rewards.sum(1, keepdims=True) - rewards) / (self.samples - 1)
        advantages = (rewards - baselines).astype(np.float32).ravel()[captions.caption]
        return {
            "loss": -(to_device(advantages, output.logits) * token_log_probs(output)).mean(),
            "accuracy": torch.tensor(_sample_accuracy(samples, references)),
            "reward": torch.tensor(rewards.mean()),
        }


def _sample_accuracy(samples: Ids, references: Ids) -> float:
    """The Jaccard accuracy of each image's first sample, as no caption is teacher-forced."""

    def words(ids: Sequence[int]) -> list[str]:
        return [str(token) for token in ids if token >= FIRST_WORD]

    firsts = [words(image[0]) for image in samples]
    scores = score_images(firsts, [list(map(words, image)) for image in references])
    return scores.corpus()["accuracy"]
