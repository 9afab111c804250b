"""`carnet check`"""

import random
import sys
from dataclasses import asdict
from typing import Any

from carnet.cli.launch import output_folder
from carnet.files import require_output, write_json

SHEET_IMAGES = 12


def run(config: dict[str, Any]) -> None:
    from carnet.data.corpus import load_corpus
    from carnet.data.text_statistics import text_statistics
    from carnet.figures.drawing import contact_sheet, save_figure
    from carnet.settings.config import check_values

    check_values(config)
    output = require_output(config["output"], ".json", config["data"].get("captions"))
    corpus = load_corpus(config["data"])
    summary = corpus.counts() | text_statistics(corpus, config["data"])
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
    sample = random.Random(config["seed"]).sample(records, min(SHEET_IMAGES, len(records)))
    sheet = contact_sheet([each.path for each in sample], [each.captions[:5] for each in sample])
    save_figure(sheet, output_folder() / "samples.png")
    print(f"Saved samples.png in {output_folder()}", file=sys.stderr)
    corpus.require_usable(config["data"]["max_bad_fraction"])
