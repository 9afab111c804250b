"""One self-contained page about a run, or two side by side: curves, scores, faults and images."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from tqdm import tqdm

from carnet.analysis.bootstrap import interval, resampled
from carnet.analysis.cards import caption_part, card
from carnet.analysis.differences import ABSENT
from carnet.analysis.plots import learning_curves
from carnet.analysis.replay import replayed
from carnet.analysis.shareable import picture_names, run_title, shareable_settings
from carnet.analysis.systems import Split, System, measured, shared_scores
from carnet.data.records import Record
from carnet.errors import require
from carnet.figures.drawing import BOXES_DRAWN
from carnet.inference.caption import Caption
from carnet.inference.evaluation import Evaluation, collapse_warning
from carnet.metrics import has_bad_ending, repeated_trigrams
from carnet.metrics.headings import Score
from carnet.metrics.measurement import quotient
from carnet.metrics.scoring import Scorer
from carnet.settings.component import Component

RESAMPLES = 2000  # for the interval of a difference, as in carnet compare
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("carnet.analysis"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Faults(NamedTuple):
    copied: bool  # word for word from the training captions
    repetition: bool
    bad_ending: bool


class Side(NamedTuple):
    """One system's part of the page."""

    system: System
    evaluation: Evaluation | None  # of a run
    title: str
    settings: dict[str, str]
    ciders: np.ndarray  # [images]
    faults: list[Faults]

    @property
    def copied(self) -> float:
        return float(np.mean([each.copied for each in self.faults]))

    @property
    def bad_endings(self) -> float:
        return float(np.mean([each.bad_ending for each in self.faults]))


def render_report(
    split: Split,
    systems: Sequence[System],
    evaluations: Mapping[System, Evaluation],
    metrics: Mapping[str, Component],
    max_images: int,
) -> str:
    """The first system is a run, and each run has an evaluation."""
    for system, evaluation in evaluations.items():
        for name in ("train", split.name):
            require(
                evaluation.is_unchanged(name),
                f"The {name} split's images or captions have changed since {system.path} was "
                "trained.",
            )
    first = evaluations[systems[0]]
    corpus, runs = first.corpus, [each.run for each in systems if each.run]
    records = {str(record.image_id): record for record in corpus.splits[split.name]}
    scored = measured(split, systems, metrics, lambda _: records, str(first.captioner.device))
    scores = shared_scores(scored)
    if not split.scorer.english:  # format 1 recorded it anyway
        scores.pop("meteor", None)
    curves = learning_curves(runs, scores)
    seen = {tuple(split.scorer.tokens(caption)) for caption in corpus.training_captions}
    sides = [
        _side(new, evaluations.get(old), split.scorer, seen)
        for old, new in zip(systems, scored, strict=True)
    ]

    by_image = {
        key: score
        for key, score in scores.items()
        if all(key in each.measurements and each.measurements[key].images for each in scored)
    }
    ranked_by = sides[0].ciders if len(sides) == 1 else sides[1].ciders - sides[0].ciders
    shown = _spread_over(ranked_by, max_images)
    every = (record.path for record in chain.from_iterable(corpus.splits.values()))
    names = picture_names((record.path for record in records.values()), every)
    images = list(_images(split, sides, shown, records, names, by_image))
    warnings = [corpus.leak_warning(), corpus.missing_warning()]
    for side, letter in zip(sides, "AB", strict=False):
        if warning := collapse_warning(side.system.scores):
            warnings.append(f"{letter}: {warning}" if len(sides) > 1 else warning)
    return _TEMPLATES.get_template("report.html").render(
        split=split,
        sides=sides,
        scores=scores,
        by_image=by_image,
        contrast=_contrast(split, *sides) if len(sides) > 1 else None,
        warnings=list(filter(None, warnings)),
        leaks=len(corpus.leaks[split.name]),
        curves=curves,
        images=images,
        attends=any("maps" in image or "maps" in image.get("other", ()) for image in images),
        boxes_drawn=BOXES_DRAWN,
    )


def _side(
    system: System, evaluation: Evaluation | None, scorer: Scorer, training: set[tuple[str, ...]]
) -> Side:
    faults = []
    for tokens in (scorer.tokens(best) for best, *_ in system.captions):
        ends_badly = scorer.english and has_bad_ending(tokens)
        faults.append(Faults(tuple(tokens) in training, repeated_trigrams(tokens) > 0, ends_badly))
    ciders, run = system.image_scores.per_image["cider"], system.run
    if run is None:
        return Side(system, None, system.path.name, {}, ciders, faults)
    return Side(
        system, evaluation, run_title(run), shareable_settings(run.settings), ciders, faults
    )


def _contrast(split: Split, a: Side, b: Side) -> dict[str, Any]:
    """What sets the second system apart from the first."""
    pairs = zip(a.system.captions, b.system.captions, strict=True)
    tokens, keys = split.scorer.tokens, a.settings | b.settings if b.settings else {}
    values = {key: [side.settings.get(key, ABSENT) for side in (a, b)] for key in keys}
    gains = b.ciders - a.ciders
    samples = resampled([lambda weights: weights @ gains / len(gains)], len(gains), RESAMPLES, 0)
    return {
        "same": np.mean([tokens(ours[0]) == tokens(theirs[0]) for ours, theirs in pairs]),
        "cider": [f"{100 * x:+z.1f}" for x in (gains.mean(), *interval(samples, 0.95))],
        "settings": {key: own for key, own in values.items() if own[0] != own[1]},
    }


def _images(
    split: Split,
    sides: Sequence[Side],
    shown: Sequence[int],
    records: Mapping[str, Record],
    names: Mapping[Path, str],
    scores: Mapping[str, Score],
) -> Iterator[dict[str, Any]]:
    """What the page's script gets. A second system's part is under "other"."""
    ids = split.ids
    there = {place: records[ids[place]] for place in shown if ids[place] in records}

    def replay(side: Side) -> Iterator[Caption | None]:
        texts = {record: side.system.captions[place][0] for place, record in there.items()}
        return replayed(side.evaluation, texts) if side.evaluation else repeat(None)

    def remarks(side: Side, place: int) -> dict[str, Any]:
        parts = {key: side.system.measurements[key].images.get(ids[place]) for key in scores}
        return {
            "cider": round(100 * float(side.ciders[place]), 1),
            "scores": {k: round(scores[k].scale * quotient(x), 1) for k, x in parts.items() if x},
            "faults": [name for name, has in side.faults[place]._asdict().items() if has],
            "alternatives": side.system.captions[place][1:],
        }

    replays = list(map(replay, sides))
    for place in tqdm(shown, desc="Drawing", unit="image", delay=2, leave=False):
        record = there.get(place)  # its picture may have been deleted since
        texts = [side.system.captions[place][0] for side in sides]
        captions = [next(each) if record else None for each in replays]
        image = card(record.path if record else None, texts[0], captions[0])
        image |= remarks(sides[0], place)
        if len(sides) > 1:
            other = caption_part(texts[1], captions[1], image.get("size"))
            image["other"] = other | remarks(sides[1], place)
        listed = split.records[place]
        name = names[record.path] if record else listed.path.name
        yield image | {"name": name, "references": listed.captions}


def _spread_over(scores: np.ndarray, most: int) -> list[int]:
    """The indices of evenly spaced ranks, from the lowest score to the highest."""
    ranks = np.linspace(0, len(scores) - 1, min(most, len(scores))).round().astype(int)
    return np.argsort(scores, kind="stable")[ranks].tolist()
