"""The models that come with the package. `test_extending.py` runs them from the wheel."""

import pytest

from carnet.cli.stored import locate
from carnet.settings.training import PATH_SETTINGS
from carnet.storage.checkpoint import Checkpoint, find_checkpoint


@pytest.mark.parametrize("name", ["general", "flickr8k"])
def test_it_is_small_names_no_folder_and_needs_no_trust(name):
    path = find_checkpoint(name)
    checkpoint = Checkpoint.load(path)
    assert path.stat().st_size <= 20_000_000 and checkpoint.training is None
    places = (locate(checkpoint.settings.plain(), key) for key in PATH_SETTINGS)
    assert not any(group.get(key) for group, key in places)


def test_a_data_folder_of_the_same_name_does_not_hide_it_but_a_run_does(tmp_path):
    shipped, folder = find_checkpoint("flickr8k"), tmp_path.cwd() / "flickr8k"
    folder.mkdir()
    assert find_checkpoint("flickr8k") == shipped
    (folder / "best.ckpt").touch()
    assert find_checkpoint("flickr8k").absolute() == folder / "best.ckpt"
