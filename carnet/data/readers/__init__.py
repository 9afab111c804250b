"""Caption files, in the layouts that they are published in, as records."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from carnet.data.readers.coco import read_coco, read_karpathy
from carnet.data.readers.flickr import read_flickr8k, read_flickr30k
from carnet.data.readers.paragraphs import read_stanford_paragraphs
from carnet.data.readers.table import read_table
from carnet.data.records import Annotations
from carnet.errors import CarnetError, require, require_choice
from carnet.settings.component import Component, require_known_keys

Result = TypeVar("Result")

PATH_KEYS = ("root", "captions", "images")
READERS: dict[str, Callable[..., Annotations]] = {
    "flickr8k": read_flickr8k,
    "flickr30k": read_flickr30k,
    "coco": read_coco,
    "karpathy": read_karpathy,
    "table": read_table,
    "stanford_paragraphs": read_stanford_paragraphs,
}


def read_annotations(
    source: Component, encoding: str = "utf-8", conventions: bool = True
) -> Annotations:
    """The records of a data set. `source` has a reader's name, and that reader's own keys."""
    require_choice("data.name", source.name, READERS)
    reader = READERS[source.label]
    given = [key for key, value in source.arguments.items() if value is not None]
    require_known_keys("data", given, inspect.signature(reader).parameters)
    return call_with_keys(reader, source.updated(encoding=encoding))


def call_with_keys(function: Callable[..., Result], source: Component) -> Result:
    """Pass `function` the keys that its signature names. A null leaves its default in place."""
    arguments: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if source.get(key) is None:
            require(parameter.default is not parameter.empty, f"data.{key} needs a value.")
        else:
            value = str(source.get(key))  # the command line reads a folder called 2017 as a number
            arguments[key] = _as_path(key, value) if key in PATH_KEYS else value
    return function(**arguments)


def _as_path(key: str, value: str) -> Path:
    try:
        return Path(value).expanduser()
    except RuntimeError as error:
        raise CarnetError(f"data.{key}={value}: no such home folder. Give a full path.") from error
