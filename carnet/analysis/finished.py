"""What a finished run left in its folder."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from carnet.data.corpus import load_corpus
from carnet.data.records import Record
from carnet.data.results import pair, read_predictions
from carnet.errors import CarnetError, require, require_choice
from carnet.files import read_json
from carnet.metrics import ImageScores
from carnet.metrics.headings import Score, described_scores
from carnet.metrics.measurement import Measurement
from carnet.metrics.scoring import Scorer
from carnet.settings.base import Plain, flatten
from carnet.settings.data import DataPaths
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run, runs_within

SCORED_SPLITS = ("val", "test")
References = Mapping[str, Sequence[str]]  # by image id
_REASONS = {
    "fingerprint": "Their splits hold different images or captions.",
    "tokenizer": "Their scores count different tokens.",
    "references": "They were scored against different references.",
    "search": "To compare the searches as well, add vary_search=true.",
}


class Rescored(NamedTuple):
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
    added_scores: dict[str, tuple[Score, Plain]]  # by plug-ins, each with its settings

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
                # These are migrated, unlike the recorded ones. Precision is no other protocol.
                "search": replace(settings.search, int8=False).plain(),
            }
            if protocol["tokenizer"] == "characters" and "precision" not in recorded:
                protocol["tokenizer"] = "ptb-characters"  # what format 1 meant by it
            scores = {key: float(value) for key, value in metrics[split].items()}
            best_epoch = int(metrics["best_epoch"])
            added = {
                key: (score, dict(recorded["metrics"][key]["settings"]))
                for key, score in described_scores(recorded).items()
                if key in scores
            }
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CarnetError(f"{run.metrics_file} does not hold the results of a run.") from error
        require(scores, f"{folder} did not score the {split} split. Use split=val.")
        precision = recorded.get("precision")
        return cls(run, split, settings, scores, protocol, precision, best_epoch, added)

    @property
    def folder(self) -> Path:
        return self.run.folder

    @property
    def predictions_file(self) -> Path:
        return self.run.predictions_file(self.split)

    def measurements(self) -> dict[str, Measurement]:
        file = self.run.image_scores_file(self.split)
        stored = read_json(file) if self.added_scores and file.exists() else {}
        try:
            images = {
                key: {image: (float(above), float(below)) for image, (above, below) in own.items()}
                for key, own in stored.items()
            }
        except (TypeError, ValueError, AttributeError) as error:
            raise CarnetError(f"{file} does not hold the scores of a run's images.") from error
        return {
            key: Measurement(score, settings, self.scores[key], images.get(key, {}))
            for key, (score, settings) in self.added_scores.items()
        }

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
        if self.stored_references:
            return self.stored_references
        ids = list(map(str, read_predictions(self.predictions_file)))
        return {image: record.captions for image, record in self.records(moved, ids).items()}

    def records(self, moved: DataPaths, ids: Iterable[str]) -> dict[str, Record]:
        """These images, as the run's data set lists them now. None is opened."""
        with reading_data():
            corpus, wanted = load_corpus(self.settings.data.moved(moved), _EveryImage()), set(ids)
        records = (record for split in corpus.splits.values() for record in split)
        return {str(each.image_id): each for each in records if str(each.image_id) in wanted}

    def rescored(self, references: References, order: Sequence[str] = ()) -> Rescored:
        """The scores of the run's captions, which must be as recorded."""
        file = self.predictions_file
        predicted = {str(image): text for image, text in read_predictions(file).items()}
        ordered = {image: predicted[image] for image in order or predicted}
        _, captions, groups = pair(ordered, references, (file, "the data set"))
        for tokens in (self.protocol["tokenizer"], "words"):  # test may be in another language
            scores = (scorer := Scorer(groups, tokens)).per_image(captions)
            if all(abs(x - self.scores.get(key, 0)) < 1e-6 for key, x in scores.corpus().items()):
                return Rescored(scores, scorer)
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


def require_comparable(runs: Sequence[FinishedRun], vary_search: bool) -> None:
    for first, other in product(runs[:1], runs[1:]):
        for part in first.protocol:
            ours, theirs = (dict(flatten({part: run.protocol[part]})) for run in (first, other))
            changes = [
                f"{k} is {v} and {theirs.get(k)}" for k, v in ours.items() if v != theirs.get(k)
            ]
            require(
                not changes or (part == "search" and vary_search),
                f"{first.folder} and {other.folder} cannot be compared: {'; '.join(changes)}. "
                f"{_REASONS[part]}",
            )
        known = [run.stored_references.keys() for run in (first, other)]
        require(
            not all(known) or known[0] == known[1],
            f"{first.folder} and {other.folder} cannot be compared: they lost different images.",
        )


def find_sources(paths: Iterable[Path], split: str) -> list[FinishedRun | Path]:
    """Each is a predictions file, a run, or a folder with runs at any depth, such as a sweep."""
    found: dict[Path, Path] = {}  # by real path, so that one that is named twice counts once
    for path in paths:
        require(path.exists(), f"{path} is not a folder or a file.")
        is_sweep = path.is_dir() and not Run(path).config_file.exists()
        for each in _finished_within(path) if is_sweep else [path]:
            found.setdefault(each.resolve(), each)
    return [FinishedRun.read(path, split) if path.is_dir() else path for path in found.values()]


def _finished_within(sweep: Path) -> list[Path]:
    def in_job_order(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))

    finished = []
    for folder in sorted(runs_within(sweep), key=in_job_order):
        if Run(folder).metrics_file.exists():
            finished.append(folder)
        else:
            print(f"Left out {folder}, which has not finished.", file=sys.stderr)
    require(finished, f"{sweep} is not a run folder, and holds no finished run.")
    return finished
