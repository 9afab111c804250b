"""`carnet compare`"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from carnet.cli.launch import job_file, output_folder, refuse_idle_keys
from carnet.errors import require, require_choice
from carnet.files import write_text
from carnet.metrics.plugins import metric_files
from carnet.settings.base import Plain, Settings
from carnet.settings.component import Component
from carnet.settings.data import DataPaths
from carnet.settings.values import Between, Seed
from carnet.storage.output_kinds import PLOT, TABLE
from carnet.storage.outputs import Outputs

if TYPE_CHECKING:
    from carnet.analysis.systems import Source, Split, System


@dataclass(frozen=True)
class CompareSettings(Settings):
    runs: str | list[str]
    split: Literal["val", "test"]
    baseline: str | None
    score: str
    vary_search: bool
    confidence: Annotated[float, Between(0.5, 0.999)]
    resamples: Annotated[int, Between(100, 10**6)]
    seed: Seed
    output: str | None
    names: list[str] | None
    columns: list[str] | None
    plot: str | None
    x: str | None
    metrics: dict[str, Component]
    device: str | int | None
    data: DataPaths
    references: str | None
    images: str | None


def run(config: Plain) -> None:
    settings = CompareSettings.parse(config)
    from carnet.analysis.comparison import compare, find_baseline, group_systems
    from carnet.analysis.finished import FinishedRun, find_sources, require_comparable
    from carnet.analysis.formats import FORMATS, as_markdown
    from carnet.analysis.plots import save_sweep_plot
    from carnet.cli.defaults import default_settings

    names = settings.runs if isinstance(settings.runs, list) else [settings.runs]
    sources = find_sources([Path(str(name)) for name in names], settings.split)
    require(len(sources) > 1, "A comparison needs at least two runs or files.")
    require_comparable([x for x in sources if isinstance(x, FinishedRun)], settings.vary_search)
    outputs = Outputs([*names, settings.references, *metric_files(settings.metrics)])
    output = outputs.claim(job_file(settings.output), TABLE)
    plot = outputs.claim(job_file(settings.plot) or output_folder() / "compare.png", PLOT)

    split, systems = _read(settings, sources)
    groups = group_systems(systems, default_settings, settings.names)
    options = "score", "columns", "confidence", "resamples", "seed"
    comparison = compare(
        split,
        groups,
        find_baseline(groups, settings.baseline),
        **{key: getattr(settings, key) for key in options},
    )
    if settings.x is not None:
        require_choice("x", settings.x, comparison.keys)
    print(as_markdown(comparison), end="")
    if output:
        write_text(output, FORMATS[output.suffix.lower()](comparison))
    if comparison.keys:
        save_sweep_plot(comparison, settings.x, plot)
        print(f"Saved {plot}", file=sys.stderr)
    else:
        print("No setting differs, so there is nothing to plot.", file=sys.stderr)


def _read(settings: CompareSettings, sources: list[Source]) -> tuple[Split, list[System]]:
    from carnet.analysis.systems import measured, pictures_of_files, read_systems
    from carnet.data.records import Record
    from carnet.inference.measuring import needs_of

    runs = [each for each in sources if not isinstance(each, Path)]
    needs = needs_of(settings.metrics)
    idle = dict.fromkeys(("references", "images"), "with runs, which have their own data")
    if not runs:
        idle = dict.fromkeys(("split", "data", "vary_search"), "without a run")
    if "images" not in needs:
        idle["images"] = "without a score that looks at them, such as metrics=[clip]"
    if not settings.metrics:
        idle["device"] = "without metrics="
    refuse_idle_keys(idle)
    stores = next((each for each in runs if each.stored_references), None)
    if stores and any(settings.data.plain().values()) and not needs & {"images", "annotations"}:
        print(f"The data is not read: {stores.folder} stores the references.", file=sys.stderr)

    references = Path(settings.references) if settings.references else None
    split, systems = read_systems(sources, settings.data, references)

    def pictures(needs: set[str]) -> dict[str, Record]:
        if references:
            return pictures_of_files(split, references, settings.images, needs)
        return runs[0].records(settings.data, split.ids)

    return split, measured(split, systems, settings.metrics, pictures, settings.device)
