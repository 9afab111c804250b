"""File names as a shell passes them, made fit for Hydra's override grammar."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from carnet.settings.model import MODEL_GROUPS

PATH_KEYS = {
    *("ckpt", "image", "output", "predictions", "references", "resume", "init_from"),
    *("word_vectors", "run", "runs", "baseline", "save_predictions", "encoder.root"),
    *("data.root", "data.captions", "data.images", "image_folder", "plot", "images"),
    *("metrics.chair.annotations", "metrics.chair.synonyms"),
}
TEXT_KEYS = {
    "decoder.prompt",
    *("clear", "names", "metrics.clip.prompt", "metrics.siglip.prompt"),
    *("metrics.clip.weights", "metrics.siglip.weights"),
    *("search.prefix", "search.ban", "search.require"),
    *("encoder.weights", "decoder.weights"),  # a name or a folder
    *(f"data.{name}_column" for name in ("image", "caption", "id", "split", "group")),
}
FOLDER_KEYS = {"hydra.run.dir", "hydra.sweep.dir"}  # in which `${...}` keeps its meaning
LIST_KEYS = {
    *("ckpt", "image", "run", "runs", "names", "data.root", "data.captions", "data.images"),
    "metrics.chair.annotations",
    *("search.ban", "search.require"),
}


def is_sweep(arguments: Sequence[str]) -> bool:
    return not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)


def quote_paths(arguments: Sequence[str]) -> list[str]:
    sweeping = is_sweep(arguments)
    if any(argument.startswith(("resume=", "init_from=")) for argument in arguments):
        # These belong to the stored run's groups, which Hydra has not composed.
        stored = tuple(f"{key}=" for key in PATH_KEYS if "." in key)
        stored += tuple(f"{group}." for group in (*MODEL_GROUPS, "optimizer"))
        arguments = [f"++{each}" if each.startswith(stored) else each for each in arguments]
    return [_quote_override(argument, sweeping) for argument in arguments]


def _quote_override(argument: str, sweeping: bool) -> str:
    name, equals, value = argument.partition("=")
    key = name.lstrip("+")
    if not equals or key not in PATH_KEYS | TEXT_KEYS | FOLDER_KEYS or value in ("", "null"):
        return argument
    if key == "data.group_column" and value == "false":
        return argument
    if not os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111 - Path raises on "~nobody"
        if key in LIST_KEYS and value[0] + value[-1] == "[]":
            lists = re.split(r"\],\s*\[", value[1:-1]) if sweeping else [value[1:-1]]
            return f"{name}=" + ",".join(f"[{_quote_each(each, key)}]" for each in lists)
        if sweeping and key not in FOLDER_KEYS:
            return f"{name}={_quote_each(value, key)}"
        if _is_quoted(value):
            return argument
    return f"{name}={_quote(value, key)}"


def _quote_each(values: str, key: str) -> str:
    items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", values)
    return ",".join(
        item if _is_quoted(item) or item == "null" else _quote(item, key) for item in items
    )


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _quote(value: str, key: str) -> str:
    if key not in TEXT_KEYS:
        value = os.path.expanduser(value)  # noqa: PTH111
    if key not in FOLDER_KEYS:
        value = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", value)
    return QuotedString(value, Quote.single).with_quotes()
