"""A run's results, from its best checkpoint."""

import sys
from typing import Any

from pytorch_lightning.loggers import Logger

from carnet.data.corpus import Corpus
from carnet.data.features.region_files import RegionFiles
from carnet.files import write_json
from carnet.inference.captioner import Captioner
from carnet.inference.evaluation import Evaluation, collapse_warning, examples
from carnet.metrics import SCORE_KEYS
from carnet.settings.config import Config, flatten
from carnet.storage.runs import Run


def finish(
    config: Config,
    run: Run,
    corpus: Corpus,
    outside: RegionFiles | None,
    logger: Logger,
    device: str,
) -> None:
    captioner = Captioner.load(run.best, device, trust=True)
    evaluation = Evaluation(captioner, corpus, outside)
    results: dict[str, Any] = {"val": {}, "test": {}}
    for split in ("val", "test") if config["score_test"] and corpus.splits["test"] else ("val",):
        captions = evaluation.captions(split)
        write_json(run.predictions_file(split), evaluation.predictions(split, captions))
        results[split] = evaluation.scores(split, captions, config["meteor"])
    if warning := collapse_warning(results["val"]):
        print(warning, file=sys.stderr)

    first = corpus.splits["val"][:1]
    [example] = examples(captioner, captioner.generator(), evaluation.sources(first), first)
    example.save_figures(run.folder)

    final = {f"final/{s}_{k}": v for s in results for k, v in results[s].items() if k in SCORE_KEYS}
    settings = {key: "null" if value is None else value for key, value in flatten(config)}
    logger.log_hyperparams(settings, final)
    logger.finalize("success")
    results["best_epoch"] = captioner.checkpoints[0].epoch
    results["protocol"] = evaluation.protocol()
    results["data"] = corpus.counts()
    results["example"] = str(first[0].path)
    run.write_config(config)
    write_json(run.metrics_file, results)
