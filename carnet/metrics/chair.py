"""CHAIR (Rohrbach et al., 2018): how often captions name a COCO object that is not there."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from carnet.errors import require
from carnet.files import read_text
from carnet.metrics.coco_objects import ANIMALS, LOOKALIKES, SYNONYMS
from carnet.metrics.plugins import Metric, Ratio, Result, Sample, Score
from carnet.text.ptb import tokenize

Phrase = tuple[str, ...]
_IRREGULAR_ENDINGS = {
    **{"man": "men", "child": "children", "person": "people", "foot": "feet", "ox": "oxen"},
    **{"mouse": "mice", "goose": "geese", "fe": "ves", "lf": "lves", "ief": "ieves"},
}


class ObjectFinder:
    """Finds the objects that a caption names. The longest phrase wins: a hot dog is no dog."""

    def __init__(self, synonyms: Mapping[str, Sequence[str]]) -> None:
        names = {name: kind for kind, own in synonyms.items() for name in (kind, *own)}
        meanings: dict[str, str | None] = dict.fromkeys(LOOKALIKES)
        # In "a baby elephant" and "a passenger train", there is no person.
        for name in ANIMALS:
            meanings |= {f"{age} {name}": names.get(name) for age in ("baby", "adult")}
        meanings |= {f"passenger {name}": names.get(name) for name in ("jet", "train")}
        meanings |= names
        self.phrases = {
            tuple(form.split()): kind for name, kind in meanings.items() for form in _plurals(name)
        } | {tuple(name.split()): kind for name, kind in meanings.items()}
        self.longest = max(map(len, self.phrases))

    def __call__(self, caption: str) -> list[str]:
        """A category for each mention."""
        found = list(self._phrases_in(tuple(tokenize(caption))))
        if any(self.phrases[phrase] == "toilet" for phrase in found):  # its seat is no chair
            found = [phrase for phrase in found if phrase not in (("seat",), ("seats",))]
        return [kind for phrase in found if (kind := self.phrases[phrase])]

    def _phrases_in(self, words: Phrase) -> Iterator[Phrase]:
        start = 0
        while start < len(words):
            spans = (words[start : start + size] for size in range(self.longest, 0, -1))
            if phrase := next((span for span in spans if span in self.phrases), ()):
                yield phrase
            start += len(phrase) or 1


class ReferenceChair(Metric):
    """An object is there if a reference names it. References omit things, so this is higher."""

    scores: ClassVar[Mapping[str, Score]] = {
        "ref_chair_s": Score("RefCHAIRs", higher_is_better=False),
        "ref_chair_i": Score("RefCHAIRi", higher_is_better=False),
    }
    needs: ClassVar[Collection[str]] = ("references", "english")

    def __init__(self, synonyms: str | None = None) -> None:
        self.objects_in = ObjectFinder(read_synonyms(Path(synonyms)) if synonyms else SYNONYMS)

    def __call__(self, samples: Sequence[Sample]) -> dict[str, Result]:
        mentions, invented = [], []
        for sample in samples:
            named, present = self.objects_in(sample.caption), self.present(sample)
            mentions.append(len(named))
            invented.append(sum(kind not in present for kind in named))
        sentences, instances = self.scores
        return {sentences: [count > 0 for count in invented], instances: Ratio(invented, mentions)}

    def present(self, sample: Sample) -> set[str]:
        return {kind for text in sample.references for kind in self.objects_in(text)}


class Chair(ReferenceChair):
    """An object is there if it is segmented in the image, or a reference names it."""

    scores: ClassVar[Mapping[str, Score]] = {
        "chair_s": Score("CHAIRs", higher_is_better=False),
        "chair_i": Score("CHAIRi", higher_is_better=False),
    }
    needs = ("references", "english", "annotations")
    without_annotations = ReferenceChair

    def present(self, sample: Sample) -> set[str]:
        categories = {str(each["category"]) for each in sample.annotations}
        return super().present(sample).union(*map(self.objects_in, categories))


def read_synonyms(path: Path) -> dict[str, list[str]]:
    """The authors' layout: a line for each category, with its name first and commas between."""
    lines = [line.lower().split(",") for line in read_text(path).splitlines()]
    rows = [row for line in lines if (row := [name.strip() for name in line if name.strip()])]
    require(rows, f"{path} names no objects. Write a line for each, such as: dog, puppy, poodle")
    return {kind: names for kind, *names in rows}


def _plurals(name: str) -> list[str]:
    """Every way in which English might form one. Those that it does not use are harmless."""
    irregular = (
        name.removesuffix(ending) + plural
        for ending, plural in _IRREGULAR_ENDINGS.items()
        if name.endswith(ending)
    )
    hisses = name.endswith(("s", "x", "z", "ch", "sh", "o"))  # but "cares" is no car
    regular = [f"{name}s", *[f"{name}es"] * hisses, *[f"{name[:-1]}ies"] * name.endswith("y")]
    return [*regular, *irregular]
