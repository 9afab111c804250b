"""`carnet evaluate`"""

import sys
from pathlib import Path
from typing import Any

from carnet.cli.launch import typed_overrides
from carnet.cli.tables import score_table
from carnet.errors import require, require_choice
from carnet.files import require_output, write_json


def run(config: dict[str, Any]) -> None:
    from_files = config["predictions"] and config["references"] and not config["ckpt"]
    require(
        from_files or (config["ckpt"] and not config["predictions"] and not config["references"]),
        "Give either ckpt=CKPT, or predictions=FILE and references=FILE.",
    )
    output = require_output(config["output"], ".json", config["predictions"], config["references"])
    scores = _score_files(config) if from_files else _score_checkpoint(config)
    print(score_table({"" if from_files else config["split"]: scores}))
    if output:
        write_json(output, scores)
    require("meteor" in scores or not config["meteor"], "METEOR could not be computed.")


def _score_files(config: dict[str, Any]) -> dict[str, Any]:
    from carnet.data.results import pair, read_predictions, read_references
    from carnet.metrics.scoring import score_leniently, tokenised

    files = Path(config["predictions"]), Path(config["references"])
    predictions, references = read_predictions(files[0]), read_references(files[1])
    _, captions, groups = pair(predictions, references, files)
    if len(captions) < len(references):
        note = f"Scoring {len(captions):,} of the {len(references):,} images that have references."
        print(note, file=sys.stderr)
    return score_leniently(*tokenised(captions, groups, config["tokenizer"]), config["meteor"])


def _score_checkpoint(config: dict[str, Any]) -> dict[str, Any]:
    from carnet.data.records import SPLITS
    from carnet.inference.captioner import Captioner
    from carnet.inference.evaluation import Evaluation

    split = config["split"]
    require_choice("split", split, SPLITS)
    predictions_file = require_output(config["save_predictions"], ".json")
    captioner = Captioner.load(config["ckpt"], config["device"], config["trust"] is True)
    captioner.generator(**config["search"])  # refuses bad settings before the data is read
    trained = captioner.checkpoints[0].config["data"]
    if config["data"].get("name") == trained["name"]:
        # Drawn in another way, the held-out splits would have training images in them.
        for key in ("splits", "split_seed", "paragraphs", "join_captions"):
            if f"data.{key}" not in typed_overrides():
                config["data"][key] = trained[key]
    evaluation = Evaluation.load(captioner, config["data"], config["encoder"], config["search"])
    require(
        "name" in config["data"] or evaluation.is_unchanged(split),
        f"The {split} split is not the one that this checkpoint was trained beside. To score it "
        f"anyway, name the data: data={evaluation.corpus.name}, with its paths.",
    )

    if not evaluation.is_unchanged(split):
        note = f"This is not the run's own {split} split: make sure that it has no training images."
        print(note, file=sys.stderr)
    captions = evaluation.captions(split)
    if predictions_file:
        write_json(predictions_file, evaluation.predictions(split, captions))
    scores = evaluation.scores(split, captions, config["meteor"])
    return {**scores, "split": split, "protocol": evaluation.protocol()}
