"""`carnet evaluate`"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from carnet.cli.launch import job_file, refuse_idle_keys, sweep_folder, typed_overrides
from carnet.cli.loading import LoadSettings
from carnet.cli.tables import score_table
from carnet.errors import require
from carnet.files import write_json
from carnet.metrics.headings import described_scores
from carnet.metrics.plugins import metric_class, metric_files
from carnet.settings.base import Plain
from carnet.settings.component import Component
from carnet.settings.data import DataPaths, DataSettings
from carnet.settings.model import FeaturePaths
from carnet.storage.output_kinds import PREDICTIONS, SCORES
from carnet.storage.outputs import Outputs

if TYPE_CHECKING:
    from carnet.inference.captioner import Captioner

CHECKPOINT_KEYS = ("split", "save_predictions", "search", "data", "encoder", "accelerate", "trust")
# Of `data`. The first are the checkpoint's unless typed, and the others only act in training.
INHERITED_KEYS = ("splits", "split_seed", "paragraphs", "join_captions")
TRAINING_KEYS = ("tokenizer", "min_word_count", "max_caption_length", "max_sentences", "workers")


@dataclass(frozen=True)
class EvaluateSettings(LoadSettings):
    ckpt: str | list[str] | None
    split: Literal["train", "val", "test"]
    save_predictions: str | None
    search: Plain
    data: Plain  # a whole data set, or only the paths of one that has moved
    encoder: FeaturePaths
    predictions: str | None
    references: str | None
    images: str | None
    metrics: dict[str, Component]
    tokenizer: Literal["words", "characters"]
    output: str | None
    meteor: bool


def run(config: Plain) -> None:
    settings = EvaluateSettings.parse(config)
    from_files = bool(settings.predictions)
    require(
        (settings.references or settings.metrics) and not settings.ckpt
        if from_files
        else settings.ckpt and not settings.references,
        "Give either ckpt=CKPT, or predictions=FILE and references=FILE.",
    )
    _require_no_idle_keys(settings)
    outputs = Outputs([settings.predictions, settings.references, *metric_files(settings.metrics)])
    output = outputs.claim(job_file(settings.output), SCORES)
    saved = outputs.claim(job_file(settings.save_predictions), PREDICTIONS)
    if from_files:
        scores = _score_files(settings)
    else:
        with settings.loaded(settings.ckpt) as captioner:
            scores = _score_checkpoint(settings, captioner, outputs, saved)
    protocol = scores["protocol"]
    if protocol["tokenizer"] == "characters" and settings.tokenizer != "characters":
        print("Scored by character: the references have no spaces between words.", file=sys.stderr)
    print(score_table({"" if from_files else settings.split: scores}, described_scores(protocol)))
    if output and sweep_folder():
        write_json(output, scores | {"overrides": typed_overrides()})
        print(f"Saved {output}", file=sys.stderr)
    elif output:
        write_json(output, scores)
    is_english = "bad_endings" in scores  # otherwise METEOR does not apply, as has been said
    require(
        "meteor" in scores or not (settings.meteor and is_english), "METEOR could not be computed."
    )


def _require_no_idle_keys(settings: EvaluateSettings) -> None:
    idle = dict.fromkeys(("tokenizer", "images"), "with ckpt=")
    if settings.predictions:
        idle = dict.fromkeys(CHECKPOINT_KEYS, "with predictions=")
        if not any("images" in metric_class(each).needs for each in settings.metrics.values()):
            idle["images"] = "without a score that looks at them, such as metrics=[clip]"
        if not settings.metrics:
            idle["device"] = "with predictions="
        if not settings.references:
            idle["meteor"] = "without references="
    refuse_idle_keys(idle)


def _score_files(settings: EvaluateSettings) -> dict[str, Any]:
    from carnet.data.results import pair_files, read_predictions, without_markers
    from carnet.metrics import describe
    from carnet.metrics.scoring import Scorer

    predictions = Path(str(settings.predictions))
    if references := Path(settings.references) if settings.references else None:
        captions, groups, notes = pair_files(predictions, references)
    else:
        captions, notes = without_markers(read_predictions(predictions), predictions)
        groups = [[] for _ in captions]
    for note in notes:
        print(note, file=sys.stderr)
    texts = list(captions.values())
    # Without references, the captions themselves tell the language.
    scorer = Scorer(groups if references else [texts], settings.tokenizer)
    added, descriptions = {}, {}
    if settings.metrics:
        from carnet.inference.measuring import described, measure_file, values

        measured = measure_file(
            settings.metrics,
            (predictions, references, settings.images),
            dict(zip(captions, groups, strict=True)),
            scorer.protocol,
            settings.device,
        )
        added, descriptions = values(measured), described(measured)
    if references:
        scores = scorer.summary(texts, settings.meteor)
    else:
        scores = describe(scorer.references[0], scorer.english)
    return {**scores, **added, "protocol": {"tokenizer": scorer.protocol} | descriptions}


def _score_checkpoint(
    settings: EvaluateSettings,
    captioner: Captioner,
    outputs: Outputs,
    predictions_file: Path | None,
) -> dict[str, Any]:
    from carnet.inference.evaluation import Evaluation
    from carnet.inference.measuring import Metrics, described, values

    split = settings.split
    search = captioner.generator(**settings.search).settings  # refused before the data is read
    trained = captioner.checkpoints[0].settings.data
    if is_named := "name" in settings.data:
        data, splits = _named_data(DataSettings.parse(settings.data), trained)
    else:
        data, splits = trained.moved(DataPaths.parse(settings.data)), "stored"
    evaluation = Evaluation.load(captioner, data, settings.encoder, settings.search, splits)
    outputs.protect(evaluation.corpus.files)
    require(
        is_named or evaluation.is_unchanged(split),
        f"The {split} split is not the one that this checkpoint was trained beside. To score it "
        f"anyway, name the data: data={evaluation.corpus.name}, with its paths.",
    )

    if not evaluation.is_unchanged(split):
        print(f"This is not the run's own {split} split.", file=sys.stderr)
    records, tokens = evaluation.corpus.splits[split], captioner.tokenizer.scoring
    require(records, f"The {split} split has no images.")
    device = str(captioner.device)
    metrics = Metrics.build(settings.metrics, [records], tokens, search.n_best > 1, device)
    captions = evaluation.captions(split)
    require(captions, f"None of the {split} images can be read any longer.")
    if predictions_file:
        write_json(predictions_file, evaluation.predictions(split, captions))
    scores = evaluation.scores(split, captions, settings.meteor)
    if warning := evaluation.trained_on_warning(split):
        print(warning, file=sys.stderr)
    measured = metrics(evaluation.corpus.splits[split], captions)
    protocol, counts = (
        evaluation.protocol([split]) | described(measured),
        evaluation.corpus.counts(),
    )
    return {**scores, **values(measured), "split": split, "protocol": protocol, "data": counts}


def _named_data(
    data: DataSettings, trained: DataSettings
) -> tuple[DataSettings, Literal["stored", "kept", "redrawn"]]:
    """Splits are drawn without regard to the model's only if other ones are asked for."""
    typed = {key.removeprefix("data.") for key in typed_overrides()}

    def is_changed(key: str) -> bool:
        return key in typed and getattr(data, key) != getattr(trained, key)

    for key in TRAINING_KEYS:
        require(not is_changed(key), f"data.{key} only has an effect in training. Remove it.")
    redraws = any(map(is_changed, ("splits", "split_seed", "conventions", "merge_copies")))
    if data.name == trained.name:
        data = replace(data, **{k: getattr(trained, k) for k in INHERITED_KEYS if k not in typed})
    return data, "redrawn" if redraws else "kept"
