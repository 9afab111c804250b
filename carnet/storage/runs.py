"""A run's folder: which file is where, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from carnet.errors import CarnetError, require
from carnet.files import PARTIAL_SUFFIX, read_text, write_text


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def config_file(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def metrics_file(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.folder / "metrics.json"

    @property
    def best(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    def predictions_file(self, split: str) -> Path:
        return self.folder / f"predictions_{split}.json"

    def read_config(self) -> dict[str, Any]:
        require(self.config_file.is_file(), f"{self.folder} is not a run folder: no config.yaml.")
        try:
            config = yaml.safe_load(read_text(self.config_file))
        except yaml.YAMLError as error:
            raise CarnetError(f"{self.config_file} is damaged: {error}") from error
        is_ours = isinstance(config, dict) and {"encoder", "decoder", "data"} <= config.keys()
        require(is_ours, f"{self.config_file} is not the config of a carnet run.")
        return config

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def begin_training(self, config: dict[str, Any]) -> None:
        """Results from before a run is extended no longer describe it."""
        for path in (self.metrics_file, *map(self.predictions_file, ("val", "test"))):
            path.unlink(missing_ok=True)
        self.write_config(config)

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
                    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
                        partial.unlink()
            yield
        finally:
            lock.release()
