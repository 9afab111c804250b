"""`carnet check`"""

import random
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from carnet.cli.launch import output_folder
from carnet.data.records import SPLITS, Problem
from carnet.errors import CarnetError, require
from carnet.files import write_json
from carnet.settings.base import Plain, Settings
from carnet.settings.data import DataSettings
from carnet.settings.values import Seed
from carnet.storage.output_kinds import CHECK, FIGURE
from carnet.storage.outputs import Outputs

SHEET_IMAGES = 12


@dataclass(frozen=True)
class CheckSettings(Settings):
    data: DataSettings
    output: str | None
    seed: Seed


def run(config: Plain) -> None:
    settings = CheckSettings.parse(config)
    require(
        settings.data.tokenizer != "pretrained",
        "carnet check loads no language model. Check the data with data.tokenizer=subwords.",
    )
    from carnet.data.corpus import Corpus, draw_splits
    from carnet.data.listing import NoUsableImage, list_images
    from carnet.data.text_statistics import text_statistics
    from carnet.figures.drawing import contact_sheet, save_figure

    captions = settings.data.source.get("captions")
    outputs = Outputs(map(str, captions if isinstance(captions, list) else [captions]))
    output = outputs.claim(settings.output, CHECK)
    samples = outputs.claim(output_folder() / "samples.png", FIGURE)
    problems: list[Problem] = []
    try:
        listing = list_images(settings.data)
        problems = listing.problems
        corpus = Corpus(listing, draw_splits(listing))
        summary = corpus.counts() | text_statistics(corpus, settings.data)
    except CarnetError as error:
        if output:
            problems = error.problems if isinstance(error, NoUsableImage) else problems
            write_json(output, _failure(error, problems))
        raise
    outputs.protect(corpus.files)
    if warning := corpus.leak_warning():
        print(warning)
    for problem in (*corpus.overlaps, *listing.problems):
        print(problem)
    copies = corpus.copies()
    for ids in copies:
        print(f"One picture: {', '.join(map(str, ids))}")
    for name, value in summary.items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        shown = ", ".join(f"{key} {round(number, 4):,}".strip() for key, number in parts)
        print(f"{name.replace('_', ' ').capitalize():<20}{shown}")
    if output:
        write_json(output, summary | {"copies": copies, "problems": _rows(corpus.problems)})

    places = [(split, index) for split in corpus.splits.values() for index in range(len(split))]
    drawn = random.Random(settings.seed).sample(places, min(SHEET_IMAGES, len(places)))
    sample = [split[index] for split, index in drawn]
    sheet = contact_sheet([each.path for each in sample], [each.captions[:5] for each in sample])
    save_figure(sheet, samples)
    print(f"Saved samples.png in {output_folder()}", file=sys.stderr)
    corpus.require_usable(settings.data.max_bad_fraction)


def _rows(problems: Sequence[Problem]) -> list[dict[str, Any]]:
    return [asdict(each) | {"file": str(each.file)} for each in problems]


def _failure(error: CarnetError, problems: Sequence[Problem]) -> dict[str, Any]:
    """The result for a data set that cannot be used at all."""
    return {
        "error": str(error),
        "images": 0,
        "captions": 0,
        "splits": dict.fromkeys(SPLITS, 0),
        "captions_left_out": sum(each.captions_lost for each in problems),
        "problems": _rows(problems),
    }
