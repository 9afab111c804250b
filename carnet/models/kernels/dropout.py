"""Dropout that draws four decisions from each random number: the CPU's generator is serial."""

import torch
from torch import Tensor, nn

from carnet.models.kernels.switch import is_accelerated

_LEVELS = 2**16


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and is_accelerated() and input.is_cpu and 0 < self.p < 1):
            return super().forward(input)
        size = input.numel()
        draws = torch.empty((size + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[:size].view(input.shape)
        keep = levels.float().ge_(int(self.p * _LEVELS) - _LEVELS // 2)
        return input * keep.div_(1 - self.p).to(input.dtype)
