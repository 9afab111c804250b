import base64
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from carnet.data.features.region_files import open_region_files
from carnet.errors import CarnetError

WIDTH, SIZE = 8, (500, 250)
COUNTS = {"11": 10, "12": 100, "13": 36, "14": 11}


def regions(key, count=None):
    """Features, and boxes as fractions of the picture."""
    generator, count = np.random.default_rng(int(key)), count or COUNTS[key]
    corners = generator.uniform(0, 0.5, (count, 2))
    boxes = np.hstack([corners, corners + generator.uniform(0.1, 0.5, (count, 2))])
    return generator.random((count, WIDTH), np.float32), boxes


def encode(array):
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def tsv_row(key):
    features, boxes = regions(key)
    return [key, *map(str, SIZE), str(len(boxes)), encode(boxes * (SIZE * 2)), encode(features)]


def write_rows(path, rows, newline="\r\n"):
    path.write_bytes("".join("\t".join(row) + newline for row in rows).encode())
    return path


@pytest.fixture
def tsv(tmp_path):
    folder = tmp_path / "tsv" / "trainval"
    folder.mkdir(parents=True)
    write_rows(folder / "train.tsv.0", map(tsv_row, ["11", "12"]))
    write_rows(folder / "val.tsv", map(tsv_row, ["13", "14"]), "\n")
    (folder / "._val.tsv").write_text("left by macOS")
    return open_region_files("bottomup", folder.parent)


@pytest.fixture
def npz(tmp_path):
    for name in ("bu_att", "bu_box"):
        (tmp_path / name).mkdir()
    for key in COUNTS:
        features, boxes = regions(key)
        np.savez_compressed(tmp_path / "bu_att" / key, feat=features)
        np.save(tmp_path / "bu_box" / key, (boxes * (SIZE * 2)).astype(np.float32))
    return open_region_files("bottomup", tmp_path)


@pytest.fixture
def densecap(tmp_path):
    h5py = pytest.importorskip("h5py")
    listings = {"train": "/my data/12.jpg\n./a/11.jpg 0\n", "val": "C:\\a\\13.JPG\r\n14\r\n\r\n"}
    for split, keys in {"train": ["12", "11"], "val": ["13", "14"]}.items():
        features, boxes = map(np.stack, zip(*(regions(key, 50) for key in keys), strict=True))
        pixels = boxes * (720, 360, 720, 360)
        with h5py.File(tmp_path / f"im2p_{split}_output.h5", "w") as file:
            file["feats"] = features
            file["boxes"] = np.dstack([pixels[..., :2] + 1, pixels[..., 2:] - pixels[..., :2]])
        (tmp_path / f"imgs_{split}_path.txt").write_text(listings[split])
    return open_region_files("densecap", tmp_path)


@pytest.mark.parametrize("layout", ["tsv", "npz", "densecap"])
def test_features_and_boxes(request, layout):
    files = pickle.loads(pickle.dumps(request.getfixturevalue(layout)))
    assert files.width == WIDTH
    for key in COUNTS:
        features, boxes = regions(key, 50 if layout == "densecap" else None)
        read = files.read(key, SIZE)
        assert key in files
        assert read.features.dtype == read.boxes.dtype == np.float32
        assert read.features.flags.writeable
        np.testing.assert_array_equal(read.features, features)
        np.testing.assert_allclose(read.boxes, boxes, atol=1e-6)
    assert (files.read("11").boxes is not None) == (layout == "tsv")
    assert "99" not in files
    with pytest.raises(CarnetError, match="99"):
        files.read("99")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers(tsv, npz, densecap, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for files in (tsv, npz, densecap):
            here = files.read("12").features
            np.testing.assert_array_equal(pool.submit(files.read, "12").result().features, here)


def test_a_tsv_with_a_byte_order_mark_blank_lines_and_no_last_line_break(tmp_path):
    path = write_rows(tmp_path / "a.tsv", [tsv_row("11"), [], tsv_row("14")])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().rstrip())
    for key in ("11", "14"):
        features = open_region_files("bottomup", path).read(key).features
        np.testing.assert_array_equal(features, regions(key)[0])


@pytest.mark.parametrize("line", [1, 2, 3])
@pytest.mark.parametrize(
    "damage",
    [
        lambda row: row[:5],
        lambda row: [*row, "extra"],
        lambda row: [*row[:5], row[5][:-9]],
        lambda row: [*row[:5], "!" + row[5][1:]],
        lambda row: [*row[:5], encode(regions(row[0])[0] * np.nan)],
        lambda row: [*row[:3], "7", *row[4:]],
        lambda row: [row[0], "0", *row[2:]],
    ],
)
def test_damaged_rows_are_named(tmp_path, line, damage):
    rows = [tsv_row(key) for key in ("11", "12", "13")]
    rows[line - 1] = damage(rows[line - 1])
    with pytest.raises(CarnetError, match=rf"a\.tsv, line {line}: "):
        open_region_files("bottomup", write_rows(tmp_path / "a.tsv", rows)).read(rows[line - 1][0])


def test_a_tsv_that_is_replaced_while_open(tmp_path):
    files = open_region_files("bottomup", write_rows(tmp_path / "a.tsv", [tsv_row("11")]))
    write_rows(tmp_path / "a.tsv", [tsv_row("12")])
    with pytest.raises(CarnetError, match="changed"):
        files.read("11")


def test_damaged_npz_files_are_named_and_never_unpickled(tmp_path, npz):
    folder = tmp_path / "bu_att"
    np.savez(folder / "11", feat=np.ones((10, WIDTH), object))
    np.savez(folder / "12", feat=np.ones((100, WIDTH + 1)))
    (folder / "13.npz").write_bytes((folder / "13.npz").read_bytes()[:99])
    np.save(tmp_path / "bu_box" / "14", np.ones((3, 4)))
    for key, cause in {"11": "pickle", "12": "shape", "13": "damaged", "14": "boxes"}.items():
        with pytest.raises(CarnetError, match=rf"{key}\.npz: .*{cause}"):
            npz.read(key, SIZE)


def test_boxes_are_optional_and_two_feature_folders_need_a_choice(tmp_path, npz):
    (tmp_path / "bu_att").rename(tmp_path / "bu36_att")
    (tmp_path / "bu_att").mkdir()
    assert open_region_files("bottomup", tmp_path / "bu36_att").read("11", SIZE).boxes is None
    with pytest.raises(CarnetError, match=r"bu36_att, .*bu_att"):
        open_region_files("bottomup", tmp_path)


def test_densecap_faults(tmp_path, densecap, monkeypatch):
    (tmp_path / "imgs_val_path.txt").write_text("13.jpg\n")
    with pytest.raises(CarnetError, match=r"2 rows, but .*imgs_val_path\.txt names 1"):
        open_region_files("densecap", tmp_path)
    (tmp_path / "im2p_train_output.h5").write_text("not HDF5")
    with pytest.raises(CarnetError, match=r"im2p_train_output\.h5: unreadable"):
        open_region_files("densecap", tmp_path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(CarnetError, match=r"carnet\[densecap\]"):
        open_region_files("densecap", tmp_path)


@pytest.mark.parametrize("kind", ["densecap", "bottomup"])
@pytest.mark.parametrize("name", ["", "gone"])
def test_nothing_to_read(tmp_path, kind, name):
    with pytest.raises(CarnetError):
        open_region_files(kind, tmp_path / name)
