"""`carnet cache`"""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from carnet.errors import CarnetError, require, require_choice
from carnet.files import cache_root, feature_cache_root, read_json
from carnet.settings.base import Plain, Settings

DESCRIBED = ("size", "resize", "grid", "stages", "regions", "precision", "flip")


@dataclass(frozen=True)
class CacheSettings(Settings):
    clear: str | None


def run(config: Plain) -> None:
    settings = CacheSettings.parse(config)
    from carnet.data.features.entries import clear_unless_in_use, list_entries
    from carnet.data.prepared import prepared_root

    entries = list_entries()
    if (chosen := settings.clear) is not None:
        require_choice("clear", chosen, [*entries, "prepared", "all"])
        for name in (name for name in entries if chosen in (name, "all")):
            description = _describe(entries[name])
            if clear_unless_in_use(entries[name]):
                print(f"Cleared {description}")
            else:
                require(chosen == "all", f"{name} is in use. Clear it when that run has ended.")
                print(f"Kept, as a run is using it: {description}")
        if chosen == "all":  # copies from Parquet files, which a run can make again at any time
            shutil.rmtree(cache_root() / "row_groups", ignore_errors=True)
        if chosen in ("prepared", "all"):  # a run that has mapped these files keeps them
            shutil.rmtree(prepared_root(), ignore_errors=True)
        return
    print(f"Feature cache in {feature_cache_root()}: {len(entries)} entries")
    for folder in entries.values():
        print(_describe(folder))
    if size := sum(file.stat().st_size for file in prepared_root().glob("[!.]*")):
        print(f"Records and tokens in {prepared_root()}: {size / 1e9:.2f} GB (clear=prepared)")


def _describe(folder: Path) -> str:
    size = sum(file.stat().st_size for file in folder.glob("*.np[yz]"))
    images = len({key for keys in folder.glob("*.keys") for key in keys.read_bytes().split()})
    line = f"{folder.name}  {images:>8,} images  {size / 1e9:>7.2f} GB"
    with suppress(CarnetError):
        about = read_json(folder / "about.json")
        shown = filter(about.get, DESCRIBED)
        line += f"  {about['weights']} " + " ".join(f"{key}={about[key]}" for key in shown)
        if "class" not in about:
            line += "  (from an earlier carnet, and no longer read)"
    return line
