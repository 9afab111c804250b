"""What a finished run left in its folder."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from carnet.data.corpus import load_corpus
from carnet.data.results import pair, read_predictions
from carnet.errors import CarnetError, require, require_choice
from carnet.files import read_json
from carnet.metrics import ImageScores
from carnet.metrics.scoring import Scorer
from carnet.settings.data import DataPaths
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run

SCORED_SPLITS = ("val", "test")
References = Mapping[str, Sequence[str]]  # by image id


class Rescored(NamedTuple):
    captions: dict[str, str]  # by image id
    scores: ImageScores
    scorer: Scorer


@dataclass(frozen=True, eq=False)
class FinishedRun:
    run: Run
    split: str
    settings: TrainSettings
    scores: dict[str, float]
    protocol: dict[str, Any]  # what must be equal in runs that are compared
    precision: str | None  # of the backbone's features
    best_epoch: int

    @classmethod
    def read(cls, folder: Path, split: str) -> Self:
        require_choice("split", split, SCORED_SPLITS)
        run = Run(folder)
        settings = run.read_settings()
        require(run.metrics_file.is_file(), f"{folder} has not finished: it has no metrics.json.")
        metrics = read_json(run.metrics_file)
        try:
            recorded = metrics["protocol"]
            protocol = {
                **{key: recorded[key] for key in ("fingerprint", "tokenizer")},
                "references": {split: recorded["references"].get(split)},
                "search": settings.search.plain(),  # these are migrated, unlike the recorded ones
            }
            if protocol["tokenizer"] == "characters" and "precision" not in recorded:
                protocol["tokenizer"] = "ptb-characters"  # what format 1 meant by it
            scores = {key: float(value) for key, value in metrics[split].items()}
            best_epoch = int(metrics["best_epoch"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CarnetError(f"{run.metrics_file} does not hold the results of a run.") from error
        require(scores, f"{folder} did not score the {split} split. Use split=val.")
        return cls(run, split, settings, scores, protocol, recorded.get("precision"), best_epoch)

    @property
    def folder(self) -> Path:
        return self.run.folder

    @cached_property
    def stored_references(self) -> References:
        """Those that the split was scored against. A run of format 1 stores none."""
        if not self.run.splits_file.exists():
            return {}
        try:
            stored = read_json(self.run.splits_file)["references"].get(self.split, {})
            return {image: list(map(str, captions)) for image, captions in stored.items()}
        except (KeyError, TypeError, AttributeError) as error:
            raise CarnetError(f"{self.run.splits_file} does not hold a run's splits.") from error

    def references(self, moved: DataPaths) -> References:
        """No image is opened for them."""
        if self.stored_references:
            return self.stored_references
        with reading_data():
            corpus = load_corpus(self.settings.data.moved(moved), _EveryImage())
        return {str(r.image_id): r.captions for split in corpus.splits.values() for r in split}

    def rescored(self, references: References) -> Rescored:
        """The run's captions and their scores, which must be as recorded."""
        file = self.run.predictions_file(self.split)
        ids, captions, groups = pair(read_predictions(file), references, (file, "the data set"))
        for tokens in (self.protocol["tokenizer"], "words"):  # test may be in another language
            scores = (scorer := Scorer(groups, tokens)).per_image(captions)
            if all(abs(x - self.scores.get(key, 0)) < 1e-6 for key, x in scores.corpus().items()):
                return Rescored(dict(zip(map(str, ids), captions, strict=True)), scores, scorer)
        raise CarnetError(
            f"The captions in {file} no longer give the scores in metrics.json: "
            "they, or the data set's references, have changed."
        )


class _EveryImage:
    """Stands in for outside features, so that references are read without opening an image."""

    def __contains__(self, key: object) -> bool:
        return True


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
