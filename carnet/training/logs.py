"""What the loggers get besides the curves: a run's settings, and its final scores."""

from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger, WandbLogger
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from carnet.metrics import SCORE_KEYS
from carnet.settings.base import Plain, flatten
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run
from carnet.storage.swept import swept_settings


def log_settings(trainer: Trainer, settings: TrainSettings) -> None:
    for logger in trainer.loggers:
        if not isinstance(logger, TensorBoardLogger):  # it takes them once, with their scores
            logger.log_hyperparams(_flat(settings))


def log_results(trainer: Trainer, settings: TrainSettings, run: Run, results: Plain) -> None:
    keys = (*SCORE_KEYS, *results["protocol"].get("metrics", ()))
    scores = {
        f"{split}_{key}": results[split][key]
        for split in ("val", "test")
        for key in keys
        if key in results[split]
    }
    for logger in trainer.loggers:
        is_board = isinstance(logger, TensorBoardLogger)
        # TensorBoard sorts charts by name, and these single points belong after the curves.
        group = "with_best_ckpt" if is_board else "final"
        logger.log_metrics({f"{group}/{k}": x for k, x in scores.items()}, trainer.global_step)
        if is_board:
            _fill_hparams_tab(logger, settings, run, scores)
        logger.finalize("success")
        if isinstance(logger, WandbLogger):  # or a sweep's next job would go on in its run
            logger.experiment.finish()


def _fill_hparams_tab(logger: Any, settings: TrainSettings, run: Run, scores: Plain) -> None:
    """Lightning would also declare the columns, and one run's would then serve all the runs.

    Left to itself, the tab has every run's keys. It ticks the first five, by name, that differ, so
    the swept keys and the main scores go under names that come first.
    """
    values = _flat(settings)
    logger.log_hyperparams(values)  # without scores, this only fills hparams.yaml
    main, swept = (settings.monitor.replace("/", "_"), "val_cider"), swept_settings(run)
    columns = {
        **{f"(best) {key}": scores[key] for key in main if key in scores},
        **{f"(job) {key}": values.get(key, text) for key, text in swept.items()},
        **values,
    }
    plain = {k: x if isinstance(x, int | float | str) else str(x) for k, x in columns.items()}
    name = [*(f"{key}={text}" for key, text in swept.items()), "/".join(run.folder.parts[-2:])]
    logger.experiment.file_writer.add_summary(hparams_pb(plain, trial_id=" ".join(name)))


def _flat(settings: TrainSettings) -> dict[str, Any]:
    return {key: "null" if value is None else value for key, value in flatten(settings.plain())}
