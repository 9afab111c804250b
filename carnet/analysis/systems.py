"""Runs and other systems' prediction files, scored on the same images in the same way."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from carnet.analysis.finished import FinishedRun
from carnet.data.captioned_files import Row, locate_pictures, read_rows
from carnet.data.records import Annotations, ImageId, Record
from carnet.data.references import match, read_any_layout
from carnet.errors import require
from carnet.inference.measuring import Metrics, needs_of, values
from carnet.metrics import ImageScores, describe
from carnet.metrics.headings import SCORES, Score
from carnet.metrics.measurement import Measurement, quotient
from carnet.metrics.scoring import Scorer
from carnet.settings.component import Component
from carnet.settings.data import DataPaths

Source = FinishedRun | Path


@dataclass(frozen=True)
class Split:
    """The images that every system has captioned. A record's path may be only a file's name."""

    name: str
    records: list[Record]
    scorer: Scorer
    other_ids: dict[ImageId, ImageId] = field(default_factory=dict)  # such as Karpathy's imgid

    @property
    def ids(self) -> list[str]:
        return [str(record.image_id) for record in self.records]


@dataclass(frozen=True, eq=False)
class System:
    path: Path  # a run's folder, or a predictions file
    run: FinishedRun | None
    captions: list[list[str]]  # for each of the split's images, best first
    image_scores: ImageScores
    scores: dict[str, float]
    measurements: dict[str, Measurement]  # by plug-ins

    def statistic(self, key: str, ids: Sequence[str]) -> Callable[[np.ndarray], float]:
        """A score, as a function of how often each image counts."""
        if key not in self.measurements:
            return lambda weights: self.image_scores.corpus(weights)[key]
        parts = self.measurements[key].parts(ids)
        return lambda weights: quotient(weights @ parts)


def read_systems(
    sources: Sequence[Source], moved: DataPaths, references: Path | None = None
) -> tuple[Split, list[System]]:
    """The runs decide the images and their references. Without a run, the first file does."""
    runs = [each for each in sources if isinstance(each, FinishedRun)]
    files = {each: _rows(each) for each in sources if isinstance(each, Path)}
    if runs:
        split = _split_of_runs(runs, moved)
    else:
        require(references, "With no run to take them from, the files need references=FILE.")
        split = _split_of_file(*next(iter(files.items())), Path(str(references)))
    return split, [
        _from_file(each, files[each], split) if isinstance(each, Path) else _from_run(each, split)
        for each in sources
    ]


def measured(
    split: Split,
    systems: Sequence[System],
    components: Mapping[str, Component],
    pictures: Callable[[set[str]], Mapping[str, Record]],
    device: Any,
) -> list[System]:
    """With these plug-ins' scores. `pictures` gives each id's record on disk, for some needs."""
    needs, records = needs_of(components), split.records
    if needs & {"images", "annotations"}:
        found = pictures(needs)
        records = [replace(found.get(str(x.image_id), x), captions=x.captions) for x in records]
    for system in systems if "alternatives" in needs else ():
        has_several = any(own[1:] for own in system.captions)
        require(has_several, f"{system.path} has one caption an image, and a score needs several.")
    metrics = Metrics.build(components, [records], split.scorer.protocol, True, device)
    return [
        replace(own, scores=own.scores | values(new), measurements=own.measurements | new)
        for own in systems
        for new in [metrics(records, own.captions)]
    ]


def pictures_of_files(
    split: Split, references: Path, images: str | None, needs: set[str]
) -> dict[str, Record]:
    rows = {record.image_id: Row("", [], str(record.path)) for record in split.records}
    files = locate_pictures(rows, references, images, needs)
    return {str(each.image_id): replace(each, path=files[each.image_id]) for each in split.records}


def shared_scores(systems: Sequence[System]) -> dict[str, Score]:
    """Those that all the systems have, and that were measured alike. It says which were not."""
    added = {key: own for system in systems for key, own in system.measurements.items()}
    shared, left_out = {}, []
    for key, score in (SCORES | {key: own.score for key, own in added.items()}).items():
        settings = [each.measurements[key].settings for each in systems if key in each.measurements]
        has_key = [key in each.scores for each in systems]
        if all(has_key) and all(each == settings[0] for each in settings):
            shared[key] = score
        elif any(has_key) and (key in added or key == "meteor"):
            left_out.append(score.heading)
    if left_out:
        print(
            f"Left out {', '.join(left_out)}: not every system was measured so, with the same "
            "settings. To measure them all now, add metrics=[...].",
            file=sys.stderr,
        )
    return shared


def _rows(file: Path) -> dict[ImageId, Row]:
    rows, notes = read_rows(file)
    for note in notes:
        print(note, file=sys.stderr)
    return rows


def _split_of_runs(runs: Sequence[FinishedRun], moved: DataPaths) -> Split:
    run = next((each for each in runs if each.stored_references), runs[0])
    references = run.references(moved)
    scorer, file = run.rescored(references).scorer, run.predictions_file
    records = [
        Record(image, Path(row.file or str(image)), tuple(references[str(image)]), None, file)
        for image, row in _rows(file).items()
    ]
    return Split(run.split, records, scorer)


def _split_of_file(file: Path, rows: Mapping[ImageId, Row], references: Path) -> Split:
    known = read_any_layout(references)
    matched, _ = _matched(rows, known)
    unknown = [str(image) for image in rows if image not in matched]
    require(
        not unknown,
        f"{len(unknown):,} of the {len(rows):,} images in {file}, such as "
        f"{', '.join(unknown[:3])}, have no caption in {references}.",
    )
    flagged = {record.image_id for record in known.all_flagged}
    records = [matched[image] for image in rows if matched[image].image_id not in flagged]
    require(records, f"Every reference in {references} for these images is flagged.")
    return Split("given", records, Scorer([each.captions for each in records]), known.other_ids)


def _from_run(run: FinishedRun, split: Split) -> System:
    references = {str(record.image_id): record.captions for record in split.records}
    rows = {str(image): row for image, row in _rows(run.predictions_file).items()}
    require(rows.keys() == references.keys(), f"{run.folder} captioned other images than the rest.")
    captions = [[rows[image].caption, *rows[image].alternatives] for image in references]
    scores = run.rescored(references, order=split.ids).scores
    return System(run.folder, run, captions, scores, run.scores, run.measurements())


def _from_file(file: Path, rows: Mapping[ImageId, Row], split: Split) -> System:
    matched, ways = _matched(rows, Annotations(split.records, other_ids=split.other_ids))
    by_id = {record.image_id: rows[image] for image, record in matched.items()}
    lacking = [str(each.image_id) for each in split.records if each.image_id not in by_id]
    require(
        not lacking,
        f"{file} has no caption for {len(lacking):,} of the {len(split.records):,} images of the "
        f"{split.name} split, such as {', '.join(lacking[:3])}. Its own ids look like "
        f"{next(iter(rows))}. Systems are compared on the same images: is split= right?",
    )
    for way in ways:
        print(f"Matched {file} to the images by {way}.", file=sys.stderr)
    if others := len(rows) - len(by_id):
        print(f"Not scoring {others:,} other images in {file}.", file=sys.stderr)
    ordered = [by_id[record.image_id] for record in split.records]
    texts, scorer = [row.caption for row in ordered], split.scorer
    image_scores = scorer.per_image(texts)
    scores = image_scores.corpus() | describe(list(map(scorer.tokens, texts)), scorer.english)
    captions = [[row.caption, *row.alternatives] for row in ordered]
    return System(file, None, captions, image_scores, scores, {})


def _matched(
    rows: Mapping[ImageId, Row], known: Annotations
) -> tuple[dict[ImageId, Record], list[str]]:
    """By id, unless the rows' file names say otherwise: a system may number images its own way."""
    by_id, ways = match(list(rows), known)
    names_agree = all(Path(rows[k].file or x.path).name == x.path.name for k, x in by_id.items())
    if names_agree and len(by_id) >= min(len(rows), len(known.records)):
        return by_id, ways
    named = {row.file: image for image, row in rows.items() if row.file}
    by_name, name_ways = match(list(named), known)
    if len(by_name) < len(by_id):
        return by_id, ways
    return {named[str(name)]: record for name, record in by_name.items()}, name_ways
