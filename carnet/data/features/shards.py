"""One file of cached features, which knows when it has been damaged.

`NAME.npy` is a half-precision table, and `NAME.keys` names its rows by image digest. `NAME.check`
is written last. It has their checksum, and the sizes and times at which that last held, so that
files which nothing has touched need not be read through.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import torch

from carnet.errors import CarnetError
from carnet.files import atomic_write, file_stamp, write_text
from carnet.types import Features


class Shard:
    def __init__(self, path: Path) -> None:
        """Raises OSError or ValueError if it is absent or damaged."""
        self.table, self.keys = path.with_suffix(".npy"), path.with_suffix(".keys")
        check = path.with_suffix(".check")
        self.checksum, recorded = check.read_text().splitlines()
        self.stamp, self.is_damaged = recorded, False
        self.verify()
        if self.stamp != recorded:  # it was copied or touched
            with suppress(CarnetError):
                write_text(check, f"{self.checksum}\n{self.stamp}")
        mapped = np.load(self.table, mmap_mode="r")
        self.row_type, self.start = mapped.dtype, mapped.offset

    @classmethod
    def write(cls, path: Path, digests: Sequence[str], features: Features) -> Self:
        parts = {name: x.numpy() for name, x in features._asdict().items() if x is not None}
        table = np.empty(len(digests), [(name, x.dtype, x.shape[1:]) for name, x in parts.items()])
        for name, part in parts.items():
            table[name] = part
        files = path.with_suffix(".npy"), path.with_suffix(".keys")
        with atomic_write(files[0]) as file:
            np.save(file, table)
        write_text(files[1], "\n".join(digests))
        write_text(path.with_suffix(".check"), f"{_checksum(*files)}\n{_stamp(*files)}")
        return cls(path)

    def digests(self) -> list[str]:
        return self.keys.read_text().split()

    def verify(self) -> None:
        if (stamp := _stamp(self.table, self.keys)) != self.stamp:
            self.stamp = stamp
            self.is_damaged = _checksum(self.table, self.keys) != self.checksum
        if self.is_damaged:
            raise OSError(f"{self.table} is damaged")


def read_rows(places: Sequence[tuple[Shard, int]], with_regions: bool) -> Features:
    """Raises OSError. Nothing stays open or mapped, so the number of shards costs nothing."""
    types = {shard.row_type for shard, _ in places}
    row_type, parts = places[0][0].row_type, {}
    for name in row_type.names if with_regions else ["pooled"]:
        shapes = {each[name].shape for each in types}  # masked regions may differ in number
        allocate = np.empty if len(shapes) == 1 else np.zeros
        parts[name] = allocate((len(places), *max(shapes)), row_type[name].base)
    for shard in {shard for shard, _ in places}:
        shard.verify()
    for index, (shard, row) in enumerate(places):
        with open(shard.table, "rb", buffering=0) as file:  # noqa: PTH123 (Path.open is slower)
            for name, part in parts.items():
                field, offset = shard.row_type.fields[name]
                file.seek(shard.start + row * shard.row_type.itemsize + offset)
                if file.readinto(part[index, : field.shape[0]].data) != field.itemsize:
                    raise OSError(f"{shard.table} is cut short")
    return Features(**{name: torch.from_numpy(part) for name, part in parts.items()})


def _stamp(*files: Path) -> str:
    return " ".join(map(file_stamp, files))


def _checksum(*files: Path) -> str:
    checksum = 0
    for path in files:
        with path.open("rb") as file:
            while block := file.read(2**20):
                checksum = zlib.crc32(block, checksum)
    return str(checksum)
