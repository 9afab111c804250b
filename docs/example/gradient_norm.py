"""A Lightning callback that logs the size of each step's gradient."""

from pytorch_lightning import Callback, LightningModule, Trainer
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer


class GradientNorm(Callback):
    def on_before_optimizer_step(
        self, trainer: Trainer, module: LightningModule, optimizer: Optimizer
    ) -> None:
        gradients = [each.grad for each in module.parameters() if each.grad is not None]
        module.log("train/gradient_norm", get_total_norm(gradients))
