"""A run's learning curves, and a sweep's scores."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from carnet.analysis.comparison import Comparison, Group
from carnet.analysis.differences import as_typed, is_decided_by
from carnet.analysis.finished import FinishedRun
from carnet.errors import CarnetError
from carnet.files import atomic_write, read_text
from carnet.metrics.headings import HEADINGS
from carnet.storage.output_kinds import PLOT_TITLE

CURVE_POINTS = 300  # of the loss; each is the mean of its batches
SCORE_CURVES = ("Accuracy", "bleu4", "cider")
LOG_RANGE = 4  # values that span this factor, as doublings do, get a logarithmic axis
_COLOURS = ["#2563eb", "#d97706", "#059669", "#dc2626", "#7c3aed", "#0891b2", "#64748b"]
_DOTS: dict[str, Any] = {"color": _COLOURS[0], "marker": "o", "markersize": 3}
_styled = matplotlib.rc_context(
    {
        "text.parse_math": False,  # a $ in a setting is text
        "text.usetex": False,
        "axes.prop_cycle": cycler(color=_COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#94a3b8",
        "axes.grid": True,
        "axes.titlelocation": "left",
        "axes.titlesize": 11,
        "grid.color": "#eef1f5",
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }
)


@_styled
def learning_curves(run: FinishedRun) -> bytes:
    """SVG of the losses and the validation scores, with the best epoch marked."""
    batches = _read_table(run.run.training_table, ["Epoch", "Batch", "Loss"])
    validations = _read_table(run.run.validation_table, ["Epoch", *SCORE_CURVES], ["loss"])
    batches["Epoch"] += batches["Batch"] / batches["Batch"].max() - 1
    smooth = batches.groupby(batches.index // (len(batches) // CURVE_POINTS + 1)).mean()

    figure = Figure((12, 2.5))
    loss, *others = panels = figure.subplots(1, 4, sharex=True)
    loss.plot(smooth["Epoch"], smooth["Loss"], color=_COLOURS[1], linewidth=1.2, label="Training")
    if validations["loss"].notna().any():
        loss.plot(validations["Epoch"], validations["loss"], **_DOTS, label="Validation")
    loss.set_title("Loss")
    loss.legend()
    for axes, column in zip(others, SCORE_CURVES, strict=True):
        axes.plot(validations["Epoch"], (100 * validations[column]).round(2), **_DOTS)
        axes.set_title(f"Validation {HEADINGS[column.lower()]}")
        if validations[column].isna().all():
            axes.text(0.5, 0.5, "Not measured", ha="center", transform=axes.transAxes)
            axes.set_yticks([])
    for axes in panels:
        axes.axvline(run.best_epoch, color="#64748b", linestyle=":")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set_xlabel("Epoch")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


@_styled
def save_sweep_plot(comparison: Comparison, key: str | None, path: Path) -> None:
    """The score against `key`: a dot for each run, and a series for each other setting."""
    groups, score = comparison.groups, comparison.score
    columns = {key: [group.settings[key] for group in groups] for key in comparison.keys}
    numeric = [key for key in columns if all(type(x) in (int, float) for x in columns[key])]
    key = key or max(columns, key=lambda each: (len({*columns[each]}), each in numeric))
    values = list(dict.fromkeys(columns[key]))
    places = {value: value if key in numeric else at for at, value in enumerate(values)}

    others = _keys_of_series({k: column for k, column in columns.items() if k != key})
    series: dict[str, list[Group]] = defaultdict(list)
    for group in sorted(groups, key=lambda each: places[each.settings[key]]):
        series[", ".join(f"{k}={as_typed(group.settings[k])}" for k in others)].append(group)

    figure = Figure((6.4, 4), dpi=150)
    axes = figure.subplots()
    for label, members in series.items():
        xs = [places[group.settings[key]] for group in members]
        means = [100 * group.mean(score) for group in members]
        [line] = axes.plot(xs, means, "o-" if key in numeric else "o", label=label)
        for x, group in zip(xs, members, strict=True):
            ys = [100 * value for value in group.values(score)]
            axes.plot([x] * len(ys), ys, ".-", color=line.get_color(), alpha=0.35)
    if key in numeric and 0 < LOG_RANGE * min(values) <= max(values):
        axes.set_xscale("log")
        axes.minorticks_off()
    labels = list(map(as_typed, values))
    is_crowded = len(labels) * max(map(len, labels)) > 60
    axes.set_xticks(list(places.values()), labels)
    if is_crowded:
        figure.autofmt_xdate()  # slants the labels
    axes.set(xlabel=key, ylabel=f"{HEADINGS[score]} on {groups[0].runs[0].split}", xmargin=0.12)
    if others:
        axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), metadata={"Title": PLOT_TITLE})


def _keys_of_series(columns: dict[str, list[Any]]) -> list[str]:
    """As few keys as decide all the others, so that no line joins rows that differ in any."""
    chosen: list[str] = []
    for key, values in columns.items():
        causes = [tuple(columns[each][row] for each in chosen) for row in range(len(values))]
        if not is_decided_by(values, causes):
            chosen.append(key)
    return chosen


def _read_table(path: Path, columns: list[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    try:
        table = pd.read_csv(io.StringIO(read_text(path)), dtype=float)
        return table[columns].join(table.reindex(columns=list(optional)))
    except (ValueError, KeyError) as error:
        raise CarnetError(f"{path} is damaged: {error}") from error
