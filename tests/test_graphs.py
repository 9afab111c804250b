"""A step that is padded, or replayed as a CUDA graph, equals the plain one."""

import numpy as np
import pytest
import torch
from helpers import (
    BOS,
    DECODERS,
    EOS,
    FIRST_WORD,
    PAD,
    random_features,
    small_model,
)
from torch.testing import assert_close

from carnet.models.kernels import acceleration
from carnet.objectives import CrossEntropy
from carnet.objectives.graphs import GraphedObjective
from carnet.types import Batch, Captions, map_tensors

OBJECTIVE = CrossEntropy(label_smoothing=0.1, scheduled_sampling=0)
FLAT = [*sorted({*DECODERS} - {"hierarchical"}), "vHCAttention decoder.doubly_stochastic=0.5"]
flat_decoders = pytest.mark.parametrize("decoder", FLAT)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def random_batch(seed, device="cpu", counts=(3, 3, 3, 3)):
    rng = np.random.default_rng(seed)

    def caption():
        return [*rng.integers(FIRST_WORD, 12, rng.integers(1, 4 + seed % 3 * 4)).tolist(), EOS]

    features = map_tensors(lambda x: x.roll(seed, -1).to(device), random_features(len(counts)))
    return Batch([], features, Captions.of([[caption() for _ in range(n)] for n in counts], BOS))


def plain_step(model, batch):
    return OBJECTIVE(model, batch, 0)


def with_gradients(model, measures):
    return measures, torch.autograd.grad(0.5 * measures["loss"], list(model.parameters()))


@flat_decoders
def test_padding_changes_no_measure_and_no_gradient(decoder):
    model, batch = small_model(*decoder.split()), random_batch(2)
    padded = batch._replace(captions=batch.captions.padded(16, PAD))
    steps = [with_gradients(model, plain_step(model, each)) for each in (batch, padded)]
    assert_close(*steps, atol=1e-5, rtol=1e-4)


@needs_gpu
@flat_decoders
@pytest.mark.parametrize("mixed", [False, True])
def test_a_replayed_step_follows_the_batch_and_the_weights(decoder, mixed):
    model = small_model(*decoder.split()).cuda()
    graphed, tolerance = GraphedObjective(OBJECTIVE), 0.02 if mixed else 1e-4
    for seed in range(9):
        batch = random_batch(seed, "cuda")
        with torch.autocast("cuda", torch.bfloat16, mixed):
            steps = graphed.replay(model, batch), plain_step(model, batch)
        if mixed:  # rounding can change which word is likeliest
            del steps[0]["accuracy"], steps[1]["accuracy"]
        replayed, plain = (with_gradients(model, each) for each in steps)
        assert_close(replayed, plain, atol=tolerance, rtol=tolerance)
        for parameter, gradient in zip(model.parameters(), plain[1], strict=True):
            parameter.data.sub_(gradient)
    assert 1 < len(graphed.graphs) < 9


@needs_gpu
def test_dropout_follows_the_seed_whether_a_graph_is_new_or_not():
    graphed, model = GraphedObjective(OBJECTIVE), small_model("vHCAttention").cuda().train()

    def loss(seed):
        torch.manual_seed(seed)
        return graphed.replay(model, random_batch(2, "cuda"))["loss"].item()

    first, other, again = map(loss, (0, 1, 0))
    assert first == pytest.approx(again) != other


@needs_gpu
def test_uneven_batches_and_the_hierarchical_decoder_take_the_plain_step():
    for decoder, counts in [("vHC", (1, 3)), ("hierarchical", (2, 2))]:
        graphed, model = GraphedObjective(OBJECTIVE), small_model(decoder).cuda()
        assert graphed.replay(model, random_batch(0, "cuda", counts)) is None


def test_a_changed_python_number_or_the_switch_ends_the_replays():
    graphed, model = GraphedObjective(OBJECTIVE), small_model("vHCAttention")
    assert graphed.is_recordable(model)
    with acceleration(False):
        assert not graphed.is_recordable(model)
    model.decoder.doubly_stochastic += 0.1
    assert not graphed.is_recordable(model)
