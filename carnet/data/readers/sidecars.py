"""A text file beside each picture: photo.txt, or photo.jpg.txt. Each line is a caption."""

import posixpath
from pathlib import Path

from carnet.data.readers.collector import Collector
from carnet.data.readers.image_names import IMAGE_NAME, ImageFolder
from carnet.data.readers.locating import load_text, walk
from carnet.data.records import Annotations
from carnet.errors import CarnetError

SIDECAR_SUFFIXES = (".txt", ".caption")
MAX_DEPTH = 8


def read_sidecars(
    root: Path, images: Path | None, encoding: str, conventions: bool
) -> Annotations | None:
    """None if no picture has one. With `images`, the pictures lie in a tree of their own."""
    collector, pictures = Collector(root, conventions), ImageFolder(images or root)
    captioned: set[Path] = set()
    orphans = []
    for path in _files(root):
        if path.suffix.lower() not in SIDECAR_SUFFIXES:
            continue
        name = path.relative_to(root).with_suffix("").as_posix()
        if not (found := pictures.beside(name)):
            orphans.append(path.relative_to(root).as_posix())
            continue
        captioned.update(found)
        if len(found) == 1:  # otherwise the collector names them all
            name = posixpath.join(posixpath.dirname(name), found[0].name)
        try:
            collector.add(name, caption_lines(load_text(path, encoding)), source=path)
        except CarnetError as error:
            collector.report(None, str(error).removeprefix(str(path)).lstrip(",: "), 1, path)
    if not captioned:
        return None
    every = (path for path in _files(pictures.path) if IMAGE_NAME.search(path.name))
    lacking = [
        path.relative_to(pictures.path).as_posix() for path in every if path not in captioned
    ]
    collector.report_several("pictures with no text file", lacking)
    collector.report_several("text files with no picture", orphans)
    return collector.finish(pictures.path)


def caption_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _files(root: Path) -> list[Path]:
    return [folder / name for folder, names in walk(root, MAX_DEPTH) for name in names]
