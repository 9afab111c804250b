"""Region features written by outside detectors: DenseCap and BottomUp.

A reader holds only an index, and opens a file for each read, so it can be pickled or forked.
"""

import base64
import importlib.util
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from carnet.errors import CarnetError, require
from carnet.files import read_text
from carnet.settings.component import Component, require_known_keys
from carnet.settings.model import has_outside_features

Size = tuple[int, int]  # width, height

DENSECAP_LONGER_SIDE = 720  # the default of its -image_size, which its files do not record
# A list's line is a path, which may hold spaces, and perhaps further fields.
LISTED_PATH = re.compile(r".*?\.(?:jpe?g|png)(?!\S)|\S+", re.IGNORECASE)
TSV_NAME = re.compile(r"[^.].*\.tsv(\.\d+)?")  # each GPU writes a numbered part
TSV_ROW_START = re.compile(rb"([^\t\n]+)\t[1-9]\d*\t[1-9]\d*\t([1-9]\d*)\t")


class Regions(NamedTuple):
    features: np.ndarray  # [regions, width], float32
    boxes: np.ndarray | None  # [regions, 4], float32: x1 y1 x2 y2 as fractions of the picture


class RegionFiles(ABC):
    width: int
    index: Mapping[str, Any]  # image id to where its regions are

    def __contains__(self, key: object) -> bool:
        return key in self.index

    def read(self, key: str, image_size: Size | None = None) -> Regions:
        """The regions of an image. Unless the files record its size, boxes need `image_size`."""
        require(key in self, f"The region files have no image with the id {key}.")
        with _reading(self._place(key)):
            features, boxes = self._load(key, image_size)
            features = features.astype(np.float32)
            fits = features.size and features.shape[1:] == (self.width,)
            require(fits, f"features of shape {features.shape}, not (regions, {self.width})")
            require(np.isfinite(features).all(), "a feature is NaN or infinite")
            if boxes is None:
                return Regions(features, None)
            are_boxes = boxes.shape == (len(features), 4) and np.isfinite(boxes).all()
            require(are_boxes, f"the boxes are not {len(features)} rows of 4 numbers")
            return Regions(features, boxes.clip(0, 1).astype(np.float32))

    @abstractmethod
    def _place(self, key: str) -> str:
        """Where the image's regions are, for messages."""

    @abstractmethod
    def _load(self, key: str, image_size: Size | None) -> Regions: ...


def open_outside_features(encoder: Component) -> RegionFiles | None:
    if not has_outside_features(encoder):
        return None
    require_known_keys("encoder", encoder.arguments, ["root"])
    require(encoder.get("root"), f"{encoder.name} features are needed: give encoder.root=DIR.")
    return open_region_files(encoder.label, Path(encoder.get("root")))


def open_region_files(kind: str, root: Path) -> RegionFiles:
    """`kind` is densecap or bottomup. `root` is one of their files, or a folder of them."""
    require(root.exists(), f"The region features {root} do not exist.")
    if kind == "densecap":
        return DenseCap([root] if root.is_file() else sorted(root.glob("im2p_*_output.h5")), root)
    if root.is_file():
        return BottomUpTsv([root])
    if folders := [root] if root.name.endswith("_att") else sorted(root.glob("*_att")):
        require(len(folders) == 1, f"Name one of these: {', '.join(map(str, folders))}.")
        return BottomUpFolder(folders[0])
    tables = sorted(path for path in root.rglob("*.tsv*") if TSV_NAME.fullmatch(path.name))
    require(tables, f"{root} holds neither .tsv files nor a folder named *_att.")
    return BottomUpTsv(tables)


class DenseCap(RegionFiles):
    """im2p_SPLIT_output.h5, whose rows are named by the lines of imgs_SPLIT_path.txt."""

    def __init__(self, paths: list[Path], root: Path) -> None:
        require(paths, f"{root} holds no file named im2p_SPLIT_output.h5.")
        require(importlib.util.find_spec("h5py"), "DenseCap needs: pip install 'carnet[densecap]'")
        self.index: dict[str, tuple[Path, int]] = {}
        for path in paths:
            split = path.stem.removeprefix("im2p_").removesuffix("_output")
            listing = path.with_name(f"imgs_{split}_path.txt")
            lines = map(str.strip, read_text(listing).splitlines())
            names = [match[0] for match in map(LISTED_PATH.match, lines) if match]
            with _reading(path), _open_h5(path) as file:
                rows, _, self.width = file["feats"].shape
                require(rows == len(names), f"{rows} rows, but {listing} names {len(names)} images")
            for row, name in enumerate(names):
                self.index.setdefault(PureWindowsPath(name).stem, (path, row))  # takes / and \

    def _place(self, key: str) -> str:
        return "{}, row {}".format(*self.index[key])

    def _load(self, key: str, image_size: Size | None) -> Regions:
        path, row = self.index[key]
        with _open_h5(path) as file:
            if not image_size or "boxes" not in file:
                return Regions(file["feats"][row], None)
            # Left, top, width, height in the resized picture, whose first pixel is (1, 1).
            corner, extent = np.hsplit(file["boxes"][row], 2)
            frame = np.tile(image_size, 2) * DENSECAP_LONGER_SIDE / max(image_size)
            return Regions(file["feats"][row], (np.hstack([corner, corner + extent]) - 1) / frame)


class BottomUpTsv(RegionFiles):
    """Rows of image_id, image_w, image_h, num_boxes, boxes, features (base64 float32)."""

    def __init__(self, paths: list[Path]) -> None:
        self.width = 0
        self.index: dict[str, tuple[Path, int, int]] = {}  # file, line, byte offset
        for path in tqdm(paths, desc="Indexing regions", unit="file", delay=2, leave=False):
            self._index_file(path)
        require(self.index, f"{paths[0]} is empty.")

    def _index_file(self, path: Path) -> None:
        """A row's length follows from its number of boxes, so its features are jumped over."""
        with _reading(path):
            file = path.open("rb")
        with file:
            line = 0
            while start := file.readline(256):
                line, offset = line + 1, file.tell() - len(start)
                if start.isspace():
                    continue
                with _reading(f"{path}, line {line}"):
                    if not (match := TSV_ROW_START.match(start)):
                        raise CarnetError("expected image_id, image_w, image_h and num_boxes first")
                    if not self.width:
                        file.seek(offset)
                        self.width = _parse_row(file.readline()).features.shape[1]
                    count = int(match[2])
                    payload = _base64_length(count * 4) + 1 + _base64_length(count * self.width)
                    file.seek(offset + match.end() + payload - 1)
                    whole = re.fullmatch(rb"\S\s*", file.readline(256))
                    require(whole, f"truncated, or not {count} regions of width {self.width}")
                    self.index.setdefault(match[1].decode("utf-8-sig"), (path, line, offset))

    def _place(self, key: str) -> str:
        return "{}, line {}".format(*self.index[key])

    def _load(self, key: str, image_size: Size | None) -> Regions:
        path, _, offset = self.index[key]
        with path.open("rb") as file:
            file.seek(offset)
            row = file.readline()
        require(row.partition(b"\t")[0].decode("utf-8-sig") == key, "changed since it was opened")
        return _parse_row(row)


class BottomUpFolder(RegionFiles):
    """NAME_att/ID.npz with the key feat, and optionally NAME_box/ID.npy in pixels."""

    def __init__(self, folder: Path) -> None:
        self.box_folder = folder.with_name(f"{folder.name.removesuffix('_att')}_box")
        self.index: dict[str, Path] = {path.stem: path for path in folder.glob("[!.]*.npz")}
        require(self.index, f"{folder} holds no .npz files.")
        first = min(self.index)
        with _reading(self._place(first)):
            self.width = self._load(first, None).features.shape[-1]

    def _place(self, key: str) -> str:
        return str(self.index[key])

    def _load(self, key: str, image_size: Size | None) -> Regions:
        with self.index[key].open("rb") as file:
            features = np.load(file, allow_pickle=False)["feat"]
        box_file = self.box_folder / f"{key}.npy"
        if not image_size or not box_file.exists():
            return Regions(features, None)
        with _reading(box_file):
            return Regions(features, np.load(box_file, allow_pickle=False) / np.tile(image_size, 2))


def _parse_row(row: bytes) -> Regions:
    _, width, height, count, *payload = row.rstrip().split(b"\t")
    require(len(payload) == 2, f"{len(payload) + 4} columns where BottomUp has 6")
    boxes, features = (
        np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(int(count), -1)
        for text in payload
    )
    return Regions(features, boxes / np.tile([int(width), int(height)], 2))


def _base64_length(floats: int) -> int:
    return 4 * math.ceil(4 * floats / 3)


def _open_h5(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)  # shared file systems often refuse locks


@contextmanager
def _reading(place: Path | str) -> Iterator[None]:
    """Say where a fault is. The libraries meet damaged files with many kinds of exception."""
    try:
        yield
    except CarnetError as error:
        raise CarnetError(f"{place}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        raise CarnetError(f"{place}: unreadable or damaged ({error}).") from error
