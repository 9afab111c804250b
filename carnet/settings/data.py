"""The `data` config group."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from carnet.errors import require
from carnet.settings.base import Settings
from carnet.settings.component import Component
from carnet.settings.search import Length
from carnet.settings.values import Between, Count, Seed, Share


@dataclass(frozen=True)
class DataPaths(Settings):
    """Where a run's data now lies. None means where it was."""

    group = "data"

    root: str | list[str] | None
    captions: str | list[str] | None
    images: str | list[str] | None


@dataclass(frozen=True)
class DataSettings(Settings):
    group, rest = "data", "source"

    source: Component  # a reader's name, and that reader's own keys, such as `root`
    encoding: str
    conventions: bool  # understand markers, flags, list cells, split folders and groups
    merge_copies: bool  # where splits are drawn, a picture's copies are one image
    splits: list[float]  # the shares of train, val and test
    split_seed: Seed
    max_bad_fraction: Share  # of the captions
    tokenizer: Literal["words", "characters", "subwords", "pretrained"]
    min_word_count: Count
    max_caption_length: Length  # per sentence, in training
    paragraphs: bool
    max_sentences: Length  # per paragraph, in training
    join_captions: bool  # make one paragraph of each image's captions
    workers: Annotated[int, Between(0, 1024)] | None  # loader processes

    def check(self) -> None:
        require(self.source.target is None, "data._target_ is not a setting. Choose with data=.")
        require(
            self.paragraphs or not self.join_captions,
            "data.join_captions=true makes paragraphs: add data.paragraphs=true.",
        )

    @property
    def name(self) -> str:
        return self.source.label

    def moved(self, paths: DataPaths) -> Self:
        """The same data set, as a later command finds it. That never downloads it."""
        given = {key: value for key, value in paths.plain().items() if value is not None}
        return replace(self, source=self.source.without("download").updated(**given))
