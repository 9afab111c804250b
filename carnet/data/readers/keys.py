"""From the `data` keys to a reader's arguments. Its signature says which keys it takes."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from carnet.data.readers.locating import ENCODING_ADVICE, expand
from carnet.errors import CarnetError, require
from carnet.settings.component import Component, parameters_of, require_known_keys

PATH_KEYS = ("root", "captions", "images")


def keys_of(function: Callable[..., object]) -> list[str]:
    """Its parameters, but for the keyword-only ones, which all data sets share."""
    parameters = parameters_of(function).values()
    return [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]


def check_keys(source: Component, known: Iterable[str]) -> None:
    """Later commands offer every path as a null, in case the data has moved."""
    given = [k for k, value in source.arguments.items() if value is not None or k not in PATH_KEYS]
    require_known_keys("data", given, known)


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise CarnetError(f"data.encoding={encoding} is not known. {ENCODING_ADVICE}") from error


def arguments_for(function: Callable[..., object], source: Component) -> list[dict[str, Any]]:
    """The arguments of each call: one for every entry of a list of paths, or match of a glob."""
    parameters = parameters_of(function)
    values = {key: source.get(key) for key in keys_of(function) if source.get(key) is not None}
    for key in keys_of(function):
        has_default = parameters[key].default is not inspect.Parameter.empty
        require(key in values or has_default, f"data.{key} needs a value.")
    lists = {key: values.pop(key) for key in PATH_KEYS if isinstance(values.get(key), list)}
    shared: dict[str, Any] = {key: _converted(key, value) for key, value in values.items()}
    leading = (
        "captions" if source.get("captions") is not None and "captions" in parameters else "root"
    )
    count = len(lists.get(leading, [None]))
    require(count, f"data.{leading}=[] names nothing.")
    for key, paths in lists.items():
        require(
            len(paths) == count,
            f"data.{key} has {len(paths)} entries, but data.{leading} has {count}. "
            "Give one for all, or one for each.",
        )
    calls: dict[Path, dict[str, Any]] = {}  # a file that is named twice is read once
    for position in range(count):
        own: dict[str, Any] = shared | {
            key: _converted(key, paths[position]) for key, paths in lists.items()
        }
        if leading not in own:
            return [own]
        for path in expand(own[leading]):
            calls.setdefault(path.absolute(), own | {leading: path})
    return list(calls.values())


def _converted(key: str, value: object) -> Path | str:
    # The command line reads a folder or a column called 2017 as a number.
    is_name = isinstance(value, str | int | float | Path) and not isinstance(value, bool)
    require(is_name, f"data.{key}={value} must be {'a path' if key in PATH_KEYS else 'one name'}.")
    if key not in PATH_KEYS:
        return str(value)
    try:
        return Path(str(value)).expanduser()
    except RuntimeError as error:
        raise CarnetError(f"data.{key}={value}: no such home folder. Give a full path.") from error
