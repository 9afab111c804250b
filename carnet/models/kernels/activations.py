"""On the CPU, MKL's tanh can take ten times as long as PyTorch's own sigmoid."""

import torch
from torch import Tensor


def tanh(x: Tensor) -> Tensor:
    if not (
        x.is_cpu and x.dtype is torch.float32
    ):  # in half precision the subtraction loses digits
        return x.tanh()
    return (2 * x).sigmoid_().mul(2).sub_(1)
