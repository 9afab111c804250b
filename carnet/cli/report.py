"""`carnet report`"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from carnet.cli.loading import LoadSettings
from carnet.files import write_text
from carnet.settings.base import Plain
from carnet.settings.data import DataPaths
from carnet.settings.model import FeaturePaths
from carnet.settings.values import Count
from carnet.storage.output_kinds import REPORT
from carnet.storage.outputs import Outputs


@dataclass(frozen=True)
class ReportSettings(LoadSettings):
    run: str
    split: Literal["val", "test"]
    output: str | None
    max_images: Count
    data: DataPaths
    encoder: FeaturePaths


def run(config: Plain) -> None:
    settings = ReportSettings.parse(config)
    from carnet.analysis.finished import FinishedRun, reading_data

    finished = FinishedRun.read(Path(str(settings.run)), settings.split)
    default = finished.folder / f"report_{finished.split}.html"
    output = Outputs().claim(settings.output or default, REPORT)

    from carnet.analysis.page import render_report
    from carnet.inference.evaluation import Evaluation

    with settings.loaded(finished.folder) as captioner:
        with reading_data():
            evaluation = Evaluation.load(
                captioner, finished.settings.data.moved(settings.data), settings.encoder, search={}
            )
        write_text(output, render_report(finished, evaluation, settings.max_images))
    print(f"Saved {output} ({output.stat().st_size / 1e6:.1f} MB)", file=sys.stderr)
