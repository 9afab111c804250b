"""A run's results, from its best checkpoint."""

import sys
from typing import Any

from carnet.data.corpus import Corpus
from carnet.data.features.region_files import RegionFiles
from carnet.errors import require
from carnet.files import read_json, write_json
from carnet.inference.captioner import Captioner
from carnet.inference.evaluation import Evaluation, collapse_warning, examples, readable
from carnet.inference.measuring import Metrics, described, values
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run


def write_results(
    settings: TrainSettings,
    run: Run,
    corpus: Corpus,
    outside: RegionFiles | None,
    metrics: Metrics,
    device: str,
) -> dict[str, Any]:
    """Writes `metrics.json` last. A finished run keeps its scores, and gains those it lacks."""
    results = read_json(run.metrics_file) if run.metrics_file.exists() else {"val": {}, "test": {}}
    wanted = ("val", "test") if settings.score_test and corpus.splits["test"] else ("val",)
    lacking = [split for split in wanted if _lacks_scores(results[split], settings.meteor)]
    if not lacking:
        return {}

    captioner = Captioner.load(run.best, device, trust=True)
    evaluation = Evaluation(captioner, corpus, outside)
    evaluation.leave_out_deleted()
    descriptions = {}
    for split in lacking:
        captions = evaluation.captions(split) if evaluation.corpus.splits[split] else []
        require(captions or split == "test", "The val images are gone. Put them back, and resume.")
        if captions:
            write_json(run.predictions_file(split), evaluation.predictions(split, captions))
            results[split] = evaluation.scores(split, captions, settings.meteor)
            if measured := metrics(evaluation.corpus.splits[split], captions):
                write_json(run.image_scores_file(split), {k: x.images for k, x in measured.items()})
                results[split] |= values(measured)
                descriptions = described(measured)
    corpus = evaluation.corpus
    warnings = corpus.leak_warning(), corpus.missing_warning(), collapse_warning(results["val"])
    for warning in filter(None, warnings):
        print(warning, file=sys.stderr)

    first = corpus.splits["val"][:1]
    shown, images = readable(first, evaluation.sources(first))
    if shown:
        [example] = examples(captioner, captioner.generator(), images, shown, outside)
        example.save_figures(run.folder)

    protocol = evaluation.protocol() | descriptions
    for split in {*wanted} - {*lacking}:  # its scores are older, and so are its references
        protocol["references"][split] = results["protocol"]["references"][split]
    results["best_epoch"] = captioner.checkpoints[0].epoch
    results["protocol"] = protocol
    results["data"] = corpus.counts()
    results["example"] = str(first[0].path)
    run.write_settings(settings)
    _write_splits(run, corpus, lacking)
    write_json(run.metrics_file, results)
    return results


def _lacks_scores(scores: dict[str, float], meteor: bool) -> bool:
    is_english = "bad_endings" in scores  # as METEOR needs
    return not scores or (meteor and is_english and "meteor" not in scores)


def _write_splits(run: Run, corpus: Corpus, scored: list[str]) -> None:
    """With the references, so that scores can be compared whatever becomes of the data."""
    references = read_json(run.splits_file)["references"] if run.splits_file.exists() else {}
    references |= {s: {str(r.image_id): r.captions for r in corpus.splits[s]} for s in scored}
    ids = {split: records.ids() for split, records in corpus.splits.items()}
    write_json(run.splits_file, ids | {"references": references})
