"""`resume=SWEEP_DIR`: the command lines that finish a stopped sweep."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from carnet.cli.overrides import is_sweep
from carnet.cli.stored import require_resumable
from carnet.errors import CarnetError, require
from carnet.files import read_text
from carnet.storage.runs import runs_within
from carnet.storage.swept import SWEEP_FILE

CONTINUING = "CARNET_CONTINUE_SWEEP"  # in a job's environment: its folder may already hold it


def find_sweep(arguments: Sequence[str]) -> Path | None:
    folders = [Path(each[7:]).expanduser() for each in arguments if each.startswith("resume=")]
    return next((each.absolute() for each in folders if (each / SWEEP_FILE).is_file()), None)


def require_new_sweep(arguments: Sequence[str]) -> None:
    """Hydra would write over the record by which an earlier sweep in that folder resumes."""
    if not is_sweep(arguments) or "RANK" in os.environ:
        return
    for each in arguments:
        if _key(each) == "hydra.sweep.dir":
            sweep = Path(each.partition("=")[2].strip("'\"")).expanduser()
            require(
                not ((sweep / SWEEP_FILE).exists() and any(runs_within(sweep))),
                f"{sweep} already holds a sweep. Choose another folder, or continue it with "
                f"carnet train resume={shlex.quote(str(sweep))}",
            )


def sweep_commands(sweep: Path, arguments: Sequence[str]) -> tuple[Path, list[list[str]]]:
    """The folder that the sweep began in, and the arguments of each `carnet train` to run there."""
    typed, file = [each for each in arguments if not each.startswith("resume=")], sweep / SWEEP_FILE
    try:
        hydra = yaml.safe_load(read_text(file))["hydra"]
        stored = [each for each in hydra["overrides"]["task"] if _key(each) != "trust"]
        is_grid = hydra["sweeper"]["_target_"].endswith(".BasicSweeper")
        began_in, subdir = Path(hydra["runtime"]["cwd"]), hydra["sweep"]["subdir"]
        unnamed = list(hydra["job"]["config"]["override_dirname"]["exclude_keys"])
        first_typed = {_key(each): each for each in hydra["overrides"]["task"]}
        stored += [f"{key}={values}" for key, values in (hydra["sweeper"]["params"] or {}).items()]
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        raise CarnetError(f"{file} is damaged, or does not describe a sweep.") from error

    if not is_grid:
        print("The sweeper chose its own trials: only those begun are finished.", file=sys.stderr)
        return Path.cwd(), [[f"resume={job}", *typed] for job in sorted(runs_within(sweep))]
    keys = {_key(each) for each in typed if "=" in each and not each.startswith(("hydra", "-"))}
    require_resumable(keys)
    swept = [each for each in stored if _key(each) in keys and re.search("[,(]", each)]
    require(not swept, f"The sweep is over {', '.join(swept)}, which cannot change.")
    require(
        "trust=true" in typed or not re.search(r"(?<!\\)\$\{[^}]*:", " ".join([subdir, *stored])),
        f"{file} calls a resolver, which can read your environment. To allow it, add trust=true.",
    )
    places = [f"hydra.sweep.dir={sweep}", f"hydra.sweep.subdir='{subdir}'"]
    if "override_dirname" in subdir:  # what is typed now must not rename the jobs' folders
        for key in (keys | {"trust"}) & first_typed.keys() - set(unnamed):
            same = first_typed[key]
            require(same in typed, f"The sweep's folders are named after {same}, so give that.")
        unnamed += sorted(keys - first_typed.keys())
        places.append(f"hydra.job.config.override_dirname.exclude_keys={unnamed}")
    kept = [each for each in stored if _key(each) not in keys and not each.startswith("-")]
    command = ["-m", *kept, *typed, *places, f"+hydra.job.env_set.{CONTINUING}=yes"]
    return began_in if began_in.is_dir() else Path.cwd(), [command]


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
