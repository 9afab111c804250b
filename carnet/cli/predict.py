"""`carnet predict`"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from carnet.cli.launch import output_folder
from carnet.cli.loading import LoadSettings
from carnet.errors import CarnetError, require
from carnet.files import require_output, write_json
from carnet.settings.base import Plain


@dataclass(frozen=True)
class PredictSettings(LoadSettings):
    ckpt: str | list[str]
    image: str
    output: str | None
    search: Plain


def run(config: Plain) -> None:
    settings = PredictSettings.parse(config)
    from carnet.data.images import find_images

    paths = find_images(str(settings.image))
    output = require_output(settings.output, ".json")

    with settings.loaded(settings.ckpt) as captioner:
        results = []
        stream = captioner.stream(
            paths, on_unreadable=_report if len(paths) > 1 else None, **settings.search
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
                names = " and ".join(
                    f"{name}.png" for name in caption.save_figures(output_folder())
                )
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
