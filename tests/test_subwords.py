"""Text as it is written: the subword tokenizer, and the searches that count its words."""

import pickle
import random
import unicodedata
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest
import torch
from helpers import BOS, EOS, SEP, UNK, configured, random_features

from carnet.errors import CarnetError
from carnet.metrics import DocumentFrequencies
from carnet.models.build import build_model
from carnet.search.consensus import by_consensus
from carnet.search.generation import Generator
from carnet.search.piece_rules import WordTrigrams
from carnet.text.choice import load_tokenizer, train_tokenizer
from carnet.text.ptb import tokenize
from carnet.types import Hypothesis, Memory, StepOutput

SETTINGS = configured("data.min_word_count=5")
CAPTIONS = [
    *["A dog runs on the grass.", "The dog's ball is red, and the T-shirt is Red."] * 5,
    "Two unusually photogenic hippopotamuses (grey) wade.",
]
METHODS = [{"beam_size": 1}, {"beam_size": 3}, {"method": "sample"}, {"method": "consensus"}]


def data(kind="subwords", **changes):
    return replace(SETTINGS.data, tokenizer=kind, **changes)


def learn(texts=CAPTIONS, kind="subwords", parent=None, **changes):
    return train_tokenizer(data(kind, **changes), texts, parent)


def pieces(tokenizer, text):
    return [tokenizer.tokens[index] for index in tokenizer.encode(text)[:-1]]


def random_text(rng):
    blocks = [(0, 0x250), (0x300, 0x700), (0x900, 0xF00), (0x1100, 0x1200), (0x2000, 0x2800)]
    blocks += [(0x3000, 0x3100), (0x4E00, 0x4E40), (0xFE00, 0x10000), (0x1F300, 0x1F700)]
    blocks += [(0xE000, 0x110000)]
    phrases = ["<EOS>", "<UNK>", "<0x41>", "▁", " ", "  ", "\n", ". ", ".", "。", "Mr. A", "dog"]
    return "".join(
        rng.choice(phrases) if rng.random() < 0.4 else chr(rng.randrange(*rng.choice(blocks)))
        for _ in range(rng.randrange(30))
    )


@pytest.mark.parametrize("paragraphs", [False, True])
@pytest.mark.parametrize("min_word_count", [1, 5])
def test_decoding_an_encoded_caption_returns_it(paragraphs, min_word_count):
    rng = random.Random(min_word_count)
    texts = [random_text(rng) for _ in range(600)]
    tokenizer = learn(texts[:150], paragraphs=paragraphs, min_word_count=min_word_count)
    for text in texts:
        *ids, last = tokenizer.encode(text)
        decoded = tokenizer.decode(ids)
        assert decoded == " ".join(unicodedata.normalize("NFC", text).split())
        assert last == EOS
        assert all(tokenizer.special.is_text(each) or (paragraphs and each == SEP) for each in ids)
        for word in tokenizer.words(ids):
            assert word.places and word.text in decoded
            decoded = decoded.partition(word.text)[2]


def test_common_words_are_one_piece_and_come_first():
    tokenizer = learn()
    assert pieces(tokenizer, "The T-shirt is red.") == [" The", " T-shirt", " is", " red", "."]
    assert len(pieces(tokenizer, "hippopotamuses")) > 1
    assert len(pieces(learn(min_word_count=1), "hippopotamuses")) == 1
    assert tokenizer.ids["."] < tokenizer.ids[" the"] < tokenizer.ids[" grass"] < tokenizer.ids["y"]
    assert learn(CAPTIONS[::-1]).tokens == tokenizer.tokens


def test_a_piece_may_end_with_the_start_of_a_character():
    tokenizer = train_tokenizer(configured("data=table", "data.min_word_count=1").data, ["a b"])
    [a, b] = tokenizer.encode("a b")[:2]
    tokenizer.spellings[a], tokenizer.spellings[b] = b" a \xe7", b"\x8b\x97"
    assert tokenizer.decode([a, b]) == "a 狗"
    assert tokenizer.words([a, b])[-1].places == [0, 1]


def test_a_word_has_the_places_of_its_pieces():
    tokenizer = learn()
    ids = tokenizer.encode("The (grey) dog, 狗")[:-1]
    words = tokenizer.words(ids)
    assert [word.text for word in words] == ["The", "grey", "dog", "狗"]
    for word in words:
        assert tokenizer.decode([ids[place] for place in word.places]) == word.text
    assert tokenizer.decode(ids[:-1]) == "The (grey) dog,"  # and no part of a character


@pytest.mark.parametrize("kind", ["subwords", "characters", "words"])
def test_a_stored_tokenizer_encodes_alike(kind):
    tokenizer = learn(["IŞIK ılık yanıyor.", "Işık İzmir'de."], kind, min_word_count=1)
    loaded = load_tokenizer(data(kind), tokenizer.tokens, tokenizer.state())
    ids = tokenizer.encode("ILIK Işık.")
    assert UNK not in ids
    assert (
        loaded.encode("ILIK Işık.")
        == ids
        == pickle.loads(pickle.dumps(tokenizer)).encode("ILIK Işık.")
    )


@pytest.mark.parametrize("text", ["A dog runs. It is red!", "狗在跑。猫在睡。", "کتا ہے۔ بلی ہے۔"])
def test_a_paragraph_is_split_at_any_scripts_stops(text):
    tokenizer = learn(paragraphs=True)
    assert tokenizer.encode(text).count(SEP) == 1
    first = tokenizer.decode(tokenizer.encode(text, max_sentences=1))
    assert text.startswith(first) and first[-1] in ".。۔"


def test_word_vectors_are_looked_up_for_whole_words_alone():
    tokenizer = learn()
    words = tokenizer.whole_words()
    assert [words.get(tokenizer.ids[x]) for x in (" dog", ".", "g")] == ["dog", ".", None]


def test_a_damaged_state_is_refused():
    tokenizer = learn()
    for state in (None, tokenizer.state() | {"pieces_per_word": 10**9}):
        with pytest.raises(CarnetError):
            load_tokenizer(data(), tokenizer.tokens, state)


def test_a_child_keeps_its_parents_ids():
    parent, new = learn(), ["Ein Bär läuft."] * 5
    assert learn(parent=parent).tokens == parent.tokens
    child = learn(new, parent=parent)
    assert child.tokens[: len(parent)] == parent.tokens
    assert pieces(child, "Ein Bär") == [" Ein", " Bär"]
    words = learn(kind="words")
    assert learn(new, parent=words).encode("the dog") == words.encode("the dog")
    with pytest.raises(CarnetError, match=r"data\.tokenizer=subwords"):
        learn(kind="words", parent=parent)


class Reciter(torch.nn.Module):
    """A decoder that is nearly sure of one caption."""

    def __init__(self, tokenizer, text):
        super().__init__()
        self.special, ids = tokenizer.special, tokenizer.encode(text)
        self.table = torch.full((len(ids), len(tokenizer)), -30.0)
        self.table[range(len(ids)), ids] = 0

    def start(self, memory):
        return None, memory.pooled.long()

    def step(self, tokens, context, state):
        return StepOutput(self.table[state.clamp(max=len(self.table) - 1)], None, state + 1)


def generate(decoder, tokenizer, memory=None, **changes):
    settings = replace(SETTINGS.search, samples=6).updated(changes)
    frequencies = DocumentFrequencies.count([[tokenizer.reference_ids(x)] for x in CAPTIONS])
    found = Generator([decoder], settings, tokenizer, frequencies)(
        [memory or Memory(torch.zeros(1))]
    )
    return [own[0] for own in found]


@pytest.mark.parametrize("kind", ["subwords", "characters"])
@pytest.mark.parametrize(
    "text",
    [
        " ".join(
            f"{letter}onaudampfschiff{letter}," for letter in "abcdefghijklmnopqrstuvwxyzäöüß"
        ),
        "一只黑色的狗和一只白色的小狗在绿色的草地上追着一个红色的皮球跑来跑去，旁边有两个孩子在看。",
        "สุนัขสีดำตัวใหญ่กำลังวิ่งไล่ลูกบอลสีแดงอยู่บนสนามหญ้าสีเขียวข้างบ้านหลังเล็กในตอนเช้า",
    ],
    ids=["30 long words", "Chinese", "Thai"],
)
def test_the_default_limits_cut_no_ordinary_caption(kind, text):
    tokenizer = learn([text], kind, min_word_count=1 if kind == "characters" else 50)
    ids = tokenizer.encode(text, SETTINGS.data.max_caption_length)
    assert len(ids) > 40 and ids[-1] == EOS
    [best] = generate(Reciter(tokenizer, text), tokenizer)
    assert (tokenizer.decode(best.tokens), best.cut) == (text, False)


@pytest.mark.parametrize("changes", [METHODS[0], METHODS[2]])
def test_a_long_caption_is_cut_after_a_whole_word(changes):
    tokenizer, text = learn(), CAPTIONS[-1]
    [best] = generate(Reciter(tokenizer, text), tokenizer, max_length=3, **changes)
    assert (tokenizer.decode(best.tokens), best.cut) == ("Two unusually photogenic", True)
    assert tokenizer.decode(tokenizer.encode(text, 3)) == "Two unusually photogenic"
    assert EOS not in tokenizer.encode(text, 3)


@cache
def untrained(decoder, paragraphs):
    torch.manual_seed(0)
    settings = configured(f"decoder={decoder}", "hidden_dim=16")
    model = build_model(settings, None, 10, learn(paragraphs=paragraphs)).eval()
    model.decoder.output.bias.data[model.tokenizer.unwritten] += 9
    return model, model.encode(random_features(3))


@pytest.mark.parametrize("changes", METHODS)
@pytest.mark.parametrize("decoder", ["vHC", "hierarchical"])
def test_limits_count_words_and_no_byte_is_written(decoder, changes):
    model, memory = untrained(decoder, paragraphs := decoder == "hierarchical")
    tokenizer, limits = model.tokenizer, {"min_length": 3, "max_length": 5}
    for best in generate(
        model.decoder, tokenizer, memory, sentences=2 * paragraphs, **limits, **changes
    ):
        assert not {*best.tokens} & {*tokenizer.unwritten}
        assert best.tokens.count(SEP) == paragraphs
        end = [*best.tokens, SEP].index(SEP)
        for ids in [best.tokens[:end], best.tokens[end + 1 :]][: 1 + paragraphs]:
            assert 3 <= len(tokenizer.words(ids)) <= 5


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("The ball is red, and the ball is", {" red": -2, " Red": -2}),
        ("the dog wade. The dog wad", {"e": -2}),
        ("the dog is, the dog is. The dog", {" is": -4}),
        ("on the grass on the dog", {}),
    ],
)
def test_the_trigram_rule_counts_words_however_they_are_spelt(written, expected):
    tokenizer = learn()
    log_probs = torch.zeros(1, len(tokenizer))
    WordTrigrams(tokenizer, 2)(log_probs, torch.tensor([[BOS, *tokenizer.encode(written)[:-1]]]))
    assert {tokenizer.tokens[n]: x for n, x in enumerate(log_probs[0].tolist()) if x} == expected


def test_rewards_and_consensus_count_the_scorers_words():
    tokenizer = learn()
    for text in CAPTIONS:
        scored = tokenizer.scored_ids(tokenizer.encode(text))
        assert scored == tokenizer.reference_ids(text) == tokenizer.reference_ids(text.upper())
        assert [*Counter(scored).values()] == [*Counter([*tokenize(text), EOS]).values()]
    texts = ["The ball is red.", "The ball is Red", "the ball is red,", *["A dog runs on"] * 2]
    samples = [Hypothesis(tokenizer.encode(x)[:-1], -n, False) for n, x in enumerate(texts)]
    frequencies = DocumentFrequencies.count([[[]]] * 9)
    [ranked] = by_consensus([[]], [samples], tokenizer, frequencies)
    assert [tokenizer.decode(each.tokens) for each in ranked] == [texts[0], texts[-1]]
