"""The `search` config group."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal, Self, get_args

from carnet.errors import require, require_number
from carnet.settings.base import Settings
from carnet.settings.component import require_known_keys
from carnet.settings.values import Between, Seed, Weight

MAX_SENTENCES = 50
MAX_BANNED, MAX_REQUIRED = 10_000, 16  # words or phrases
MAX_PHRASE_CHARACTERS, MAX_PREFIX_CHARACTERS = 200, 5000
Hypotheses = Annotated[int, Between(1, 1024)]  # beams or samples per image
Length = Annotated[int, Between(1, 500)]
NO_INT8_LANGUAGE_MODEL = (
    "A language model takes search.int8=false. It has decoder.bfloat16 instead."
)

Method = Literal["beam", "diverse", "sample", "consensus"]
METHODS = get_args(Method)
METHODS_THAT_READ = {
    "beam_size": ("beam", "diverse", "consensus"),
    "require": ("beam", "diverse", "consensus"),
    "groups": ("diverse",),
    "diversity_penalty": ("diverse",),
    "temperature": ("sample", "consensus"),
    "top_k": ("sample", "consensus"),
    "top_p": ("sample", "consensus"),
    "seed": ("sample", "consensus"),
    "samples": ("consensus",),
    "rerank": ("consensus",),
    "rerank_margin": ("consensus",),
}


def is_read(setting: str, method: str, samples: int) -> bool:
    if setting in ("top_k", "top_p", "seed"):
        return method == "sample" or (method == "consensus" and samples > 0)
    return method in METHODS_THAT_READ.get(setting, METHODS)


@dataclass(frozen=True)
class SearchSettings(Settings):
    group = "search"

    method: Method
    beam_size: Hypotheses
    n_best: Hypotheses  # captions per image
    prefix: str  # every caption begins with this text
    ban: list[str]  # words or phrases that no caption holds
    require: list[str]  # words or phrases that every caption holds
    groups: Annotated[int, Between(0, 1024)]  # of beams, in diverse search; 0 is one for each
    diversity_penalty: Weight  # taken from a token for each earlier group's beam that chose it
    length_penalty: Annotated[float, Between(-5, 5)]  # scores are divided by length to this power
    min_length: int  # words per sentence
    max_length: Length
    trigram_penalty: Weight  # taken from a word's log-probability per earlier use of its trigram
    sentences: Annotated[int, Between(0, MAX_SENTENCES)]  # in a paragraph; 0 lets the model choose
    max_sentences: Annotated[int, Between(1, MAX_SENTENCES)]
    temperature: Annotated[float, Between(0.001, 100)]
    top_k: Annotated[int, Between(0, 10**9)]  # 0 is all
    top_p: Annotated[float, Between(0.001, 1)]
    seed: Seed
    samples: Annotated[int, Between(0, 1024)]  # that vote, in consensus; 0 lets the beams vote
    rerank: Weight  # of SigLIP's image-text cosine, in consensus
    rerank_margin: Weight  # the largest lead in cosine to allow for; 0 is any
    int8: bool  # the decoder multiplies in 8-bit integers, on an x86 processor

    def __post_init__(self) -> None:
        for name in ("ban", "require"):
            object.__setattr__(self, name, _as_list(getattr(self, name)))
        super().__post_init__()

    def check(self) -> None:
        require_number("search.min_length", self.min_length, int, 0, self.max_length)
        require(
            not (self.require and self.method == "sample"),
            "search=sample cannot plan for the words of search.require. "
            "Use search=diverse, search=consensus or search=beam.",
        )
        for name, most in (("ban", MAX_BANNED), ("require", MAX_REQUIRED)):
            phrases = getattr(self, name)
            require(len(phrases) <= most, f"search.{name} takes at most {most:,} words or phrases.")
            require(
                max(map(len, phrases), default=0) <= MAX_PHRASE_CHARACTERS,
                f"A phrase in search.{name} has more than {MAX_PHRASE_CHARACTERS} characters.",
            )
        require(
            len(self.prefix) <= MAX_PREFIX_CHARACTERS,
            f"search.prefix has more than {MAX_PREFIX_CHARACTERS:,} characters.",
        )

    @property
    def beams(self) -> int:
        """The beam widens to hold `n_best` captions."""
        return max(self.beam_size, self.n_best)

    @property
    def steers(self) -> bool:
        return bool(self.prefix or self.ban or self.require)

    @property
    def reranks(self) -> bool:
        return self.method == "consensus" and self.rerank > 0

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """These settings with the user's changes, of which None means no change."""
        require_known_keys("search", changes, [field.name for field in fields(self)])
        changes = {name: value for name, value in changes.items() if value is not None}
        if self.method == "sample" and "beam_size" in changes:
            changes.setdefault("method", "beam")
        settings = replace(self, **changes)
        for name in (changes.keys() & METHODS_THAT_READ) - {"require"}:  # `check` covers that
            is_switched_off = name.startswith("rerank") and not changes[name]
            if is_switched_off or changes[name] == getattr(self, name):
                continue
            methods = METHODS_THAT_READ[name]
            require(
                settings.method in methods,
                f"search.{name} has no effect on search={settings.method}: "
                f"add search={methods[0]}.",
            )
            require(
                is_read(name, settings.method, settings.samples),
                f"search.{name} has no effect while the beams vote: "
                "add search=sample, or raise search.samples from 0.",
            )
            require(
                name != "rerank_margin" or settings.reranks,
                "search.rerank_margin has no effect unless search.rerank is above 0.",
            )
        return settings


def _as_list(phrases: Any) -> Any:
    """Text is one phrase, or several with commas between them."""
    if isinstance(phrases, str):
        return [each.strip() for each in phrases.split(",") if each.strip()]
    return list(phrases) if isinstance(phrases, tuple | set | frozenset) else phrases
