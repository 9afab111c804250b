"""On the CPU, MKL's tanh can take ten times as long as PyTorch's own sigmoid."""

import torch
from torch import Tensor

from carnet.models.kernels.switch import is_accelerated


def tanh(x: Tensor) -> Tensor:
    # In half precision the subtraction would lose digits.
    if not (is_accelerated() and x.is_cpu and x.dtype is torch.float32):
        return x.tanh()
    return (2 * x).sigmoid_().mul(2).sub_(1)
