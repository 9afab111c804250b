"""`carnet export`"""

from dataclasses import dataclass, replace

from carnet.cli.stored import locate
from carnet.errors import require
from carnet.settings.base import Plain, Settings
from carnet.settings.training import PATH_SETTINGS, TrainSettings
from carnet.storage.output_kinds import EXPORT
from carnet.storage.outputs import Outputs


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
    from carnet.models.backbones.hub import names_folder
    from carnet.storage.checkpoint import Checkpoint, find_checkpoint
    from carnet.storage.encoder import BACKBONE
    from carnet.storage.weights import to_stored_names

    source = find_checkpoint(settings.ckpt)
    output = Outputs([source]).claim(settings.output, EXPORT)
    checkpoint = replace(Checkpoint.load(source, settings.trust), training=None)
    search = checkpoint.settings.search.updated(settings.search)
    if settings.half:
        checkpoint.weights = {
            name: x.half() if x.is_floating_point() and not name.startswith(BACKBONE) else x
            for name, x in checkpoint.weights.items()
        }
    encoder = checkpoint.settings.encoder
    is_local = names_folder(str(encoder.get("weights")))  # so nobody else can fetch them
    decoder = checkpoint.settings.decoder
    with_language_model = decoder.get("pretrained") and (
        settings.backbone or names_folder(decoder.get("weights"))
    )
    model = checkpoint.model() if settings.backbone or is_local or with_language_model else None
    if model and with_language_model:
        own = model.decoder.network.state_dict(prefix="decoder.network.")  # type: ignore[union-attr]
        checkpoint.weights = to_stored_names(model, own) | checkpoint.weights
        checkpoint.weights.pop("decoder.base_hash", None)
        decoder = decoder.updated(
            weights="included", revision=None, pretrained=False, settings=model.decoder.settings
        )
    if model and (settings.backbone or is_local) and (backbone := model.backbone):
        require(not search.rerank, "Reranking needs the text tower too: add search.rerank=0.")
        own = backbone.state_dict(prefix=BACKBONE)
        others = {
            name: x for name, x in checkpoint.weights.items() if not name.startswith(BACKBONE)
        }
        checkpoint.weights = others | to_stored_names(model, own)
        checkpoint.encoder = replace(checkpoint.encoder, architecture=backbone.architecture())
        if is_local and backbone.architecture():
            print("The backbone is included, as its weights came from a folder.")
            encoder = encoder.updated(weights="included", pretrained=False)
    checkpoint.settings = _for_others(
        replace(checkpoint.settings, search=search, encoder=encoder, decoder=decoder)
    )
    checkpoint.save(output, compact=True)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")


def _for_others(settings: TrainSettings) -> TrainSettings:
    """Without our folders, and without the accounts and addresses that loggers name."""
    config = replace(settings, logger={}, callbacks={}, resume=None, init_from=None).plain()
    for key in PATH_SETTINGS:
        group, name = locate(config, key)
        if name in group:
            group[name] = None
    return TrainSettings.parse(config)
