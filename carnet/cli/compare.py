"""`carnet compare`"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from carnet.cli.launch import output_folder
from carnet.errors import require_choice
from carnet.files import write_text
from carnet.settings.base import Plain, Settings
from carnet.settings.data import DataPaths
from carnet.settings.values import Between, Seed
from carnet.storage.output_kinds import PLOT, TABLE
from carnet.storage.outputs import Outputs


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
    plot: str | None
    x: str | None
    data: DataPaths


def run(config: Plain) -> None:
    settings = CompareSettings.parse(config)
    from carnet.analysis.comparison import compare, require_comparable
    from carnet.analysis.finished import find_runs
    from carnet.analysis.formats import FORMATS, as_markdown
    from carnet.analysis.plots import save_sweep_plot
    from carnet.cli.defaults import default_settings

    names = settings.runs if isinstance(settings.runs, list) else [settings.runs]
    runs = find_runs([Path(str(name)) for name in names], settings.split)
    require_comparable(runs, settings.vary_search)
    outputs = Outputs()
    output = outputs.claim(settings.output, TABLE)
    plot = outputs.claim(settings.plot or output_folder() / "compare.png", PLOT)

    options = {
        key: getattr(settings, key)
        for key in ("baseline", "score", "confidence", "resamples", "seed")
    }
    comparison = compare(runs, moved=settings.data, defaults=default_settings, **options)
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
