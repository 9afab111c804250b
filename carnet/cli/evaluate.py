"""`carnet evaluate`"""

import sys
from pathlib import Path
from typing import Any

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
    from carnet.scoring import score_leniently, tokenised

    files = Path(config["predictions"]), Path(config["references"])
    predictions, references = read_predictions(files[0]), read_references(files[1])
    _, captions, groups = pair(predictions, references, files)
    if len(captions) < len(references):
        note = f"Scoring {len(captions):,} of the {len(references):,} images that have references."
        print(note, file=sys.stderr)
    return score_leniently(*tokenised(captions, groups, config["tokenizer"]), config["meteor"])


def _score_checkpoint(config: dict[str, Any]) -> dict[str, Any]:
    from carnet.build import open_outside_features
    from carnet.captioner import Captioner
    from carnet.config import check_values
    from carnet.data.corpus import describe_problems, load_corpus
    from carnet.data.records import SPLITS
    from carnet.evaluation import Evaluation

    split = config["split"]
    require_choice("split", split, SPLITS)
    predictions_file = require_output(config["save_predictions"], ".json")
    captioner = Captioner.load(config["ckpt"], config["device"], config["trust"] is True)
    captioner.generator(**config["search"])  # refuses bad settings before the data is read
    trained = captioner.checkpoints[0]
    data, is_own_data = config["data"], "name" not in config["data"]
    if is_own_data:
        data = trained.config["data"] | _given(data) | {"download": False}
    data = data | {"tokenizer": captioner.tokenizer.unit}
    check_values({"data": data})
    outside = open_outside_features(trained.config["encoder"] | _given(config["encoder"]))
    corpus = load_corpus(data, outside)
    for line in describe_problems(corpus.problems):
        print(line, file=sys.stderr)
    corpus.require_usable(data["max_bad_fraction"])
    require(
        not is_own_data or corpus.fingerprint[split] == trained.fingerprint[split],
        f"The {split} split is not the one that this checkpoint was trained beside. To score it "
        f"anyway, name the data: data={data['name']}, with its paths.",
    )

    evaluation = Evaluation(captioner, corpus, outside, config["search"])
    captions = evaluation.captions(split)
    if predictions_file:
        write_json(predictions_file, evaluation.predictions(split, captions))
    scores = evaluation.scores(split, captions, config["meteor"])
    return {**scores, "split": split, "protocol": evaluation.protocol()}


def _given(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if value is not None}
