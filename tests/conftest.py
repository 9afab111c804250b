import os
from pathlib import Path

import pytest
from helpers import run_carnet, train

from carnet.models.backbones.timm_backbone import TimmBackbone
from carnet.models.kernels import is_accelerated


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CARNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def carnet():
    return run_carnet


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, _session_cache):
    """A finished run of the attention decoder. Tests must not change it."""
    return train(tmp_path_factory.mktemp("run"), "trainer.max_epochs=6", "lr=0.02")


@pytest.fixture(scope="session")
def real_data():
    if "CARNET_TEST_DATA" not in os.environ:
        pytest.skip("CARNET_TEST_DATA is not set")
    return Path(os.environ["CARNET_TEST_DATA"])


@pytest.fixture
def backbone_calls(empty_cache, monkeypatch):
    """The number of images in each call of a timm backbone, starting from an empty cache."""
    calls, extract = [], TimmBackbone.extract

    def counted(self, pixels):
        if is_accelerated():  # the cache's probe is not
            calls.append(len(pixels))
        return extract(self, pixels)

    monkeypatch.setattr(TimmBackbone, "extract", counted)
    return calls
