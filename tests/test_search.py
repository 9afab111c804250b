from collections import Counter
from functools import partial
from itertools import groupby

import numpy as np
import pytest
import torch
from helpers import (
    BOS,
    EOS,
    FIRST_WORD,
    SEP,
    UNK,
    configured,
    noise_picture,
    numbered_tokenizer,
    random_captions,
    random_features,
    small_model,
)

from carnet import Captioner
from carnet.errors import CarnetError
from carnet.metrics import DocumentFrequencies, mean_cider
from carnet.models.decoders.ensemble import Ensemble
from carnet.models.kernels import acceleration
from carnet.models.kernels.int8 import has_fast_int8
from carnet.search.consensus import by_consensus
from carnet.search.constraints import ban, count_sentences, penalise_trigrams
from carnet.search.generation import Generator
from carnet.search.loop import search
from carnet.search.reranking import rerank
from carnet.search.selectors import Sampler, TopK, draw_tokens
from carnet.types import Hypothesis, Memory, StepOutput, select_rows

A, B, C, D = range(FIRST_WORD, FIRST_WORD + 4)
SPECIAL = numbered_tokenizer().special
DEFAULTS = configured().search
FREQUENCIES = DocumentFrequencies.count(random_captions(50))
METHODS = [{"beam_size": 1}, {"beam_size": 3}, {"method": "sample"}]


class Chain(torch.nn.Module):
    """A decoder whose next token depends on the last alone."""

    special = SPECIAL

    def __init__(self, transitions):
        super().__init__()
        self.table = torch.zeros(D + 1, D + 1)
        self.table[:, EOS] = 1
        for token, choices in transitions.items():
            self.table[token] = torch.tensor([choices.get(each, 0.0) for each in range(D + 1)])

    def start(self, memory):
        return None, memory.pooled

    def step(self, tokens, context, state):
        return StepOutput(self.table[tokens].log(), None, state)


def blank(images=1):
    return Memory(torch.zeros(images, 1))


def generate(decoder, memory, paragraphs=False, **changes):
    return Generator(
        [decoder], DEFAULTS.updated(changes), numbered_tokenizer(paragraphs=paragraphs), FREQUENCIES
    )([memory])


def sentences_of(tokens):
    return [list(run) for is_end, run in groupby(tokens, SEP.__eq__) if not is_end]


def test_a_beam_finds_what_greedy_search_misses():
    chain = Chain({BOS: {A: 0.6, B: 0.4}, A: {C: 0.4, D: 0.3, EOS: 0.3}})
    assert generate(chain, blank(), beam_size=1)[0][0].tokens == [A, C]
    [[best, _]] = generate(chain, blank(), beam_size=2, length_penalty=0)
    assert (best.tokens, best.score) == ([B], pytest.approx(np.log(0.4)))
    assert generate(chain, blank(), beam_size=3, length_penalty=2)[0][0].tokens == [A, C]


@pytest.mark.parametrize("selector", [TopK(1), TopK(50), Sampler(4)])
def test_when_nothing_ends_the_best_partial_caption_is_marked_as_cut(selector):
    model = small_model("vHC", vocabulary_size=FIRST_WORD + 2)
    no_end = partial(ban, list(range(FIRST_WORD)))
    for found in search(model.decoder, model.encode(random_features(2)), selector, [no_end], 4):
        assert found
        assert all(each.cut and len(each.tokens) == 4 for each in found)
        assert found[0].score == max(each.score for each in found) > -np.inf


@pytest.mark.parametrize("changes", [*METHODS, {"method": "consensus"}])
def test_no_special_token_is_output_and_every_word_can_be(changes):
    for word in (A, D):
        chain = Chain({BOS: {UNK: 0.4, BOS: 0.2, SEP: 0.2, EOS: 0.15, word: 0.05}})
        assert generate(chain, blank(), **changes)[0][0].tokens == [word]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
        ({"top_k": 2}, [0.5, 0.3, 0, 0]),
        ({"top_p": 0.9}, [0.5, 0.3, 0.15, 0]),
    ],
)
def test_samples_follow_the_shaped_distribution(changes, expected):
    chain = Chain({BOS: {A: 0.5, B: 0.3, C: 0.15, D: 0.05}})
    found = generate(chain, blank(4000), method="sample", **changes)
    counts = Counter(each[0].tokens[0] for each in found)
    shares = [counts[word] / 4000 for word in (A, B, C, D)]
    assert shares == pytest.approx(np.divide(expected, sum(expected)), abs=0.025)
    assert [share > 0 for share in shares] == [share > 0 for share in expected]


def test_many_samples_of_one_image_are_all_kept_and_unbiased():
    chain = Chain({BOS: {A: 1.0}, A: {A: 0.5, EOS: 0.5}})
    sampler = Sampler(1000, generator=torch.Generator().manual_seed(0))
    [found] = search(chain, blank(), sampler, [], 30)
    assert len(found) == 1000
    assert np.mean([len(each.tokens) for each in found]) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("size", [5, 64, 200])
def test_drawing_by_blocks_equals_a_running_sum(size, monkeypatch):
    monkeypatch.setattr("carnet.search.selectors.FEW_PROBABILITIES", 0)
    torch.manual_seed(0)
    probs = torch.randint(0, 4, (3, size)).float()  # whole numbers add up without rounding
    rows, draws = torch.randint(0, 3, (500,)), torch.cat([torch.zeros(9), torch.rand(491)])
    cumulative = probs.cumsum(1)[rows]
    expected = torch.searchsorted(cumulative, (1 - draws[:, None]) * cumulative[:, -1:])[:, 0]
    assert torch.equal(draw_tokens(probs, rows, draws), expected)
    assert probs[rows, expected].all()


def test_samples_that_share_rows_and_keys_equal_those_that_share_nothing(monkeypatch):
    monkeypatch.setattr("carnet.models.decoders.search_cache.FEW_ROWS", 40)  # from the third step
    model = small_model("transformer")
    memory, no_bos = model.encode(random_features(3)), partial(ban, [BOS])

    def samples(decoder, memory, repeats):
        sampler = Sampler(60, generator=torch.Generator().manual_seed(0))
        sampler.repeats = repeats
        found = search(decoder, memory, sampler, [no_bos], 40, with_attention=True)
        return [each for own in found for each in own]

    with acceleration(False):  # an ensemble has as many rows for every image
        plain = samples(Ensemble([model.decoder]), [memory], repeats=False)
    for ours, theirs in zip(samples(model.decoder, memory, repeats=True), plain, strict=True):
        assert (ours.tokens, ours.score) == (theirs.tokens, pytest.approx(theirs.score, abs=1e-4))
        torch.testing.assert_close(ours.attention, theirs.attention)


def test_the_trigram_penalty_counts_earlier_uses_within_sentences():
    history = torch.tensor([[BOS, A, B, C, A, B, C, SEP, A, B, SEP, D, A, B, D, A, B]])
    log_probs = torch.zeros(1, D + 1)
    penalise_trigrams(SPECIAL, 1.5, log_probs, history)
    assert {t: x for t, x in enumerate(log_probs[0].tolist()) if x} == {C: -3, D: -1.5}


@pytest.mark.parametrize("changes", METHODS)
@pytest.mark.parametrize("decoder", ["hierarchical", "vHC"])
def test_the_trigram_penalty_holds_across_a_paragraph(decoder, changes):
    model = small_model(decoder, vocabulary_size=40)  # enough words never to force a repeat
    model.decoder.output.bias.data[FIRST_WORD : FIRST_WORD + 3] += 4
    memory, shape = model.encode(random_features(3)), {"min_length": 6, "max_length": 8}

    def repeats(penalty):
        count = 0
        found = generate(
            model.decoder, memory, True, sentences=6, trigram_penalty=penalty, **shape, **changes
        )
        for best, *_ in found:
            runs = [zip(s, s[1:], s[2:], strict=False) for s in sentences_of(best.tokens)]
            trigrams = [trigram for run in runs for trigram in run]
            count += len(trigrams) - len(set(trigrams))
        return count

    assert repeats(100) == 0 < repeats(0)


@pytest.mark.parametrize("changes", METHODS)
@pytest.mark.parametrize("count", [1, 4, 8])
@pytest.mark.parametrize("decoder", ["hierarchical", "vHC"])
def test_a_forced_count_gives_that_many_whole_sentences(decoder, count, changes):
    model = small_model(decoder)
    memory, shape = model.encode(random_features(3)), {"min_length": 3, "max_length": 7}
    for best, *_ in generate(model.decoder, memory, True, sentences=count, **shape, **changes):
        assert not best.cut
        assert len(sentences_of(best.tokens)) == count
        assert all(3 <= len(words) <= 7 for words in sentences_of(best.tokens))


def test_forcing_more_sentences_does_not_make_them_run_on():
    chain = Chain({BOS: {A: 1.0}, SEP: {A: 1.0}, A: {EOS: 0.8, SEP: 0.01, A: 0.19}})
    assert generate(chain, blank(), True, sentences=3)[0][0].tokens == [A, SEP, A, SEP, A]
    log_probs = chain.table[[A]].log()
    count_sentences(SPECIAL, 0, 1, log_probs, torch.tensor([[BOS, A]]))
    assert log_probs.exp()[0, [EOS, SEP]].tolist() == pytest.approx([0.81, 0])


def test_consensus_prefers_the_caption_that_the_samples_agree_with():
    lone, common = [A, A], [[B, C, D, A], [B, C, D, B], [C, C, D, A]]
    samples = [Hypothesis(tokens, -5.0, False) for tokens in [lone, *common]]
    [ranked] = by_consensus(
        [[Hypothesis(lone, -0.1, False)]], [samples], numbered_tokenizer(), FREQUENCIES
    )
    assert (ranked[0].tokens, ranked[-1].tokens) == (common[0], lone)


def test_without_samples_the_beams_vote():
    model = small_model("vHCAttention")
    memory = model.encode(random_features(6))
    beams = generate(model.decoder, memory, beam_size=6)
    vote = partial(generate, model.decoder, memory, method="consensus", beam_size=6, samples=0)
    assert vote() == by_consensus(beams, beams, numbered_tokenizer(), FREQUENCIES, temperature=1)
    alone = by_consensus(beams, [own[:1] for own in beams], numbered_tokenizer(), FREQUENCIES)
    cold, warm = vote(temperature=0.001), vote(temperature=100)
    assert [own[0].tokens for own in cold] == [own[0].tokens for own in alone]
    assert [own[0].tokens for own in cold] != [own[0].tokens for own in warm]


def test_a_sampling_setting_is_refused_while_the_beams_vote(carnet, trained_run):
    noise_picture(0).save("photo.png")
    voting = f"ckpt={trained_run}", "image=photo.png", "search=consensus", "search.samples=0"
    assert carnet("predict", *voting).code == 0
    assert "no effect while the beams vote" in carnet("predict", *voting, "search.top_p=0.5").err


def test_consensus_is_the_same_for_an_image_whatever_its_batch():
    model, features = small_model("vHCAttention"), random_features(20)

    def best(images):
        memory = model.encode(select_rows(features, torch.tensor(images)))
        return [each[0].tokens for each in generate(model.decoder, memory, method="consensus")]

    together = best(list(range(20)))
    assert best([19, 3]) + best([7]) == [together[19], together[3], together[7]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"beam_size": 10**6}, "from 1 to 1024"),
        ({"max_length": 10**6}, "from 1 to 500"),
        ({"beam_size": 2.5}, "whole number"),
        ({"top_k": 5}, "add search=sample"),
        ({"beams": 5}, "beam_size"),
    ],
)
def test_bad_settings_are_refused(changes, message):
    with pytest.raises(CarnetError, match=message):
        DEFAULTS.updated(changes)


def test_the_self_critical_reward_counts_the_end_token():
    """Or a caption that trails off in a common phrase would score as well as a whole one."""
    references = [[[A, B, C, D, EOS]], [[D, D, EOS]]]
    frequencies = DocumentFrequencies.count(references)
    [[whole, trailing]] = mean_cider(
        [[[B, C, D, EOS], [A, B, C, EOS]]], references[:1], frequencies
    )
    assert whole > trailing


@pytest.mark.parametrize("allocate", [torch.empty, np.empty, bytearray])
def test_a_search_that_runs_out_of_memory_says_what_to_lower(allocate):
    chain = Chain({})
    chain.step = lambda *_: allocate(2**58)
    with pytest.raises(CarnetError, match=r"out of memory.*search\.beam_size"):
        generate(chain, blank())


def test_reranking_adds_the_weighted_cosine_and_keeps_cut_captions_last():
    found = [[Hypothesis([A], 1.0, False), Hypothesis([B], 0.5, False), Hypothesis([C], 0.4, True)]]
    cosines = {"w5": 0.1, "w6": 0.3, "w7": 0.9}

    def tower(texts, images):
        return torch.tensor([cosines[text] for text in texts]) * images[:, 0]

    images = torch.tensor([[1.0], [-1.0]])
    settings = configured("search=consensus", "search.rerank=5").search
    ranked, reversed_ = rerank(found * 2, images, numbered_tokenizer(), tower, settings)
    assert [each.tokens for each in ranked] == [[B], [A], [C]]
    assert ranked[0].score == pytest.approx(2)
    assert [each.tokens for each in reversed_] == [[A], [B], [C]]
    for margin, n_best, kept in ((0.11, 1, [B, A]), (0.09, 1, [A]), (0.01, 2, [B, A])):
        narrow = settings.updated({"rerank_margin": margin, "n_best": n_best})
        [ranked] = rerank(found, images, numbered_tokenizer(), tower, narrow)
        assert [each.tokens[0] for each in ranked] == kept


def test_the_text_tower_reads_in_parts_and_in_8_bits_as_the_plain_one_reads_a_caption():
    import transformers
    from tiny_models import SIZES, TEXT, byte_tokenizer

    from carnet.models.backbones.siglip_text import SiglipText

    torch.manual_seed(0)
    (tokenizer := byte_tokenizer()).save_pretrained("siglip")
    sizes = SIZES | {"hidden_size": 64, "num_hidden_layers": 7, "vocab_size": len(tokenizer)}
    transformers.SiglipTextModel(transformers.SiglipTextConfig(**sizes)).save_pretrained("siglip")
    texts, images, plain = TEXT.split() * 2, torch.randn(36, 64), SiglipText("siglip")
    with torch.no_grad():
        with acceleration(False):
            expected = torch.cat([plain([x], y[None]) for x, y in zip(texts, images, strict=True)])
        tower = SiglipText("siglip", int8=has_fast_int8(images.device))
        torch.testing.assert_close(tower(texts, images), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("key", ["seed", "max_sentences", "rerank_margin"])
def test_a_key_that_would_change_nothing_is_refused(key, trained_run):
    with pytest.raises(CarnetError, match=rf"search\.{key}"):
        Captioner.load(trained_run).generator(**{key: 2})


@pytest.mark.parametrize("method", ["beam", "consensus"])
def test_reranking_can_always_be_switched_off(method):
    settings = configured("experiment=flickr8k_best").search
    assert not settings.updated({"method": method, "rerank": 0, "rerank_margin": 0}).reranks
