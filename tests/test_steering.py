"""N-best, diverse and constrained search, under every kind of tokenizer."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from helpers import (
    BOS,
    DECODERS,
    EOS,
    FIRST_WORD,
    SEP,
    configured,
    noise_picture,
    random_features,
    small_model,
)
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from carnet import Captioner
from carnet.cli.overrides import quote_paths
from carnet.errors import CarnetError
from carnet.metrics import DocumentFrequencies
from carnet.objectives.cross_entropy import token_log_probs
from carnet.search.banning import BANNED, Bans
from carnet.search.generation import Generator
from carnet.search.phrases import Phrases
from carnet.storage.migrations import FORMAT_VERSION, upgrade_config
from carnet.text.characters import CharacterTokenizer
from carnet.text.choice import train_tokenizer
from carnet.text.format1 import SPACE, Format1Characters
from carnet.text.language import Language
from carnet.text.pretrained import PretrainedTokenizer, Prompt
from carnet.text.special import SPECIAL_NAMES
from carnet.text.subwords import SubwordTokenizer
from carnet.text.words import WordTokenizer
from carnet.types import Captions, Memory, StepOutput

SETTINGS = configured("data.min_word_count=2")
TEXTS = {
    "A dog runs on the grass.": 40,
    "A Dog sleeps.": 10,
    "A dog's ball is red.": 8,
    "A cat runs on the grass.": 4,
    "Two dogs play with a tennis ball.": 2,
    "A mango lies near a doghouse.": 1,
    "A man sits in a café.": 0.5,
}
KINDS = ["words", "characters", "subwords", "pretrained", "format 1 characters"]
SEARCHES = [{"beam_size": 1}, {"method": "diverse", "n_best": 2}, {"method": "consensus"}]
every_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def tokenizer_of(kind):
    if kind == "pretrained":
        own = Tokenizer(models.BPE())
        own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        options = {"special_tokens": ["<end>"], "initial_alphabet": alphabet, "vocab_size": 290}
        own.train_from_iterator(TEXTS, trainers.BpeTrainer(**options, show_progress=False))
        return PretrainedTokenizer(own.to_str(), Prompt([], [1], 0), False, Language())
    if kind == "format 1 characters":
        return Format1Characters([*SPECIAL_NAMES, SPACE, *"abcdefghiklmnoprstuwy'é"], False)
    data = replace(SETTINGS.data, tokenizer=kind, min_word_count=2 if kind == "subwords" else 1)
    return train_tokenizer(data, list(TEXTS))


class Reciter(torch.nn.Module):
    """A decoder that knows some captions, each with its weight, and doubts all else."""

    def __init__(self, tokenizer, texts=TEXTS):
        super().__init__()
        self.special, self.histories = tokenizer.special, [()]
        self.counts = {None: torch.full((len(tokenizer),), 1e-7)}
        self.counts[None][self.special.eos] = 1e-6
        for text, weight in texts.items():
            ids = (self.special.bos, *tokenizer.encode(text))
            for place in range(1, len(ids)):
                self.counts.setdefault(ids[:place], self.counts[None].clone())[ids[place]] += weight

    def start(self, memory):
        return None, torch.zeros(len(memory.pooled), 0, dtype=torch.long)

    def step(self, tokens, context, state):
        state = torch.cat([state, tokens[:, None]], dim=1)
        counts = [self.counts.get(tuple(ids), self.counts[None]) for ids in state.tolist()]
        return StepOutput(torch.stack(counts).log().log_softmax(1), None, state)


def generate(decoder, tokenizer, memory=None, **changes):
    settings = replace(SETTINGS.search, samples=8, max_length=50).updated(changes)
    generator = Generator([decoder], settings, tokenizer, DocumentFrequencies.count([[[]]] * 9))
    [found] = generator([memory or Memory(torch.zeros(1, 1))])
    return found[: settings.n_best]


def recited(kind, texts=TEXTS, **changes):
    """The captions, in lower case and without their stops."""
    tokenizer = tokenizer_of(kind)
    found = generate(Reciter(tokenizer, texts), tokenizer, **changes)
    return [tokenizer.decode(each.tokens).lower().rstrip(".") for each in found]


def holds(text, phrase, edge=r"\w"):
    return bool(re.search(rf"(?<!{edge}){phrase}(?!{edge})", text, re.IGNORECASE))


def scores_of(model, memory, everything):
    captions = Captions.of([[[*ids, EOS] for ids in everything]], BOS)
    log_probs = token_log_probs(model.decoder(memory, captions)).detach().numpy()
    scores = np.bincount(captions.caption, log_probs) / captions.lengths**0.5
    return dict(zip(everything, scores, strict=True))


@pytest.mark.parametrize("decoder", [*DECODERS, "language_model"])
def test_constrained_search_equals_enumeration(decoder):
    model = small_model(decoder, "data.paragraphs=false", vocabulary_size=FIRST_WORD + 4)
    memory, words = model.encode(random_features(1)), range(FIRST_WORD, FIRST_WORD + 4)
    scores = scores_of(model, memory, [x for n in (1, 2, 3, 4) for x in product(words, repeat=n)])
    for steering, obeys in [
        ({"ban": ["w5", "w6 w7"]}, lambda text: "w5" not in text and "w6 w7" not in text),
        ({"require": ["w8", "w6 w6"]}, lambda text: "w8" in text and "w6 w6" in text),
        (
            {"prefix": "w7", "ban": "w8", "require": "w5"},
            lambda text: text.startswith("w7") and "w8" not in text and "w5" in text,
        ),
    ]:
        found = generate(
            model.decoder, model.tokenizer, memory, n_best=500, max_length=4, **steering
        )
        expected = {x: score for x, score in scores.items() if obeys(model.tokenizer.decode(x))}
        assert {tuple(x.tokens): x.score for x in found} == pytest.approx(expected, abs=1e-4)
        assert tuple(found[0].tokens) == max(expected, key=expected.get)


@pytest.mark.parametrize(
    ("steering", "obeys"),
    [
        ({"ban": ["dog"]}, lambda text: not holds(text, "dog")),
        ({"require": ["dog"]}, lambda text: "dog" in [x.strip("-") for x in text.lower().split()]),
        ({"prefix": "do", "ban": "dogg"}, lambda x: re.match(r"do\b", x) and not holds(x, "dogg")),
    ],
    ids=["ban", "require", "prefix"],
)
def test_constrained_search_over_pieces_equals_enumeration(steering, obeys, monkeypatch):
    monkeypatch.setattr("carnet.text.lengths.SHORTEST_BUDGET", 4)  # so four pieces at most
    pieces = [" dog", " do", " DO", "g", "-"]
    tokenizer = CharacterTokenizer([*SPECIAL_NAMES, *pieces], False, Language(), 1)
    tokenizer.pieces = lambda text: [
        tokenizer.ids.get(piece, 4) for piece in re.findall(" dog| do|.", f" {text.strip()}")
    ]
    model = small_model("vHC", vocabulary_size=len(tokenizer))
    model.decoder.output.bias.data[EOS] += 5  # so that every ending is within the beam
    memory, ids = model.encode(random_features(1)), range(FIRST_WORD, len(tokenizer))
    scores = scores_of(model, memory, [x for n in range(5) for x in product(ids, repeat=n)])
    first = (tokenizer.ids[" do"],) if "prefix" in steering else ()
    expected = {
        x: score
        for x, score in scores.items()
        if obeys(tokenizer.decode(x)) and x[: len(first)] == first
    }
    if "require" in steering:  # its spellings are then one caption
        best = {tuple(tokenizer.scored_ids(x)): x for x in sorted(expected, key=expected.get)}
        expected = {x: expected[x] for x in best.values()}
    settings = SETTINGS.search.updated(
        {"beam_size": 1024, "min_length": 0, "max_length": 4, **steering}
    )
    [found] = Generator([model.decoder], settings, tokenizer, None)([memory])
    whole = {tuple(each.tokens): each.score for each in found if not each.cut}
    assert whole == pytest.approx(expected, abs=1e-4)
    assert all(obeys(tokenizer.decode(each.tokens)) for each in found)


@every_kind
@pytest.mark.parametrize("search", [*SEARCHES, {"method": "sample", "n_best": 10}], ids=str)
def test_a_ban_gives_the_next_likeliest_captions_and_no_mangled_word(kind, search):
    known = {text.lower().rstrip(".") for text in TEXTS if not holds(text, "dog")}
    assert {*recited(kind, ban=["DOG"], **search)} <= known


@every_kind
def test_longer_words_stay_allowed_and_an_idle_ban_changes_nothing(kind):
    for text in ("Two dogs play with a tennis ball.", "A mango lies near a doghouse."):
        texts, expected = {text: 1, "A cat runs.": 0.1}, [text.lower().rstrip(".")]
        assert recited(kind, texts, ban="dog, man, ten, house, tennis net", beam_size=1) == expected
    assert recited(kind, ban=["zebra", "an", "gras"], n_best=3) == recited(kind, n_best=3)


@pytest.mark.parametrize(
    ("phrase", "spelt"),
    [
        ("dog", b'a "DoG"!'),
        ("dog", b"hot-dog's"),
        ("dog", b"d\xffo\xc2\xadg"),  # a byte that decoding drops, and a soft hyphen
        ("dog", "\uff44\uff4f\uff47\U0001f600".encode()),
        ("café", "CAFÉ".encode()),
        ("café", "cafe\u0301".encode()),
        ("Straße", b"STRASSE"),
        ("t-shirt", b"T  shirt"),
        ("小狗", "一只小狗在跑".encode()),
        ("собака", "СОБАКА.".encode()),
    ],
)
def test_a_banned_word_cannot_be_spelt_from_bytes(phrase, spelt):
    tokenizer = tokenizer_of("pretrained")
    ids = [tokenizer.spellings.index(bytes([byte])) for byte in spelt]
    speller = Reciter(tokenizer, {})
    for place, token in enumerate([*ids, tokenizer.special.eos]):
        speller.counts[tokenizer.special.bos, *ids[:place]] = (
            torch.eye(len(tokenizer))[token] + 1e-20
        )
    assert generate(speller, tokenizer, ban="cat", min_length=0)[0].tokens == ids
    [best] = generate(speller, tokenizer, ban=phrase, min_length=0)
    assert not Phrases(tokenizer, [phrase]).are_in(tokenizer.encode(tokenizer.decode(best.tokens)))
    assert best.tokens != ids


@pytest.mark.parametrize("kind", ["words", "subwords", "pretrained"])
def test_the_tokens_that_are_banned_are_those_that_would_end_a_phrase(kind):
    tokenizer = tokenizer_of(kind)
    bans = Bans(tokenizer, ["dog", "a do", "the grass", "s ball", "café", "ten", "on the g"])
    for text in TEXTS:
        state = 0
        for token in tokenizer.encode(text)[:-1]:
            if (match := bans.numbers.states[state := bans.after(state, token)]) is None:
                break
            following = [bans.phrases.after(match, each) for each in range(len(tokenizer))]
            expected = [
                bans.verdict(x) == BANNED or n in bans.never for n, x in enumerate(following)
            ]
            assert bans.options(state, False).banned.tolist() == expected


def test_a_caption_is_not_cut_on_a_banned_word():
    text = "a" * 36 + " dogs"  # ten words may have forty characters
    assert recited("characters", {text: 1}, max_length=10, beam_size=1) == [text[:-1]]
    [caption] = recited("characters", {text: 1}, max_length=10, beam_size=1, ban="dog")
    assert not holds(caption, "dog")


@every_kind
@pytest.mark.parametrize("search", [{}, *SEARCHES], ids=str)
def test_required_words_are_written_whole(kind, search):
    for text in recited(kind, require=["Man", "café"], max_length=40, **search):
        assert {"man", "café"} <= {*re.findall(r"[\w'-]+", text)}
    if not search:
        assert recited(kind, require="tennis ball", beam_size=8) == [
            "two dogs play with a tennis ball"
        ]
        if "format" not in kind:  # which writes "dog 's"
            assert recited(kind, require="dog's") == ["a dog's ball is red"]
        [text] = recited(kind, {"A t-dog doghouse.": 1}, require="dog")
        assert holds(text, "dog", r"[\w'-]")


@every_kind
@pytest.mark.parametrize("search", [*SEARCHES, {"method": "sample", "n_best": 4}], ids=str)
def test_a_prefix_begins_every_caption_and_its_last_word_is_whole(kind, search):
    texts = recited(kind, prefix="A man", **search)
    assert texts[0] == "a man sits in a café"
    assert all(re.match(r"a man\b", text) for text in texts)


@pytest.mark.parametrize("kind", ["words", "subwords"])
@pytest.mark.parametrize("decoder", ["hierarchical", "transformer"])
def test_a_paragraph_is_steered(decoder, kind):
    data = replace(SETTINGS.data, tokenizer=kind, paragraphs=True, min_word_count=1)
    tokenizer = train_tokenizer(data, list(TEXTS))
    model = small_model(decoder, vocabulary_size=len(tokenizer))
    steering = {"prefix": "A cat runs. Two dogs play.", "ban": "the", "require": "red, tennis ball"}
    memory, limits = model.encode(random_features(1)), {"sentences": 3, "max_length": 4}
    found = generate(model.decoder, tokenizer, memory, n_best=2, **limits, **steering)
    assert len(found) == 2
    for each in found:
        text = tokenizer.decode(each.tokens).lower()
        assert text.startswith("a cat runs. two dogs play.") and each.tokens.count(SEP) == 2
        assert holds(text, "red") and holds(text, r"tennis\W+ball") and not holds(text, "the")


def test_the_n_best_are_different_captions_however_they_are_spelt():
    texts = {"A dog runs.": 9, "A Dog runs": 8, "a dog runs.": 7, "A cat runs.": 2, "A man.": 1}
    assert recited("subwords", texts, n_best=3, beam_size=6) == [
        "a dog runs",
        "a cat runs",
        "a man",
    ]


def test_diverse_search_follows_the_paper():
    """Its algorithm 1, with one beam in each group, on captions of one length."""
    model, features = small_model("vHCAttention"), random_features(1)
    memory, penalty, groups = model.encode(features), 0.7, [((), 0.0)] * 4
    for _ in range(5):
        taken = Counter()
        for group, (ids, total) in enumerate(groups):
            captions = Captions.of([[[*ids, EOS]]], BOS)
            log_probs = model.decoder(memory, captions).logits[-1].log_softmax(0).tolist()
            token = max(range(FIRST_WORD, 12), key=lambda x: log_probs[x] - penalty * taken[x])
            taken[token] += 1
            groups[group] = ((*ids, token), total + log_probs[token])
    options = {"min_length": 5, "max_length": 5, "diversity_penalty": penalty, "n_best": 4}
    found = generate(model.decoder, model.tokenizer, memory, method="diverse", **options)
    assert len(dict(groups)) == 4
    assert {tuple(each.tokens) for each in found} == dict(groups).keys()


def test_groups_that_agree_are_made_up_for_by_beam_search():
    found = recited("words", method="diverse", n_best=3, diversity_penalty=0)
    assert found == recited("words", n_best=3) and len({*found}) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"require": "zebra"}, "cannot spell 'zebra'"),
        ({"prefix": "A zebra runs"}, "cannot spell 'zebra'"),
        ({"require": "tennis ball", "ban": "red, Ball"}, "search.ban forbids 'Ball'"),
        ({"prefix": "A dog", "ban": "dog"}, "search.prefix has 'A dog'"),
        ({"prefix": "a dog runs", "max_length": 2}, "longer than search.max_length=2"),
        ({"prefix": "a dog", "require": "red", "max_length": 2}, "too few words"),
        ({"require": "dog", "method": "sample"}, "cannot plan"),
        ({"ban": ["?!"]}, "holds no word"),
        ({"prefix": "..."}, "holds no word"),
        ({"ban": [3]}, "must be text"),
        ({"require": ["dog"] * 17}, "at most 16"),
        ({"require": "a red ball on grass", "beam_size": 1000}, "6 lists of 1000 beams"),
        ({"groups": 2}, "add search=diverse"),
        ({"ban": tokenizer_of("words").tokens[FIRST_WORD:]}, "No caption within the limits"),
    ],
)
def test_impossible_constraints_get_a_message(changes, message):
    with pytest.raises(CarnetError, match=re.escape(message)):
        recited("words", **changes)


def test_a_subword_model_cannot_be_asked_for_a_character_that_it_never_saw():
    assert isinstance(tokenizer_of("subwords"), SubwordTokenizer)
    with pytest.raises(CarnetError, match="cannot spell '狗'"):
        recited("subwords", require="狗")


def test_alternatives_come_best_first_with_their_attention(trained_run):
    captioner, picture = Captioner.load(trained_run), noise_picture(0)
    assert isinstance(captioner.tokenizer, WordTokenizer)
    assert captioner.caption(picture).alternatives == []
    for method in ("beam", "diverse", "sample", "consensus"):
        best = captioner.caption(picture, method=method, n_best=5, ban=["red"])
        captions = [best, *best.alternatives]
        assert len({each.text for each in captions}) == 5 == len(captions) or method == "sample"
        assert sorted(captions, key=lambda each: (each.cut, -each.score)) == captions
        assert all(len(x.attention) == len(x.words) and "red" not in x.words for x in captions)


def test_the_command_line_takes_steering_text_as_it_is_typed(carnet, trained_run):
    noise_picture(0).save("photo.png")
    steering = ["search.prefix=A red, blue", "search.ban=[circle, 2,it's]", "search.require=green"]
    result = carnet("predict", f"ckpt={trained_run}", "image=photo.png", *steering)
    assert result.out.startswith("a red blue "), result.err
    assert holds(result.out, "green") and not holds(result.out, "circle")


def test_a_sweep_takes_several_lists_of_words():
    assert quote_paths(["-m", "search.ban=[],[a,b c]"])[1] == "search.ban=[],['a','b c']"


def test_a_stored_config_that_lacks_newer_settings_gets_their_neutral_values():
    config = SETTINGS.plain()
    for key in ("n_best", "prefix", "ban", "require", "groups", "diversity_penalty"):
        del config["search"][key]
    assert upgrade_config(config, FORMAT_VERSION) == SETTINGS.plain()
