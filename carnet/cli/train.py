"""`carnet train`"""

import os
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from carnet.cli.launch import output_folder, typed_overrides
from carnet.cli.tables import score_table
from carnet.config import (
    MODEL_GROUPS,
    Config,
    check_training,
    own_components,
    require_known_components,
)
from carnet.errors import CarnetError, Stopped, require
from carnet.files import read_json
from carnet.runs import Run

PATH_SETTINGS = ("data.root", "data.captions", "data.images", "encoder.root", "word_vectors")
# What may differ when a run resumes: where it runs, for how long, and where its files now lie.
RESUME_SETTINGS = (
    *PATH_SETTINGS,
    "data.workers",
    "patience",
    "checkpoint_minutes",
    "trust",
    "meteor",
    "score_test",
)
MODEL_SETTINGS = (*MODEL_GROUPS, "hidden_dim", "encoder_dim", "attention_dim", "embedding_dim")


def run(config: Config) -> float | None:
    """Returns the monitored score, which sweepers optimise."""
    for key in (*PATH_SETTINGS, "init_from"):
        group, name = _place(config, key)
        if group.get(name) and (key != "init_from" or Path(group[name]).exists()):
            group[name] = str(Path(str(group[name])).expanduser().absolute())
    this = Run(Path(config["resume"]).absolute() if config["resume"] else output_folder())
    was_requeued = "SLURM_RESTART_COUNT" in os.environ and this.config_file.exists()
    is_new = not (config["resume"] or was_requeued)
    if config["resume"]:
        config = _resumed(config, this)
    elif config["init_from"]:
        config = _with_parent_model(config)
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
            this.write_config(config)
        _train(config, this, is_new, is_first_rank)
    return _conclude(config, this) if is_first_rank else None


def _train(config: Config, this: Run, is_new: bool, is_first_rank: bool) -> None:
    try:
        from carnet.training.launch import train_on_devices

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
    if "root" not in config["encoder"]:
        command = _command("predict", config, ckpt=this.folder, image=Path(results["example"]))
        print(f"\nTo caption a photo:\n  {command}", flush=True)
    return results["val"].get(config["monitor"].removeprefix("val/"), 0.0)


def _command(verb: str, config: Config, **paths: Path) -> str:
    program = f"python {verb}.py" if Path(f"{verb}.py").exists() else f"carnet {verb}"
    here = Path.cwd()
    short = {k: p.relative_to(here) if p.is_relative_to(here) else p for k, p in paths.items()}
    words = [f"{key}={shlex.quote(str(path))}" for key, path in short.items()]
    return " ".join([program, *words, *(["trust=true"] if own_components(config) else [])])


def _resumed(typed: Config, this: Run) -> Config:
    config = this.read_config() | {"trust": typed["trust"]}
    if not config["trust"]:
        require_known_components(config, this.config_file)
    for key in typed_overrides().keys() - {"resume"}:
        require(
            key in RESUME_SETTINGS or key.partition(".")[0] == "trainer",
            f"{key} cannot change when a run resumes. These can: trainer.*, "
            f"{', '.join(RESUME_SETTINGS)}. For other changes, start a run with init_from=.",
        )
        (stored, name), (given, _) = _place(config, key), _place(typed, key)
        if key == "trainer":  # a choice of devices, not of how long to train
            stored[name] |= {k: given[name][k] for k in ("accelerator", "devices", "strategy")}
        else:
            stored[name] = given[name]
    return config


def _with_parent_model(config: Config) -> Config:
    """The model's structure is the parent's, unless the user has described one."""
    from carnet.checkpoint import Checkpoint, find_checkpoint

    parent = Checkpoint.load(find_checkpoint(config["init_from"]), config["trust"]).config
    if any(key.partition(".")[0] in (*MODEL_SETTINGS, "experiment") for key in typed_overrides()):
        return config
    return config | {key: parent[key] for key in MODEL_SETTINGS}


def _place(config: Config, key: str) -> tuple[dict[str, Any], str]:
    group, _, name = key.rpartition(".")
    return config[group] if group else config, name
