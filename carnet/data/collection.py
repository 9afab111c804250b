"""The pictures that `image=` names: files, folders, globs, lists and shards, one at a time."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from carnet.data.images import image_suffixes
from carnet.data.picture_files import picture_exists
from carnet.data.picture_lists import PROBED_NAMES, Listed, Report, folder_of, members_of, rows_of
from carnet.data.readers.locating import as_id
from carnet.data.readers.webdataset import COMPRESSED
from carnet.data.records import PARQUET_SUFFIXES
from carnet.errors import CarnetError, require
from carnet.files import parse_json, read_text

LIST_SUFFIXES = (".txt", ".lst", ".list")
_KINDS = (
    "a picture, a folder, a glob, a .txt list of paths, a COCO .json file, or .tar or .parquet "
    "shards"
)


def list_pictures(
    sources: Sequence[str], report: Report, folder: Path | None = None, output: Path | None = None
) -> Iterator[Listed]:
    """In a fixed order. A picture that is named twice comes twice.

    A folder or a shard that cannot be read goes to `report`. `folder` is where the names in a list
    start from. `output` is no input, though it may lie among them.
    """
    require(sources and all(sources), f"The image path is empty. Give {_KINDS}.")
    sources = [os.path.expanduser(each) for each in sources]  # noqa: PTH111 (Path's may raise)
    lists = (*LIST_SUFFIXES, ".json", *PARQUET_SUFFIXES)
    require(
        not folder or any(each.lower().endswith(lists) for each in sources),
        "image_folder= says where a list's pictures are, but image= names no list.",
    )
    finder = _Finder(report, folder, output)
    for source in sources:
        found = finder.named_by(source)
        first = next(found, None)
        if first is None:
            raise CarnetError(f"{source} holds no image files (.jpg, .png, .webp and so on).")
        yield from chain([first], found)


class _Finder:
    def __init__(self, report: Report, folder: Path | None, output: Path | None) -> None:
        self.report, self.folder = report, folder
        self.output = output and os.path.realpath(output)

    def named_by(self, source: str) -> Iterator[Listed]:
        if not (os.path.lexists(source) or picture_exists(Path(source))):
            matches = glob.iglob(source, recursive=True)  # noqa: PTH207 (it may be absolute)
            kept = [each for each in matches if "__MACOSX" not in Path(each).parts]
            require(kept, f"{source}: no such file or folder, and nothing matches it as a glob.")
            return self._under(sorted(kept, key=lambda each: each.replace(os.sep, "\0")))
        path = Path(source)
        if path.suffix.lower() in LIST_SUFFIXES and not path.is_dir():
            return self._from_list(path, lambda: _lines(path))
        if path.suffix.lower() == ".json" and not path.is_dir():
            return self._from_json(path)
        require(
            path.is_dir() or not source.lower().endswith(COMPRESSED),
            f"{path} is compressed. Pictures are read in place, so decompress it to a .tar file.",
        )
        return self._at(path)

    def _at(self, path: Path) -> Iterator[Listed]:
        """Whatever is neither a folder nor a shard is tried as a picture."""
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises on odd names)
            return self._under([str(path)])
        if path.suffix.lower() == ".tar":
            return members_of(path, self.report)
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return rows_of(path, self.folder, self.report)
        return iter([Listed(path)])

    def _under(self, matches: list[str]) -> Iterator[Listed]:
        """Image files, or else tar shards, or else Parquet shards, which may only describe them."""
        shards: dict[bool, list[Path]] = {True: [], False: []}  # by whether they are tar
        has_images, visited = False, set[str]()
        # `**` matches a folder, and then all that is in it.
        new = (
            x
            for x in map(Path, matches)
            if not visited or os.path.realpath(x.parent) not in visited
        )
        for path in chain.from_iterable(self._files(each, visited) for each in new):
            if (suffix := path.suffix.lower()) in image_suffixes():
                has_images = True
                yield Listed(path)
            elif suffix in (".tar", *PARQUET_SUFFIXES) and os.path.realpath(path) != self.output:
                shards[suffix == ".tar"].append(path)
        for shard in () if has_images else shards[True] or shards[False]:
            yield from self._at(shard)

    def _files(self, path: Path, visited: set[str]) -> Iterator[Path]:
        if not os.path.isdir(path):  # noqa: PTH112
            yield path
        elif (real := os.path.realpath(path)) not in visited:  # links may lead in a circle
            visited.add(real)
            try:
                names = sorted(os.listdir(path))  # noqa: PTH208 (a Path for each is large)
            except OSError as error:
                return self.report(f"{path}: unreadable ({error.strerror}).")
            for name in names:
                if not name.startswith(".") and name != "__MACOSX":
                    yield from self._files(path / name, visited)

    def _from_list(self, path: Path, names: Callable[[], Iterator[str]]) -> Iterator[Listed]:
        folder = folder_of(path, list(islice(names(), PROBED_NAMES)), self.folder)
        for name in names():
            yield from self._at(folder / name)

    def _from_json(self, path: Path) -> Iterator[Listed]:
        content = _load_json(path)
        if isinstance(content, list) and all(isinstance(each, str) for each in content):
            yield from self._from_list(path, lambda: iter(content))
            return
        images: Any = content.get("images") if isinstance(content, dict) else None
        require(isinstance(images, list), f'{path} has no list called "images". Give {_KINDS}.')
        for number, image in enumerate(images, 1):
            require(
                isinstance(image, tuple) and image[1] is not None,
                f'{path}: image {number} needs a "file_name" and an "id", as in COCO\'s files.',
            )
        names = [name for name, _ in images[:PROBED_NAMES]]
        folder = folder_of(path, names, self.folder)
        yield from (Listed(folder / name, image_id) for name, image_id in images)


def _lines(path: Path) -> Iterator[str]:
    """Each is a path, which Windows puts in quotes when it is copied."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                require("\0" not in line, f"{path}, line {number}: not UTF-8. Save it as UTF-8.")
                name = line.strip()
                if name := name[1:-1] if name[:1] + name[-1:] == '""' else name:
                    yield os.path.expanduser(name)  # noqa: PTH111
    except OSError as error:
        raise CarnetError(f"Cannot read {path}: {error.strerror}.") from error


def _load_json(path: Path) -> Any:
    """Of an image only its name and id are kept, and of an annotation nothing."""

    def slim(entry: dict[str, Any]) -> Any:
        if isinstance(entry.get("file_name"), str):
            return entry["file_name"], as_id(entry.get("id"))
        return entry if "images" in entry else None

    return parse_json(read_text(path), path, slim)
