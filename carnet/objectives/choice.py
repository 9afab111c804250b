"""The objective that the `objective` config group names, and the stage before it."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from carnet.errors import require
from carnet.objectives.base import Objective
from carnet.objectives.cross_entropy import CrossEntropy
from carnet.settings.component import Component
from carnet.settings.values import Count, Weight, check_value

OBJECTIVES = {
    "cross_entropy": "carnet.objectives:CrossEntropy",
    "self_critical": "carnet.objectives:SelfCritical",
}
STAGE_KEYS = ("from_epoch", "lr")
LIKELIHOOD_KEYS = tuple(each.name for each in fields(CrossEntropy))


@dataclass(frozen=True)
class Stages:
    """With `objective.from_epoch`, the epochs before that one use cross-entropy."""

    first: Objective  # under the learning-rate schedule
    first_epochs: int
    second: Objective | None = None
    second_lr: float = 0.0  # constant

    @classmethod
    def build(cls, objective: Component, epochs: int, **offered: Any) -> Self:
        """An objective's constructor is given those of the `offered` arguments that it names."""
        chosen = objective.resolve(OBJECTIVES)
        if objective.get("from_epoch") is None or chosen is CrossEntropy:
            return cls(objective.bind(chosen, **offered)(), epochs)
        start, lr = map(objective.get, STAGE_KEYS)
        check_value("objective.from_epoch", start, Count)
        check_value("objective.lr", lr, Weight)
        require(
            start <= epochs,
            f"objective.from_epoch is after the last epoch, trainer.max_epochs={epochs}.",
        )
        likelihood = {key: objective.get(key) for key in LIKELIHOOD_KEYS}
        first = replace(objective, target=None, arguments=likelihood).bind(CrossEntropy)
        second = objective.without(*STAGE_KEYS, *LIKELIHOOD_KEYS).bind(chosen, **offered)
        return cls(first(), start - 1, second(), lr)

    def at(self, time: float, epochs: int) -> tuple[Objective, float]:
        """The objective after `time` epochs, and how far its stage has come."""
        if self.second is None or time < self.first_epochs:
            return self.first, time / self.first_epochs
        return self.second, (time - self.first_epochs) / (epochs - self.first_epochs)
