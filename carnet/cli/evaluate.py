"""`carnet evaluate`"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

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
    outputs = Outputs([settings.predictions, settings.references])
    output = outputs.claim(settings.output, SCORES)
    saved = outputs.claim(settings.save_predictions, PREDICTIONS)
    if from_files:
        scores = _score_files(settings)
    else:
        with settings.loaded(settings.ckpt) as captioner:
            scores = _score_checkpoint(settings, captioner, outputs, saved)
    print(score_table({"" if from_files else settings.split: scores}))
    if output:
        write_json(output, scores)
    require("meteor" in scores or not settings.meteor, "METEOR could not be computed.")


def _score_files(settings: EvaluateSettings) -> dict[str, Any]:
    from carnet.data.results import pair_files
    from carnet.metrics.scoring import Scorer

    captions, groups, notes = pair_files(
        Path(str(settings.predictions)), Path(str(settings.references))
    )
    for note in notes:
        print(note, file=sys.stderr)
    return Scorer(groups, settings.tokenizer).summary(captions, settings.meteor)


def _score_checkpoint(
    settings: EvaluateSettings, captioner: Any, outputs: Outputs, predictions_file: Path | None
) -> dict[str, Any]:
    from carnet.inference.evaluation import Evaluation

    split = settings.split
    captioner.generator(**settings.search)  # refuses bad settings before the data is read
    data = trained = captioner.checkpoints[0].settings.data
    if "name" in settings.data:
        data = DataSettings.parse(settings.data)
        if data.name == trained.name:
            # Drawn in another way, the held-out splits would have training images in them.
            keys = ("splits", "split_seed", "paragraphs", "join_captions")
            kept = [key for key in keys if f"data.{key}" not in typed_overrides()]
            data = replace(data, **{key: getattr(trained, key) for key in kept})
    else:
        data = trained.moved(DataPaths.parse(settings.data))
    evaluation = Evaluation.load(captioner, data, settings.encoder, settings.search)
    outputs.protect(evaluation.corpus.files)
    require(
        "name" in settings.data or evaluation.is_unchanged(split),
        f"The {split} split is not the one that this checkpoint was trained beside. To score it "
        f"anyway, name the data: data={evaluation.corpus.name}, with its paths.",
    )

    if not evaluation.is_unchanged(split):
        note = f"This is not the run's own {split} split: make sure that it has no training images."
        print(note, file=sys.stderr)
    captions = evaluation.captions(split)
    if predictions_file:
        write_json(predictions_file, evaluation.predictions(split, captions))
    scores = evaluation.scores(split, captions, settings.meteor)
    return {**scores, "split": split, "protocol": evaluation.protocol()}
