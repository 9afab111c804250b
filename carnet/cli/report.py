"""`carnet report`"""

import sys
from pathlib import Path
from typing import Any

from carnet.errors import require_number
from carnet.files import require_output, write_text


def run(config: dict[str, Any]) -> None:
    from carnet.analysis.finished import FinishedRun, reading_data

    require_number("max_images", config["max_images"], int, 1, 10**6)
    finished = FinishedRun.read(Path(str(config["run"])), config["split"])
    default = finished.folder / f"report_{finished.split}.html"
    output = require_output(config["output"], ".html") or default

    from carnet.analysis.page import render_report
    from carnet.inference.captioner import Captioner
    from carnet.inference.evaluation import Evaluation

    captioner = Captioner.load(finished.folder, config["device"], config["trust"] is True)
    with reading_data():
        evaluation = Evaluation.load(captioner, config["data"], config["encoder"], search={})
    write_text(output, render_report(finished, evaluation, config["max_images"]))
    print(f"Saved {output} ({output.stat().st_size / 1e6:.1f} MB)", file=sys.stderr)
