"""Lightning's Trainer, from the `trainer`, `logger` and `callbacks` config groups."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning import callbacks as lightning_callbacks
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from carnet.errors import CarnetError, require
from carnet.models.kernels import has_fast_bfloat16
from carnet.settings.component import Component, parameters_of, require_known_keys
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run
from carnet.storage.swept import swept_settings
from carnet.training.averaging import Averaging
from carnet.training.checkpointing import Best, Last, Patience, Progress
from carnet.training.display import Examples, ProgressBar
from carnet.training.tables import Tables

# Flags that a run cannot do without, or that have a config group of their own.
FIXED = {"logger", "callbacks", "plugins", "enable_checkpointing", "barebones"}
FIXED |= {"use_distributed_sampler", "inference_mode", "default_root_dir"}
MAX_NAME = 80  # characters, of a folder that is named after settings
EXPECTED_WARNINGS = (
    *("many workers", "in eval mode", "LeafSpec", "logging interval", "exists and is not empty"),
    *("dataloader is not resumable", "before `optimizer.step"),
)


def build_trainer(settings: TrainSettings, **parts: Any) -> Trainer:
    """Without `parts`, it has no logger or callback, and serves to check flags and find devices."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)
    for expected in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", f".*{expected}")

    flags: dict[str, Any] = {
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 10,
    }
    flags |= settings.trainer.plain()
    require_known_keys("trainer", flags, [k for k in parameters_of(Trainer) if k not in FIXED])
    require(flags.get("limit_train_batches") != 0, "trainer.limit_train_batches must be above 0.")
    flags["precision"] = _precision(settings)
    slurm = [SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else []
    parts = {"logger": False, **parts, "plugins": [*parts.get("plugins", []), *slurm]}
    with explaining_refusals(ValueError, TypeError):
        return Trainer(**flags | parts, use_distributed_sampler=False)


def _precision(settings: TrainSettings) -> int | str:
    asked, gpu = settings.trainer.precision, None
    if settings.trainer.flags.get("accelerator") != "cpu":
        gpu = torch.accelerator.current_accelerator(check_available=True)
    is_fast = has_fast_bfloat16(gpu or torch.device("cpu"))
    if asked in ("auto", "auto-gpu"):
        is_wanted = settings.accelerate and settings.decoder.get("bfloat16") is not False
        return "bf16-mixed" if is_fast and is_wanted and (gpu or asked == "auto") else "32-true"
    if asked in ("bf16-mixed", "16-mixed") and not (gpu or is_fast):
        return "32-true"  # imitating bf16 takes fifteen times as long
    return asked


@contextmanager
def explaining_refusals(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # EarlyStopping has no class of its own for an unknown metric
        if isinstance(error, (MisconfigurationException, *kinds)) or "conditioned on" in str(error):
            raise CarnetError(f"The trainer settings cannot be used: {error}") from error
        raise


def build_run_trainer(settings: TrainSettings, run: Run, io: Any, first_step: int) -> Trainer:
    strategy, tables = build_trainer(settings).strategy, Tables()
    callbacks: list[Any] = [Progress(), tables, Examples(), Patience(settings)]
    if settings.optimizer.average:
        callbacks.insert(0, Averaging(settings.optimizer.average, strategy.root_device))
    if settings.trainer.flags.get("enable_progress_bar", True):
        callbacks.append(ProgressBar())
    own = [each.build(kind=Callback) for each in settings.callbacks.values()]
    if any(isinstance(each, lightning_callbacks.ProgressBar) for each in own):
        callbacks = [each for each in callbacks if not isinstance(each, ProgressBar)]
    for each in own:
        if isinstance(each, lightning_callbacks.ModelCheckpoint):
            is_inside = each.dirpath in (None, str(run.last.parent.resolve()))
            require(
                not (is_inside and (each.save_last or each.filename in ("best", "last"))),
                "A run keeps best.ckpt and last.ckpt itself. Give your ModelCheckpoint a dirpath.",
            )
    # Best before last: a kill between the two repeats the epoch, which writes it again.
    callbacks += [Best(settings, run), *own, Last(settings, run, tables)]

    unused = settings.finetune.blocks or (
        settings.attention.name == "none" and settings.head.name != "pooled"
    )
    if isinstance(strategy, DDPStrategy) and unused:  # some parameters get no gradient, or not yet
        flags = settings.trainer.flags | {"strategy": "ddp_find_unused_parameters_true"}
        settings = replace(settings, trainer=replace(settings.trainer, flags=flags))
    loggers = [_build_logger(each, run, first_step) for each in settings.logger.values()]
    return build_trainer(
        settings,
        logger=loggers or False,
        callbacks=callbacks,
        plugins=[io],
        default_root_dir=run.folder,
    )


def _build_logger(logger: Component, run: Run, first_step: int) -> Logger:
    """It writes in the run's folder, unless it is told otherwise."""
    kind, defaults = logger.resolve(), dict[str, Any]()
    if "save_dir" in parameters_of(kind):
        defaults["save_dir"] = str(run.folder / logger.arguments.get("save_dir", ""))
    if kind is TensorBoardLogger and first_step:  # later events belong to steps that are repeated
        defaults["purge_step"] = first_step
    if (
        kind is TensorBoardLogger
        and run.folder.name.isdigit()
        and "sub_dir" not in logger.arguments
    ):
        # It names a run after its folder, and a sweep's are only numbered.
        name = ",".join(f"{key}={value}" for key, value in swept_settings(run).items())
        defaults["sub_dir"] = re.sub(r"[^\w=,.+-]", "_", name)[:MAX_NAME].rstrip(".") or None
    return logger.updated(**defaults).build(kind=Logger)
