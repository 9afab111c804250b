"""From the name in a caption file to the picture on disk."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from carnet.data import disk
from carnet.data.readers.locating import MAX_DEPTH, find_folder, usual_folders, walk
from carnet.data.readers.split_names import split_of_folder
from carnet.errors import require

IMAGE_NAME = re.compile(
    r'\.(jpe?g|jfif|png|gif|bmp|webp|avif|tiff?|p[bgp]m|hei[cf]|hif)[" ]*$', re.IGNORECASE
)


class ImageFolder:
    """Finds files by name. Each folder is listed once, and no file is asked after."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._listings: dict[str, _Listing] = {}

    def matches(self, name: str, split: str | None = None) -> list[Path]:
        """The files that `name` may mean: here, or else in train/, val/ and test/."""
        if found := self.beside(name):
            return found
        folders = self._split_folders
        own = [folder for folder in folders if folders[folder] == split]
        for each in own, folders:
            if found := [path for folder in each for path in self.beside(f"{folder}/{name}")]:
                return found
        return []

    def beside(self, name: str) -> list[Path]:
        """Those in the very folder that `name` gives."""
        folder, last = posixpath.split(name)
        listing = self._listing(folder)
        return [listing.folder / each for each in listing.matches(last)]

    def _listing(self, folder: str) -> _Listing:
        if folder not in self._listings:
            self._listings[folder] = _Listing(self.path / folder)
        return self._listings[folder]

    @cached_property
    def _split_folders(self) -> dict[str, str]:
        names = sorted(name for name in self._listing("").names if "." not in name)
        return {name: split for name in names if (split := split_of_folder(name))}


class _Listing:
    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, set(disk.names_in(folder))

    def matches(self, name: str) -> list[str]:
        if name in self.names and (IMAGE_NAME.search(name) or disk.is_file(self.folder / name)):
            return [name]
        loose = self._loosely.get(_folded(name), [])
        return [each for each in loose if each.rpartition(".")[0] == name] or loose

    @cached_property
    def _loosely(self) -> dict[str, list[str]]:
        """Without the extension, or spelt as Windows and macOS allow."""
        names = defaultdict(list)
        for name in sorted(filter(IMAGE_NAME.search, self.names)):
            for spelling in name, name.rpartition(".")[0]:
                names[_folded(spelling)].append(name)
        return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def search_for_images(roots: Sequence[Path], names: Sequence[str]) -> Path | None:
    """The folder that holds `names`: a root, a usual folder in it, or else the only other one."""
    for root in roots:
        usual = (folder for folder in usual_folders(root) if _count(folder, names))
        if found := find_folder(root, names) or next(usual, None):
            return found
        # Any other folder may have a 1.jpg by chance.
        others = [f for f, _ in walk(root, MAX_DEPTH) if 2 * _count(f, names) >= len(names)]
        others = [folder for folder in others if folder.parent not in others]
        require(
            len(others) < 2,
            f"Pictures such as {names[0]} are in {' and in '.join(map(str, others[:3]))}. "
            "Choose: data.images=FOLDER.",
        )
        if others:
            return others[0]
    return None


def _count(folder: Path, names: Sequence[str]) -> int:
    return sum(map(bool, map(ImageFolder(folder).matches, names)))
