import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, features

from carnet.errors import CarnetError
from carnet.figures import fonts
from carnet.figures.drawing import (
    GAP,
    attention_figure,
    caption_figure,
    contact_sheet,
    save_figure,
)

GREY = (128, 128, 128)
WIDE = Image.new("RGB", (800, 200), GREY)


def extent(mask):
    """The x1, y1, x2, y2 that enclose a mask's true pixels."""
    return Image.fromarray(mask).getbbox()


def photo_size(figure):
    solid = (np.asarray(figure) == (0, 90, 200)).all(-1)
    left, top, right, bottom = extent(solid)
    return right - left, bottom - top


def lit_parts(figure, words):
    """Where each word's panel of WIDE is lit, as fractions of the picture."""
    pixels = np.asarray(figure).astype(int)
    warmth = pixels[..., 0] - pixels[..., 2]
    for index in range(1, words + 1):
        left = GAP + index * (240 + GAP)
        panel = warmth[GAP : GAP + 60, left : left + 240]
        yield np.divide(extent(panel > 25), (240, 60, 240, 60))


def test_each_word_lights_its_own_cell_of_a_wide_picture():
    weights = np.eye(8)[[1, 7]]
    first, second = lit_parts(attention_figure(WIDE, ["a", "b"], weights, (2, 4), None), 2)
    np.testing.assert_allclose(first, (0.25, 0, 0.5, 0.5), atol=0.04)
    np.testing.assert_allclose(second, (0.75, 0.5, 1, 1), atol=0.04)


def test_the_grid_covers_only_the_window():
    weights = np.array([[0, 0, 1, 0], [0.25] * 4])
    figure = attention_figure(WIDE, ["a", "b"], weights, (2, 2), None, (0.375, 0, 0.625, 1))
    corner, everything = lit_parts(figure, 2)
    np.testing.assert_allclose(corner, (0.375, 0.5, 0.5, 1), atol=0.04)
    np.testing.assert_allclose(everything, (0.375, 0, 0.625, 1), atol=0.01)


def test_the_heaviest_box_is_stressed():
    boxes = np.array([[0.1, 0.2, 0.3, 0.9], [0.6, 0.1, 0.9, 0.5], [0, 0, 0, 0]], np.float32)
    weights = np.array([[0.95, 0.05, 0], [0.05, 0.95, 0]])
    figure = attention_figure(WIDE, ["a", "b"], weights, None, boxes)
    np.testing.assert_allclose(list(lit_parts(figure, 2)), boxes[:2], atol=0.02)


def test_regions_with_no_place_are_refused():
    with pytest.raises(CarnetError, match="no boxes"):
        attention_figure(WIDE, ["a"], np.ones((1, 3)), None, None)


@pytest.mark.parametrize("size", [(1, 1), (2000, 100), (100, 2000), (3000, 1)])
def test_pictures_keep_their_shape(size):
    image = Image.new("RGB", size, (0, 90, 200))
    for figure in (
        caption_figure(image, ""),
        attention_figure(image, [], np.zeros((0, 4)), (2, 2), None),
        attention_figure(image, ["a"], np.zeros((1, 4)), (2, 2), None),
        attention_figure(image, ["a"], np.ones((1, 1)), None, np.array([[0.5, 0.5, 0.5, 0.5]])),
        contact_sheet([image], [[]]),
    ):
        shown = photo_size(figure)
        np.testing.assert_allclose(shown, np.multiply(size, max(shown) / max(size)), atol=1)


@pytest.mark.parametrize(
    "caption", ["a dog runs . " * 40, "w" * 300, r"$\frac{$ <b>=1</b> {0} café собака" * 9]
)
def test_long_text_wraps_under_the_picture(caption):
    bare, figure = caption_figure(WIDE, ""), caption_figure(WIDE, caption)
    assert figure.width == bare.width
    left, top, right, bottom = extent(np.asarray(figure.convert("L")) < 100)
    assert GAP - 2 <= left < right <= figure.width - GAP + 2
    assert GAP + 160 < top < top + 100 < bottom < figure.height


def test_control_characters_and_stray_bytes_are_drawn():
    assert caption_figure(WIDE, "a\0b\n\udce9 犬").height > caption_figure(WIDE, "").height


def test_a_contact_sheet_shows_every_picture_and_is_saved_as_png(tmp_path):
    colours = [(200, 30 * index, 0) for index in range(7)]
    paths = [tmp_path / f"{index}.png" for index in range(7)]
    for path, colour in zip(paths, colours, strict=True):
        Image.new("RGB", (40, 30), colour).save(path)
    sheet = contact_sheet(paths, [["a square", "something red"]] * 7)
    save_figure(sheet, tmp_path / "new" / "sheet.png")
    with Image.open(tmp_path / "new" / "sheet.png") as saved:
        assert (saved.format, saved.tobytes()) == ("PNG", sheet.tobytes())
    areas = {colour: area for area, colour in sheet.getcolors(10_000)}
    assert [areas[colour] for colour in colours] == [304 * 228] * 7
    assert contact_sheet([], []).width > 0


def test_drawing_imports_nothing_heavy():
    script = (
        "import sys, PIL.Image, carnet.figures.drawing as figures;"
        "figures.caption_figure(PIL.Image.new('L', (1, 1)), 'a');"
        "assert not {'matplotlib', 'torch', 'hydra'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def ink(text):
    """The dark pixels of a text, cropped."""
    dark = np.asarray(caption_figure(WIDE, text).convert("L")) < 100
    left, top, right, bottom = extent(dark)
    return dark[top:bottom, left:right]


@pytest.mark.parametrize("letters", ["狗猫", "कख", "กข"])
def test_an_installed_font_draws_what_the_default_lacks(letters):
    if not any(ord(letters[0]) in fonts._glyphs(file) for file in fonts._installed()):
        pytest.skip("no font for this script is installed")
    first, second = (ink(f"Nike {letter}") for letter in letters)
    assert not np.array_equal(first, second)  # as two boxes would be


@pytest.mark.parametrize(("text", "package"), [("狗", "fonts-noto-cjk"), ("क", "fonts-noto-core")])
def test_a_missing_font_is_named_once(text, package, monkeypatch, capsys):
    monkeypatch.setattr(fonts, "_installed", list)
    fonts._say_once.cache_clear()
    attention_figure(WIDE, [text, "café", text], np.ones((3, 4)), (2, 2))
    assert capsys.readouterr().err.count(package) == 1


@pytest.mark.skipif(not features.check_feature("raqm"), reason="Pillow finds no FriBiDi")
def test_arabic_and_hebrew_are_joined_and_run_right_to_left():
    assert ink("ببببب").shape[1] < 3 * ink("ب").shape[1]
    line = ink("שלום |")  # the bar, which is the tallest, comes last
    assert line[:, :3].any(1).all() and not line[:, -3:].any(1).all()
    figure = attention_figure(WIDE, ["كلب"], np.ones((1, 4)), (2, 2))
    assert figure.getpixel((figure.width - GAP - 1, GAP)) == GREY != figure.getpixel((GAP, GAP))


def test_a_pillow_that_cannot_shape_says_what_it_needs(monkeypatch, capsys):
    monkeypatch.setattr(features, "check_feature", lambda name: False)
    fonts._say_once.cache_clear()
    caption_figure(WIDE, "café")
    assert not capsys.readouterr().err
    caption_figure(WIDE, "كلب أسود")
    assert "FriBiDi" in capsys.readouterr().err
