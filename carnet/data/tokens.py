"""What training makes of a split's captions. Each result is computed once: see `prepared`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from tqdm import tqdm

from carnet.data.packed import Split
from carnet.data.prepared import Content, prepared
from carnet.data.ragged import Ragged
from carnet.metrics import DocumentFrequencies
from carnet.settings.data import DataSettings
from carnet.text.choice import load_tokenizer, train_tokenizer
from carnet.text.language import Language
from carnet.text.pretrained import PretrainedTokenizer
from carnet.text.sentences import as_sentence
from carnet.text.tokenizer import Tokenizer


class TokenIds(Sequence[list[list[int]]]):
    """A split's training targets, by image and caption."""

    def __init__(
        self, split: Split, tokenizer: Tokenizer, data: DataSettings, sentence_case: bool
    ) -> None:
        limits = data.max_caption_length, data.max_sentences

        def encode() -> Content:
            firsts = [0]  # each image's first caption

            def encoded() -> Iterator[list[int]]:
                for texts in _captions(split, "Encoding captions", sentence_case):
                    firsts.append(firsts[-1] + len(texts))
                    yield from (tokenizer.encode(text, *limits) for text in texts)

            return Ragged.pack("ids", encoded()) | {"firsts": np.array(firsts)}

        inputs = split.text_key, identity(tokenizer), limits, sentence_case
        self.captions = Ragged(prepared("tokens", inputs, encode), "ids")

    def __len__(self) -> int:
        return len(self.captions.content["firsts"]) - 1

    def __getitem__(self, index: Any) -> Any:
        first, stop = self.captions.content["firsts"][range(len(self))[index] :][:2]
        return [self.captions[caption] for caption in range(first, stop)]


def learnt_tokenizer(
    split: Split, data: DataSettings, sentence_case: bool, parent: Tokenizer | None = None
) -> Tokenizer:
    def learn() -> Content:
        tokenizer = train_tokenizer(data, _texts(split, sentence_case), parent)
        return {"tokens": tokenizer.tokens, "state": tokenizer.state()}

    settings = data.tokenizer, data.paragraphs, data.min_word_count, sentence_case
    learnt = prepared("tokenizer", (split.text_key, settings, parent and identity(parent)), learn)
    return load_tokenizer(data, learnt["tokens"], learnt["state"])


def fitted_tokenizer(
    split: Split, tokenizer: PretrainedTokenizer, sentence_case: bool
) -> PretrainedTokenizer:
    """The same tokenizer, told the captions' language and how many pieces their words need."""

    def fit() -> Content:
        texts = _texts(split, sentence_case)
        most = tokenizer.fitted_to(texts).pieces_per_word
        return {"language": asdict(Language.of(texts)), "pieces_per_word": most}

    fitted = prepared("fitted", (split.text_key, identity(tokenizer), sentence_case), fit)
    tokenizer.language = Language(**fitted["language"])
    tokenizer.pieces_per_word = fitted["pieces_per_word"]
    return tokenizer


def document_frequencies(split: Split, tokenizer: Tokenizer) -> DocumentFrequencies:
    def count() -> Content:
        images = _captions(split, "Counting n-grams")
        references = (list(map(tokenizer.reference_ids, texts)) for texts in images)
        return vars(DocumentFrequencies.count(references))

    inputs = split.text_key, identity(tokenizer)
    return DocumentFrequencies(**prepared("frequencies", inputs, count))


def identity(tokenizer: Tokenizer) -> object:
    """All that decides how it encodes a text."""
    return type(tokenizer).__name__, tokenizer.tokens, tokenizer.paragraphs, tokenizer.state()


def _captions(split: Split, work: str, sentence_case: bool = False) -> Iterator[list[str]]:
    for image in tqdm(split.fields(), work, len(split), leave=False, unit="image", delay=2):
        yield list(map(as_sentence, image.captions)) if sentence_case else image.captions


def _texts(split: Split, sentence_case: bool) -> list[str]:
    return [text for texts in _captions(split, "Reading captions", sentence_case) for text in texts]
