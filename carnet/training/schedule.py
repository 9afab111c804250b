"""Learning rates and stages, as functions of time alone, so that resuming restores nothing."""

import math
from dataclasses import dataclass

from carnet.settings.config import Config


@dataclass(frozen=True)
class Schedule:
    """Epochs count from 1. `time` is in epochs since the start, so it begins at 0."""

    config: Config

    @property
    def likelihood_epochs(self) -> int:
        epochs = self.config["trainer"]["max_epochs"]
        return self.config["objective"].get("from_epoch", epochs + 1) - 1

    def tunes(self, epoch: int) -> bool:
        finetune = self.config["finetune"]
        return finetune["blocks"] > 0 and epoch >= finetune["from_epoch"]

    def is_self_critical(self, epoch: int) -> bool:
        return epoch > self.likelihood_epochs

    def rate_factor(self, time: float, step_length: float) -> float:
        """What the configured learning rates are multiplied by."""
        settings = self.config["optimizer"]
        if time >= self.likelihood_epochs:
            return self.config["objective"]["lr"] / self.config["lr"]
        factor = min(1, (time + step_length) / (settings["warmup_epochs"] or step_length))
        if settings["schedule"] == "cosine":
            return factor * (1 + math.cos(math.pi * time / self.likelihood_epochs)) / 2
        if settings["schedule"] == "step":
            return factor * settings["step_factor"] ** (time // settings["step_epochs"])
        return factor

    def is_over(self, epochs_done: int, best_epoch: int | None) -> bool:
        """Patience runs out only in the last stage: an earlier plateau must not skip that."""
        epochs, patience = self.config["trainer"]["max_epochs"], self.config["patience"]
        if epochs_done >= epochs or patience is None or best_epoch is None:
            return epochs_done >= epochs
        before_last_stage = [self.config["objective"].get("from_epoch", 1) - 1]
        if self.tunes(epochs):
            before_last_stage.append(self.config["finetune"]["from_epoch"] - 1)
        return epochs_done - max(best_epoch, *before_last_stage) >= patience
