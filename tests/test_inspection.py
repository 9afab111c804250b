import hashlib
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from PIL import Image

from carnet.data import inspection
from carnet.data.inspection import Inspection, inspect_images


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CARNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    paths = [tmp_path / "photos" / f"café {index}.bmp" for index in range(6)]
    for index, path in enumerate(paths):
        Image.new("RGB", (16, 16), (index, 0, 0)).save(path)
    return paths


@pytest.fixture
def decoded(monkeypatch):
    """The paths that have been decoded."""
    paths, original = [], inspection.open_with_digest

    def counted(path, *arguments, **options):
        paths.append(path)
        return original(path, *arguments, **options)

    monkeypatch.setattr(inspection, "open_with_digest", counted)
    return paths


def expected(paths):
    return [Inspection(hashlib.sha256(p.read_bytes()).hexdigest()[:32], None, ANY) for p in paths]


def test_digests_come_in_order_and_leave_no_trace(photos, capsys, monkeypatch):
    monkeypatch.setattr(inspection, "QUEUE_LENGTH", 4)
    paths, filters = photos[::-1] + photos[:2], list(warnings.filters)
    assert inspect_images(paths) == expected(paths)
    assert inspect_images([]) == []
    assert sorted(photos[0].parent.iterdir()) == photos
    assert capsys.readouterr() == ("", "")
    assert warnings.filters == filters


def test_every_bad_file_is_reported_even_if_it_was_good_before(photos):
    inspect_images(photos)
    photos[0].unlink()
    photos[1].write_bytes(b"")
    photos[2].write_bytes(photos[2].read_bytes()[:200])
    photos[3].write_text("words")
    results = inspect_images(photos)
    causes = ["missing", "empty", "truncated", "not an image"]
    for result, cause in zip(results[:4], causes, strict=True):
        assert result.digest is None
        assert result.error.startswith(cause)
    assert results[4:] == expected(photos[4:])


def test_only_changed_files_are_decoded_again(photos, decoded):
    inspect_images(photos[:3])
    inspect_images(photos)
    assert sorted(decoded) == photos
    decoded.clear()
    before = photos[0].stat()
    while photos[0].stat().st_ctime_ns == before.st_ctime_ns:  # the clock moves in ticks
        Image.new("RGB", (16, 16), "blue").save(photos[0])
    os.utime(photos[0], ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same mtime
    assert inspect_images(photos) == expected(photos)
    assert decoded == photos[:1]


@pytest.mark.parametrize("damage", [b"", b'{"a": [', b"\xff\xfe", b"[1]", None])
def test_a_damaged_memo_is_ignored(photos, cache, damage):
    inspect_images(photos)
    (memo,) = (cache / "images").iterdir()
    wrong = {path: [*known[:2], "junk"] for path, known in json.loads(memo.read_text()).items()}
    memo.write_bytes(json.dumps(wrong).encode() if damage is None else damage)
    assert inspect_images(photos) == expected(photos)


def test_a_cache_that_cannot_be_written_is_no_obstacle(photos, cache):
    cache.write_text("a file where the folder should be")
    assert inspect_images(photos) == expected(photos)


def test_two_runs_at_once(photos):
    with warnings.catch_warnings(), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(inspect_images, [photos, photos])) == [expected(photos)] * 2
    assert inspect_images(photos) == expected(photos)


def test_an_interrupted_check_keeps_its_progress(photos, decoded, monkeypatch):
    inspect = inspection.inspect_image

    def interrupt(path):
        if path == photos[-1]:
            raise KeyboardInterrupt
        return inspect(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(inspection, "inspect_image", interrupt)
        inspect_images(photos)
    decoded.clear()
    assert inspect_images(photos) == expected(photos)
    assert decoded == photos[-1:]
