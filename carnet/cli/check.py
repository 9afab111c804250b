"""`carnet check`"""

import random
import sys
from dataclasses import asdict, dataclass

from carnet.cli.launch import output_folder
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
    from carnet.data.corpus import load_corpus
    from carnet.data.text_statistics import text_statistics
    from carnet.figures.drawing import contact_sheet, save_figure

    outputs = Outputs()
    output = outputs.claim(settings.output, CHECK)
    samples = outputs.claim(output_folder() / "samples.png", FIGURE)
    corpus = load_corpus(settings.data)
    outputs.protect(corpus.files)
    summary = corpus.counts() | text_statistics(corpus, settings.data)
    for problem in corpus.problems:
        print(problem)
    for name, value in summary.items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        shown = ", ".join(f"{key} {round(number, 4):,}".strip() for key, number in parts)
        print(f"{name.replace('_', ' ').capitalize():<20}{shown}")
    if output:
        problems = [asdict(each) | {"file": str(each.file)} for each in corpus.problems]
        write_json(output, summary | {"problems": problems})

    records = [record for split in corpus.splits.values() for record in split]
    sample = random.Random(settings.seed).sample(records, min(SHEET_IMAGES, len(records)))
    sheet = contact_sheet([each.path for each in sample], [each.captions[:5] for each in sample])
    save_figure(sheet, samples)
    print(f"Saved samples.png in {output_folder()}", file=sys.stderr)
    corpus.require_usable(settings.data.max_bad_fraction)
