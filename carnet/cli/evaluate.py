"""`carnet evaluate`"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from carnet.cli.launch import typed_overrides
from carnet.cli.loading import LoadSettings
from carnet.cli.tables import score_table
from carnet.errors import require
from carnet.files import write_json
from carnet.settings.base import Plain
from carnet.settings.data import DataPaths, DataSettings
from carnet.settings.model import FeaturePaths
from carnet.storage.output_kinds import PREDICTIONS, SCORES
from carnet.storage.outputs import Outputs

if TYPE_CHECKING:
    from carnet.inference.captioner import Captioner

CHECKPOINT_KEYS = (
    *("split", "save_predictions", "search", "data", "encoder"),
    *("device", "accelerate", "trust"),
)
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
    tokenizer: Literal["words", "characters"]
    output: str | None
    meteor: bool


def run(config: Plain) -> None:
    settings = EvaluateSettings.parse(config)
    from_files = settings.predictions and settings.references and not settings.ckpt
    require(
        from_files or (settings.ckpt and not settings.predictions and not settings.references),
        "Give either ckpt=CKPT, or predictions=FILE and references=FILE.",
    )
    idle, route = (CHECKPOINT_KEYS, "predictions=") if from_files else (("tokenizer",), "ckpt=")
    for key in typed_overrides():
        require(key.partition(".")[0] not in idle, f"{key} has no effect with {route}. Remove it.")
    outputs = Outputs([settings.predictions, settings.references])
    output = outputs.claim(settings.output, SCORES)
    saved = outputs.claim(settings.save_predictions, PREDICTIONS)
    if from_files:
        scores = _score_files(settings)
    else:
        with settings.loaded(settings.ckpt) as captioner:
            scores = _score_checkpoint(settings, captioner, outputs, saved)
    if scores["protocol"]["tokenizer"] == "characters" and settings.tokenizer != "characters":
        print("Scored by character: the references have no spaces between words.", file=sys.stderr)
    print(score_table({"" if from_files else settings.split: scores}))
    if output:
        write_json(output, scores)
    is_english = "bad_endings" in scores  # otherwise METEOR does not apply, as has been said
    require(
        "meteor" in scores or not (settings.meteor and is_english), "METEOR could not be computed."
    )


def _score_files(settings: EvaluateSettings) -> dict[str, Any]:
    from carnet.data.results import pair_files
    from carnet.metrics.scoring import Scorer

    captions, groups, notes = pair_files(
        Path(str(settings.predictions)), Path(str(settings.references))
    )
    for note in notes:
        print(note, file=sys.stderr)
    scorer = Scorer(groups, settings.tokenizer)
    return {**scorer.summary(captions, settings.meteor), "protocol": {"tokenizer": scorer.protocol}}


def _score_checkpoint(
    settings: EvaluateSettings,
    captioner: "Captioner",
    outputs: Outputs,
    predictions_file: Path | None,
) -> dict[str, Any]:
    from carnet.inference.evaluation import Evaluation

    split = settings.split
    captioner.generator(**settings.search)  # refuses bad settings before the data is read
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
    captions = evaluation.captions(split)
    require(captions, f"None of the {split} images can be read any longer.")
    if predictions_file:
        write_json(predictions_file, evaluation.predictions(split, captions))
    scores = evaluation.scores(split, captions, settings.meteor)
    if warning := evaluation.trained_on_warning(split):
        print(warning, file=sys.stderr)
    counts = evaluation.corpus.counts()
    return {**scores, "split": split, "protocol": evaluation.protocol([split]), "data": counts}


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
