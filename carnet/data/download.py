"""Fetching public data sets. Files that are already in the data folder are left as they are."""

import io
import shutil
import urllib.request
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch
from filelock import FileLock
from PIL import Image
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

from carnet.data.readers import READERS
from carnet.data.readers.coco import coco_year
from carnet.data.readers.flickr import FLICKR8K_CAPTIONS
from carnet.data.readers.keys import arguments_for, check_encoding, check_keys, keys_of
from carnet.data.readers.locating import usual_folders
from carnet.data.readers.paragraphs import image_addresses, read_stanford_paragraphs
from carnet.data.records import Problem, Record
from carnet.errors import CarnetError, require
from carnet.files import PARTIAL_SUFFIX, atomic_write, cache_root
from carnet.settings.component import Component
from carnet.settings.values import check_value

FLICKR8K_URL = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
COCO_URL = "http://images.cocodataset.org"  # plain HTTP, so the checksums matter
MD5 = {
    "Flickr8k_Dataset.zip": "f18a1e2920de5bd84dae7cf08ec78978",
    "Flickr8k_text.zip": "bf6c1abcb8e4a833b7f922104de18627",
    "annotations_trainval2014.zip": "0a379cfc70b0e71301e0f377548639bd",
    "train2014.zip": "0da8c0bd3d6becc4dcb32757491aca88",
    "val2014.zip": "a3d79f5ed8d289b7a7554ce06a5782b3",
    "annotations_trainval2017.zip": "f4bbac642086de4f52a3fdda2de5fa2c",
    "train2017.zip": "cced6f7f71b7629ddf16f17bbcfab6b2",
    "val2017.zip": "442b8da7639aecaf257c1dceb8ba8c80",
}
CHUNK_BYTES = 1 << 20
PARALLEL_IMAGES = 8


@dataclass(frozen=True)
class Archive:
    url: str
    provides: Sequence[str]  # glob patterns: one match means that the contents are there
    folder: str = ""  # under the root, for an archive that brings no folder of its own
    growth: float = 1.02  # of its size when it is unpacked. JPEG files do not compress.

    def is_under(self, root: Path) -> bool:
        return any(any(f.glob(each)) for f in usual_folders(root) for each in self.provides)


def download_if_asked(source: Component, encoding: str = "utf-8") -> list[Problem]:
    """Acts on `data.download`, which only the data sets that can be fetched have."""
    if "download" not in source.arguments:
        return []
    _require_public(source)
    check_value("data.download", source.get("download"), bool | None)
    return download(source, encoding) if source.get("download") else []


def download(source: Component, encoding: str = "utf-8") -> list[Problem]:
    """Fetch what is missing of the data set. Returns the single images that could not be had."""
    _require_public(source)
    check_keys(source, [*keys_of(READERS[source.label]), "download"])
    check_encoding(encoding)
    fetch = DOWNLOADS[source.label]
    calls = arguments_for(fetch, source)
    return [each for arguments in calls for each in fetch(**arguments, encoding=encoding) or []]


def _require_public(source: Component) -> None:
    name = source.label
    require(name in DOWNLOADS, f"data.download works for {', '.join(DOWNLOADS)}, not for {name}.")


def download_flickr8k(root: Path, *, encoding: str) -> None:
    text = Archive(f"{FLICKR8K_URL}/Flickr8k_text.zip", FLICKR8K_CAPTIONS, "Flickr8k_text", 4)
    _install_all([text, Archive(f"{FLICKR8K_URL}/Flickr8k_Dataset.zip", ["*.jpg"])], root)


def download_coco(
    root: Path, year: str | None = None, images: Path | None = None, *, encoding: str
) -> None:
    require(images is None, "data.download puts the images in data.root, so not with data.images.")
    year = coco_year(root, year)
    address = f"{COCO_URL}/annotations/annotations_trainval{year}.zip"
    annotations = Archive(address, [f"captions_train{year}.json"], growth=4)
    parts = f"val{year}", f"train{year}"
    pictures = [Archive(f"{COCO_URL}/zips/{part}.zip", [f"{part}/*.jpg"]) for part in parts]
    _install_all([annotations, *pictures], root)


def download_paragraph_images(
    root: Path, images: Path | None = None, *, encoding: str
) -> list[Problem]:
    addresses = image_addresses(root, encoding)
    records = read_stanford_paragraphs(root, images, encoding=encoding).records
    if not (missing := [record for record in records if not record.path.exists()]):
        return []
    urls = [addresses[record.image_id] for record in missing]
    results = thread_map(_fetch_image, missing, urls, max_workers=PARALLEL_IMAGES, desc="Images")
    return [problem for problem in results if problem]


DOWNLOADS: dict[str, Callable[..., list[Problem] | None]] = {
    "flickr8k": download_flickr8k,
    "coco": download_coco,
    "stanford_paragraphs": download_paragraph_images,
}


def _install_all(archives: Sequence[Archive], root: Path) -> None:
    if missing := [archive for archive in archives if not archive.is_under(root)]:
        _require_room(missing, root)
    for archive in missing:
        _install(archive, root)


def _require_room(archives: Sequence[Archive], root: Path) -> None:
    """All are unpacked in `root`, and one at a time lies in the cache, which may share its disk."""
    sizes = [_size(archive.url) for archive in archives]
    unpacked = sum(size * archive.growth for size, archive in zip(sizes, archives, strict=True))
    needed: dict[int, float] = {}  # by disk
    for folder, size, key in (
        (cache_root(), max(sizes), "CARNET_CACHE"),
        (root, unpacked, "data.root"),
    ):
        nearest = next(f for f in (folder.absolute(), *folder.absolute().parents) if f.exists())
        disk, free = nearest.stat().st_dev, shutil.disk_usage(nearest).free
        needed[disk] = needed.get(disk, 0) + size
        require(
            needed[disk] <= free,
            f"The download needs {needed[disk] / 1e9:.1f} GB on the disk of {folder}, which has "
            f"{free / 1e9:.1f} GB free. Make room, or set {key} to a folder on a larger disk.",
        )


def _size(url: str) -> int:
    """In bytes, or 0 if the server does not say. The download reports a server that is down."""
    request = urllib.request.Request(url, method="HEAD")
    with (
        suppress(OSError, ValueError, HTTPException),
        urllib.request.urlopen(request, timeout=30) as response,
    ):
        return int(response.headers.get("Content-Length", 0))
    return 0


def _install(archive: Archive, root: Path) -> None:
    name = archive.url.rpartition("/")[2]
    saved = cache_root() / "downloads" / name
    try:
        for folder in root, saved.parent:
            folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{saved}.lock"):  # the jobs of a sweep start together
            if not archive.is_under(root):
                downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=CHUNK_BYTES)
                pooch.retrieve(
                    archive.url, f"md5:{MD5[name]}", name, saved.parent, None, downloader
                )
                _unpack(saved, root, archive.folder)
                saved.unlink()
    except (OSError, ValueError, zipfile.BadZipFile) as error:  # ValueError is a wrong checksum
        advice = f"Run the command again, or unpack that file into {root} yourself."
        raise CarnetError(f"Cannot download {archive.url}: {error}\n{advice}") from error


def _unpack(path: Path, root: Path, folder: str) -> None:
    """Unpack aside and then move, so that an interrupted job does not pass for a finished one."""
    with zipfile.ZipFile(path) as archive, TemporaryDirectory(PARTIAL_SUFFIX, ".", root) as aside:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        archive.extractall(Path(aside, folder), tqdm(members, desc=f"Unpacking {path.name}"))
        _move_new_files(Path(aside), root)


def _move_new_files(source: Path, target: Path) -> None:
    for entry in list(source.iterdir()):
        destination = target / entry.name
        if entry.is_dir() and destination.is_dir():
            _move_new_files(entry, destination)
        elif not (destination.exists() or destination.is_symlink()):
            shutil.move(entry, destination)


def _fetch_image(record: Record, url: str) -> Problem | None:
    content = io.BytesIO()
    try:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("not an http or https address")
        pooch.HTTPDownloader(chunk_size=CHUNK_BYTES)(url, content, None)
        Image.open(content)  # an error page, once saved, would never be fetched again
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        return Problem(record.source, None, f"cannot download {url}: {error}")
    with atomic_write(record.path) as file:
        file.write(content.getvalue())
    return None
