"""`carnet export`"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.analysis.shareable import HIDDEN, shareable_settings
from carnet.cli.stored import locate
from carnet.errors import require
from carnet.files import read_json, write_text
from carnet.settings.base import Plain, Settings
from carnet.settings.model import MODEL_GROUPS
from carnet.settings.training import PATH_SETTINGS, TrainSettings
from carnet.storage.output_kinds import EXPORT
from carnet.storage.outputs import Outputs
from carnet.storage.runs import Run

if TYPE_CHECKING:  # it imports torch, and so does all that the functions import
    from carnet.storage.checkpoint import Checkpoint

GREEDY = {"method": "beam", "beam_size": 1}


@dataclass(frozen=True)
class ExportSettings(Settings):
    ckpt: str | None
    output: str
    backbone: bool  # include it, so that the export works offline
    half: bool  # store the head and decoder in half precision
    seen_images: bool  # include the list of the images that the model has seen
    search: Plain
    trust: bool


def run(config: Plain) -> None:
    settings = ExportSettings.parse(config)
    require(settings.ckpt, "ckpt=... is needed. See --help.")
    from carnet.storage.checkpoint import find_checkpoint

    source, output = find_checkpoint(str(settings.ckpt)), Path(settings.output)
    if settings.output.endswith(("/", os.sep)) or output.is_dir():
        files = _to_folder(settings, source, output)
    elif output.suffix.lower() == ".onnx":
        files = _to_onnx(settings, source, output)
    else:
        require(
            output.suffix.lower() in EXPORT.suffixes,
            f"{output} must end in {', '.join(EXPORT.suffixes)} or .onnx, or in / for a folder.",
        )
        files = [Outputs([source]).claim(output, EXPORT)]
        _for_others(_load(settings, source), settings).save(files[0], compact=True)
    size, names = sum(file.stat().st_size for file in files), [file.name for file in files]
    print(f"Wrote {output} ({size / 1e6:.1f} MB)" + (f": {', '.join(names)}" if names[1:] else ""))


def _to_folder(settings: ExportSettings, source: Path, folder: Path) -> list[Path]:
    from carnet.analysis.model_card import CARD, model_card
    from carnet.storage.adapter import Adapter
    from carnet.storage.repository import INDEX, write_repository
    from carnet.storage.staging import staged

    # Hidden files may be there, as in a fresh clone. Any others would be published with the model.
    require(not folder.is_file(), f"{folder} is a file. Name a new folder.")
    require(not any(folder.glob("[!.]*")), f"{folder} is not empty. Name a new folder.")
    _claim([folder / INDEX])
    trained = _load(settings, source)
    adapter = Adapter.of(trained.settings, trained.weights)
    checkpoint = _for_others(trained, settings)
    with staged(folder, last=INDEX) as draft:
        write_repository(checkpoint.content(), draft, as_adapter=adapter is not None)
        if adapter:
            adapter.write_config(draft)
        write_text(draft / CARD, model_card(checkpoint, adapter, _results(source, trained)))
    return sorted(folder.glob("[!.]*"))


def _to_onnx(settings: ExportSettings, source: Path, output: Path) -> list[Path]:
    from carnet.inference.onnx_export import OnnxFiles, export_onnx

    require(not settings.half, "half=true is not for ONNX, whose graphs compute in float32.")
    for key, value in settings.search.items():
        require(
            key in ("min_length", "max_length") or value in (None, GREEDY.get(key)),
            f"search.{key} has no effect on ONNX, where your own code runs the search. "
            "An export holds search.min_length and search.max_length.",
        )
    _claim(list(OnnxFiles.named(output)))
    files = export_onnx(_load(settings, source), output)
    print("The graphs hold no search. docs/example/caption_onnx.py runs a greedy one on them.")
    return files


def _claim(files: list[Path]) -> None:
    outputs = Outputs()
    for file in files:
        outputs.claim(file, EXPORT._replace(suffixes=(file.suffix.lower(),)))


def _load(settings: ExportSettings, source: Path) -> Checkpoint:
    from carnet.storage.checkpoint import Checkpoint

    checkpoint = Checkpoint.load(source, settings.trust)
    checkpoint.require_searchable(search := checkpoint.settings.search.updated(settings.search))
    return replace(checkpoint, settings=replace(checkpoint.settings, search=search), training=None)


def _results(source: Path, checkpoint: Checkpoint) -> Plain:
    """A finished run's scores are those of its best checkpoint, under its own search."""
    own = Run(source.parent.parent)
    if source != own.best or not own.metrics_file.is_file():
        return {}
    is_as_scored = own.read_settings().search == checkpoint.settings.search
    return read_json(own.metrics_file) if is_as_scored else {}


def _for_others(checkpoint: Checkpoint, settings: ExportSettings) -> Checkpoint:
    from carnet.storage.sharing import in_half_precision, with_pretrained_weights

    weights = checkpoint.settings.encoder.get("weights")
    checkpoint = in_half_precision(checkpoint) if settings.half else checkpoint
    checkpoint = with_pretrained_weights(checkpoint, everything=settings.backbone)
    if checkpoint.settings.encoder.get("weights") != weights:
        print("The backbone is included, as its weights came from a folder.")
    images = checkpoint.images if settings.seen_images else None
    return replace(checkpoint, settings=_without_paths(checkpoint.settings), images=images)


def _without_paths(settings: TrainSettings) -> TrainSettings:
    """Without our folders, and without the accounts and addresses that loggers name."""
    settings = replace(settings, logger={}, callbacks={}, metrics={}, resume=None, init_from=None)
    config = settings.plain()
    for key in PATH_SETTINGS:
        group, name = locate(config, key)
        if name in group:
            group[name] = None
    for key, shown in shareable_settings(TrainSettings.parse(config)).items():
        top = key.partition(".")[0]
        if shown == HIDDEN and top not in (*MODEL_GROUPS, "search"):
            group, name = locate(config, key)
            group[name] = None
        elif shown == HIDDEN and top in MODEL_GROUPS and getattr(settings, top).target:
            print(f"Warning: {key} looks like a path. It stays, as the model is built with it.")
    return TrainSettings.parse(config)
