"""A data set, checked and split. `carnet check` and training both start here."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import regex

from carnet.data.demo import read_demo
from carnet.data.download import download
from carnet.data.inspection import inspect_images
from carnet.data.readers import read_annotations
from carnet.data.records import SPLITS, Problem, Record
from carnet.data.splits import assign_splits, fingerprint
from carnet.errors import require
from carnet.settings.component import require_known_keys
from carnet.settings.data import DataSettings
from carnet.settings.values import Count, check_value
from carnet.text import ptb
from carnet.text.sentences import split_sentences

MAX_CAPTION_CHARACTERS = 10_000
PROBLEMS_SHOWN = 20
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{7}"
)


@dataclass
class Corpus:
    name: str
    splits: dict[str, list[Record]]
    digests: dict[int | str, str]  # of each image's content, by id
    problems: list[Problem]
    images_left_out: int

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.splits, self.digests)

    @property
    def training_captions(self) -> list[str]:
        return [caption for record in self.splits["train"] for caption in record.captions]

    @property
    def files(self) -> set[Path]:
        """The caption files and pictures that it was read from."""
        records = [record for split in self.splits.values() for record in split]
        return {path for record in records for path in (record.source, record.path)}

    def counts(self) -> dict[str, Any]:
        records = [record for split in self.splits.values() for record in split]
        return {
            "images": len(records),
            "captions": sum(len(record.captions) for record in records),
            "splits": {name: len(split) for name, split in self.splits.items()},
            "captions_left_out": sum(problem.captions_lost for problem in self.problems),
            "images_left_out": self.images_left_out,
        }

    def require_usable(self, max_bad_fraction: float) -> None:
        counts = self.counts()
        lost = counts["captions_left_out"]
        share = lost / (lost + counts["captions"])
        require(
            share <= max_bad_fraction,
            f"{lost} captions ({share:.1%}) cannot be used, which is over the limit of "
            f"{max_bad_fraction:.1%}. Mend them, or leave them out with "
            f"data.max_bad_fraction={min(1, share + 0.005):.2f}",
        )


def load_corpus(data: DataSettings, outside: Container[str] | None = None) -> Corpus:
    """The usable part of a data set. With `outside` region features, no image is needed."""
    check_value("data.download", data.source.get("download"), bool | None)
    problems = download(data.source, data.encoding) if data.source.get("download") else []
    source = data.source.without("download")
    if source.name == "demo":
        require_known_keys("data", [k for k, v in source.arguments.items() if v], ["scenes"])
        check_value("data.scenes", source.get("scenes"), Count)
        annotations = read_demo(source.get("scenes"), data.paragraphs)
    else:
        annotations = read_annotations(source, data.encoding, data.conventions)
    problems += annotations.problems
    listed = [_usable_captions(record, problems) for record in annotations.records]
    listed = [record for record in listed if record.captions]
    if data.tokenizer == "words":
        _require_spaces(listed)

    records, digests = [], {}
    for record, (digest, error) in zip(listed, _identify(listed, outside), strict=True):
        if digest is None:
            problems.append(Problem(record.source, record.line, str(error), len(record.captions)))
        else:
            digests[record.image_id] = digest
            records.append(record)
    require(records, "\n".join(["No image can be used.", *_describe_problems(problems, 5)]))

    if data.join_captions:
        records = [replace(record, captions=(_joined(record.captions),)) for record in records]
    identities = [digests[record.image_id] for record in records]
    splits = assign_splits(records, identities, data.splits, data.split_seed)
    problems += _copies_across_splits(splits, digests)
    left_out = len(annotations.records) - len(records)
    return Corpus(data.name, splits, digests, problems, left_out)


def load_usable_corpus(
    data: DataSettings, outside: Container[str] | None, say: Callable[[str], object]
) -> Corpus:
    """Says what was left out, and refuses a data set that loses too much."""
    corpus = load_corpus(data, outside)
    for line in _describe_problems(corpus.problems):
        say(line)
    corpus.require_usable(data.max_bad_fraction)
    return corpus


def _describe_problems(problems: Sequence[Problem], most: int = PROBLEMS_SHOWN) -> list[str]:
    lines = [str(problem) for problem in problems[:most]]
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more. `carnet check` lists them all.")
    return lines


def _usable_captions(record: Record, problems: list[Problem]) -> Record:
    usable = []
    for caption in record.captions:
        if len(caption) > MAX_CAPTION_CHARACTERS:
            fault = f"is longer than {MAX_CAPTION_CHARACTERS:,} characters"
        elif not ptb.without_brackets(ptb.tokenize(caption)):
            fault = f"has no words: {caption!r}"
        else:
            usable.append(caption)
            continue
        message = f"a caption of {record.image_id} {fault}"
        problems.append(Problem(record.source, record.line, message, captions_lost=1))
    return (
        record if len(usable) == len(record.captions) else replace(record, captions=tuple(usable))
    )


def _require_spaces(records: Sequence[Record]) -> None:
    unspaced = [record for record in records if _UNSPACED.search(record.captions[0])]
    if len(unspaced) > len(records) / 4:
        fault = "these captions have no spaces between words. Add data.tokenizer=characters"
        require(False, str(Problem(unspaced[0].source, unspaced[0].line, fault)))


def _identify(
    records: Sequence[Record], outside: Container[str] | None
) -> list[tuple[str | None, str | None]]:
    """Each image's digest, or else what is wrong with it."""
    if outside is None:
        found = zip(records, inspect_images([record.path for record in records]), strict=True)
        return [(each.digest, f"{record.path}: {each.error}") for record, each in found]
    keys = map(region_key, records)
    return [(key, None) if key in outside else (None, f"no features for {key}") for key in keys]


def region_key(record: Record) -> str:
    """An image's name in outside region files."""
    return str(record.image_id).removesuffix(record.path.suffix)


def _joined(captions: Sequence[str]) -> str:
    sentences = [sentence for caption in captions for sentence in split_sentences(caption)]
    return " ".join(sentence.rstrip(" .") + " ." for sentence in sentences)


def _copies_across_splits(
    splits: Mapping[str, Sequence[Record]], digests: Mapping[int | str, str]
) -> list[Problem]:
    first_seen: dict[str, Record] = {}
    problems = []
    for record in (record for split in SPLITS for record in splits[split]):
        first = first_seen.setdefault(digests[record.image_id], record)
        if first.split != record.split:
            message = (
                f"{record.path.name} in {record.split} is the same picture as "
                f"{first.path.name} in {first.split}, which flatters the scores"
            )
            problems.append(Problem(record.source, record.line, message))
    return problems
