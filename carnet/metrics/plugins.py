"""Scores as plug-ins: what one says about itself, what it is given, and what it gives back.

`metrics=[clip,chair]` chooses among carnet's own, and `+metrics.mine._target_=module.Class` adds a
subclass of `Metric`. docs/scores.md has an example.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from carnet.errors import CarnetError, require, require_choice
from carnet.metrics.headings import SCORES, Score
from carnet.metrics.scores import SCORE_KEYS

if TYPE_CHECKING:
    from PIL import Image

    from carnet.settings.component import Component

BUILT_IN = {
    "chair": "carnet.metrics.chair.Chair",
    "clip": "carnet.metrics.clip.ClipScore",
    "diversity": "carnet.metrics.diversity.Diversity",
    "meteor": "carnet.metrics.java_meteor.Meteor",
    "siglip": "carnet.metrics.clip.SiglipScore",
}
NEEDS = ("references", "english", "alternatives", "images", "annotations")
# These stand beside the scores in results, logs and tables.
_TAKEN_KEYS = {
    *(SCORES.keys() - {"meteor"}),
    *("length", "distinct_captions", "distinct_words", "repeated_trigrams", "bad_endings"),
    *("shuffled_cider", "loss", "split", "protocol", "data", "overrides", "runs", "system"),
}


@dataclass(frozen=True)
class Sample:
    """An image and what was said about it. Only what a metric `needs` is sure to be there."""

    image_id: str
    caption: str
    alternatives: Sequence[str]  # the system's other captions, best first
    references: Sequence[str]
    image: Callable[[], Image.Image]  # opens the picture, upright, in RGB as stored
    annotations: Sequence[Mapping[str, Any]]  # COCO's, each with its "category" by name
    tokenize: Callable[[str], list[str]]  # as BLEU and CIDEr split text


class Ratio(NamedTuple):
    """A score that is one sum over the images divided by another."""

    numerators: Sequence[float]
    denominators: Sequence[float]


# One number for all the images; one for each, of which the score is the mean; or a ratio.
Result = float | Sequence[float] | Ratio


class Metric(ABC):
    """The constructor gets the keys of its config, and `device` if it has that parameter."""

    scores: ClassVar[Mapping[str, Score]]  # by key, as in `monitor=val/KEY`
    needs: ClassVar[Collection[str]] = ()  # of NEEDS
    without_annotations: ClassVar[type[Metric] | None] = None  # its stand-in, if there are none

    @abstractmethod
    def __call__(self, samples: Sequence[Sample]) -> Mapping[str, Result]:
        """The results for a whole split, under keys of `scores`."""


def metric_class(component: Component) -> type[Metric]:
    kind = component.resolve(BUILT_IN)
    name = f"{component.group}: {component.label}"
    if not (isinstance(kind, type) and issubclass(kind, Metric)):
        raise CarnetError(f"{name} is not a subclass of carnet.metrics.plugins.Metric.")
    scores = getattr(kind, "scores", None)
    require(
        isinstance(scores, Mapping) and scores and all(type(x) is Score for x in scores.values()),
        f'{name} must list its scores, as in scores = {{"key": Score("Heading")}}.',
    )
    for key in kind.scores:
        require(re.fullmatch(r"\w+", key, re.ASCII), f"{name}: a key is letters, digits and _.")
        require(key not in _TAKEN_KEYS, f"{name}: carnet itself uses the key {key}.")
    for need in kind.needs:
        require_choice(f"{name}: needs", need, NEEDS)
    return kind


def metric_files(metrics: Mapping[str, Component]) -> list[str]:
    """What their settings may name, and no output may replace."""
    values = [value for each in metrics.values() for value in each.arguments.values()]
    return [str(item) for x in values for item in (x if isinstance(x, list) else [x]) if item]


def monitor_mode(monitor: str, metrics: Mapping[str, Component]) -> Literal["min", "max"]:
    """Which way is better, in Lightning's words."""
    scores = {key: SCORES[key] for key in SCORE_KEYS} | {"loss": Score("Loss", False)}
    for kind in map(metric_class, metrics.values()):
        stand_in = kind.without_annotations
        scores |= {**kind.scores, **(stand_in.scores if stand_in else {})}
    require(
        monitor.removeprefix("val/") in scores and monitor.startswith("val/"),
        f"monitor={monitor} is not known. Choose from: {', '.join(f'val/{key}' for key in scores)}."
        " For another score, also name it in metrics=[...].",
    )
    return "max" if scores[monitor.removeprefix("val/")].higher_is_better else "min"
