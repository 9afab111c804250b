"""When checkpoints are written, and when training stops."""

import signal
import time
from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, Trainer

from carnet.errors import Stopped, stop_on_signals
from carnet.storage.runs import Run
from carnet.training.module import CaptionModule
from carnet.training.records import FLUSH_BATCHES, Recorder


class Saver(Callback):
    """Keeps `best.ckpt` and `last.ckpt`. It runs after the recorder, which counts the batches.

    Lightning's own checkpoints cannot resume exactly within an epoch, and are not safe to share.
    """

    def __init__(self, module: CaptionModule, recorder: Recorder, run: Run) -> None:
        self.module, self.history, self.recorder, self.run = module, module.history, recorder, run
        self.score = module.config["monitor"].removeprefix("val/")
        self.signal_number = 0
        self.saved_at = time.monotonic()
        self.signals = ExitStack()

    def on_train_start(self, *_: Any) -> None:
        """From here on a signal only leaves a note, so that it never lands inside a step."""

        def note(number: int, _: object) -> None:
            self.signal_number = number

        self.signals.enter_context(stop_on_signals(note))

    def on_train_end(self, *_: Any) -> None:
        self.signals.close()

    def on_exception(self, *_: Any) -> None:
        self.signals.close()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # Ranks must agree, which costs a round trip, so they ask each other only now and then.
        batch, batches = self.history.batch, self.module.data.batches_per_epoch
        if trainer.world_size == 1 or (batch % FLUSH_BATCHES == 0 and batch < batches):
            minutes = self.module.config["checkpoint_minutes"]
            is_due = minutes is not None and time.monotonic() - self.saved_at > 60 * minutes
            if trainer.strategy.reduce_boolean_decision(
                is_due or self.signal_number > 0, all=False
            ):
                self._save_within_epoch()

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.signal_number and trainer.world_size == 1:
            self._save_within_epoch()

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        epoch, best_epoch = self.history.epoch, self.history.best_epoch(self.score)
        # Best first: a kill between the two repeats this epoch, which writes it again.
        if trainer.is_global_zero and best_epoch in (epoch, None):
            self.module.checkpoint(epoch, resumable=False).save(self.run.best)
        self.history.epoch, self.history.batch = epoch + 1, 0
        trainer.should_stop |= self.module.schedule.is_over(epoch, best_epoch)
        self._save_last(epoch)

    def _save_within_epoch(self) -> None:
        self.recorder.flush()
        self._save_last(self.history.epoch)

    def _save_last(self, epoch: int) -> None:
        trainer = self.module.trainer
        if trainer.is_global_zero:
            self.module.checkpoint(epoch, resumable=True).save(self.run.last)
            self.history.write_tables(self.run.folder)
        self.saved_at = time.monotonic()
        if trainer.strategy.reduce_boolean_decision(self.signal_number > 0, all=False):
            raise Stopped(self.signal_number or signal.SIGTERM)
