"""How tables and plots show each score."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Score(NamedTuple):
    heading: str
    higher_is_better: bool = True
    scale: float = 100  # tables multiply it by this

    @property
    def label(self) -> str:
        return self.heading if self.higher_is_better else f"{self.heading} ↓"

    def shown(self, value: float) -> str:
        return f"{self.scale * value:z.1f}"


SCORES = {  # in the order in which they are shown
    "accuracy": Score("Accuracy"),
    "bleu1": Score("BLEU-1"),
    "bleu2": Score("BLEU-2"),
    "bleu3": Score("BLEU-3"),
    "bleu4": Score("BLEU-4"),
    "meteor": Score("METEOR"),
    "rouge_l": Score("ROUGE-L"),
    "cider": Score("CIDEr"),
    "object_words": Score("Objects"),
}


def described_scores(protocol: Mapping[str, Any]) -> dict[str, Score]:
    """The plug-ins' scores that a `protocol` records. Their code is not needed for this."""
    return {
        key: Score(str(own["heading"]), bool(own["higher_is_better"]), float(own["scale"]))
        for key, own in protocol.get("metrics", {}).items()
    }
