"""A run's results, from its best checkpoint."""

import sys
from typing import Any

from carnet.data.batches import plain_batch
from carnet.data.corpus import Corpus
from carnet.data.features.region_files import RegionFiles
from carnet.files import read_json, write_json
from carnet.inference.captioner import Captioner
from carnet.inference.evaluation import Evaluation, collapse_warning, examples
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run


def write_results(
    settings: TrainSettings, run: Run, corpus: Corpus, outside: RegionFiles | None, device: str
) -> dict[str, Any]:
    """Writes `metrics.json` last. A finished run keeps its scores, and gains those it lacks."""
    results = read_json(run.metrics_file) if run.metrics_file.exists() else {"val": {}, "test": {}}
    wanted = ("val", "test") if settings.score_test and corpus.splits["test"] else ("val",)
    lacking = [
        s for s in wanted if not results[s] or (settings.meteor and "meteor" not in results[s])
    ]
    if not lacking:
        return {}

    captioner = Captioner.load(run.best, device, trust=True)
    evaluation = Evaluation(captioner, corpus, outside)
    for split in lacking:
        captions = evaluation.captions(split)
        write_json(run.predictions_file(split), evaluation.predictions(split, captions))
        results[split] = evaluation.scores(split, captions, settings.meteor)
    if warning := collapse_warning(results["val"]):
        print(warning, file=sys.stderr)

    first = corpus.splits["val"][:1]
    images = [plain_batch(first, [0], source).images for source in evaluation.sources(first)]
    [example] = examples(captioner, captioner.generator(), images, first, outside)
    example.save_figures(run.folder)

    results["best_epoch"] = captioner.checkpoints[0].epoch
    results["protocol"] = evaluation.protocol()
    results["data"] = corpus.counts()
    results["example"] = str(first[0].path)
    run.write_settings(settings)
    write_json(run.metrics_file, results)
    return results
