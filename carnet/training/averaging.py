"""An exponential moving average (EMA) of the weights, which is what gets validated and saved."""

from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class Averaging(WeightAveraging):
    """Lightning's would copy a frozen backbone too, so it is shown only the weights that learn."""

    def __init__(self, decay: float, device: torch.device) -> None:
        def update(averages: list[Tensor], weights: list[Tensor], count: Tensor) -> None:
            warming_up = (1 + int(count)) / (10 + int(count))  # forget the random start quickly
            get_ema_multi_avg_fn(min(decay, warming_up))(averages, weights, count)

        super().__init__(device, multi_avg_fn=update)
        self.learning, self.is_swapped = LightningModule(), False

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self.learning.weights = nn.ParameterList(module.trained.values())
        super().setup(trainer, self.learning, stage)

    def on_train_batch_end(self, trainer: Trainer, _: Any, *rest: Any) -> None:
        super().on_train_batch_end(trainer, self.learning, *rest)

    def on_validation_epoch_start(self, trainer: Trainer, _: Any) -> None:
        super().on_validation_epoch_start(trainer, self.learning)
        self.is_swapped = True

    def on_validation_epoch_end(self, trainer: Trainer, _: Any) -> None:
        super().on_validation_epoch_end(trainer, self.learning)
        self.is_swapped = False

    def on_train_end(self, trainer: Trainer, _: Any) -> None:
        super().on_train_end(trainer, self.learning)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        own = {"state_dict": self.learning.state_dict()}
        super().on_save_checkpoint(trainer, self.learning, own)
        pair = [own[key].values() for key in ("state_dict", "current_model_state")]
        averaged, unaveraged = pair[::-1] if self.is_swapped else pair
        for name, tensor in zip(module.trained, averaged, strict=True):
            checkpoint["state_dict"][f"model.{name}"] = tensor
        checkpoint["unaveraged"] = dict(zip(module.trained, unaveraged, strict=True))

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """The module has just been given the averaged weights."""
        averaged, unaveraged = self.learning.state_dict(), checkpoint["unaveraged"]
        current = dict(zip(averaged, map(unaveraged.get, module.trained), strict=True))
        own = {
            "state_dict": averaged,
            "current_model_state": current,
            "averaging_state": {"n_averaged": torch.tensor(checkpoint["global_step"])},
        }
        super().on_load_checkpoint(trainer, self.learning, own)
