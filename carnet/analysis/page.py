"""One self-contained page about a run: its curves, scores, faults and images."""

from collections.abc import Mapping
from typing import NamedTuple

import jinja2
import numpy as np
from tqdm import tqdm

from carnet.analysis.cards import as_base64, card
from carnet.analysis.differences import as_typed
from carnet.analysis.finished import FinishedRun
from carnet.analysis.plots import learning_curves
from carnet.analysis.replay import replayed
from carnet.data.records import Record
from carnet.errors import require
from carnet.figures.drawing import BOXES_DRAWN
from carnet.inference.evaluation import Evaluation, collapse_warning
from carnet.metrics import has_bad_ending, repeated_trigrams
from carnet.metrics.headings import HEADINGS
from carnet.settings.base import flatten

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
    texts, scores = run.rescored(corpus.splits[run.split])
    records, ciders = list(texts), scores.per_image["cider"]
    faults = _faults(texts, evaluation)

    shown = {records[index]: float(ciders[index]) for index in _spread_over(ciders, max_images)}
    captions = replayed(evaluation, {record: texts[record] for record in shown})
    bar = tqdm(shown, desc="Drawing", unit="image", delay=2, leave=False)
    images = [
        {
            **card(record.path, texts[record], caption),
            "name": record.path.name,
            "cider": round(100 * shown[record], 1),
            "references": record.captions,
            "faults": [name for name, has in faults[record]._asdict().items() if has],
        }
        for record, caption in zip(bar, captions, strict=True)
    ]
    return _TEMPLATES.get_template("report.html").render(
        run=run,
        name=run.folder.resolve().name,
        settings={key: as_typed(value) for key, value in flatten(run.settings.plain())},
        scores={HEADINGS[key]: run.scores[key] for key in HEADINGS if key in run.scores},
        copied=np.mean([each.copied for each in faults.values()]),
        warning=collapse_warning(run.scores),
        curves=as_base64(curves),
        total=len(records),
        images=images,
        attends=any("maps" in image for image in images),
        boxes_drawn=BOXES_DRAWN,
    )


def _faults(texts: Mapping[Record, str], evaluation: Evaluation) -> dict[Record, Faults]:
    scorer = evaluation.scorer(list(texts))
    seen = {tuple(scorer.tokens(caption)) for caption in evaluation.corpus.training_captions}
    faults = {}
    for record, text in texts.items():
        tokens = scorer.tokens(text)
        copied = tuple(tokens) in seen
        faults[record] = Faults(copied, repeated_trigrams(tokens) > 0, has_bad_ending(tokens))
    return faults


def _spread_over(scores: np.ndarray, most: int) -> np.ndarray:
    """The indices of evenly spaced ranks, from the lowest score to the highest."""
    ranks = np.linspace(0, len(scores) - 1, min(most, len(scores))).round().astype(int)
    return np.argsort(scores, kind="stable")[ranks]
