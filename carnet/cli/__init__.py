"""The `carnet` command."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from carnet.errors import CarnetError, Stopped, stop_on_signals

VERBS = {
    "train": "train a model, or a sweep of them",
    "predict": "caption a photo, a folder or a glob",
    "evaluate": "score a checkpoint, or any system's predictions",
    "report": "write a page about a run: curves, scores, captions and attention",
    "compare": "compare runs, with confidence intervals",
    "serve": "serve a demo page to this computer",
    "check": "validate a data set, and draw a sample of it",
    "export": "write a model for others: as one file, a folder for the hub, or ONNX",
    "cache": "list or clear the feature cache",
}


def main(arguments: Sequence[str] | None = None) -> int:
    verb, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if verb not in VERBS:
        asked = verb in ("-h", "--help")
        lines = [f"  {name:<10}{purpose}" for name, purpose in VERBS.items()]
        usage = "Usage: carnet VERB [key=value ...], or carnet VERB --help"
        print(usage, *lines, sep="\n", file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2

    from carnet.cli.process import tune_process

    tune_process()  # which also speeds the imports that follow
    from carnet.cli.launch import launch

    try:
        with stop_on_signals():
            if overrides in (["-h"], ["--help"]):  # which need not wait for the command's imports
                launch(verb, lambda _: None, overrides)
                return 0
            run = importlib.import_module(f"carnet.cli.{verb}").run
            folder, commands = Path.cwd(), [overrides]
            if verb == "train" or any("hydra.sweep.dir" in each for each in overrides):
                from carnet.cli.sweeps import find_sweep, require_new_sweep, sweep_commands

                require_new_sweep(overrides)
                if verb == "train" and (sweep := find_sweep(overrides)):
                    folder, commands = sweep_commands(sweep, overrides)
            with chdir(folder):
                for command in commands:
                    launch(verb, run, command)
    except CarnetError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Stopped as stop:
        return 128 + stop.signal_number
    return 0
