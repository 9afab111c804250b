"""A checkpoint as a folder of safetensors and JSON, which a repository on the hub can hold.

`carnet.json` stands for the folder. It has the settings, and a checksum of each other file.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from carnet.errors import CarnetError, require
from carnet.files import atomic_write, read_json, read_text, write_json, write_text
from carnet.storage.adapter import from_peft_names, is_adapter_weight, to_peft_names

INDEX = "carnet.json"
WEIGHTS, ADAPTER = "model.safetensors", "adapter_model.safetensors"
FREQUENCIES, IMAGES = "frequencies.safetensors", "images.json"
VOCABULARY, TOKENIZER = "vocabulary.json", "tokenizer.json"
PARTS = (WEIGHTS, ADAPTER, FREQUENCIES, IMAGES, VOCABULARY, TOKENIZER)  # nothing else is fetched


def write_repository(content: dict[str, Any], folder: Path, as_adapter: bool) -> None:
    """`content` is what a checkpoint file holds. An adapter's weights go where peft has them."""
    index = dict(content)
    weights, counted = index.pop("weights"), index.pop("frequencies")
    if as_adapter:
        adapter = {name: x for name, x in weights.items() if is_adapter_weight(name)}
        weights = {name: x for name, x in weights.items() if name not in adapter}
        _write_tensors(folder / ADAPTER, to_peft_names(adapter))
    _write_tensors(folder / WEIGHTS, weights)
    _write_tensors(folder / FREQUENCIES, {name: counted[name] for name in ("keys", "counts")})
    index["frequencies"] = {"images": counted["images"]}

    # Each text is one line, so that its checksum survives git's changing of line ends.
    write_text(folder / IMAGES, json.dumps(index.pop("images")))
    vocabulary = index.pop("vocabulary")
    if "definition" in (index["tokenizer"] or {}):  # which has the vocabulary
        index["tokenizer"] = dict(index["tokenizer"])
        write_text(folder / TOKENIZER, index["tokenizer"].pop("definition"))
    else:
        write_text(folder / VOCABULARY, json.dumps(vocabulary, ensure_ascii=False))
    index["sha256"] = {name: _sha256(folder / name) for name in PARTS if (folder / name).exists()}
    write_json(folder / INDEX, index)


def read_repository(path: Path) -> dict[str, Any]:
    """The reverse of `write_repository`, from the path of its index."""
    content, folder = _read_index(path), path.parent
    checksums = content.pop("sha256")
    try:
        for name, checksum in checksums.items():
            is_intact = _sha256(folder / name) == checksum
            require(is_intact, f"{folder / name} is damaged: its checksum does not match.")
        content["weights"] = load_file(folder / WEIGHTS)
        if ADAPTER in checksums:
            content["weights"] |= from_peft_names(load_file(folder / ADAPTER))
        content["frequencies"] |= load_file(folder / FREQUENCIES)
        content["images"] = read_json(folder / IMAGES)
        if TOKENIZER in checksums:
            content["tokenizer"]["definition"] = read_text(folder / TOKENIZER)
        content["vocabulary"] = read_json(folder / VOCABULARY) if VOCABULARY in checksums else []
        if pixels := content["preprocessing"]:  # JSON has no tuples
            pixels |= {key: tuple(pixels[key]) for key in ("mean", "std")}
    except OSError as error:
        raise CarnetError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (LookupError, TypeError, SafetensorError, RecursionError) as error:
        raise CarnetError(f"{path} is damaged: {error!r}.") from error
    return content


def parts_of(path: Path) -> list[str]:
    """The names of the files that go with an index."""
    return list(_read_index(path)["sha256"])


def _read_index(path: Path) -> dict[str, Any]:
    index = read_json(path)
    checksums = index.get("sha256") if isinstance(index, dict) else None
    require(
        isinstance(checksums, dict) and {WEIGHTS, FREQUENCIES, IMAGES} <= {*checksums} <= {*PARTS},
        f"{path} is damaged, or was written by a newer carnet.",
    )
    return index


def _write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    apart = {name: x.contiguous().clone() for name, x in tensors.items()}  # some are tied
    with atomic_write(path) as file:
        file.write(save(apart, {"format": "pt"}))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
