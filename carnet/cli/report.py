"""`carnet report`"""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from carnet.cli.launch import job_file
from carnet.cli.loading import LoadSettings
from carnet.errors import require
from carnet.files import write_text
from carnet.metrics.plugins import metric_files
from carnet.settings.base import Plain
from carnet.settings.component import Component
from carnet.settings.data import DataPaths
from carnet.settings.model import FeaturePaths
from carnet.settings.values import Count
from carnet.storage.output_kinds import REPORT
from carnet.storage.outputs import Outputs


@dataclass(frozen=True)
class ReportSettings(LoadSettings):
    run: str | list[str]
    split: Literal["val", "test"]
    output: str | None
    max_images: Count
    data: DataPaths
    encoder: FeaturePaths
    metrics: dict[str, Component]

    def check(self) -> None:
        require(
            isinstance(self.run, str) or len(self.run) in (1, 2),
            "A report shows one run, or two side by side: run=[A,B]. For more, use carnet compare.",
        )


def run(config: Plain) -> None:
    settings = ReportSettings.parse(config)
    from carnet.analysis.finished import FinishedRun, reading_data, require_comparable

    first, *others = settings.run if isinstance(settings.run, list) else [settings.run]
    finished = FinishedRun.read(Path(first), settings.split)
    sources = [finished] + [
        path if path.is_file() else FinishedRun.read(path, settings.split)
        for path in map(Path, others)
    ]
    require_comparable([x for x in sources if isinstance(x, FinishedRun)], vary_search=True)
    default = finished.folder / f"{'side_by_side' if others else 'report'}_{finished.split}.html"
    outputs = Outputs([*others, *metric_files(settings.metrics)])
    output = outputs.claim(job_file(settings.output) or default, REPORT)

    from carnet.analysis.page import render_report
    from carnet.analysis.systems import read_systems
    from carnet.inference.evaluation import Evaluation

    split, systems = read_systems(sources, settings.data)
    with ExitStack() as stack:
        evaluations = {}
        for system in systems:
            if system.run:
                captioner = stack.enter_context(settings.loaded(system.path))
                data = system.run.settings.data.moved(settings.data)
                with reading_data():
                    evaluations[system] = Evaluation.load(captioner, data, settings.encoder, {})
        page = render_report(split, systems, evaluations, settings.metrics, settings.max_images)
    write_text(output, page)
    print(f"Saved {output} ({output.stat().st_size / 1e6:.1f} MB)", file=sys.stderr)
