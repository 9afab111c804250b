"""Pictures inside tar and Parquet files, large files, and HEIC."""

import hashlib
import multiprocessing
import random
import subprocess
import sys
import tarfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from helpers import read_picture
from layouts import LAYOUTS, as_parquet, as_tar, embedded, jpeg, put, read, samples
from PIL import Image

from carnet.data import parquet_cells, tar_members
from carnet.data.collection import list_pictures
from carnet.data.images import open_image, open_with_digest
from carnet.data.picture_files import file_holding, picture_exists, picture_stamp
from carnet.errors import CarnetError

DATA = samples(64)
PICTURES = {each.name: each.picture for each in DATA}


@pytest.fixture
def paths(tmp_path):
    tars = read("webdataset", root=put(tmp_path / "a.tar", LAYOUTS["tars"](DATA)))
    cells = read(root=put(tmp_path / "b", {"own.parquet": as_parquet(embedded(DATA))}))
    return [record.path for record in tars.records + cells.records]


def test_a_picture_inside_a_file_is_like_any_other(paths):
    for path in paths[0], paths[-1]:
        picture, digest = open_with_digest(path)
        assert digest == hashlib.sha256(PICTURES[path.name]).hexdigest()[:32]
        assert picture == open_image(path)
        assert picture_exists(path)
        assert [each.path for each in list_pictures([str(path)], pytest.fail)] == [path]
        assert file_holding(path).is_file()
    assert not picture_exists(paths[0].with_name("absent.jpg"))
    with pytest.raises(CarnetError, match=r"00000\.tar/absent\.jpg: missing"):
        open_image(paths[0].with_name("absent.jpg"))


def test_a_replaced_file_is_read_again(paths):
    changed = [each._replace(picture=jpeg(99) + b"!") for each in DATA]
    contents = as_tar({"new.txt": "", "0000.jpg": jpeg(99) + b"!"}), as_parquet(embedded(changed))
    for path, content in zip([paths[0], paths[-1]], contents, strict=True):
        stamp, _ = picture_stamp(path), read_picture(path)
        file_holding(path).write_bytes(content)
        assert picture_stamp(path) != stamp
        assert read_picture(path) == jpeg(99) + b"!"


@pytest.mark.parametrize("start", ["threads", *multiprocessing.get_all_start_methods()])
def test_threads_and_workers_read_in_any_order(paths, start):
    read_picture(paths[0]), read_picture(paths[-1])
    random.Random(0).shuffle(paths)
    if start == "threads":
        pool = ThreadPoolExecutor(4)
    else:
        pool = ProcessPoolExecutor(2, multiprocessing.get_context(start))
    with pool:
        assert list(pool.map(read_picture, paths)) == [PICTURES[path.name] for path in paths]


def test_shuffled_reading_neither_scans_nor_decodes_again(paths, tmp_path, monkeypatch):
    calls, decode, scan = [], parquet_cells._decode, tar_members.scan_archive
    monkeypatch.setenv("CARNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(parquet_cells, "_decode", lambda g: calls.append("group") or decode(g))
    monkeypatch.setattr(tar_members, "scan_archive", lambda *a: calls.append("tar") or scan(*a))
    monkeypatch.setattr(parquet_cells, "MEMORY_BYTES", 24 * len(jpeg(0)))  # one group of the four
    assert all(read_picture(path) == PICTURES[path.name] for path in paths)
    assert (calls.count("tar"), calls.count("group")) == (3, 4)
    assert not (tmp_path / "cache").exists()

    for path in random.Random(0).choices(paths, k=600):
        assert read_picture(path) == PICTURES[path.name]
    assert calls.count("tar") == 3
    assert calls.count("group") <= 4 * (parquet_cells.MAX_DECODES + 1)
    assert len(parquet_cells._recent.held) == 1
    assert not [each for each in Path("/dev/fd").glob("*") if tmp_path in each.resolve().parents]


def test_a_row_group_too_large_for_memory_is_read_even_without_a_cache(
    paths, tmp_path, monkeypatch
):
    monkeypatch.setattr(parquet_cells, "MEMORY_BYTES", 1)
    monkeypatch.setattr(parquet_cells, "_recent", parquet_cells._RecentGroups())
    monkeypatch.setenv("CARNET_CACHE", str(tmp_path / "cache"))
    assert read_picture(paths[-1]) == DATA[-1].picture
    assert not parquet_cells._recent.held
    monkeypatch.setenv("CARNET_CACHE", str(put(tmp_path, {"file": ""}) / "file"))
    assert read_picture(paths[-2]) == DATA[-2].picture


@pytest.mark.parametrize("name", ["film.jpg", "0.tar/film.jpg"])
def test_a_huge_file_that_is_no_picture_is_not_read(tmp_path, name):
    member = tarfile.TarInfo("film.jpg")
    member.size = 1 << 28
    with (tmp_path / name.partition("/")[0]).open("wb") as file:
        file.write(member.tobuf() + b"not a picture")
        file.truncate(512 + member.size)
    Image.init()
    tracemalloc.start()
    with pytest.raises(CarnetError, match="not an image"):
        open_with_digest(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


def test_heic_opens_upright_and_loads_its_plug_in_only_then(tmp_path):
    picture = Image.new("RGB", (64, 32), "red")
    picture.paste("blue", (32, 0, 64, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    pillow_heif.from_pillow(picture).save(tmp_path / "phone.HEIC", exif=exif.tobytes())
    shown = np.asarray(open_image(tmp_path / "phone.HEIC", at_least=8))
    assert shown.shape == (64, 32, 3)
    assert np.abs(shown[[4, 60], 16] - np.array([(255, 0, 0), (0, 0, 255)])).max() < 12

    put(tmp_path, {"a.jpg": jpeg(0)})
    program = (
        "import sys; from pathlib import Path; from carnet.data.images import open_image;"
        f"open_image(Path({str(tmp_path / 'a.jpg')!r}));"
        "assert not {'pillow_heif', 'pyarrow', 'tarfile'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
