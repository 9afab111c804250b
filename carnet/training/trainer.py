"""Lightning's Trainer, from the `trainer` config group."""

import inspect
import logging
import warnings
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from carnet.errors import CarnetError, require_choice
from carnet.models.kernels import has_fast_bfloat16
from carnet.settings.config import Config

PRECISIONS = ("32", "32-true", "bf16-mixed", "16-mixed")
# An epoch ends with one validation, of the weights that are then saved, and clipping is by norm.
UNSUPPORTED = {"val_check_interval", "overfit_batches", "gradient_clip_algorithm", "callbacks"}
EXPECTED_WARNINGS = ("many workers", "in eval mode", "LeafSpec", "logging interval", "yielded None")
QUIETER = {"enable_progress_bar", "enable_model_summary"}  # Lightning's own are always off


def build_trainer(config: Config) -> Trainer:
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    for expected in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", f".*{expected}")

    settings = dict(config["trainer"])
    ours: dict[str, Any] = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "num_sanity_val_steps": 0,
        "reload_dataloaders_every_n_epochs": 1,
        "use_distributed_sampler": False,
        "inference_mode": False,
        "plugins": [SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else None,
    }
    allowed = inspect.signature(Trainer).parameters.keys() - ours - UNSUPPORTED | QUIETER
    settings = {key: value for key, value in settings.items() if key not in QUIETER}
    for key in settings:
        require_choice("trainer key", key, allowed)
    settings.pop("limit_train_batches", None)  # the data module applies it
    if settings["precision"] == "auto":
        on_gpu = settings["accelerator"] != "cpu" and torch.cuda.is_available()
        native = on_gpu and has_fast_bfloat16(torch.device("cuda"))
        settings["precision"] = "bf16-mixed" if native else "32-true"
    require_choice("trainer.precision", str(settings["precision"]), PRECISIONS)
    try:
        trainer = Trainer(**settings, **ours)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise CarnetError(f"The trainer settings cannot be used: {error}") from error
    if isinstance(trainer.strategy, DDPStrategy) and config["finetune"]["blocks"]:
        # The blocks to tune are registered from the start, and have no gradient until their epoch.
        settings["strategy"] = "ddp_find_unused_parameters_true"
        return Trainer(**settings, **ours)
    return trainer
