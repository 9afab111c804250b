"""A model's weights in a checkpoint: which are stored, and under which names."""

from typing import Any

from torch import Tensor

from carnet.errors import require
from carnet.models.model import CaptionModel
from carnet.storage.encoder import BACKBONE

DECODER = "decoder."
_NETWORK = f"{BACKBONE}network."
_ALONE, _WITHIN_SMOLVLM = f"{DECODER}network.model.", f"{DECODER}network.model.text_model."


def to_stored_names(model: CaptionModel, by_name: dict[str, Any]) -> dict[str, Any]:
    """Values by the model's names for its weights, in their order, under names that will last."""
    names = _decoder_names(model)
    by_name = {names.get(name, name): value for name, value in by_name.items()}
    return model.backbone.with_stored_names(by_name, _NETWORK) if model.backbone else by_name


def to_model_names(model: CaptionModel, by_name: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `to_stored_names`."""
    names = {stored: own for own, stored in _decoder_names(model).items()}
    # A SmolVLM's language model that an export includes is rebuilt alone, under shorter names.
    names = {name.replace(_ALONE, _WITHIN_SMOLVLM): own for name, own in names.items()} | names
    by_name = {names.get(name, name): value for name, value in by_name.items()}
    return model.backbone.with_own_names(by_name, _NETWORK) if model.backbone else by_name


def is_fetched(model: CaptionModel, name: str) -> bool:
    """Whether the model is built with this weight, so that a checkpoint may leave it out."""
    return name.startswith(BACKBONE) or name.removeprefix(DECODER) in model.decoder.fetched


def load_weights(model: CaptionModel, stored: dict[str, Tensor]) -> None:
    weights, own = to_model_names(model, stored), model.state_dict()
    needed = {name for name in own if not is_fetched(model, name)}
    for name in sorted(needed | weights.keys()):
        there, here = (list(x[name].shape) if name in x else "absent" for x in (weights, own))
        require(
            there == here,
            f"The checkpoint does not fit the model: {name} is {there} there, and {here} here.",
        )
    model.load_state_dict(weights, strict=False)


def _decoder_names(model: CaptionModel) -> dict[str, str]:
    decoder = model.decoder
    return {DECODER + name: DECODER + decoder.stored_name(name) for name in decoder.state_dict()}
