"""The four config groups that make a model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from carnet.settings.base import Settings
from carnet.settings.component import Component

MODEL_GROUPS = ("encoder", "head", "attention", "decoder")
# A checkpoint chooses what is downloaded, so without consent it may name only these publishers.
_KNOWN_WEIGHTS = re.compile(
    r"((google|facebook|HuggingFaceTB|openai-community|distilbert|timm)/)?\w[\w.-]*"
)
_LOCAL_FOLDER = re.compile(r"(local-dir:)?(/|[A-Za-z]:[/\\])\w")  # no code in it is run


@dataclass(frozen=True)
class ModelSettings(Settings):
    encoder: Component
    head: Component
    attention: Component
    decoder: Component

    def foreign_code(self) -> list[str]:
        """What building the model would load from outside carnet. It needs the user's consent."""
        targets = [getattr(self, group).target for group in MODEL_GROUPS]
        return [*filter(None, targets), *unknown_weights([self.encoder, self.decoder])]


def unknown_weights(components: Iterable[Component]) -> list[str]:
    weights = dict.fromkeys(str(each.get("weights")) for each in components)
    return [x for x in weights if not (_KNOWN_WEIGHTS.fullmatch(x) or _LOCAL_FOLDER.match(x))]


@dataclass(frozen=True)
class FeaturePaths(Settings):
    """Where a run's outside region features now lie. None means where they were."""

    group = "encoder"

    root: str | None

    def applied_to(self, encoder: Component) -> Component:
        return encoder if self.root is None else encoder.updated(root=self.root)


def has_outside_features(encoder: Component) -> bool:
    """Whether the regions come from another program's files, and not from a backbone."""
    return encoder.target is None and encoder.name in ("densecap", "bottomup")
