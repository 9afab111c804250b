"""Checking that image files decode, and naming each by its content."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from carnet.data.images import open_image, quiet_pillow
from carnet.errors import CarnetError
from carnet.files import atomic_write, cache_root, read_json

DIGEST_LENGTH = 32
DIGEST = re.compile(f"[0-9a-f]{{{DIGEST_LENGTH}}}")
MEMO_FILES = 256
QUEUE_LENGTH = 512  # images handed to the threads at a time


@dataclass(frozen=True, slots=True)
class Inspection:
    """Exactly one of the two is set."""

    digest: str | None  # the start of the SHA-256 of the file's bytes
    error: str | None  # why the file cannot be used, without its path


def inspect_images(paths: Sequence[Path]) -> list[Inspection]:
    """One result per path. A good file is decoded once, until its size or times change."""
    memo = _Memo()
    stamps = {path: _stamp(path) for path in paths}  # taken first: a later change must not match
    results = {
        path: Inspection(digest, None)
        for path, stamp in stamps.items()
        if (digest := memo.recall(path, stamp))
    }
    pending = [path for path in stamps if path not in results]
    try:
        for path, result in zip(pending, _inspect_in_threads(pending), strict=True):
            results[path] = result
            if result.digest:
                memo.remember(path, stamps[path], result.digest)
    finally:
        memo.save()  # an interrupted check keeps its progress
    return [results[path] for path in paths]


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return "unknown"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _inspect_in_threads(paths: list[Path]) -> Iterator[Inspection]:
    with (
        quiet_pillow(),
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        tqdm(desc="Checking images", total=len(paths), unit="image", delay=2, leave=False) as bar,
    ):
        for start in range(0, len(paths), QUEUE_LENGTH):
            for result in pool.map(_inspect, paths[start : start + QUEUE_LENGTH]):
                bar.update()
                yield result


def _inspect(path: Path) -> Inspection:
    try:
        open_image(path, at_least=1)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except (CarnetError, OSError) as error:
        return Inspection(None, str(error).removeprefix(f"{path}: ").removesuffix("."))
    return Inspection(digest[:DIGEST_LENGTH], None)


class _Memo:
    """Absolute path to [stamp, digest], in JSON files. One folder's images share a file.

    It only saves time, so a file that is damaged, cannot be written, or is replaced by another
    run's does no harm.
    """

    def __init__(self) -> None:
        self.folder = cache_root() / "images"
        self.known: dict[str, dict[str, object]] = {}
        self.learnt: dict[str, dict[str, object]] = {}

    def recall(self, path: Path, stamp: str) -> str | None:
        name, key = self._place(path)
        if name not in self.known:
            self.known[name] = self._load(name)
        match self.known[name].get(key):
            case [known, str(digest)] if known == stamp and DIGEST.fullmatch(digest):
                return digest
        return None

    def remember(self, path: Path, stamp: str, digest: str) -> None:
        name, key = self._place(path)
        self.learnt.setdefault(name, {})[key] = [stamp, digest]

    def save(self) -> None:
        for name, entries in self.learnt.items():
            merged = self._load(name) | entries  # read again, to keep what other runs have added
            with suppress(CarnetError), atomic_write(self.folder / name) as file:
                file.write(json.dumps(merged).encode())

    def _load(self, name: str) -> dict[str, object]:
        try:
            entries = read_json(self.folder / name)
        except CarnetError:
            return {}
        return entries if isinstance(entries, dict) else {}

    @staticmethod
    def _place(path: Path) -> tuple[str, str]:
        key = str(path.absolute())
        folder = os.fsencode(key.removesuffix(path.name))
        return f"{zlib.crc32(folder) % MEMO_FILES:02x}.json", key
