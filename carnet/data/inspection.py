"""Checking that image files decode, and naming each by its content."""

import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from carnet.data.copies import DECODED_SIDE, HASH_BYTES, perceptual_hash
from carnet.data.images import DIGEST_LENGTH, open_with_digest, quiet_pillow
from carnet.data.picture_files import picture_stamp
from carnet.errors import CarnetError
from carnet.files import atomic_write, cache_root, read_json

DIGEST = re.compile(f"[0-9a-f]{{{DIGEST_LENGTH}}}")
PERCEPTUAL = re.compile(f"[0-9a-f]{{{2 * HASH_BYTES}}}")
MEMO_FILES = 256
QUEUE_LENGTH = 512  # images handed to the threads at a time
TASKS = 32  # that those are divided into, since a task has its own cost


@dataclass(frozen=True, slots=True)
class Inspection:
    """Either `digest` or `error` is set."""

    digest: str | None  # the start of the SHA-256 of the file's bytes
    error: str | None  # why the file cannot be used, without its path
    perceptual: bytes = b""  # a hash that copies nearly share


def inspect_images(paths: Sequence[Path]) -> list[Inspection]:
    """One result per path. A good file is decoded once, until its size or times change."""
    memo = _Memo()
    stamps = list(map(picture_stamp, paths))  # taken first: a later change must not match
    names = [str(path.absolute()) for path in paths]
    results = list(map(memo.recall, names, stamps, strict=True))
    pending = [place for place, result in enumerate(results) if result is None]
    pending.sort(key=names.__getitem__)  # the order of an archive's members
    try:
        inspected = _inspect_in_threads([paths[place] for place in pending])
        for place, result in zip(pending, inspected, strict=True):
            results[place] = result
            if result.digest:
                memo.remember(names[place], stamps[place], result)
    finally:
        memo.save()  # an interrupted check keeps its progress
    return list(filter(None, results))


def _inspect_in_threads(paths: list[Path]) -> Iterator[Inspection]:
    with (
        quiet_pillow(),
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        tqdm(desc="Checking images", total=len(paths), unit="image", delay=2, leave=False) as bar,
    ):
        for start in range(0, len(paths), QUEUE_LENGTH):
            queued = paths[start : start + QUEUE_LENGTH]
            size = math.ceil(len(queued) / TASKS)
            tasks = (queued[first : first + size] for first in range(0, len(queued), size))
            for results in pool.map(lambda task: list(map(inspect_image, task)), tasks):
                bar.update(len(results))
                yield from results


def inspect_image(path: Path) -> Inspection:
    try:
        picture, digest = open_with_digest(path, DECODED_SIDE, aligned=True)
    except CarnetError as error:
        return Inspection(None, str(error).removeprefix(f"{path}: ").removesuffix("."))
    return Inspection(digest, None, perceptual_hash(picture))


class _Memo:
    """Absolute path to [stamp, digest, perceptual hash], in a JSON file for each folder.

    It only saves time, so a file that is damaged, cannot be written, or is replaced by another
    run's does no harm.
    """

    def __init__(self) -> None:
        self.folder = cache_root() / "images"
        self.known: dict[str, dict[str, object]] = {}
        self.learnt: dict[str, dict[str, object]] = {}

    def recall(self, path: str, stamp: str) -> Inspection | None:
        name = self._file_for(path)
        if name not in self.known:
            self.known[name] = self._load(name)
        match self.known[name].get(path):
            case [known, str(digest), str(perceptual)] if known == stamp:
                if DIGEST.fullmatch(digest) and PERCEPTUAL.fullmatch(perceptual):
                    return Inspection(digest, None, bytes.fromhex(perceptual))
        return None

    def remember(self, path: str, stamp: str, found: Inspection) -> None:
        entries = self.learnt.setdefault(self._file_for(path), {})
        entries[path] = [stamp, found.digest, found.perceptual.hex()]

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
    def _file_for(path: str) -> str:
        folder = os.fsencode(path.rpartition(os.sep)[0])
        return f"{zlib.crc32(folder) % MEMO_FILES:02x}.json"
