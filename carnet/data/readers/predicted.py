"""Where the pictures of `carnet predict`'s rows are. Their paths start where that command ran."""

from collections.abc import Callable, Sequence
from pathlib import Path

from carnet.data import disk
from carnet.data.picture_files import file_holding


def path_matcher(
    sample: Sequence[str], table: Path, images: Path | None, root: Path
) -> Callable[[str, str | None], list[Path]]:
    """One way from a row's path to its file: the one that finds most of the `sample`.

    `images` is where the pictures have moved to, or any folder that their paths pass through.
    """

    def locate(name: str, start: Path, dropped: int) -> Path:
        return start.joinpath(*Path(name).parent.parts[dropped:], Path(name).name)

    def count(way: tuple[Path, int]) -> int:
        return sum(disk.is_file(file_holding(locate(name, *way))) for name in sample)

    table = disk.absolute(table)
    ways = [] if images else [(start, 0) for start in (*table.parents, root, disk.absolute("."))]
    depth = max((len(Path(name).parts) for name in sample), default=1)
    for dropped in range(depth):
        ways += [(start, dropped) for start in ([images] if images else [table.parent, root])]
    if images and any(Path(name).is_absolute() for name in sample):
        ways.append(ways.pop(0))  # whole, such a path would ignore `images`
    best = max(ways, key=count)
    return lambda name, _: [locate(name, *best)]
