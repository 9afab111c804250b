"""What a command may write: a new file or its own earlier output, and nothing else."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import overload

from carnet.errors import CarnetError, require
from carnet.storage.output_kinds import Kind

Name = str | Path


class Outputs:
    """One command's files. It claims each output before the work that fills it."""

    def __init__(self, inputs: Iterable[Name | None] = ()) -> None:
        self._inputs: list[Name] = []
        self._claimed: list[Path] = []
        self.protect(inputs)

    def protect(self, inputs: Iterable[Name | None]) -> None:
        """Name files that the command reads. Some are known only once the data has been read."""
        self._inputs += filter(None, inputs)
        for path in self._claimed:
            self._require_no_input(path)

    @overload
    def claim(self, name: Name, kind: Kind) -> Path: ...
    @overload
    def claim(self, name: Name | None, kind: Kind) -> Path | None: ...
    def claim(self, name: Name | None, kind: Kind) -> Path | None:
        """The path to write to, which for a link is the file that it leads to."""
        if name is None:
            return None
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on a name like ~a.json)
        try:
            real = Path(os.path.realpath(path))
            self._require_free(path, real, kind)
            _try_writing(real)
        except OSError as error:
            raise CarnetError(f"Cannot write {path}: {error.strerror}.") from error
        self._claimed.append(real)
        return real if path.is_symlink() else path

    def _require_free(self, path: Path, real: Path, kind: Kind) -> None:
        suffixes = ", ".join(kind.suffixes)
        require(not real.is_dir(), f"{path} is a folder. Name a file that ends in {suffixes}.")
        self._require_no_input(path)
        for each in (path, real):
            require(each.suffix.lower() in kind.suffixes, f"{each} must end in {suffixes}.")
        for other in self._claimed:
            require(
                not (real.is_relative_to(other) or other.is_relative_to(real)),
                f"{path} is named for two outputs. Give each a file of its own.",
            )
        if run := _run_that_keeps(real):
            raise CarnetError(f"{path} belongs to the record of the run in {run}. Write elsewhere.")
        if os.path.lexists(real):
            require(
                real.is_file() and (not kind.recognises or kind.recognises(real.read_bytes())),
                f"{path} exists already, and is not {kind.name}. Write elsewhere, or remove it.",
            )
            require(os.access(real, os.W_OK), f"Cannot write {path}: it is read-only.")

    def _require_no_input(self, path: Path) -> None:
        for each in self._inputs if path.exists() else ():
            with suppress(OSError, ValueError):  # the input's reader will say what is wrong with it
                is_same = path.samefile(os.path.expanduser(each))  # noqa: PTH111
                require(not is_same, f"{path} is also an input, and would be overwritten.")


def _run_that_keeps(path: Path) -> Path | None:
    """The run that has written this file, or will."""
    for folder in path.parents[:3]:
        if (folder / "config.yaml").exists() or (folder / "checkpoints").exists():
            from carnet.storage.runs import Run  # scoring a file should not wait for this

            run = Run(folder)
            put_aside = [folder / "earlier" / path.parent.name / each.name for each in run.results]
            if str(path).lower() in {str(each).lower() for each in (*run.files, *put_aside)}:
                with suppress(CarnetError):  # the config of another program
                    if run.best.exists() or run.last.exists() or run.read_settings():
                        return folder
    return None


def _try_writing(path: Path) -> None:
    """Make a file of that name, and the folders that it lacks, where they leave no trace."""
    existing = next(folder for folder in path.parents if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".", dir=existing) as folder:
        trial = folder / path.relative_to(existing)
        trial.parent.mkdir(parents=True, exist_ok=True)
        trial.touch()
