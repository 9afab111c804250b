"""Checkpoints are safe to swap, and appear whole or not at all."""

import errno
import os
import resource
import signal
from pathlib import Path

import pytest
import torch
from helpers import noise_picture, train

from carnet import Captioner, CarnetError
from carnet.storage.checkpoint import Checkpoint
from carnet.storage.migrations import FORMAT_VERSION


@pytest.fixture
def tampered(trained_run):
    def save(change):
        content = torch.load(trained_run / "checkpoints/best.ckpt")
        change(content)
        torch.save(content, "tampered.ckpt")
        return "tampered.ckpt"

    return save


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(epoch=MakesFolder()), "holds code"),
        (lambda c: c["config"].update(head={"_target_": "os.mkdir", "path": "ran"}), "trust=true"),
        (lambda c: c["config"]["encoder"].update(weights="hf-hub:someone/model"), "trust=true"),
        (lambda c: c["config"]["decoder"].update(name="os:mkdir"), "Choose from"),
        (lambda c: c["config"]["decoder"].update(hidden_dim=10**9), "hidden_dim"),
        (lambda c: c["config"]["search"].update(beam_size=10**9), "beam_size"),
        (lambda c: c.update(carnet_format=FORMAT_VERSION + 1), "newer"),
        (lambda c: c.pop("carnet_format"), "not a carnet checkpoint"),
        (lambda c: c.pop("vocabulary"), "damaged"),
        (lambda c: c["config"].pop("data"), "data is missing"),
        (lambda c: c["vocabulary"].pop(), "does not fit"),
        (lambda c: c["weights"].pop("decoder.output.bias"), "does not fit"),
    ],
)
def test_a_tampered_checkpoint_is_refused_and_runs_nothing(tampered, change, message):
    with pytest.raises(CarnetError, match=message):
        Captioner.load(tampered(change))
    assert not Path("ran").exists()


def test_no_environment_variable_is_read(carnet, tampered, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")

    def read_from_the_environment(content):
        content["config"]["data"] |= {"name": "flickr8k", "root": "${oc.env:SECRET}"}
        del content["config"]["data"]["scenes"]

    result = carnet("evaluate", f"ckpt={tampered(read_from_the_environment)}")
    assert "${oc.env:SECRET}" in result.err and "hunter2" not in result.err


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_damage_is_noticed(trained_run, damage):
    content = bytearray((trained_run / "checkpoints/best.ckpt").read_bytes())
    content[len(content) // 2] ^= 0xFF
    Path("x.ckpt").write_bytes({"cut": content[:5000], "flip": content, "empty": b""}[damage])
    with pytest.raises(CarnetError, match=r"x\.ckpt is damaged"):
        Captioner.load("x.ckpt")


def test_a_full_disk_leaves_the_previous_checkpoint(trained_run, tmp_path):
    path = tmp_path / "model.ckpt"
    checkpoint = Checkpoint.load(trained_run / "checkpoints/last.ckpt")
    checkpoint.save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(CarnetError, match=os.strerror(errno.EFBIG)):
            checkpoint.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_export_drops_the_optimiser_and_the_paths(carnet, trained_run):
    source = trained_run / "checkpoints/last.ckpt"
    assert (
        carnet("export", f"ckpt={source}", "output=small.ckpt", "half=true", "search=greedy").code
        == 0
    )
    assert Checkpoint.load(Path("small.ckpt")).training is None
    picture = noise_picture(0)
    expected = Captioner.load(source).caption(picture, beam_size=1)
    assert Captioner.load("small.ckpt").caption(picture).score == pytest.approx(
        expected.score, abs=0.05
    )
    assert "exists already" in carnet("export", f"ckpt={source}", "output=small.ckpt").err


def test_a_component_from_outside_trains_freely_and_loads_with_consent(tmp_path):
    run = train(tmp_path, "+decoder._target_=carnet.models.decoders.inject.VH", "decoder=vHC")
    with pytest.raises(CarnetError, match="trust=true"):
        Captioner.load(run)
    assert type(Captioner.load(run, trust=True).models[0].decoder).__name__ == "VH"
