"""Text in any script, drawn with whichever installed fonts have its glyphs."""

import importlib.util
import sys
import unicodedata
from functools import cache
from itertools import groupby
from pathlib import Path

import regex
from PIL import ImageDraw, ImageFont, features

_LAST_LATIN = "\u024f"  # the default font has all that comes before
_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\u3000-\u303f\uff00-\uffef]")
_INVISIBLE = regex.compile(r"[\p{C}\p{Z}\p{Variation_Selector}]")
_NEEDS_SHAPING = regex.compile(r"[\u0590-\u109f\u1780-\u17ff]")  # Hebrew to Myanmar, and Khmer


class Typesetter:
    """Wraps and draws one text. A line may take several fonts, as none has every script."""

    def __init__(self, text: str, size: int) -> None:
        self.text, self.size, self.files = text, size, _fonts_for(text)
        can_shape = features.check_feature("raqm")
        self.right_to_left = is_right_to_left(text)
        self.direction = "rtl" if self.right_to_left and can_shape else None
        if not can_shape and _NEEDS_SHAPING.search(text):
            _say_once(
                "The figures cannot join or order this script's letters: Pillow needs the FriBiDi "
                "library for that. Install libfribidi0 with apt, or fribidi with brew or conda."
            )

    def lines(self, width: int) -> list[str]:
        """They break at spaces, or between the letters of a word that is wider than a line."""
        lines: list[str] = []
        for word in self.text.split():
            if lines and self.width(f"{lines[-1]} {word}") <= width:
                lines[-1] += f" {word}"
            elif self.width(word) <= width:
                lines.append(word)
            else:
                lines.append("")
                for letter in regex.findall(r"\X\p{Terminal_Punctuation}?", word):
                    if self.width(lines[-1] + letter) > width:
                        lines.append("")
                    lines[-1] += letter
        return lines

    def width(self, line: str) -> float:
        return sum(font.getlength(run, direction=self.direction) for run, font in self._runs(line))

    def draw(
        self, pen: ImageDraw.ImageDraw, left: float, top: int, line: str, ink: tuple[int, ...]
    ) -> None:
        baseline = top + _font(_default_font(), self.size).getmetrics()[0]
        for run, font in self._runs(line)[:: -1 if self.right_to_left else 1]:
            pen.text((round(left), baseline), run, ink, font, "ls", direction=self.direction)
            left += font.getlength(run, direction=self.direction)

    def _runs(self, line: str) -> list[tuple[str, ImageFont.FreeTypeFont]]:
        if len(self.files) == 1:
            return [(line, _font(self.files[0], self.size))]

        def file_for(letter: str) -> str:
            return next((x for x in self.files if ord(letter[0]) in _glyphs(x)), self.files[-1])

        runs = groupby(regex.findall(r"\X ?", line), file_for)  # a space stays with its word
        return [("".join(letters), _font(file, self.size)) for file, letters in runs]


def is_right_to_left(text: str) -> bool:
    """By its first letter, as Unicode's bidirectional algorithm decides."""
    directions = map(unicodedata.bidirectional, text)
    return next((each for each in directions if each in ("L", "R", "AL")), "L") != "L"


def _fonts_for(text: str) -> list[str]:
    """The files that have the text's glyphs between them, with the default font last."""
    wanted = {ord(each) for each in _INVISIBLE.sub("", text) if each > _LAST_LATIN}
    missing, files = wanted and wanted - _glyphs(_default_font()), []
    while missing:
        best = max(_installed(), key=lambda file: len(missing & _glyphs(file)), default=None)
        if best is None or missing.isdisjoint(_glyphs(best)):
            package = "fonts-noto-cjk" if _CJK.search(text) else "fonts-noto-core"
            _say_once(
                "No installed font has all of the captions' characters, so the figures show boxes. "
                f"Install the Noto fonts: apt install {package}, or see fonts.google.com/noto."
            )
            break
        files.append(best)
        missing -= _glyphs(best)
    return [*files, _default_font()]


@cache
def _installed() -> list[str]:
    """Font files, the plainest first."""
    from matplotlib.font_manager import findSystemFonts  # slow to import, and seldom needed

    def ornament(file: str) -> tuple[bool, bool, int, str]:
        name = Path(file).name.lower()
        is_styled = any(style in name for style in ("bold", "italic", "oblique", "light", "thin"))
        return is_styled, "sans" not in name, len(name), name

    # A "last resort" font claims every character, and draws a box for it.
    return sorted((file for file in findSystemFonts() if "LastResort" not in file), key=ornament)


@cache
def _glyphs(file: str) -> frozenset[int]:
    """The characters that a font can draw at any size."""
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(file)
    except OSError, RuntimeError:
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@cache
def _default_font() -> str:
    """DejaVu Sans, which matplotlib ships."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)
