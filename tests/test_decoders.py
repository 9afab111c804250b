"""What every decoder must do."""

import itertools

import numpy as np
import pytest
import torch
from helpers import (
    BOS,
    DECODERS,
    EOS,
    FIRST_WORD,
    configured,
    numbered_tokenizer,
    random_captions,
    random_features,
    small_model,
)
from PIL import Image
from torch.testing import assert_close

from carnet.data import demo
from carnet.models.build import build_model
from carnet.models.decoders.ensemble import Ensemble
from carnet.objectives.cross_entropy import CrossEntropy, token_log_probs
from carnet.search.constraints import constraints_for
from carnet.search.loop import search
from carnet.search.selectors import TopK
from carnet.types import Batch, Captions, Features, select_rows

VARIANTS = [
    *([name] for name in DECODERS),
    ["vI", "decoder.layers=2"],
    ["vHCAttention", "attention=dot"],
    ["vHCAttention", "decoder.layers=2", "attention.gate=false", "encoder_dim=null"],
    ["vHCAttention", "head.pooled_region=true", "head.layer_norm=true"],
    ["hierarchical", "head=highway", "attention=none", "decoder.layers=2"],
    ["transformer", "attention=soft", "embedding_dim=10"],
    ["language_model", "decoder.tuning=full"],
    ["language_model", "decoder.tuning=full", "head=grid", "encoder_dim=8"],
]
every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)


def beam(decoder, memory, width=3, max_length=6, length_penalty=0.0):
    settings = configured(f"search.max_length={max_length}").search
    rules = constraints_for(settings, numbered_tokenizer())
    return search(decoder, memory, TopK(width), *rules, length_penalty, with_attention=True)


def stepped(decoder, memory, tokens):
    """Each token's log-probability and attention, one step at a time, for one image."""
    context, state = decoder.start(memory)
    log_probs, maps = [], []
    for previous, token in itertools.pairwise([BOS, *tokens]):
        distribution, attention, state = decoder.step(torch.tensor([previous]), context, state)
        assert distribution.exp().sum().item() == pytest.approx(1, abs=1e-5)
        log_probs.append(distribution[0, token].clone())
        maps.append(attention)
    return torch.stack(log_probs), maps


@every_variant
def test_step_agrees_with_forward_in_values_and_gradients(variant):
    """For the hierarchical decoder: the flat likelihood equals the nested one."""
    model, features = small_model(*variant), random_features(4)
    captions = random_captions(4, paragraphs=True)
    together = token_log_probs(model.decoder(model.encode(features), Captions.of(captions, BOS)))
    apart = torch.cat([
        stepped(model.decoder, model.encode(select_rows(features, torch.tensor([image]))), ids)[0]
        for image, own in enumerate(captions)
        for ids in own
    ])  # fmt: skip
    assert_close(together, apart, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(x.mean(), list(model.parameters())) for x in (together, apart)]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@every_variant
@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_wide_beam_equals_enumeration(variant, length_penalty):
    model = small_model(*variant, vocabulary_size=FIRST_WORD + 3)
    memory = model.encode(random_features(1))
    words = range(FIRST_WORD, FIRST_WORD + 3)
    everything = [[*ids, EOS] for n in (1, 2, 3) for ids in itertools.product(words, repeat=n)]
    captions = Captions.of([everything], BOS)
    log_probs = token_log_probs(model.decoder(memory, captions)).detach().numpy()
    scores = np.bincount(captions.caption, log_probs) / captions.lengths**length_penalty

    [found] = beam(model.decoder, memory, 200, 3, length_penalty)
    expected = {tuple(ids[:-1]): score for ids, score in zip(everything, scores, strict=True)}
    assert {tuple(each.tokens): each.score for each in found} == pytest.approx(expected, abs=1e-4)
    assert tuple(found[0].tokens) == max(expected, key=expected.get)


@every_variant
def test_a_batch_equals_its_images_one_at_a_time(variant):
    model, features = small_model(*variant), random_features(7)
    with torch.no_grad():
        output = (
            model.decoder.network.lm_head if "language_model" in variant else model.decoder.output
        )
        output.weight.mul_(8)  # so that images end at different steps
    together = beam(model.decoder, model.encode(features), max_length=12)
    for image, found in enumerate(together):
        memory = model.encode(select_rows(features, torch.tensor([image])))
        [alone] = beam(model.decoder, memory, max_length=12)
        assert [each.tokens for each in found] == [each.tokens for each in alone]
        assert [each.score for each in found] == pytest.approx([x.score for x in alone], abs=1e-3)
        for hypothesis in found:  # each word has the map that produced it, from its own beam
            if hypothesis.attention is not None:
                _, maps = stepped(model.decoder, memory, hypothesis.tokens)
                assert_close(hypothesis.attention, torch.cat(maps), atol=1e-4, rtol=1e-3)


@every_variant
def test_padded_regions_change_nothing(variant):
    model, features = small_model(*variant), random_features(3)
    junk = 100 * torch.randn(3, 4, 10)
    mask = (torch.arange(10) < 6).expand(3, -1)
    padded = Features(features.pooled, torch.cat([features.regions, junk], dim=1), mask)
    captions = Captions.of(random_captions(3), BOS)
    outputs = [model.decoder(model.encode(each), captions) for each in (features, padded)]
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    found = [beam(model.decoder, model.encode(each)) for each in (features, padded)]
    assert [best.tokens for best, *_ in found[0]] == [best.tokens for best, *_ in found[1]]


@pytest.mark.parametrize(
    ("variant", "loss"),
    [
        (["vHCAttention", "decoder.doubly_stochastic=0.5"], "doubly_stochastic"),
        (["hierarchical"], "stop"),
    ],
)
def test_every_auxiliary_loss_has_a_gradient(variant, loss):
    model, captions = small_model(*variant), Captions.of(random_captions(3, paragraphs=True), BOS)
    losses = model.decoder(model.encode(random_features(3)), captions).losses
    assert list(losses) == [loss]
    losses[loss].backward()
    assert sum(parameter.grad.abs().sum() for parameter in model.head.parameters()) > 1e-6


def test_an_ensemble_averages_probabilities():
    models, features = [small_model("vHC"), small_model("transformer")], random_features(1)
    memories = [model.encode(features) for model in models]
    tokens = [7, 5, 9, EOS]
    own = [stepped(m.decoder, x, tokens)[0].exp() for m, x in zip(models, memories, strict=True)]
    joint, _ = stepped(Ensemble([model.decoder for model in models]), memories, tokens)
    assert_close(joint.exp(), (own[0] + own[1]) / 2)


@pytest.fixture(scope="module")
def scenes():
    """The demo's pictures as regions of mean colour, and each scene's colours as its caption."""
    records = demo.read_demo(160, paragraphs=False).records
    pictures = torch.stack([torch.tensor(np.array(Image.open(r.path))) for r in records])
    quarters = pictures.float().view(-1, 2, 112, 2, 112, 3)[:, :, 48:64, :, 48:64].mean((2, 4))
    palette = torch.tensor([*demo.COLOURS.values()]).float()
    regions = (-torch.cdist(quarters.flatten(1, 2), palette[None]) / 50).exp()
    words = [record.captions[0].split() for record in records]
    colours = [[word for word in caption if word in demo.COLOURS] for caption in words]
    vocabulary = numbered_tokenizer(FIRST_WORD).extended(map(" ".join, colours), 1)
    return Features(regions.mean(1), regions), [
        [vocabulary.encode(" ".join(own))] for own in colours
    ]


@pytest.mark.parametrize("decoder", DECODERS)
def test_it_learns_the_demo_scenes_and_only_by_looking(decoder, scenes):
    features, captions = scenes
    torch.manual_seed(0)
    config = configured(
        f"decoder={decoder}", "hidden_dim=32", "head.dropout=0", "decoder.dropout=0"
    )
    model = build_model(config, None, 4, numbered_tokenizer(FIRST_WORD + 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.003 if decoder == "transformer" else 0.01)
    batch = Batch([], select_rows(features, torch.arange(120)), Captions.of(captions[:120], BOS))
    for _ in range(120):
        optimizer.zero_grad()
        CrossEntropy(0, 0)(model, batch, 0)["loss"].backward()
        optimizer.step()

    def accuracy(images):
        found = beam(model.decoder.eval(), model.encode(select_rows(features, images)))
        pairs = zip(found, captions[120:], strict=True)
        return np.mean([[*own[0].tokens, EOS] == truth for own, [truth] in pairs])

    held_out = torch.arange(120, 160)
    assert accuracy(held_out) >= 0.9
    assert accuracy(held_out.roll(1)) < 0.3
