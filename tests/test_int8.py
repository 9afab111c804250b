"""The 8-bit towers and search, and the merged adapters, against the plain computation."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
import torch
import transformers
from helpers import BOS, configured, random_captions, random_features, small_model
from torch.nn.utils import prune
from torch.testing import assert_close

from carnet.metrics import DocumentFrequencies
from carnet.models.backbones import hub_backbones
from carnet.models.backbones.choice import build_backbone
from carnet.models.kernels import acceleration, fixed_weights, int8
from carnet.search.generation import Generator
from carnet.types import Captions, map_tensors

PIXELS = torch.randint(256, (5, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture(params=[8, 7])
def bits(request, monkeypatch):
    if int8.weight_bits() < request.param:
        pytest.skip(f"This processor cannot multiply by {request.param}-bit weights.")
    monkeypatch.setattr(int8, "weight_bits", lambda: request.param)
    monkeypatch.setattr(hub_backbones, "weight_bits", lambda: request.param)
    return request.param


@pytest.fixture(params=["siglip", "smolvlm"])
def tower(request, tmp_path, bits):
    if request.param == "smolvlm":
        tiny_models.smolvlm(tmp_path)
    else:
        torch.manual_seed(0)
        sizes = tiny_models.SIZES | {"hidden_size": 64, "image_size": 32, "patch_size": 8}
        network = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**sizes))
        network.save_pretrained(tmp_path)
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
            tmp_path
        )
    choice = [f"encoder={request.param}", f"encoder.weights={tmp_path}", "encoder.int8=true"]
    backbone = build_backbone(configured(*choice, "encoder.bfloat16=false").encoder)
    for name, weight in backbone.named_parameters():
        if weight.dim() == 1 and ".layers." in name:  # gains of one and biases of zero hide faults
            weight += 0.3 * torch.randn_like(weight)
    return backbone


def test_int8_features_are_close_whatever_the_batch_and_are_cached_apart(tower, bits):
    assert tower.precision() == f"int{bits}/float32"
    reduced, identity = tower(PIXELS).regions.float(), tower.identity()
    assert_close(tower(PIXELS[2:3]).regions.float(), reduced[2:3], atol=0.01, rtol=0.01)
    with acceleration(False):
        plain = tower(PIXELS).regions.float()
        assert tower.identity() == identity | {"precision": "float32"} != identity
    assert 0 < (reduced - plain).norm() < 0.04 * plain.norm()


def test_a_tower_that_may_learn_leaves_int8(tower):
    tower(PIXELS)
    tower.unfreeze(1)
    with acceleration(False):
        plain = tower(PIXELS).regions
    assert_close(tower(PIXELS).regions, plain, atol=0.004, rtol=0.002)


def searched(model, features, **changes):
    """Each image's best tokens and their score."""
    settings = configured("search.max_length=4").search.updated(changes)
    generator = Generator([model.decoder], settings, model.tokenizer, DocumentFrequencies.count([]))
    return [(best.tokens, best.score) for best, *_ in generator([model.encode(features)])]


@pytest.mark.parametrize("decoder", ["vHC", "vHCAttention", "updown", "transformer"])
def test_an_int8_search_is_close_whatever_the_batch(decoder, bits):
    model, features = small_model(decoder, vocabulary_size=300, width=256), random_features(12)
    reduced, plain = searched(model, features), searched(model, features, int8=False)
    gaps = [abs(own[1] - other[1]) for own, other in zip(reduced, plain, strict=True)]
    assert 1e-4 < max(gaps) < 0.05
    assert sum(own[0] == other[0] for own, other in zip(reduced, plain, strict=True)) >= 9
    [(tokens, score)] = searched(model, map_tensors(lambda x: x[5:6], features))
    assert (tokens, score) == (reduced[5][0], pytest.approx(reduced[5][1], abs=0.01))
    with acceleration(False):
        assert [x for _, x in searched(model, features)] == pytest.approx(
            [x for _, x in plain], abs=1e-4
        )


def test_an_int8_search_follows_the_weights(bits):
    model, features = small_model("vHC", vocabulary_size=300, width=256), random_features(3)
    before = searched(model, features)
    model.decoder.output.weight.data.neg_()
    after, plain = searched(model, features), searched(model, features, int8=False)
    assert after != before
    assert [x for _, x in after] == pytest.approx([x for _, x in plain], abs=0.05)


def test_an_int8_search_leaves_a_weight_that_a_hook_computes(bits):
    model, features = small_model("vHC", vocabulary_size=300, width=256), random_features(3)
    prune.l1_unstructured(model.decoder.output, "weight", 0.5)
    model.decoder.output.weight_orig.data.neg_()
    reduced, plain = searched(model, features), searched(model, features, int8=False)
    assert [x for _, x in reduced] == pytest.approx([x for _, x in plain], abs=0.05)


def test_threads_can_share_an_int8_tower(tower):
    names, alone = list(tower.state_dict()), tower(PIXELS).regions
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(x.regions, alone) for x in pool.map(tower, [PIXELS] * 16))
    assert list(tower.state_dict()) == names


def test_a_language_model_refuses_an_int8_search(carnet):
    result = carnet("train", "experiment=clipcap", "search.int8=true")
    assert result.code == 1 and "search.int8" in result.err
    result = carnet("export", "ckpt=general", "output=x.ckpt", "search.int8=true")
    assert result.code == 1 and "search.int8" in result.err


def test_a_merged_adapter_follows_its_weights():
    model = small_model("language_model", "decoder.tuning=lora")
    memory = model.encode(random_features(2))
    captions = Captions.of(random_captions(2), BOS)
    for _ in range(2):
        for weight in model.decoder.network.parameters():
            if weight.requires_grad:
                weight.data += 0.1 * torch.randn_like(weight)
        with torch.no_grad(), fixed_weights():
            merged = model.decoder(memory, captions).logits
            with acceleration(False):
                plain = model.decoder(memory, captions).logits
        assert_close(merged, plain, atol=1e-3, rtol=1e-3)
    assert_close(model.decoder(memory, captions).logits, plain, atol=1e-3, rtol=1e-3)
