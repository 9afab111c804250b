"""`carnet cache`"""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from carnet.errors import CarnetError, require_choice
from carnet.files import feature_cache_root, read_json
from carnet.settings.base import Plain, Settings

DESCRIBED = ("size", "resize", "grid", "stages", "regions", "bfloat16", "flip")


@dataclass(frozen=True)
class CacheSettings(Settings):
    clear: str | None


def run(config: Plain) -> None:
    settings = CacheSettings.parse(config)
    root = feature_cache_root()
    entries = {about.parent.name: about.parent for about in sorted(root.glob("*/about.json"))}
    if (chosen := settings.clear) is not None:
        require_choice("clear", chosen, [*entries, "all"])
        for name in entries if chosen == "all" else [chosen]:
            print(f"Cleared {_describe(entries[name])}")
            shutil.rmtree(entries[name])
        return
    print(f"Feature cache in {root}: {len(entries)} entries")
    for folder in entries.values():
        print(_describe(folder))


def _describe(folder: Path) -> str:
    size = sum(file.stat().st_size for file in folder.iterdir())
    images = len({key for keys in folder.glob("*.keys") for key in keys.read_bytes().split()})
    line = f"{folder.name}  {images:>8,} images  {size / 1e9:>7.2f} GB"
    with suppress(CarnetError):
        about = read_json(folder / "about.json")
        shown = filter(about.get, DESCRIBED)
        line += f"  {about['weights']} " + " ".join(f"{key}={about[key]}" for key in shown)
    return line
