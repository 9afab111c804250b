"""A loss that weighs hard tokens more: the focal loss of Lin et al. 2017."""

from dataclasses import dataclass

from carnet.models.model import CaptionModel
from carnet.objectives import Measures, token_log_probs
from carnet.types import Batch


@dataclass
class FocalLoss:
    gamma: float

    def __call__(self, model: CaptionModel, batch: Batch, progress: float) -> Measures:
        output = model.decoder(model.encode(batch.images), batch.captions)
        log_probs = token_log_probs(output)  # one for each token of the batch's captions
        loss = -((1 - log_probs.exp()) ** self.gamma * log_probs).mean()
        return {"loss": loss, "perplexity": (-log_probs.mean()).exp()}
