import struct
import subprocess
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from carnet.data.collection import list_pictures
from carnet.data.images import open_image
from carnet.errors import CarnetError

ORANGE, WHITE = (220, 120, 30), (255, 255, 255)


def reopened(image, path, **options):
    image.save(path, **options)
    return open_image(path)


def assert_colour(image, colour, at=(0, 0), within=3):
    assert image.mode == "RGB"
    np.testing.assert_allclose(image.getpixel(at), colour, atol=within)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "tif", "webp", "ppm", "tga", "jp2"])
@pytest.mark.parametrize("size", [(1, 1), (40, 2)])
def test_file_types(tmp_path, suffix, size):
    image = reopened(Image.new("RGB", size, ORANGE), tmp_path / f"a.{suffix}")
    assert image.size == size
    assert_colour(image, ORANGE)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"])
def test_colour_modes(mode):
    assert_colour(open_image(Image.new("RGB", (2, 2), ORANGE).convert(mode)), ORANGE)


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_opens(mode):
    assert open_image(Image.new(mode, (3, 2))).mode == "RGB"


def test_cmyk_jpeg(tmp_path):
    image = Image.new("RGB", (8, 8), ORANGE).convert("CMYK")
    assert_colour(reopened(image, tmp_path / "a.jpg"), ORANGE)


@pytest.mark.parametrize(
    ("values", "dtype", "suffix", "shown"),
    [
        ([0, 100, 255], "u1", "png", [0, 100, 255]),
        ([0, 25700, 51400], "<u2", "png", [0, 100, 200]),
        ([0, 25700, 51400], ">u2", "tif", [0, 100, 200]),
        ([0, 100, 255], "<u2", "pgm", [0, 0, 1]),
        ([0, 25700, 51400], "i4", "tif", [0, 100, 200]),
        ([0, 2**28, 2**30], "i4", "tif", [0, 64, 255]),
        ([0, 0.2, 0.8], "f4", "tif", [0, 51, 204]),
        ([0, 100, 200], "f4", "tif", [0, 100, 200]),
        ([0, 1, 4], "f4", "tif", [0, 64, 255]),
        ([-1, -0.5, 1], "f4", "tif", [0, 64, 255]),
        ([np.nan, 0.2, 1], "f4", "tif", [0, 51, 255]),
    ],
)
def test_grey_depths(tmp_path, values, dtype, suffix, shown):
    image = reopened(Image.fromarray(np.array([values], dtype)), tmp_path / f"a.{suffix}")
    assert np.asarray(image)[0].tolist() == [[value] * 3 for value in shown]


@pytest.mark.parametrize(
    ("mode", "fill", "options", "shown"),
    [
        ("RGBA", (0, 0, 0, 0), {}, WHITE),
        ("RGBA", (255, 0, 0, 128), {}, (255, 127, 127)),
        ("LA", (0, 128), {}, (127, 127, 127)),
        ("P", 0, {"transparency": 0}, WHITE),
        ("L", 9, {"transparency": 9}, WHITE),
        ("I;16", 9, {"transparency": 9}, WHITE),
        ("RGB", ORANGE, {"transparency": ORANGE}, WHITE),
    ],
)
def test_transparency_is_over_white(tmp_path, mode, fill, options, shown):
    assert_colour(reopened(Image.new(mode, (2, 2), fill), tmp_path / "a.png", **options), shown)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_an_animation_gives_its_first_frame(tmp_path, suffix):
    first, second = Image.new("RGB", (8, 8), ORANGE), Image.new("RGB", (8, 8), "blue")
    image = reopened(first, tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    assert_colour(image, ORANGE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_rotation_is_applied_once_and_the_source_is_untouched(tmp_path, suffix):
    stored = Image.new("RGB", (64, 32), "white")
    stored.paste(ORANGE, (0, 0, 32, 32))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the left side is the top
    path = tmp_path / f"a.{suffix}"
    image = reopened(stored, path, exif=exif)
    assert image.size == open_image(image).size == (32, 64)
    assert_colour(image, ORANGE, at=(8, 8))
    with path.open("rb") as file:
        source = Image.open(file)
        before = source.tobytes(), dict(source.info), dict(source.getexif())
        assert open_image(source, at_least=4).tobytes() == image.tobytes()
        assert (source.tobytes(), source.info, dict(source.getexif())) == before


def test_the_result_is_a_copy():
    source = Image.new("RGB", (2, 2), ORANGE)
    open_image(source).paste(WHITE, (0, 0, 2, 2))
    assert_colour(source, ORANGE)


def test_damaged_metadata_is_ignored(tmp_path):
    image = Image.new("RGB", (4, 4), ORANGE)
    assert_colour(reopened(image, tmp_path / "a.png", exif=b"junk", icc_profile=b"junk"), ORANGE)


def test_colour_profiles(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert reopened(noise(9, 9), tmp_path / "a.png", icc_profile=srgb) == noise(9, 9)
    swapped = srgb.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    for mode in ("RGB", "RGBA"):
        image = reopened(Image.new(mode, (2, 2), ORANGE), tmp_path / "b.png", icc_profile=swapped)
        assert_colour(image, ORANGE[::-1])


@pytest.mark.parametrize(("at_least", "size"), [(100, (200, 100)), (101, (400, 200)), (999, None)])
def test_reduced_decoding_keeps_both_sides_long_enough(tmp_path, at_least, size):
    Image.new("RGB", (800, 400), ORANGE).save(tmp_path / "a.jpg")
    image = open_image(tmp_path / "a.jpg", at_least)
    assert image.size == (size or (800, 400))
    assert_colour(image, ORANGE)


def test_no_warning_below_the_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 60)  # Pillow warns from here to twice this
    with warnings.catch_warnings(action="error"):
        assert reopened(noise(10, 10), tmp_path / "a.tif", compression="tiff_lzw").size == (10, 10)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "a.png"
    noise(1, 1).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(CarnetError, match=r"a\.png: too large.*150,000,000"):
        open_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "webp"])
def test_truncated_files(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    noise(64, 64).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CarnetError, match=rf"a\.{suffix}: truncated"):
        open_image(path, at_least=1)


def test_other_unusable_files(tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "check_call")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "folder.jpg").mkdir()
    noise(4, 4).save(tmp_path / "vector.jpg", "EPS")
    causes = {"gone": "missing", "empty": "empty", "page": "not an image", "folder": "not a file"}
    for name, cause in (causes | {"vector": "EPS is not"}).items():
        with pytest.raises(CarnetError, match=rf"{name}\.jpg: {cause}"):
            open_image(tmp_path / f"{name}.jpg")


def find_images(pattern):
    return [each.path for each in list_pictures([pattern], pytest.fail)]


@pytest.fixture
def album(tmp_path, monkeypatch):
    names = ["b.JPG", "a [1].jpg", "a 1.jpg", "trip/c.png", "notes.txt", "features.h5", "scan"]
    for name in [*names, "._b.jpg", ".thumbs/d.jpg", "__MACOSX/e.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (".", ["a 1.jpg", "a [1].jpg", "b.JPG", "trip/c.png"]),
        ("**", ["a 1.jpg", "a [1].jpg", "b.JPG", "trip/c.png"]),
        ("**/*.jpg", ["a 1.jpg", "a [1].jpg"]),
        ("tr*", ["trip/c.png"]),
        ("a [1].jpg", ["a [1].jpg"]),
        ("a [12].jpg", ["a 1.jpg"]),
        ("scan", ["scan"]),
        (".thumbs", [".thumbs/d.jpg"]),
    ],
)
def test_find_images(album, pattern, names):
    assert find_images(pattern) == list(map(Path, names))


def test_find_images_expands_home_and_survives_circular_links(album):
    (album / "trip" / "again").symlink_to(album / "trip")
    assert find_images("~/trip") == find_images("~/*/*.png") == [album / "trip" / "c.png"]


@pytest.mark.parametrize("pattern", ["", "gone.jpg", "*.gif", "*.txt", "~nobody-here.jpg"])
def test_finding_nothing_is_an_error(album, pattern):
    with pytest.raises(CarnetError):
        find_images(pattern)
