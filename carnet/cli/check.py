"""`carnet check`"""

import random
import sys
from typing import TYPE_CHECKING, Any

from carnet.cli.launch import output_folder
from carnet.files import require_output, write_json

if TYPE_CHECKING:
    from carnet.data.corpus import Corpus

SHEET_IMAGES = 12


def run(config: dict[str, Any]) -> None:
    from carnet.config import check_values
    from carnet.data.corpus import load_corpus
    from carnet.report.figures import contact_sheet, save_figure

    check_values(config)
    output = require_output(config["output"], ".json", config["data"].get("captions"))
    corpus = load_corpus(config["data"])
    summary = corpus.counts() | _text_statistics(corpus, config["data"])
    for problem in corpus.problems:
        print(problem)
    for name, value in summary.items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        shown = ", ".join(f"{key} {round(number, 4):,}".strip() for key, number in parts)
        print(f"{name.replace('_', ' ').capitalize():<20}{shown}")
    if output:
        problems = [
            {
                "file": str(p.file),
                "line": p.line,
                "message": p.message,
                "captions_lost": p.captions_lost,
            }
            for p in corpus.problems
        ]
        write_json(output, summary | {"problems": problems})

    records = [record for split in corpus.splits.values() for record in split]
    sample = random.Random(config["seed"]).sample(records, min(SHEET_IMAGES, len(records)))
    sheet = contact_sheet([each.path for each in sample], [each.captions[:5] for each in sample])
    save_figure(sheet, output_folder() / "samples.png")
    print(f"Saved samples.png in {output_folder()}", file=sys.stderr)
    corpus.require_usable(config["data"]["max_bad_fraction"])


def _text_statistics(corpus: "Corpus", data: dict[str, Any]) -> dict[str, Any]:
    import statistics

    vocabulary = corpus.vocabulary(data["min_word_count"])
    lengths, unknown_rates, cut = [], {}, 0
    for split, records in corpus.splits.items():
        words = unknown = 0
        for caption in (caption for record in records for caption in record.captions):
            sentences = corpus.tokenizer.sentences(caption)
            lengths.append(sum(map(len, sentences)))
            words += lengths[-1]
            unknown += sum(word not in vocabulary.ids for each in sentences for word in each)
            cut += split == "train" and (
                len(sentences) > data["max_sentences"]
                or max(map(len, sentences)) > data["max_caption_length"]
            )
        if words:
            unknown_rates[split] = unknown / words
    return {
        "caption_lengths": {
            "min": min(lengths),
            "mean": statistics.fmean(lengths),
            "max": max(lengths),
        },
        "cut_for_training": cut,
        "vocabulary": len(vocabulary),
        "unk_rate": unknown_rates,
    }
