"""A tuned SmolVLM as an adapter that peft loads onto the published model."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from carnet.models.backbones.hub import names_folder
from carnet.settings.training import TrainSettings

_OURS, _PEFTS = "decoder.network.", "base_model.model."
_LORA = re.compile(rf"{_OURS}model\.text_model\..*\.(?P<layer>\w+)\.lora_[AB]\.weight")


@dataclass(frozen=True)
class Adapter:
    base: str | None  # its name on the hub; None where it came from a folder
    revision: str | None
    rank: int
    alpha: float
    layers: list[str]  # such as q_proj

    @classmethod
    def of(cls, settings: TrainSettings, weights: dict[str, Tensor]) -> Self | None:
        """None unless the model is the published one, with nothing changed but by LoRA."""
        encoder, head, decoder = settings.encoder, settings.head, settings.decoder
        found = [_LORA.fullmatch(name) for name in weights if name != "decoder.base_hash"]
        base = decoder.get("weights")
        is_published = (
            (encoder.label, head.label, decoder.label) == ("smolvlm", "grid", "language_model")
            and encoder.get("weights") == base
            and not (head.get("standardise") or head.get("pooled_region"))
        )
        if not (is_published and found and all(found)):
            return None
        return cls(
            None if names_folder(base) else base,
            decoder.get("revision"),
            decoder.get("lora_rank"),
            decoder.get("lora_alpha"),
            sorted({match["layer"] for match in found if match}),
        )

    def write_config(self, folder: Path) -> None:
        import peft  # it is slow to import

        peft.LoraConfig(
            base_model_name_or_path=self.base,
            revision=self.revision,
            r=self.rank,
            lora_alpha=self.alpha,
            # The vision tower has layers of the same names.
            target_modules=rf"model\.text_model\..*\.({'|'.join(self.layers)})",
            inference_mode=True,
        ).save_pretrained(str(folder))


def is_adapter_weight(name: str) -> bool:
    return bool(_LORA.fullmatch(name))


def to_peft_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {_PEFTS + name.removeprefix(_OURS): x for name, x in weights.items()}


def from_peft_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {_OURS + name.removeprefix(_PEFTS): x for name, x in weights.items()}
