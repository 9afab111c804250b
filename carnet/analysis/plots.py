"""A run's learning curves, and a sweep's scores."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from carnet.analysis.comparison import SYSTEM, Comparison, Group
from carnet.analysis.differences import as_typed, deciding_keys
from carnet.analysis.finished import FinishedRun
from carnet.errors import CarnetError
from carnet.files import atomic_write, read_text
from carnet.metrics.headings import SCORES, Score
from carnet.storage.output_kinds import PLOT_TITLE

CURVE_POINTS = 300  # of the loss; each is the mean of its batches
SCORE_CURVES = ("accuracy", "bleu4", "cider")
LOG_RANGE = 4  # values that span this factor, as doublings do, get a logarithmic axis
_COLOURS = ["#2563eb", "#d97706", "#059669", "#dc2626", "#7c3aed", "#0891b2", "#64748b"]
_TEXT, _EDGE, _GRID = "#5d6b82", "#94a3b8", "#eef1f5"
_PAGE_COLOURS = {_COLOURS[0]: "a", _COLOURS[1]: "b", _TEXT: "soft", _EDGE: "edge", _GRID: "line"}
_styled = matplotlib.rc_context(
    {
        "text.parse_math": False,  # a $ in a setting is text
        "text.usetex": False,
        "axes.prop_cycle": cycler(color=_COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": _EDGE,
        "axes.grid": True,
        "grid.color": _GRID,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }
)


@_styled
def learning_curves(runs: Sequence[FinishedRun], scores: Mapping[str, Score]) -> dict[str, str]:
    """An SVG element for the losses and for each validation score, by title.

    The best epoch is marked, and the colours are the page's CSS variables.
    """
    added = [key for key in scores if any(key in run.added_scores for run in runs)]
    charted = {key: SCORES[key] for key in SCORE_CURVES} | {key: scores[key] for key in added}
    panels = {key: Figure((3.3, 2.3)).subplots() for key in ("loss", *charted)}
    for run, colour in zip(runs, _COLOURS, strict=False):
        batches = _read_table(run.run.training_table, ["Epoch", "Batch", "Loss"])
        validations = _read_table(
            run.run.validation_table, ["Epoch", "Accuracy", *SCORE_CURVES[1:]], ["loss", *added]
        ).rename(columns={"Accuracy": "accuracy"})
        batches["Epoch"] += batches["Batch"] / batches["Batch"].max() - 1
        smooth = batches.groupby(batches.index // (len(batches) // CURVE_POINTS + 1)).mean()
        faint: dict[str, Any] = {"color": colour, "alpha": 0.45, "linewidth": 1.2}
        panels["loss"].plot(smooth["Epoch"], smooth["Loss"], **faint, label="Training")
        for key, axes in panels.items():
            if validations[key].notna().any():
                values = validations[key] * (charted[key].scale if key in charted else 1)
                dots: dict[str, Any] = {"color": colour, "marker": "o", "markersize": 3}
                axes.plot(validations["Epoch"], values.round(3), **dots, label="Validation")
            axes.axvline(run.best_epoch, color=colour, linestyle=":", linewidth=1.2)
    lines, labels = panels["loss"].get_legend_handles_labels()
    firsts = {label: lines[labels.index(label)] for label in labels}
    panels["loss"].legend(firsts.values(), firsts, labelcolor=_TEXT, loc="upper center")
    titles = {"loss": "Loss"} | {key: f"Validation {x.label}" for key, x in charted.items()}
    return {titles[key]: _as_svg(axes, panels["loss"].get_xlim()) for key, axes in panels.items()}


def _as_svg(axes: Any, epochs: tuple[float, float]) -> str:
    if not axes.get_legend_handles_labels()[0]:
        axes.text(0.5, 0.5, "Not measured", color=_TEXT, ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_xlim(epochs)
    axes.set_xlabel("Epoch", color=_TEXT)
    axes.tick_params(colors=_TEXT)
    file, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # text stays text, in the page's font
        axes.figure.savefig(file, format="svg", transparent=True, metadata=no_metadata)
    svg = file.getvalue()
    for colour, name in _PAGE_COLOURS.items():
        svg = svg.replace(colour, f"var(--{name})")
    return svg[svg.index("<svg") :]


@_styled
def save_sweep_plot(comparison: Comparison, key: str | None, path: Path) -> None:
    """The score against `key`: a dot for each run, and a series for each other setting."""
    groups, score = comparison.groups, comparison.score
    scale, heading = comparison.scores[score].scale, comparison.scores[score].label
    # Beside a sweep, a file is a level line.
    runs, keys = [group for group in groups if not group.is_file], [*comparison.keys]
    if key != SYSTEM and keys != [SYSTEM]:
        groups, keys = runs, [each for each in keys if each != SYSTEM]
    columns = {key: [group.settings[key] for group in groups] for key in keys}
    numeric = [key for key in columns if all(type(x) in (int, float) for x in columns[key])]
    telling = deciding_keys([group.settings for group in groups], keys)
    key = key or max(columns, key=lambda k: (len({*columns[k]}), k in telling, k in numeric))
    values = list(dict.fromkeys(columns[key]))
    places = {value: value if key in numeric else at for at, value in enumerate(values)}

    # No line may join rows that differ in any other key.
    others = deciding_keys([group.settings for group in groups], [k for k in keys if k != key])
    series: dict[str, list[Group]] = defaultdict(list)
    for group in sorted(groups, key=lambda each: places[each.settings[key]]):
        series[", ".join(f"{k}={as_typed(group.settings[k])}" for k in others)].append(group)

    figure = Figure((6.4, 4), dpi=150)
    axes = figure.subplots()
    for label, members in series.items():
        xs = [places[group.settings[key]] for group in members]
        means = [scale * group.mean(score) for group in members]
        [line] = axes.plot(xs, means, "o-" if key in numeric else "o", label=label)
        for x, group in zip(xs, members, strict=True):
            ys = [scale * value for value in group.values(score)]
            axes.plot([x] * len(ys), ys, ".-", color=line.get_color(), alpha=0.35)
    files = [group for group in comparison.groups if group not in groups]
    for group in files:
        level, name = scale * group.mean(score), group.settings[SYSTEM]
        axes.axhline(level, color=_COLOURS[-1], linestyle="--", linewidth=1)
        axes.annotate(name, (0.01, level), xycoords=axes.get_yaxis_transform(), va="bottom")
    if key in numeric and 0 < LOG_RANGE * min(values) <= max(values):
        axes.set_xscale("log")
        axes.minorticks_off()
    labels = list(map(as_typed, values))
    is_crowded = len(labels) * max(map(len, labels)) > 60
    axes.set_xticks(list(places.values()), labels)
    if is_crowded:
        figure.autofmt_xdate()  # slants the labels
    axes.set(xlabel=key, ylabel=f"{heading} on {comparison.split}", xmargin=0.12)
    if others:
        axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), metadata={"Title": PLOT_TITLE})


def _read_table(path: Path, columns: list[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    try:
        table = pd.read_csv(io.StringIO(read_text(path)), dtype=float)
        return table[columns].join(table.reindex(columns=list(optional)))
    except (ValueError, KeyError) as error:
        raise CarnetError(f"{path} is damaged: {error}") from error
