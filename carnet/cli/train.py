"""`carnet train`: settle the settings and the folder. `training/fit.py` does the rest."""

import os
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from carnet.cli.launch import command_line, output_folder, sweep_folder, typed_overrides
from carnet.cli.stored import (
    require_resumable,
    resumed,
    with_absolute_paths,
    with_parent_model,
    without_replaced_keys,
)
from carnet.cli.sweeps import CONTINUING
from carnet.cli.tables import score_table
from carnet.errors import Stopped, require, stop_on_signals
from carnet.files import read_json
from carnet.metrics.headings import described_scores
from carnet.metrics.plugins import monitor_mode
from carnet.settings.base import Plain
from carnet.settings.model import has_outside_features
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run
from carnet.storage.trust import require_no_foreign_code

# Any of these in a job's environment means that the job may have begun before.
_RESTARTS = ("SLURM_RESTART_COUNT", CONTINUING)


def run(config: Plain) -> float | None:
    """Returns the monitored score, which sweepers optimise."""
    this = Run(Path(config["resume"]).absolute() if config["resume"] else output_folder())
    may_have_begun = any(name in os.environ for name in _RESTARTS)
    is_new = not (config["resume"] or (may_have_begun and this.config_file.exists()))
    settings = _settings(config, this, is_new)

    is_first_rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
    is_trial = bool(settings.trainer.flags.get("fast_dev_run"))
    require(is_new or not is_trial, "trainer.fast_dev_run is for a new run, not a resumed one.")
    try:
        with ExitStack() as stack:
            if is_first_rank:
                _announce(settings, this, is_new)
                stack.enter_context(this.started(settings, command_line(), is_new))
            stack.enter_context(stop_on_signals())
            from carnet.training.ranks import train_on_devices

            train_on_devices(settings, this)
            if is_trial and is_first_rank:
                this.discard()
    except Stopped as stop:
        if is_first_rank:
            command = _command("train", settings, resume=sweep_folder() or this.folder)
            print(f"\nStopped. To go on:\n  {command}", file=sys.stderr)
        if stop.asks_to_requeue and callable(signal.getsignal(stop.signal_number)):
            signal.raise_signal(stop.signal_number)  # submitit's handler requeues the job
        raise
    return _conclude(settings, this) if is_first_rank and not is_trial else None


def _settings(config: Plain, this: Run, is_new: bool) -> TrainSettings:
    config = with_absolute_paths(without_replaced_keys(config))
    # A requeued job is the user's own command again. A sweep's stored command may be anyone's.
    trust = config["trust"] is True or not (config["resume"] or CONTINUING in os.environ)
    if not is_new:
        config, is_typed = resumed(config, this, trust), config["resume"]
        require_resumable(typed_overrides().keys() - {"resume"} if is_typed else ())
        settings = TrainSettings.parse(config)
        if settings.trainer.max_epochs < this.read_settings().trainer.max_epochs:
            settings.require_trainable()
        return settings
    settings = TrainSettings.parse(with_parent_model(config) if config["init_from"] else config)
    settings.require_trainable()
    is_idle = settings.freeze_word_vectors and not settings.word_vectors
    require(
        not (is_idle and "freeze_word_vectors" in typed_overrides()),
        "freeze_word_vectors=true needs word_vectors=FILE.",
    )
    if not trust:
        require_no_foreign_code(settings.foreign_training_code(), this.folder.parent)
    monitor_mode(settings.monitor, settings.metrics)  # which refuses an unknown score
    return settings


def _announce(settings: TrainSettings, this: Run, is_new: bool) -> None:
    if settings.data.name == "demo":
        print("Training on generated demo data. For photographs: data=flickr8k data.root=DIR")
    print(f"{'Writing to' if is_new else 'Resuming'} {this.folder}", flush=True)


def _conclude(settings: TrainSettings, this: Run) -> float:
    results = read_json(this.metrics_file)
    print(f"\nBest checkpoint: epoch {results['best_epoch']}, by {settings.monitor}")
    splits = {split: results[split] for split in ("val", "test")}
    print(score_table(splits, described_scores(results["protocol"])))
    if not has_outside_features(settings.encoder):
        command = _command("predict", settings, ckpt=this.folder, image=Path(results["example"]))
        print(f"\nTo caption a photo:\n  {command}", flush=True)
    score = settings.monitor.removeprefix("val/")
    return this.lowest_validation_loss() if score == "loss" else results["val"].get(score, 0.0)


def _command(verb: str, settings: TrainSettings, **paths: Path) -> str:
    program = f"python {verb}.py" if Path(f"{verb}.py").exists() else f"carnet {verb}"
    here = Path.cwd()
    short = {k: p.relative_to(here) if p.is_relative_to(here) else p for k, p in paths.items()}
    words = [f"{key}={shlex.quote(str(path))}" for key, path in short.items()]
    foreign = settings.foreign_training_code() if verb == "train" else settings.foreign_code()
    return " ".join([program, *words, *(["trust=true"] if foreign else [])])
