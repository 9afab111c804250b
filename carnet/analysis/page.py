"""One self-contained page about a run: its curves, scores, faults and images."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import jinja2
import numpy as np
from tqdm import tqdm

from carnet.analysis.cards import as_base64, card
from carnet.analysis.finished import FinishedRun
from carnet.analysis.plots import learning_curves
from carnet.analysis.replay import replayed
from carnet.analysis.shareable import shareable_settings
from carnet.errors import require
from carnet.figures.drawing import BOXES_DRAWN
from carnet.inference.evaluation import Evaluation, collapse_warning
from carnet.metrics import has_bad_ending, repeated_trigrams
from carnet.metrics.headings import HEADINGS
from carnet.metrics.scoring import Scorer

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


def render_report(run: FinishedRun, evaluation: Evaluation, max_images: int) -> str:
    corpus = evaluation.corpus
    for split in ("train", run.split):
        require(
            evaluation.is_unchanged(split),
            f"The {split} split's images or captions have changed since {run.folder} was trained.",
        )
    curves = learning_curves(run)
    records = {str(record.image_id): record for record in corpus.splits[run.split]}
    references = run.stored_references or {key: each.captions for key, each in records.items()}
    texts, scores, scorer = run.rescored(references)
    ids, ciders = list(texts), scores.per_image.get("cider", np.zeros(len(texts)))
    faults = _faults(texts, scorer, corpus.training_captions)
    english_only = () if scorer.english else ("meteor", "bad_endings")  # format 1 recorded them
    recorded = {key: value for key, value in run.scores.items() if key not in english_only}

    shown = {ids[index]: float(ciders[index]) for index in _spread_over(ciders, max_images)}
    captions = replayed(evaluation, {records[key]: texts[key] for key in shown if key in records})
    images = []
    for key in tqdm(shown, desc="Drawing", unit="image", delay=2, leave=False):
        record = records.get(key)  # its picture may have been deleted since
        drawn = (
            card(record.path, texts[key], next(captions)) if record else {"pieces": [texts[key]]}
        )
        images.append(
            {
                **drawn,
                "name": PurePath(record.path if record else key).name,
                "cider": round(100 * shown[key], 1),
                "references": references[key],
                "faults": [name for name, has in faults[key]._asdict().items() if has],
            }
        )
    warnings = corpus.leak_warning(), corpus.missing_warning(), collapse_warning(run.scores)
    return _TEMPLATES.get_template("report.html").render(
        run=run,
        name=run.folder.resolve().name,
        settings=shareable_settings(run.settings),
        scores={HEADINGS[key]: recorded[key] for key in HEADINGS if key in recorded},
        has_endings="bad_endings" in recorded,
        copied=np.mean([each.copied for each in faults.values()]),
        warnings=list(filter(None, warnings)),
        leaks=len(corpus.leaks[run.split]),
        curves=as_base64(curves),
        total=len(texts),
        images=images,
        attends=any("maps" in image for image in images),
        boxes_drawn=BOXES_DRAWN,
    )


def _faults(texts: Mapping[str, str], scorer: Scorer, training: Sequence[str]) -> dict[str, Faults]:
    seen = {tuple(scorer.tokens(caption)) for caption in training}
    faults = {}
    for key, text in texts.items():
        tokens = scorer.tokens(text)
        ends_badly = scorer.english and has_bad_ending(tokens)
        faults[key] = Faults(tuple(tokens) in seen, repeated_trigrams(tokens) > 0, ends_badly)
    return faults


def _spread_over(scores: np.ndarray, most: int) -> np.ndarray:
    """The indices of evenly spaced ranks, from the lowest score to the highest."""
    ranks = np.linspace(0, len(scores) - 1, min(most, len(scores))).round().astype(int)
    return np.argsort(scores, kind="stable")[ranks]
