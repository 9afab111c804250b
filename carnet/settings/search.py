"""The `search` config group, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from carnet.errors import require, require_choice, require_number

MAX_WIDTH = 1024  # beams or samples per image
MAX_LENGTH = 500  # tokens per sentence
MAX_SENTENCES = 50

METHODS = ("beam", "sample", "consensus")
METHODS_THAT_READ = {
    "beam_size": ("beam", "consensus"),
    "temperature": ("sample", "consensus"),
    "top_k": ("sample", "consensus"),
    "top_p": ("sample", "consensus"),
    "samples": ("consensus",),
    "rerank": ("consensus",),
}


@dataclass(frozen=True)
class SearchSettings:
    """`conf/train.yaml` gives each setting's default and meaning."""

    method: str
    beam_size: int
    length_penalty: float
    min_length: int
    max_length: int
    trigram_penalty: float
    sentences: int
    max_sentences: int
    temperature: float
    top_k: int
    top_p: float
    seed: int
    samples: int
    rerank: float

    def __post_init__(self) -> None:
        require_choice("search.method", self.method, METHODS)
        limits: dict[str, tuple[type, float, float]] = {
            "beam_size": (int, 1, MAX_WIDTH),
            "length_penalty": (float, -5, 5),
            "max_length": (int, 1, MAX_LENGTH),
            "min_length": (int, 0, self.max_length),
            "trigram_penalty": (float, 0, 1000),
            "sentences": (int, 0, MAX_SENTENCES),
            "max_sentences": (int, 1, MAX_SENTENCES),
            "temperature": (float, 0.001, 100),
            "top_k": (int, 0, 10**9),
            "top_p": (float, 0.001, 1),
            "seed": (int, 0, 2**32),
            "samples": (int, 1, MAX_WIDTH),
            "rerank": (float, 0, 1000),
        }
        for name, limit in limits.items():
            require_number(f"search.{name}", getattr(self, name), *limit)

    @property
    def reranks(self) -> bool:
        return self.method == "consensus" and self.rerank > 0

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """These settings with the user's changes, of which None means no change."""
        changes = {name: value for name, value in changes.items() if value is not None}
        for name in changes:
            require_choice("search setting", name, [field.name for field in fields(self)])
        if self.method == "sample" and "beam_size" in changes:
            changes.setdefault("method", "beam")
        settings = replace(self, **changes)
        for name in changes.keys() & METHODS_THAT_READ:
            methods = METHODS_THAT_READ[name]
            require(
                settings.method in methods or changes[name] == getattr(self, name),
                f"search.{name} has no effect on search={settings.method}: "
                f"add search={methods[0]}.",
            )
        return settings
