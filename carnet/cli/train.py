"""`carnet train`"""

import os
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

from carnet.cli.launch import output_folder
from carnet.cli.stored import resumed, with_absolute_paths, with_parent_model, without_foreign_keys
from carnet.cli.tables import score_table
from carnet.errors import CarnetError, Stopped, require
from carnet.files import read_json
from carnet.settings.config import Config, check_training, has_outside_features, unknown_components
from carnet.storage.runs import Run


def run(config: Config) -> float | None:
    """Returns the monitored score, which sweepers optimise."""
    config = with_absolute_paths(without_foreign_keys(config))
    this = Run(Path(config["resume"]).absolute() if config["resume"] else output_folder())
    was_requeued = "SLURM_RESTART_COUNT" in os.environ and this.config_file.exists()
    is_new = not (config["resume"] or was_requeued)
    if config["resume"]:
        config = resumed(config, this)
    elif config["init_from"]:
        config = with_parent_model(config)
    check_training(config)

    is_first_rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
    with ExitStack() as stack:
        if is_first_rank:
            _announce(config, this, is_new)
            stack.enter_context(this.claimed())
            require(
                not is_new or not (this.config_file.exists() or this.last.parent.exists()),
                f"{this.folder} already holds a run. Choose another folder, or continue it with "
                f"resume={shlex.quote(str(this.folder))}",
            )
            if is_new:
                this.write_config(config)
        _train(config, this, is_new, is_first_rank)
    return _conclude(config, this) if is_first_rank else None


def _train(config: Config, this: Run, is_new: bool, is_first_rank: bool) -> None:
    try:
        from carnet.training.ranks import train_on_devices

        train_on_devices(config, this)
    except Stopped:
        if is_first_rank:
            command = _command("train", config, resume=this.folder)
            print(f"\nStopped. To go on:\n  {command}", file=sys.stderr)
        raise
    except CarnetError:
        if is_new and is_first_rank and not this.last.parent.exists():  # leave the folder free
            for path in (this.config_file, this.folder / ".lock"):
                path.unlink(missing_ok=True)
        raise


def _announce(config: Config, this: Run, is_new: bool) -> None:
    if config["data"]["name"] == "demo":
        print("Training on generated demo data. For photographs: data=flickr8k data.root=DIR")
    print(f"{'Writing to' if is_new else 'Resuming'} {this.folder}", flush=True)


def _conclude(config: Config, this: Run) -> float:
    results = read_json(this.metrics_file)
    print(f"\nBest checkpoint: epoch {results['best_epoch']}, by {config['monitor']}")
    print(score_table({split: results[split] for split in ("val", "test")}))
    if not has_outside_features(config["encoder"]):
        command = _command("predict", config, ckpt=this.folder, image=Path(results["example"]))
        print(f"\nTo caption a photo:\n  {command}", flush=True)
    return results["val"].get(config["monitor"].removeprefix("val/"), 0.0)


def _command(verb: str, config: Config, **paths: Path) -> str:
    program = f"python {verb}.py" if Path(f"{verb}.py").exists() else f"carnet {verb}"
    here = Path.cwd()
    short = {k: p.relative_to(here) if p.is_relative_to(here) else p for k, p in paths.items()}
    words = [f"{key}={shlex.quote(str(path))}" for key, path in short.items()]
    return " ".join([program, *words, *(["trust=true"] if unknown_components(config) else [])])
