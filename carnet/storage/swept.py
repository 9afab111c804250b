"""What sets a sweep's job apart from the others, whose folders are only numbered."""

import shlex

import yaml

from carnet.errors import CarnetError
from carnet.files import read_json, read_text
from carnet.storage.runs import Run

SWEEP_FILE = "multirun.yaml"  # Hydra writes it


def swept_settings(run: Run) -> dict[str, str]:
    """The job's value for each key that its sweep varies, as typed. Empty for any other run."""
    try:
        hydra = yaml.safe_load(read_text(run.folder.resolve().parent / SWEEP_FILE))["hydra"]
        sweep = _by_key(hydra["overrides"]["task"])
        sweep |= _by_key([f"{k}={x}" for k, x in (hydra["sweeper"].get("params") or {}).items()])
        job = _by_key(shlex.split(read_json(run.environment_file)[0]["command"]))
    except CarnetError, yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError:
        return {}
    # A sweep lists values, or calls a function such as range(1,5).
    return {
        key: value.strip("'\"")
        for key, value in job.items()
        if not {*",("}.isdisjoint(sweep.get(key, "")) and _bare(value) != _bare(sweep[key])
    }


def _by_key(overrides: list[str]) -> dict[str, str]:
    parts = (each.partition("=") for each in overrides)
    return {key.lstrip("+"): value for key, _, value in parts}


def _bare(value: str) -> str:
    """Hydra writes a job's values anew, with quotes and spaces of its own."""
    return value.translate(str.maketrans("", "", "'\" "))
