"""What a data set's captions are like, for `carnet check`."""

import statistics
from typing import Any

from carnet.data.corpus import Corpus


def text_statistics(corpus: Corpus, data: dict[str, Any]) -> dict[str, Any]:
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
