"""What a data set's captions are like, for `carnet check` and for training."""

import statistics
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from carnet.data.corpus import Corpus
from carnet.data.packed import Split
from carnet.data.prepared import Content, prepared
from carnet.data.tokens import identity, learnt_tokenizer
from carnet.metrics import is_word
from carnet.settings.data import DataSettings
from carnet.text.pieces import PieceTokenizer
from carnet.text.subwords import SubwordTokenizer
from carnet.text.tokenizer import Tokenizer

MANY_UNKNOWN = 0.05


def text_statistics(corpus: Corpus, data: DataSettings) -> dict[str, Any]:
    """Lengths are in words, or in characters where there are no spaces."""
    tokenizer = learnt_tokenizer(corpus.splits["train"], data, sentence_case=False)
    limits = data.max_caption_length, data.max_sentences
    lengths, unknown_rates, cut = [], {}, 0
    for split, records in corpus.splits.items():
        texts = [text for image in records.fields() for text in image.captions]
        encoded = list(map(tokenizer.encode, texts))
        if encoded:
            unknown_rates[split] = _unknown_rate(tokenizer, encoded)
        for text, ids in zip(texts, encoded, strict=True):
            if isinstance(tokenizer, PieceTokenizer):
                lengths.append(sum(map(is_word, tokenizer.language.scored_tokens(text))))
            else:
                lengths.append(len(ids) - 1 - ids.count(tokenizer.special.sep))
            if split == "train" and (len(ids) > data.max_caption_length or data.paragraphs):
                cut += tokenizer.encode(text, *limits) != ids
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


def unknown_words_note(tokenizer: Tokenizer, split: Split) -> str | None:
    """What training says when its vocabulary cannot spell all of its own captions."""
    if isinstance(tokenizer, SubwordTokenizer):
        return None

    def count() -> Content:
        texts = (text for image in split.fields() for text in image.captions)
        return {"rate": _unknown_rate(tokenizer, map(tokenizer.encode, texts))}

    if not (rate := prepared("unknown", (split.text_key, identity(tokenizer)), count)["rate"]):
        return None
    note = f"Unknown words: {rate:.1%} of the training tokens are too rare for the vocabulary."
    advice = " Lower data.min_word_count, or use data.tokenizer=subwords, which has none."
    return note + advice * (rate > MANY_UNKNOWN)


def _unknown_rate(tokenizer: Tokenizer, encoded: Iterable[list[int]]) -> float:
    counts, special = Counter(chain.from_iterable(encoded)), tokenizer.special
    return counts[special.unk] / max(counts.total() - counts[special.sep] - counts[special.eos], 1)
