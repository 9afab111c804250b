"""What a data set's captions are like, for `carnet check`."""

import statistics
from typing import Any

from carnet.data.corpus import Corpus
from carnet.settings.data import DataSettings
from carnet.text.choice import train_tokenizer


def text_statistics(corpus: Corpus, data: DataSettings) -> dict[str, Any]:
    tokenizer = train_tokenizer(data, corpus.training_captions)
    limits = data.max_caption_length, data.max_sentences
    lengths, unknown_rates, cut = [], {}, 0
    for split, records in corpus.splits.items():
        words = unknown = 0
        for caption in (caption for record in records for caption in record.captions):
            ids = tokenizer.encode(caption)
            lengths.append(len(ids) - 1 - ids.count(tokenizer.special.sep))
            words += lengths[-1]
            unknown += ids.count(tokenizer.special.unk)
            cut += split == "train" and tokenizer.encode(caption, *limits) != ids
        if words:
            unknown_rates[split] = unknown / words
    return {
        "caption_lengths": {
            "min": min(lengths),
            "mean": statistics.fmean(lengths),
            "max": max(lengths),
        },
        "cut_for_training": cut,
        "vocabulary": len(tokenizer),
        "unk_rate": unknown_rates,
    }
