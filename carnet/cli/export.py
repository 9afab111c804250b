"""`carnet export`"""

from dataclasses import dataclass, replace
from pathlib import Path

from carnet.cli.stored import locate
from carnet.errors import require
from carnet.settings.base import Plain, Settings
from carnet.settings.training import PATH_SETTINGS, TrainSettings


@dataclass(frozen=True)
class ExportSettings(Settings):
    ckpt: str
    output: str
    backbone: bool  # include it, so that the file works offline
    half: bool  # store the head and decoder in half precision
    search: Plain
    trust: bool


def run(config: Plain) -> None:
    settings = ExportSettings.parse(config)
    from carnet.storage.checkpoint import Checkpoint, find_checkpoint
    from carnet.storage.encoder import BACKBONE, to_stored_names

    source, output = find_checkpoint(settings.ckpt), Path(settings.output)
    require(not output.exists(), f"{output} exists already. Choose another output.")
    checkpoint = replace(Checkpoint.load(source, settings.trust), training=None)
    search = checkpoint.settings.search.updated(settings.search)
    if settings.half:
        checkpoint.weights = {
            name: x.half() if x.is_floating_point() and not name.startswith(BACKBONE) else x
            for name, x in checkpoint.weights.items()
        }
    if settings.backbone and (backbone := checkpoint.model().backbone):
        require(not search.rerank, "Reranking needs a download: add search.rerank=0.")
        checkpoint.weights |= to_stored_names(backbone, backbone.state_dict(prefix=BACKBONE))
        checkpoint.encoder = replace(checkpoint.encoder, architecture=backbone.architecture())
    checkpoint.settings = _for_others(replace(checkpoint.settings, search=search))
    checkpoint.save(output)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")


def _for_others(settings: TrainSettings) -> TrainSettings:
    """Without our folders, and without the accounts and addresses that loggers name."""
    config = replace(settings, logger={}, callbacks={}, resume=None, init_from=None).plain()
    for key in PATH_SETTINGS:
        group, name = locate(config, key)
        if name in group:
            group[name] = None
    return TrainSettings.parse(config)
