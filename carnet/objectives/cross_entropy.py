"""Maximum likelihood, with teacher forcing."""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from carnet.models.decoders.base import Decoder
from carnet.models.kernels import token_cross_entropy
from carnet.models.layout import to_device
from carnet.models.model import CaptionModel
from carnet.objectives.base import Measures
from carnet.settings.values import BelowOne, Share
from carnet.text.special import SpecialTokens
from carnet.types import Batch, Captions, DecoderOutput, Features, Memory, map_tensors


@dataclass
class CrossEntropy:
    label_smoothing: BelowOne
    scheduled_sampling: Share  # the share of input tokens that are the model's own, at the end

    def __call__(self, model: CaptionModel, batch: Batch, progress: float) -> Measures:
        decoder, memory, captions = model.decoder, model.encode(batch.images), batch.captions
        assert captions is not None
        if self.scheduled_sampling:
            share = self.scheduled_sampling * progress
            captions = _mix_in_samples(decoder, memory, captions, share)
        output = decoder(memory, captions)
        output = output._replace(logits=output.logits.float())
        losses = token_cross_entropy(output.logits, output.targets, self.label_smoothing)
        real = output.targets != decoder.special.pad
        loss = sum(output.losses.values(), (losses * real).sum() / real.sum())
        accuracy = token_accuracy(output, captions, decoder.special)
        return {"loss": loss, "accuracy": accuracy, **output.losses}


def token_log_probs(output: DecoderOutput) -> Tensor:
    """[n] each target's log-probability, as `Decoder.step` gives it."""
    log_probs = -token_cross_entropy(output.logits, output.targets)
    return log_probs if output.other_log_probs is None else log_probs + output.other_log_probs


def summed_loss(model: CaptionModel, features: Features, captions: Captions, images: int) -> float:
    """The negative log-likelihood, of so many `images` at a time: their logits can be gigabytes."""
    total = 0.0
    for start in range(0, len(features.pooled), images):
        part = map_tensors(itemgetter(slice(start, start + images)), features)
        output = model.decoder(model.encode(part), captions.of_images(start, start + images))
        total -= float(token_log_probs(output).sum())
    return total


@torch.no_grad()
def token_accuracy(output: DecoderOutput, captions: Captions, special: SpecialTokens) -> Tensor:
    """The mean Jaccard overlap between each caption's tokens and its teacher-forced argmax."""
    logits, targets = output.logits.detach(), output.targets
    # On the CPU, NumPy's argmax is several times as fast as torch's.
    guesses = torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)
    guesses.masked_fill_(targets == special.pad, special.pad)
    caption, size = to_device(captions.caption, logits), logits.shape[1]
    present = caption.new_zeros(2, len(captions.lengths), size, dtype=torch.bool)
    present.view(2, -1).scatter_(1, caption * size + torch.stack([guesses, targets]), True)
    predicted, true = present.index_fill_(2, to_device(np.array(special.ids), logits), False)
    both, either = (predicted & true).count_nonzero(1), (predicted | true).count_nonzero(1)
    return (both / either.clamp(min=1)).mean()


@torch.no_grad()
def _mix_in_samples(decoder: Decoder, memory: Memory, captions: Captions, share: float) -> Captions:
    """Scheduled sampling in two passes (Duckworth et al. 2019), which serves every decoder."""
    drawn = (torch.rand(len(captions.inputs)) < share).numpy()
    places = np.flatnonzero(drawn & decoder.special.is_text(captions.inputs))
    logits = decoder(memory, captions).logits
    logits = logits[to_device(places - 1, logits)].float()
    logits[:, decoder.special.ids] = -torch.inf
    inputs = captions.inputs.copy()
    inputs[places] = logits.softmax(1).multinomial(1)[:, 0].cpu().numpy()
    return replace(captions, inputs=inputs)
