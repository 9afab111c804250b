"""A run's folder: which file is where, and who may write there."""

import csv
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from carnet.errors import CarnetError, require
from carnet.files import PARTIAL_SUFFIX, read_json, read_text, write_json, write_text
from carnet.settings.training import TrainSettings
from carnet.storage.environment import describe_environment
from carnet.storage.migrations import FORMAT_KEY, FORMAT_VERSION, upgrade_config


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def config_file(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def environment_file(self) -> Path:
        return self.folder / "environment.json"

    @property
    def metrics_file(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.folder / "metrics.json"

    @property
    def training_table(self) -> Path:
        return self.folder / "train_results.csv"

    @property
    def validation_table(self) -> Path:
        return self.folder / "validation_results.csv"

    @property
    def best(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def splits_file(self) -> Path:
        """The images of each split, with the references that were scored against."""
        return self.folder / "splits.json"

    def predictions_file(self, split: str) -> Path:
        return self.folder / f"predictions_{split}.json"

    def image_scores_file(self, split: str) -> Path:
        """Each image's part in the scores that `metrics=` added."""
        return self.folder / f"image_scores_{split}.json"

    @property
    def results(self) -> list[Path]:
        kinds = self.predictions_file, self.image_scores_file
        of_splits = [file(split) for file in kinds for split in ("val", "test")]
        return [self.metrics_file, self.splits_file, *of_splits]

    @property
    def files(self) -> list[Path]:
        """The files that training writes, and that no other command may replace."""
        figures = [self.folder / f"{name}.png" for name in ("caption", "attention")]
        records = [self.config_file, self.environment_file, self.best, self.last]
        return [*records, *self.results, self.training_table, self.validation_table, *figures]

    def read_settings(self) -> TrainSettings:
        require(self.config_file.is_file(), f"{self.folder} is not a run folder: no config.yaml.")
        try:
            config = yaml.safe_load(read_text(self.config_file))
        except yaml.YAMLError as error:
            raise CarnetError(f"{self.config_file} is damaged: {error}") from error
        is_ours = isinstance(config, dict) and {"encoder", "decoder", "data"} <= config.keys()
        require(is_ours, f"{self.config_file} is not the config of a carnet run.")
        try:
            version = config.pop(FORMAT_KEY, 1)
            return TrainSettings.parse(upgrade_config(config, version))
        except (CarnetError, TypeError) as error:
            raise CarnetError(f"{self.config_file} cannot be used: {error}") from error

    def write_settings(self, settings: TrainSettings) -> None:
        config = {FORMAT_KEY: FORMAT_VERSION, **settings.plain()}
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def lowest_validation_loss(self) -> float:
        rows = csv.DictReader(read_text(self.validation_table).splitlines())
        return min((float(row["loss"]) for row in rows if row["loss"]), default=math.inf)

    def begin_training(self, settings: TrainSettings) -> None:
        """Results from before a run is extended no longer describe it, so they are put aside."""
        if self.metrics_file.exists():
            aside = next(p for n in count(1) if not (p := self.folder / f"earlier/{n}").exists())
            aside.mkdir(parents=True)
            for path in filter(Path.exists, self.results):
                path.rename(aside / path.name)
        self.write_settings(settings)

    @contextmanager
    def started(self, settings: TrainSettings, command: str, is_new: bool) -> Iterator[None]:
        """Claim the folder for a run. One that is refused before it trains leaves it free."""
        if is_new:
            self._require_free()  # before the lock's file is put there
        else:
            has_trained = self.metrics_file.exists() or self.training_table.exists()
            for needed, other, is_due in (
                (self.last, self.folder, has_trained),
                (self.best, self.last, self.metrics_file.exists()),
            ):
                require(
                    needed.exists() or not is_due,
                    f"{needed} is gone, so this run cannot go on. To train further, start a new "
                    f"run with init_from={shlex.quote(str(other))}",
                )
        try:
            with self.claimed():
                if is_new:
                    self._require_free()
                    self.write_settings(settings)
                starts = read_json(self.environment_file) if self.environment_file.exists() else []
                write_json(self.environment_file, [*starts, describe_environment(command)])
                try:
                    yield
                except CarnetError:
                    if is_new and not self.last.parent.exists():
                        self.discard()
                    raise
        finally:
            if not self.config_file.exists():  # only now: Windows cannot unlink a held lock
                (self.folder / ".lock").unlink(missing_ok=True)

    def record_hardware(self, device: str, precision: str) -> None:
        """What `auto` came to mean, in the latest start."""
        *earlier, start = read_json(self.environment_file)
        write_json(
            self.environment_file, [*earlier, start | {"device": device, "precision": precision}]
        )

    def discard(self) -> None:
        """Leave the folder free again, after a run that trained nothing."""
        self.config_file.unlink()
        self.environment_file.unlink()

    def _require_free(self) -> None:
        own = self.environment_file, self.last.parent
        require(
            not (self.config_file.exists() and any(map(Path.exists, own))),
            f"{self.folder} already holds a run. Choose another folder, or continue it with "
            f"resume={shlex.quote(str(self.folder))}",
        )
        taken = ", ".join(path.name for path in self.files if path.exists())
        require(not taken, f"{self.folder} already holds {taken}. Choose another folder.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The lock ends with the process, however that ends."""
        lock = FileLock(self.folder / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise CarnetError(f"Another process is training in {self.folder}.") from error
        except OSError as error:
            raise CarnetError(f"Cannot write in {self.folder}: {error.strerror}.") from error
        try:
            if self.config_file.exists():  # remove what a killed writer left
                for folder in (self.folder, self.last.parent):
                    for partial in filter(Path.is_file, folder.glob(f".*{PARTIAL_SUFFIX}")):
                        partial.unlink()
            yield
        finally:
            lock.release()


def runs_within(folder: Path) -> Iterator[Path]:
    """It does not look inside a run, where a logger may keep a config.yaml of its own."""
    for parent, folders, files in os.walk(folder):
        if Run(folder).config_file.name in files:
            folders.clear()
            yield Path(parent)
