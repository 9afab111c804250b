"""When checkpoints are written, and when training stops."""

import math
import signal
import sys
import time
from contextlib import ExitStack
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint, Timer

from carnet.errors import Stopped, stop_on_signals
from carnet.metrics.plugins import monitor_mode
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run
from carnet.training.tables import Tables


class Progress(Callback):
    """Moves the run's position on, before any callback can write a checkpoint."""

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        position, batches = trainer.datamodule.position, trainer.num_training_batches
        position.end_batch(batches, trainer.global_step, trainer.world_size)
        trainer.should_stop |= trainer.global_step == trainer.max_steps  # which validates once more

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        trainer.datamodule.position.is_validated = True

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        trainer.datamodule.position.end_epoch(trainer.num_training_batches)


class Best(ModelCheckpoint):
    """Keeps `best.ckpt`. Lightning's would forget the best score when a run's folder has moved."""

    state_key = "best"

    def __init__(self, settings: TrainSettings, run: Run) -> None:
        super().__init__(
            run.best.parent,
            run.best.stem,
            settings.monitor,
            mode=monitor_mode(settings.monitor, settings.metrics),
            save_on_train_epoch_end=False,
            enable_version_counter=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {} if self.best_model_score is None else {"score": float(self.best_model_score)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        path, score = self.format_checkpoint_name({}), torch.tensor(state_dict["score"])
        self.best_k_models, self.best_model_score = {path: score}, score
        self.best_model_path = self.kth_best_model_path = path


class Patience(EarlyStopping):
    """Counts epochs, and only in the last stage: an earlier plateau must not skip that."""

    state_key = "patience"

    def __init__(self, settings: TrainSettings) -> None:
        mode = monitor_mode(settings.monitor, settings.metrics)
        super().__init__(settings.monitor, mode=mode, check_on_train_epoch_end=False)
        self.epochs, self.last_stage = settings.patience, settings.last_stage

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        batches = trainer.num_training_batches
        is_last_stage = trainer.current_epoch + 1 >= self.last_stage
        between = (trainer.val_check_batch or batches) * (trainer.check_val_every_n_epoch or 1)
        self.patience = (
            math.ceil(self.epochs * batches / between)
            if self.epochs and is_last_stage
            else sys.maxsize
        )
        super().on_validation_end(trainer, module)
        if not is_last_stage:
            self.wait_count = 0

    def state_dict(self) -> dict[str, Any]:
        return {"score": float(self.best_score), "waited": self.wait_count}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.wait_count = torch.tensor(state_dict["score"]), state_dict["waited"]


class Last(Checkpoint):
    """Keeps `last.ckpt`. ModelCheckpoint ignores signals, and can lose an accumulated gradient."""

    def __init__(self, settings: TrainSettings, run: Run, tables: Tables) -> None:
        self.run, self.tables, minutes = run, tables, settings.checkpoint_minutes
        self.seconds = math.inf if minutes is None else 60 * minutes
        self.saved_at, self.signal_number, self.signals = time.monotonic(), 0, ExitStack()
        self.is_between_steps, self.steps = False, 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """From here on a signal only leaves a note, so that it never lands inside a step."""

        def note(number: int, _: object) -> None:
            if self.signal_number in (0, signal.SIGINT, signal.SIGTERM):  # or it asks to requeue
                self.signal_number = number

        self.signals.enter_context(stop_on_signals(note))
        self.steps = trainer.global_step
        if trainer.is_global_zero:  # only now is it certain that these settings work
            self.run.begin_training(module.settings)

    def teardown(self, *_: Any, **__: Any) -> None:
        self.signals.close()

    on_exception = teardown

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self.is_between_steps = trainer.global_step > self.steps and not trainer.should_stop
        self.steps = trainer.global_step
        is_due = self.signal_number > 0 or time.monotonic() - self.saved_at > self.seconds
        if self.is_between_steps and trainer.strategy.reduce_boolean_decision(is_due, all=False):
            self._save(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.signal_number and self.is_between_steps and trainer.world_size == 1:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        position = trainer.datamodule.position
        left = [each.time_remaining() for each in trainer.callbacks if isinstance(each, Timer)]
        is_at_limit = position.steps == trainer.max_steps or any(x and x < 0 for x in left)
        may_stop = position.has_reached(trainer.min_epochs, trainer.min_steps)
        position.has_stopped = trainer.should_stop and may_stop and not is_at_limit
        self._save(trainer)

    def _save(self, trainer: Any) -> None:
        if not trainer.fast_dev_run:
            self.tables.flush(trainer)
            trainer.save_checkpoint(self.run.last, weights_only=False)
            if trainer.is_global_zero:
                self.tables.write(self.run, trainer.lightning_module.metrics.scores)
        self.saved_at = time.monotonic()
        if trainer.strategy.reduce_boolean_decision(self.signal_number > 0, all=False):
            raise Stopped(self.signal_number or signal.SIGTERM)
