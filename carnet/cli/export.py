"""`carnet export`"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from carnet.errors import require
from carnet.settings.config import PATH_SETTINGS, place


def run(config: dict[str, Any]) -> None:
    from carnet.settings.search import SearchSettings
    from carnet.storage.checkpoint import BACKBONE, Checkpoint, find_checkpoint

    for flag in ("backbone", "half"):
        require(isinstance(config[flag], bool), f"{flag}={config[flag]} must be true or false.")
    source, output = find_checkpoint(str(config["ckpt"])), Path(config["output"])
    require(not output.exists(), f"{output} exists already. Choose another output.")
    checkpoint = replace(Checkpoint.load(source, config["trust"] is True), training=None)
    stored = checkpoint.config
    stored["search"] = vars(SearchSettings(**stored["search"]).updated(config["search"]))
    for key in (*PATH_SETTINGS, "init_from"):  # the file is for others: it names no folder of ours
        settings, name = place(stored, key)
        if name in settings:
            settings[name] = None

    if config["half"]:
        checkpoint.weights = {
            name: x.half() if x.is_floating_point() and not name.startswith(BACKBONE) else x
            for name, x in checkpoint.weights.items()
        }
    if config["backbone"] and (backbone := checkpoint.model().backbone):
        require(not stored["search"]["rerank"], "Reranking needs a download: add search.rerank=0.")
        checkpoint.weights |= backbone.state_dict(prefix=BACKBONE)
        checkpoint.architecture = backbone.architecture()
    checkpoint.save(output)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
