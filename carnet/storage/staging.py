"""Several files that appear together, or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from carnet.errors import CarnetError
from carnet.files import PARTIAL_SUFFIX


@contextmanager
def staged(folder: Path, last: str) -> Iterator[Path]:
    """A place to write files that then move to `folder`. The one named `last` marks them whole."""
    try:
        existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", existing) as name:
            yield Path(name)
            folder.mkdir(parents=True, exist_ok=True)
            for file in sorted(Path(name).iterdir(), key=lambda file: file.name == last):
                file.replace(folder / file.name)
    except OSError as error:
        raise CarnetError(f"Cannot write in {folder}: {error.strerror or error}.") from error
