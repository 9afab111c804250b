"""Fetching public data sets. Files that are already in the data folder are left as they are."""

import io
import shutil
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch
from filelock import FileLock
from PIL import Image
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

from carnet.data.readers import call_with_keys
from carnet.data.readers.coco import coco_year
from carnet.data.readers.flickr import FLICKR8K_CAPTIONS
from carnet.data.readers.locating import usual_folders
from carnet.data.readers.paragraphs import image_addresses, read_stanford_paragraphs
from carnet.data.records import Problem, Record
from carnet.errors import CarnetError, require
from carnet.files import PARTIAL_SUFFIX, atomic_write, cache_root
from carnet.settings.component import Component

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


def download(source: Component, encoding: str = "utf-8") -> list[Problem]:
    """Fetch what is missing of the data set. Returns the single images that could not be had."""
    name = source.label
    require(name in DOWNLOADS, f"data.download works for {', '.join(DOWNLOADS)}, not for {name}.")
    return call_with_keys(DOWNLOADS[name], source.updated(encoding=encoding)) or []


def download_flickr8k(root: Path) -> None:
    _install(Archive(f"{FLICKR8K_URL}/Flickr8k_text.zip", FLICKR8K_CAPTIONS, "Flickr8k_text"), root)
    _install(Archive(f"{FLICKR8K_URL}/Flickr8k_Dataset.zip", ["*.jpg"]), root)


def download_coco(root: Path, year: str | None = None) -> None:
    year = coco_year(root, year)
    annotations = f"{COCO_URL}/annotations/annotations_trainval{year}.zip"
    _install(Archive(annotations, [f"captions_train{year}.json"]), root)
    for part in f"val{year}", f"train{year}":
        _install(Archive(f"{COCO_URL}/zips/{part}.zip", [f"{part}/*.jpg"]), root)


def download_paragraph_images(
    root: Path, images: Path | None = None, encoding: str = "utf-8"
) -> list[Problem]:
    addresses = image_addresses(root, encoding)
    records = read_stanford_paragraphs(root, images, encoding).records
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


def _install(archive: Archive, root: Path) -> None:
    def is_there() -> bool:
        return any(any(f.glob(each)) for f in usual_folders(root) for each in archive.provides)

    if is_there():
        return
    name = archive.url.rpartition("/")[2]
    saved = cache_root() / "downloads" / name
    try:
        for folder in root, saved.parent:
            folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{saved}.lock"):  # the jobs of a sweep start together
            if not is_there():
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
