"""An exponential moving average of the weights, which is what gets validated and saved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    def __init__(
        self, parameters: Sequence[nn.Parameter], decay: float, stored: Sequence[Tensor] | None
    ) -> None:
        self.parameters = list(parameters) if decay else []
        self.decay = decay
        self.averages = [
            start.detach().to(parameter.device, copy=True)
            for parameter, start in zip(self.parameters, stored or self.parameters, strict=True)
        ]

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.parameters:
            decay = min(self.decay, (1 + step) / (10 + step))  # forget the random start quickly
            torch._foreach_lerp_(self.averages, [p.data for p in self.parameters], 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for index, parameter in enumerate(self.parameters):
            parameter.data, self.averages[index] = self.averages[index], parameter.data
