"""What a finished run left in its folder."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from carnet.data.records import Record
from carnet.data.results import pair, read_predictions
from carnet.errors import CarnetError, require, require_choice
from carnet.files import read_json
from carnet.metrics import ImageScores
from carnet.metrics.scoring import Scorer
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run

SCORED_SPLITS = ("val", "test")
PROTOCOL_KEYS = ("fingerprint", "tokenizer", "references", "search")


@dataclass(frozen=True, eq=False)
class FinishedRun:
    run: Run
    split: str
    settings: TrainSettings
    scores: dict[str, float]
    protocol: dict[str, Any]
    best_epoch: int

    @classmethod
    def read(cls, folder: Path, split: str) -> Self:
        require_choice("split", split, SCORED_SPLITS)
        run = Run(folder)
        settings = run.read_settings()
        require(run.metrics_file.is_file(), f"{folder} has not finished: it has no metrics.json.")
        metrics = read_json(run.metrics_file)
        try:
            protocol = {key: metrics["protocol"][key] for key in PROTOCOL_KEYS}
            scores = {key: float(value) for key, value in metrics[split].items()}
            best_epoch = int(metrics["best_epoch"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CarnetError(f"{run.metrics_file} does not hold the results of a run.") from error
        require(scores, f"{folder} did not score the {split} split. Use split=val.")
        return cls(run, split, settings, scores, protocol, best_epoch)

    @property
    def folder(self) -> Path:
        return self.run.folder

    def rescored(self, records: Iterable[Record]) -> tuple[dict[Record, str], ImageScores]:
        """The run's caption for each image, and their scores, which must be as recorded."""
        file = self.run.predictions_file(self.split)
        by_id = {str(record.image_id): record for record in records}
        references = {key: record.captions for key, record in by_id.items()}
        ids, captions, groups = pair(read_predictions(file), references, (file, "the data set"))
        scores = Scorer(groups, self.settings.data.tokenizer).per_image(captions)
        recomputed = scores.corpus()
        require(
            all(abs(value - self.scores.get(key, 0)) < 1e-6 for key, value in recomputed.items()),
            f"The captions in {file} no longer give the scores in metrics.json: "
            "they, or the data set's references, have changed.",
        )
        return {by_id[str(key)]: text for key, text in zip(ids, captions, strict=True)}, scores


@contextmanager
def reading_data() -> Iterator[None]:
    """A run names its data by a path, which the user did not type this time."""
    try:
        yield
    except CarnetError as error:
        advice = (
            "If the run's data has moved, add data.root=DIR, or data.captions=FILE for a table."
        )
        raise CarnetError(f"{error}\n{advice}") from error


def find_runs(folders: Iterable[Path], split: str) -> list[FinishedRun]:
    """Each folder is a run, or holds runs at any depth, as a sweep does."""
    found: dict[Path, Path] = {}  # by real path, so that a run named twice counts once
    for folder in folders:
        require(folder.is_dir(), f"{folder} is not a folder.")
        for each in [folder] if Run(folder).config_file.exists() else _finished_within(folder):
            found.setdefault(each.resolve(), each)
    return [FinishedRun.read(folder, split) for folder in found.values()]


def _finished_within(sweep: Path) -> list[Path]:
    def in_job_order(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))

    finished = []
    for file in sorted(sweep.rglob(Run(sweep).config_file.name), key=in_job_order):
        if Run(file.parent).metrics_file.exists():
            finished.append(file.parent)
        else:
            print(f"Left out {file.parent}, which has not finished.", file=sys.stderr)
    require(finished, f"{sweep} is not a run folder, and holds no finished run.")
    return finished
