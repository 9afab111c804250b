"""Decoding an image file to the picture that a viewer shows."""

import hashlib
import io
import itertools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from carnet.data.picture_files import open_picture
from carnet.errors import CarnetError, require

DIGEST_LENGTH = 32
LARGE_FILE_BYTES = 1 << 24
MAX_PIXELS = 150_000_000
TOO_LARGE = f"too large (the limit is {MAX_PIXELS:,} pixels)"
# EPS runs Ghostscript and IPTC can wrap it. Pillow recognises the others but has no decoder.
REFUSED_FORMATS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
HEIF_SUFFIXES = {".heic", ".heif", ".hif"}  # their plug-in is loaded for the first such file


def open_image(
    source: Path | Image.Image, at_least: int | None = None, *, use_profile: bool = True
) -> Image.Image:
    """A new, upright sRGB image with no metadata. Transparent parts are white.

    With `at_least`, a JPEG file may be decoded at 1/2, 1/4 or 1/8 of its size, as long as both
    sides keep that many pixels. Without `use_profile`, a file's colours are taken as sRGB, as most
    research code does. Errors read "PATH: CAUSE."
    """
    if isinstance(source, Image.Image):
        with _decoding("The image"):
            _require_supported(source)
            return _as_shown(source)
    with _decoding(source), open_picture(source) as file:
        image = _identify(file)
        if not use_profile:
            image.info.pop("icc_profile", None)
        return _as_shown(image, at_least)


def open_with_digest(
    path: Path, at_least: int | None = None, aligned: bool = False
) -> tuple[Image.Image, str]:
    """As `open_image`, with the start of the SHA-256 of the very bytes that were decoded.

    With `aligned`, a reduced JPEG covers exactly what the whole one does, as a hash of it needs.
    """
    with _decoding(path), open_picture(path) as file:
        if file.seek(0, os.SEEK_END) > LARGE_FILE_BYTES:
            _identify(file)  # a film named .jpg is refused without being read
        file.seek(0)
        content = file.read()
        picture = _as_shown(_identify(io.BytesIO(content)), at_least, aligned)
    return picture, hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        with quiet_pillow():
            yield
    except Exception as error:  # decoders meet damaged data with every kind of exception
        raise CarnetError(f"{name}: {_cause(error)}.") from error


def _identify(file: IO[bytes]) -> Image.Image:
    """The image, of which only the header has been read."""
    file.seek(0)
    require(start := file.read(8), "empty file")
    if start.endswith(b"ftyp"):  # the container of HEIC
        _register_heif()
    image = Image.open(file)
    _require_supported(image)
    return image


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def quiet_pillow() -> Iterator[None]:
    """Silence Pillow about odd metadata, and about sizes that `MAX_PIXELS` allows.

    Warning filters are shared by all threads, so enter this around a thread pool as well.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _cause(error: Exception) -> str:
    match error:
        case CarnetError():
            return str(error)
        case FileNotFoundError():
            return "missing file"
        case Image.DecompressionBombError():
            return TOO_LARGE
        case UnidentifiedImageError():
            return "not an image in a known format, or its header is damaged"
        case OSError(strerror=str(reason)):
            return f"unreadable ({reason})"
        case OSError(args=["not a file"]):
            return "not a file"
    return f"truncated or damaged ({error})"


def _require_supported(image: Image.Image) -> None:
    require(image.format not in REFUSED_FORMATS, f"{image.format} is not a supported format")
    require(image.width * image.height <= MAX_PIXELS, TOO_LARGE)
    require(image.width and image.height, "empty picture")


def _as_shown(
    image: Image.Image, at_least: int | None = None, aligned: bool = False
) -> Image.Image:
    drafted = image.draft(None, (at_least, at_least)) if at_least else None
    image.load()
    shown = _to_rgb(image)
    if aligned and drafted and drafted[1][2:] != shown.size:  # its last pixels overhang the edge
        shown = shown.resize(shown.size, Image.Resampling.BILINEAR, drafted[1])
    shown.info = {}
    with suppress(Exception):  # a viewer ignores damaged EXIF data
        orientation = ExifTags.Base.Orientation
        shown.getexif()[orientation] = image.getexif()[orientation]
    ImageOps.exif_transpose(shown, in_place=True)
    return shown


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # Pillow's own conversion clips these at 255
        return _to_eight_bits(image).convert("RGB")
    profile = image.info.get("icc_profile")
    if not image.has_transparency_data:
        return _to_srgb(image, profile)
    colour = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
    shown = Image.new("RGB", image.size, "white")
    shown.paste(_to_srgb(colour, profile), mask=colour.getchannel("A"))
    return shown


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    black, white = min(float(values.min()), 0), float(values.max())
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        white = 65535
    elif black == 0:  # no stated range: take a usual one, unless it leaves the picture black
        usual = (top for top in (255, 65535) if top / 16 < white <= top)
        white = next(usual, max(white, 1))
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = white
    values -= black
    values *= 255 / (white - black or 1)
    return Image.fromarray(values.round().astype(np.uint8))


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    transform = _srgb_transform(profile, mode) if profile else None
    return transform.apply(image.convert(mode)) if transform else image.convert("RGB")


@lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged, or that is sRGB already, as most are."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


@cache
def image_suffixes() -> set[str]:
    formats = Image.registered_extensions()
    readable = Image.OPEN.keys() - REFUSED_FORMATS | {"MPO"}
    return {suffix for suffix in formats if formats[suffix] in readable} | HEIF_SUFFIXES
