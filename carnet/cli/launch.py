"""Runs a verb under Hydra, and turns Hydra's errors into ours."""

import argparse
import difflib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from carnet.cli.overrides import quote_paths
from carnet.cli.process import tune_process
from carnet.errors import CarnetError

Verb = Callable[[dict[str, Any]], Any]  # from a plain config

_PACKAGE = Path(__file__).absolute().parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# Hydra composes its plugins' settings before ours, so `conf/` cannot hold these.
PLUGIN_DEFAULTS = {
    "hydra/launcher=submitit_slurm": "hydra.launcher.max_num_timeout=100",  # requeue this often
    "hydra/sweeper=optuna": "hydra.sweeper.direction='${direction:${monitor},${metrics}}'",
}


class _Refusal(BaseException):
    """Takes a `CarnetError` past Hydra, which adds a line of its own to every `Exception`."""


def launch(name: str, verb: Verb, arguments: Sequence[str]) -> None:
    def job(config: DictConfig) -> Any:
        return _run_job(verb, config)

    _register_resolvers()
    typed = {each.partition("=")[0].lstrip("+") for each in arguments}
    for choice, default in PLUGIN_DEFAULTS.items():
        if choice in arguments and default.partition("=")[0] not in typed:
            place = arguments.index(choice)
            arguments = [*arguments[:place], default, *arguments[place:]]
    saved_argv, sys.argv = (
        sys.argv,
        [f"carnet {name}", *quote_paths(list(map(_overriding, arguments)))],
    )
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us, and are not printed by Hydra
    try:
        with _help_as_text():
            hydra.main(str(CONF), name, version_base="1.3")(job)()
    except _Refusal as refusal:
        raise CarnetError(str(refusal.__cause__)) from refusal
    except (HydraException, OmegaConfBaseException) as error:
        raise CarnetError(_explain(error, name, sys.argv[1:])) from error
    except OSError as error:
        if error.filename is None:
            raise
        raise CarnetError(f"{error.filename}: {error.strerror}.") from error
    finally:
        sys.argv = saved_argv


@contextmanager
def _help_as_text() -> Iterator[None]:
    """Hydra 1.3 gives one option an object for its help, where argparse now demands a string."""
    parser: Any = argparse.ArgumentParser

    def add_argument(self: Any, *names: str, **options: Any) -> Any:
        if options.get("help") is not None:
            options["help"] = str(options["help"])
        return super(parser, self).add_argument(*names, **options)

    parser.add_argument = add_argument  # over the one that it inherits
    try:
        yield
    finally:
        del parser.add_argument


def plain(config: DictConfig) -> dict[str, Any]:
    _register_resolvers()
    try:
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise CarnetError(f"{error.full_key}=... is needed. See --help.") from error
    except OmegaConfBaseException as error:
        raise CarnetError(str(error).splitlines()[0].rpartition("interpolation: ")[2]) from error
    return cast(dict[str, Any], resolved)


def output_folder() -> Path:
    return Path(HydraConfig.get().runtime.output_dir)


def sweep_folder() -> Path | None:
    hydra_config = HydraConfig.get()
    return (
        Path(hydra_config.sweep.dir).absolute() if hydra_config.mode is RunMode.MULTIRUN else None
    )


def job_file(name: str | None) -> str | None:
    """In a sweep, job 3 writes scores_3.json for scores.json, so that none replaces another's."""
    if name is None or sweep_folder() is None or not (path := Path(name)).name:
        return name
    return str(path.with_stem(f"{path.stem}_{HydraConfig.get().job.num}"))


def command_line() -> str:
    """A command that runs this job alone, also where it is one of a sweep's."""
    hydra_config = HydraConfig.get()
    return shlex.join(["carnet", str(hydra_config.job.config_name), *hydra_config.overrides.task])


def typed_overrides() -> dict[str, str]:
    """What the user typed for this job, by key."""
    pairs = (override.partition("=") for override in HydraConfig.get().overrides.task)
    return {key.lstrip("+~"): value for key, _, value in pairs}


def refuse_idle_keys(idle: dict[str, str]) -> None:
    """`idle` says of a key or a group when it has no effect, as in "with ckpt="."""
    for key in typed_overrides():
        if reason := idle.get(key.partition(".")[0]):
            raise CarnetError(f"{key} has no effect {reason}. Remove it.")


def _run_job(verb: Verb, config: DictConfig) -> Any:
    tune_process()
    try:
        return verb(plain(config))
    except CarnetError as error:
        if HydraConfig.get().mode is RunMode.MULTIRUN:
            raise  # Hydra names the job, and runs the others
        raise _Refusal from error
    finally:
        # Hydra makes the job's folder before we know whether anything will be written there.
        with suppress(OSError):
            if "hydra.run.dir" not in "".join(HydraConfig.get().overrides.hydra):
                folder = output_folder()
                if folder != Path.cwd():
                    folder.rmdir()
                    folder.parent.rmdir()


def _overriding(argument: str) -> str:
    """Hydra refuses `+key=` for a key that exists. Unknown keys are refused later, by name."""
    key = argument.partition("=")[0].removeprefix("+")
    if not argument.startswith("+") or key.startswith("+") or "/" in key:
        return argument
    return argument[1:] if (CONF / key).is_dir() else f"+{argument}"


def _register_resolvers() -> None:
    resolvers: dict[str, Callable[..., Any]] = {
        "vector_width": _vector_width,
        "is_one_of": lambda value, *choices: value in choices,
        "if": lambda condition, then, otherwise: then if condition else otherwise,
        "direction": _direction,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def _direction(monitor: str, metrics: DictConfig) -> str:
    from carnet.metrics.plugins import monitor_mode
    from carnet.settings.component import Component

    named = {k: Component.parse(own, f"metrics.{k}") for k, own in plain(metrics).items() if own}
    return f"{monitor_mode(monitor, named)}imize"


def _vector_width(path: str | None, default: int) -> int:
    from carnet.text.vectors import vector_width

    return vector_width(Path(path)) if path else default


def _explain(error: Exception, name: str, arguments: Sequence[str]) -> str:
    message = str(error).partition("\nConfig search path")[0].strip()
    unknown = re.match(r"Could not override '(.*?)'", message)
    if not unknown:
        return re.sub(r"\s*\n\t", " ", message.partition("\nSee https")[0])
    key = unknown[1]
    groups = [
        each for each in arguments if "=" in each and (CONF / each.partition("=")[0]).is_dir()
    ]
    keys = _known_keys(
        name, [each for each in groups if "," not in each and not each.startswith(f"{key}=")]
    )
    group = key.rpartition(".")[0]
    siblings = [each for each in keys if each.rpartition(".")[0] == group]
    close = difflib.get_close_matches(key, keys, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    choices = f" The keys here are: {', '.join(siblings)}." if siblings else ""
    return f"{key} is not a setting of `carnet {name}`.{guess}{choices}"


def _known_keys(name: str, groups: list[str]) -> list[str]:
    def keys(node: Any, prefix: str = "") -> list[str]:
        items = node.items() if isinstance(node, dict) else ()
        return [k for key, own in items for k in [prefix + key, *keys(own, f"{prefix}{key}.")]]

    with suppress(HydraException), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return keys(OmegaConf.to_container(hydra.compose(name, groups)))
    return []
