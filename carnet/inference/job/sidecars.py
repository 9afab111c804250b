"""A text file beside each picture, as `data=table` and image generators' trainers read them."""

import os
from pathlib import Path

from carnet.data.picture_files import file_holding
from carnet.data.picture_lists import Report
from carnet.errors import require
from carnet.files import PARTIAL_SUFFIX
from carnet.inference.job.plan import Entry, Plan


class Sidecars:
    def __init__(self, plan: Plan, report: Report) -> None:
        self._plan, self._report = plan, report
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
            try:
                partial.write_text(f"{caption}\n", encoding="utf-8")
                partial.rename(file)
            except OSError as error:  # one read-only folder must not hold up the others
                self._report(f"{file}: it cannot be written ({error.strerror}).")

    def _file(self, entry: Entry) -> Path:
        """photo.txt, or photo.jpg.txt where there is also a photo.png."""
        is_shared = self._plan.shares_stem(entry)
        return Path(f"{entry.path}.txt") if is_shared else Path(entry.path).with_suffix(".txt")
