"""`carnet compare`"""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from carnet.cli.launch import output_folder
from carnet.errors import require, require_choice, require_number
from carnet.files import require_output, write_text

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def run(config: dict[str, Any]) -> None:
    from carnet.analysis.comparison import compare, require_comparable
    from carnet.analysis.finished import find_runs
    from carnet.analysis.formats import FORMATS, as_markdown
    from carnet.analysis.plots import save_sweep_plot

    require_number("confidence", config["confidence"], float, 0.5, 0.999)
    require_number("resamples", config["resamples"], int, 100, 10**6)
    require_number("seed", config["seed"], int, 0, 2**32 - 1)
    names = config["runs"] if isinstance(config["runs"], list) else [config["runs"]]
    runs = find_runs([Path(str(name)) for name in names], config["split"])
    require_comparable(runs, config["vary_search"] is True)
    captions = config["data"]["captions"] or runs[0].config["data"].get("captions")
    output = _output(config, "output", FORMATS, captions)
    plot = _output(config, "plot", PLOT_SUFFIXES) or output_folder() / "compare.png"

    options = {key: config[key] for key in ("baseline", "score", "confidence", "resamples", "seed")}
    comparison = compare(runs, moved=config["data"], **options)
    if config["x"] is not None:
        require_choice("x", config["x"], comparison.keys)
    print(as_markdown(comparison), end="")
    if output:
        write_text(output, FORMATS[output.suffix.lower()](comparison))
    if comparison.keys:
        save_sweep_plot(comparison, config["x"], plot)
        print(f"Saved {plot}", file=sys.stderr)
    else:
        print("No setting differs, so there is nothing to plot.", file=sys.stderr)


def _output(
    config: dict[str, Any], key: str, suffixes: Collection[str], *inputs: object
) -> Path | None:
    name = config[key]
    suffix = Path(str(name)).suffix.lower()
    require(name is None or suffix in suffixes, f"{key}={name} must end in {', '.join(suffixes)}.")
    return require_output(name, suffix, *inputs)
