"""What a data set's captions are like, for `carnet check` and for training."""

import statistics
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from carnet.data.corpus import Corpus
from carnet.metrics import is_word
from carnet.settings.data import DataSettings
from carnet.text.choice import train_tokenizer
from carnet.text.language import Language
from carnet.text.subwords import SubwordTokenizer
from carnet.text.tokenizer import Tokenizer

MANY_UNKNOWN = 0.05


def text_statistics(corpus: Corpus, data: DataSettings) -> dict[str, Any]:
    """Lengths are in words, or in characters where there are no spaces."""
    tokenizer = train_tokenizer(data, corpus.training_captions)
    split = Language.of(corpus.training_captions).scored_tokens
    records = [record for own in corpus.splits.values() for record in own]
    lengths = [sum(map(is_word, split(text))) for record in records for text in record.captions]
    limits = data.max_caption_length, data.max_sentences
    return {
        "caption_lengths": {
            "min": min(lengths),
            "mean": statistics.fmean(lengths),
            "max": max(lengths),
        },
        "cut_for_training": sum(
            tokenizer.encode(text, *limits) != tokenizer.encode(text)
            for text in corpus.training_captions
        ),
        "vocabulary": len(tokenizer),
        "unk_rate": {
            name: _unknown_rate(tokenizer, (text for record in own for text in record.captions))
            for name, own in corpus.splits.items()
            if own
        },
    }


def unknown_words_note(tokenizer: Tokenizer, captions: Iterable[str]) -> str | None:
    """What training says when its vocabulary cannot spell all of its own captions."""
    if not (rate := _unknown_rate(tokenizer, captions)):
        return None
    note = f"Unknown words: {rate:.1%} of the training tokens are too rare for the vocabulary."
    advice = " Lower data.min_word_count, or use data.tokenizer=subwords, which has none."
    return note + advice * (rate > MANY_UNKNOWN)


def _unknown_rate(tokenizer: Tokenizer, captions: Iterable[str]) -> float:
    if isinstance(tokenizer, SubwordTokenizer):
        return 0.0
    counts, special = (
        Counter(chain.from_iterable(map(tokenizer.encode, captions))),
        tokenizer.special,
    )
    return counts[special.unk] / max(counts.total() - counts[special.sep] - counts[special.eos], 1)
