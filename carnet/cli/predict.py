"""`carnet predict`"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from carnet.cli.launch import output_folder
from carnet.cli.loading import LoadSettings
from carnet.errors import CarnetError, require
from carnet.files import write_json
from carnet.settings.base import Plain
from carnet.storage.output_kinds import CAPTIONS, FIGURE
from carnet.storage.outputs import Outputs

FIGURES = ("caption", "attention")  # drawn for a single image


@dataclass(frozen=True)
class PredictSettings(LoadSettings):
    ckpt: str | list[str]
    image: str
    output: str | None
    search: Plain


def run(config: Plain) -> None:
    settings = PredictSettings.parse(config)
    from carnet.data.images import find_images
    from carnet.figures.drawing import save_figure

    paths = find_images(str(settings.image))
    outputs = Outputs(paths)
    output = outputs.claim(settings.output, CAPTIONS)
    names = FIGURES if len(paths) == 1 else ()
    figures = {name: outputs.claim(output_folder() / f"{name}.png", FIGURE) for name in names}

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
            if figures:
                drawn = caption.figures()
                for name, figure in drawn.items():
                    save_figure(figure, figures[name])
                saved = " and ".join(f"{name}.png" for name in drawn)
                print(f"Saved {saved} in {output_folder()}", file=sys.stderr)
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
