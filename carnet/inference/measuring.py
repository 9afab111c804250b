"""Runs the scores that `metrics=` names, once it has found what each of them needs."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

from carnet.data.captioned_files import locate_pictures, read_rows
from carnet.data.images import open_image
from carnet.data.instances import Annotation, find_instance_files, read_instances
from carnet.data.picture_files import picture_exists
from carnet.data.records import ImageId, Record
from carnet.errors import CarnetError, require
from carnet.metrics.headings import Score
from carnet.metrics.measurement import Measurement
from carnet.metrics.plugins import Metric, Sample, metric_class
from carnet.settings.base import Plain
from carnet.settings.component import Component
from carnet.settings.values import check_value
from carnet.text.language import SCORED_TOKENS, Language

Captions = Sequence[Sequence[str]]  # for each image, best first
_ADVICE = {
    "references": "reference captions: add references=FILE",
    "english": "English words, and these references are not English, or are scored by character",
    "alternatives": "several captions an image: make them with search.n_best=5",
}


def needs_of(components: Mapping[str, Component]) -> set[str]:
    return {need for each in components.values() for need in metric_class(each).needs}


@dataclass(frozen=True)
class _Ready:
    component: Component  # without `annotations`, which is no argument of the class
    metric: Metric
    annotations: Mapping[str, Sequence[Annotation]]  # by image id


@dataclass(frozen=True)
class Metrics:
    """With no arguments, it measures nothing."""

    ready: Sequence[_Ready] = ()
    tokens: str = "ptb"  # a key of SCORED_TOKENS
    _missed: set[str] = field(default_factory=set)  # pictures that are known to have gone

    @classmethod
    def build(
        cls,
        components: Mapping[str, Component],
        splits: Collection[Sequence[Record]],
        tokenizer: str,
        has_alternatives: bool,
        device: Any = None,
    ) -> Self:
        """For any of these images. What is lacking is refused before a model is loaded."""
        if not components:
            return cls()
        records = list(chain.from_iterable(splits))
        language = Language.of(text for each in records for text in each.captions)
        has = {
            "references": all(each.captions for each in records),
            "english": language.english and "characters" not in tokenizer,
            "alternatives": has_alternatives,
        }
        planned, owners = [], dict[str, str]()
        for component in components.values():
            kind = metric_class(component)
            for need in (each for each in _ADVICE if each in kind.needs):
                require(has[need], f"{component.group} needs {_ADVICE[need]}.")
            if "images" in kind.needs:
                require(
                    any(picture_exists(each.path) for each in records),
                    f"{component.group} needs the pictures, and there is no {records[0].path}.",
                )
            annotations: dict[str, list[Annotation]] = {}
            if "annotations" in kind.needs:
                kind, annotations = _with_annotations(component, kind, records)
                component = component.without("annotations")
            for key in kind.scores:
                owner = owners.setdefault(key, component.group)
                require(owner == component.group, f"{owner} and {component.group} both give {key}.")
            planned.append((component, component.bind(kind, device=device), annotations))
        ready = [_Ready(own, _made(own, make), annotations) for own, make, annotations in planned]
        return cls(ready, tokenizer if tokenizer in SCORED_TOKENS else language.tokens)

    @property
    def scores(self) -> dict[str, Score]:
        return {key: score for each in self.ready for key, score in each.metric.scores.items()}

    def __call__(self, records: Sequence[Record], captions: Captions) -> dict[str, Measurement]:
        measurements = {}
        for ready in self.ready:
            metric, name = ready.metric, ready.component.group
            samples = [
                self._sample(record, own, ready.annotations)
                for record, own in zip(records, captions, strict=True)
                if "images" not in metric.needs or self._has_picture(record, name)
            ]
            require(samples, f"{name} needs the pictures, and all of them are gone.")
            results, ids = metric(samples), [each.image_id for each in samples]
            require(
                isinstance(results, Mapping) and results.keys() <= metric.scores.keys(),
                f"{name} must return a dictionary with the keys {', '.join(metric.scores)}.",
            )
            for key, result in results.items():
                try:
                    settings = ready.component.plain()
                    measurements[key] = Measurement.of(result, ids, metric.scores[key], settings)
                except (TypeError, ValueError) as error:
                    raise CarnetError(f"{name} gave an unusable {key}: {error}.") from error
        return measurements

    def _sample(
        self, record: Record, captions: Sequence[str], annotations: Mapping[str, Any]
    ) -> Sample:
        return Sample(
            image_id=str(record.image_id),
            caption=captions[0],
            alternatives=captions[1:],
            references=record.captions,
            image=partial(open_image, record.path, use_profile=False),  # as published scores do
            annotations=annotations.get(str(record.image_id), ()),
            tokenize=SCORED_TOKENS[self.tokens],
        )

    def _has_picture(self, record: Record, name: str) -> bool:
        """A run goes on without a picture that is deleted while it trains."""
        exists = picture_exists(record.path)
        if not exists and str(record.image_id) not in self._missed:
            self._missed.add(str(record.image_id))
            print(f"Warning: {record.path} is gone, so {name} leaves it out.", file=sys.stderr)
        return exists


def measure_file(
    components: Mapping[str, Component],
    paths: tuple[Path, Path | None, str | None],
    references: Mapping[ImageId, Sequence[str]],
    tokenizer: str,
    device: Any,
) -> dict[str, Measurement]:
    """`paths` are those of the predictions, of the references and of the pictures."""
    predictions, reference_file, images = paths
    rows, _ = read_rows(predictions)
    rows = {image: rows[image] for image in references}
    files = locate_pictures(rows, reference_file, images, needs_of(components))
    source = reference_file or predictions
    records = [Record(key, files[key], tuple(references[key]), None, source) for key in rows]
    has_alternatives = any(row.alternatives for row in rows.values())
    metrics = Metrics.build(components, [records], tokenizer, has_alternatives, device)
    return metrics(records, [[row.caption, *row.alternatives] for row in rows.values()])


def values(measurements: Mapping[str, Measurement]) -> dict[str, float]:
    return {key: each.value for key, each in measurements.items()}


def described(measurements: Mapping[str, Measurement]) -> Plain:
    """Their part of a `protocol`."""
    descriptions = {key: each.description() for key, each in measurements.items()}
    return {"metrics": descriptions} if descriptions else {}


def _with_annotations(
    component: Component, kind: type[Metric], records: Sequence[Record]
) -> tuple[type[Metric], dict[str, list[Annotation]]]:
    key, given = f"{component.group}.annotations", component.get("annotations")
    check_value(key, given, str | list[str] | None)
    named = [given] if isinstance(given, str) else given or []
    if files := list(map(Path, named)) or find_instance_files(records):
        return kind, read_instances(files, records)
    lack = f"{component.group} needs COCO's instances_*.json, and none lies beside the data"
    if kind.without_annotations is None:
        raise CarnetError(f"{lack}. Name it: +{key}=FILE")
    headings = " and ".join(each.heading for each in kind.without_annotations.scores.values())
    print(f"{lack} ({key}=FILE names it). Giving {headings} in its place.", file=sys.stderr)
    return kind.without_annotations, {}


def _made(component: Component, make: partial[Metric]) -> Metric:
    try:
        return make()
    except (TypeError, ImportError) as error:
        raise CarnetError(f"{component.group}: cannot make {component.label}: {error}") from error
