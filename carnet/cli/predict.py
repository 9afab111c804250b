"""`carnet predict`"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from carnet.cli.launch import output_folder
from carnet.errors import CarnetError, require
from carnet.files import require_output, write_json


def run(config: dict[str, Any]) -> None:
    from carnet.data.images import find_images

    paths = find_images(str(config["image"]))
    output = require_output(config["output"], ".json")

    from carnet.inference.captioner import Captioner

    captioner = Captioner.load(config["ckpt"], config["device"], config["trust"] is True)
    results = []
    stream = captioner.stream(
        paths, on_unreadable=_report if len(paths) > 1 else None, **config["search"]
    )
    for caption in tqdm(
        stream, total=len(paths), unit="image", leave=False, disable=len(paths) <= 32
    ):
        path = Path(str(caption.image))
        tqdm.write(caption.text if len(paths) == 1 else f"{path}\t{caption}")
        if caption.cut:
            tqdm.write(f"{path}: the caption was cut at search.max_length.", sys.stderr)
        results.append((path, caption.text, caption.score, caption.cut))
        if len(paths) == 1:
            names = " and ".join(f"{name}.png" for name in caption.save_figures(output_folder()))
            print(f"Saved {names} in {output_folder()}", file=sys.stderr)
    if output:
        ids = _image_ids(paths)
        write_json(
            output,
            [
                {
                    "image_id": ids[path],
                    "caption": text,
                    "file_name": path.name,
                    "path": str(path),
                    "score": score,
                    "cut": cut,
                }
                for path, text, score, cut in results
            ],
        )
    unread = len(paths) - len(results)
    require(not unread, f"{unread} of {len(paths)} images could not be read.")


def _report(error: CarnetError) -> None:
    tqdm.write(f"Skipped {error}", sys.stderr)


def _image_ids(paths: Sequence[Path]) -> dict[Path, str]:
    """File names, as the readers use, or whole paths where two names are the same."""
    are_distinct = len({path.name for path in paths}) == len(paths)
    return {path: path.name if are_distinct else str(path) for path in paths}
