"""A checkpoint made fit to leave this computer."""

from dataclasses import replace

from carnet.errors import require
from carnet.models.backbones.hub import names_folder
from carnet.storage.checkpoint import Checkpoint
from carnet.storage.encoder import BACKBONE
from carnet.storage.weights import to_stored_names


def in_half_precision(checkpoint: Checkpoint) -> Checkpoint:
    """The head and the decoder. A backbone keeps its precision."""
    weights = {
        name: x.half() if x.is_floating_point() and not name.startswith(BACKBONE) else x
        for name, x in checkpoint.weights.items()
    }
    return replace(checkpoint, weights=weights)


def with_pretrained_weights(checkpoint: Checkpoint, everything: bool) -> Checkpoint:
    """Those that came from a folder are always included, as nobody else can fetch them."""
    settings, stored, weights = checkpoint.settings, checkpoint.encoder, checkpoint.weights
    encoder, decoder = settings.encoder, settings.decoder
    is_local = names_folder(str(encoder.get("weights")))
    with_language_model = decoder.get("pretrained") and (
        everything or names_folder(decoder.get("weights"))
    )
    if not (everything or is_local or with_language_model):
        return checkpoint
    model = checkpoint.model()
    if with_language_model:
        own = model.decoder.network.state_dict(prefix="decoder.network.")  # type: ignore[union-attr]
        weights = to_stored_names(model, own) | weights
        weights.pop("decoder.base_hash", None)
        decoder = decoder.updated(
            weights="included", revision=None, pretrained=False, settings=model.decoder.settings
        )
    if (everything or is_local) and (backbone := model.backbone):
        require(
            not settings.search.rerank, "Reranking needs the text tower too: add search.rerank=0."
        )
        others = {name: x for name, x in weights.items() if not name.startswith(BACKBONE)}
        weights = others | to_stored_names(model, backbone.state_dict(prefix=BACKBONE))
        stored = replace(stored, architecture=backbone.architecture())
        if is_local and backbone.architecture():
            encoder = encoder.updated(weights="included", pretrained=False)
    settings = replace(settings, encoder=encoder, decoder=decoder)
    return replace(checkpoint, settings=settings, encoder=stored, weights=weights)
