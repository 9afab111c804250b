"""A text file beside each picture, as `data=table` and image generators' trainers read them."""

import os
from pathlib import Path

from carnet.data.picture_files import file_holding
from carnet.errors import require
from carnet.files import PARTIAL_SUFFIX, writing
from carnet.inference.job.plan import Entry, Plan


class Sidecars:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        for path in (Path(entry.path) for entry in plan.entries()):
            require(
                file_holding(path) == path,
                f"{path} lies inside a shard, so it can have no sidecar. Use output=FILE.",
            )
        plan.index_stems()

    def exists(self, entry: Entry) -> bool:
        return os.path.lexists(f"{entry.path}.txt") or os.path.lexists(self._file(entry))

    def write(self, entry: Entry, caption: str) -> None:
        """Unless it has one. A kill leaves no empty file, which would then count as one."""
        if not self.exists(entry):
            file = self._file(entry)
            partial = file.with_name(f".carnet-{entry.place}{PARTIAL_SUFFIX}")
            with writing(file):
                partial.write_text(f"{caption}\n", encoding="utf-8")
                partial.rename(file)

    def _file(self, entry: Entry) -> Path:
        """photo.txt, or photo.jpg.txt where there is also a photo.png."""
        is_shared = self._plan.shares_stem(entry)
        return Path(f"{entry.path}.txt") if is_shared else Path(entry.path).with_suffix(".txt")
