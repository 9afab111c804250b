"""Label-smoothed cross-entropy in few passes over the vocabulary."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels.switch import is_accelerated


def token_cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """`F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)`"""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not is_accelerated():
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    return _CrossEntropy.apply(logits, targets[:, None], smoothing)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        ctx.save_for_backward(logits, targets)
        ctx.smoothing = smoothing
        log_probs = logits.log_softmax(1)
        losses = -log_probs.gather(1, targets)[:, 0]
        return losses.lerp(-log_probs.mean(1), smoothing) if smoothing else losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, targets = ctx.saved_tensors
        grad = grad[:, None]
        result = logits.softmax(1)
        if torch.is_grad_enabled():  # `create_graph=True`: softmax keeps its output for that
            result = result.clone()
        result = result.sub_(ctx.smoothing / logits.shape[1]).mul_(grad)
        return result.scatter_add_(1, targets, grad * (ctx.smoothing - 1)), None, None
