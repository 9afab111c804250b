"""The learning rate, as a function of the step alone."""

import math

from carnet.settings.training import OptimizerSettings


def rate_factor(settings: OptimizerSettings, step: int, steps: int, steps_per_epoch: int) -> float:
    """What the rate is multiplied by at `step`, which counts from 0, of `steps` in all."""
    warmup = min(1, (step + 1) / (settings.warmup_epochs * steps_per_epoch or 1))
    if settings.schedule == "cosine":
        return warmup * (1 + math.cos(math.pi * step / steps)) / 2
    if settings.schedule == "step":
        return warmup * settings.step_factor ** (step // (settings.step_epochs * steps_per_epoch))
    return warmup
