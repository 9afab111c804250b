"""The README.md of an exported folder, which the hub shows as the model's card."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2
import yaml

from carnet import __version__
from carnet.analysis.shareable import shareable_settings
from carnet.metrics.headings import SCORES
from carnet.settings.model import MODEL_GROUPS
from carnet.storage.adapter import Adapter
from carnet.storage.checkpoint import Checkpoint

CARD = "README.md"
_SHOWN_SCORES = ("bleu4", "rouge_l", "cider")
_SHOWN_SETTINGS = (
    *MODEL_GROUPS,
    "search",
    "objective",
    "data.name",
    "data.tokenizer",
    "lr",
    "seed",
)
_REPOSITORY = re.compile(r"[\w.-]+/[\w.-]+", re.ASCII)


def model_card(checkpoint: Checkpoint, adapter: Adapter | None, results: Mapping[str, Any]) -> str:
    """`results` is the run's metrics.json, where that describes this model."""
    settings = checkpoint.settings
    names = [str(each.get("weights")) for each in (settings.decoder, settings.encoder)]
    if settings.encoder.label == "timm" and settings.encoder.get("pretrained"):
        names[1] = re.sub(r"^hf[-_]hub:", "", names[1]) if ":" in names[1] else f"timm/{names[1]}"
    bases = list(dict.fromkeys(filter(_REPOSITORY.fullmatch, names)))
    header = {
        "library_name": "peft" if adapter else "carnet",
        "pipeline_tag": "image-to-text",
        "tags": ["image-captioning", "carnet"],
        **({"base_model": bases} if bases else {}),
    }
    shown = [
        f"{key}={value}"
        for key, value in shareable_settings(settings).items()
        if key in _SHOWN_SETTINGS or key.partition(".")[0] in _SHOWN_SETTINGS
        if ".settings." not in key  # the description of an included network
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("carnet.analysis"), trim_blocks=True, keep_trailing_newline=True
    )
    return templates.get_template("model_card.md").render(
        header=yaml.safe_dump(header, sort_keys=False),
        version=__version__,
        checkpoint=checkpoint,
        bases=bases,
        needs_trust=bool(settings.foreign_code()),
        adapter=adapter,
        prompt=repr(settings.decoder.get("prompt")),
        headings=[SCORES[name].heading for name in _SHOWN_SCORES],
        scores={
            split: [results[split].get(name) for name in _SHOWN_SCORES]
            for split in ("val", "test")
            if results.get(split)
        },
        settings="\n".join(shown),
    )
