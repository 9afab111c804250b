"""A comparison as a Markdown, LaTeX or CSV table."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from typing import Any

from carnet.analysis.comparison import SYSTEM, Comparison, Difference, Group
from carnet.analysis.differences import ABSENT, as_typed, deciding_keys
from carnet.files import as_cell
from carnet.metrics.headings import Score

_NOT_IN_PAPERS = ("accuracy", "bleu1", "bleu2", "bleu3", "object_words")
_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"[": "{[}", "*": "{*}"},  # which would be read as part of the \\ that ends the row above
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "},
}
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")  # not hidden_dim


def as_markdown(comparison: Comparison) -> str:
    scores, compared = _columns(comparison), comparison.scores[comparison.score]
    labels = [_escape_markdown(score.label) for score in scores.values()]
    change = _escape_markdown(f"{compared.heading} ({100 * comparison.confidence:g}% interval)")
    rows = [[*map(_escape_markdown, comparison.keys), "Runs", *labels, f"Δ {change}"]]
    for group in comparison.groups:
        row = [_escape_markdown(as_typed(value)) for value in group.settings.values()]
        row.append(str(len(group.systems)))
        row += [" ± ".join(_mean_and_spread(group, key, score)) for key, score in scores.items()]
        signed = [f"{compared.scale * x:+z.1f}" for x in comparison.differences.get(group, ())]
        rows.append([*row, "{} ({}, {})".format(*signed) if signed else "baseline"])

    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    settings = len(comparison.keys)
    rule = ["-" * w if at < settings else "-" * (w - 1) + ":" for at, w in enumerate(widths)]
    lines = []
    for row in [rows[0], rule, *rows[1:]]:
        cells = enumerate(zip(row, widths, strict=True))
        padded = [cell.ljust(w) if at < settings else cell.rjust(w) for at, (cell, w) in cells]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join([*lines, "", _legend(comparison), ""])


def as_latex(comparison: Comparison) -> str:
    """A `tabular` for the booktabs package, with the best of each score in bold."""
    groups, compared = comparison.groups, comparison.scores[comparison.score]
    keys = deciding_keys([group.settings for group in groups], comparison.keys)
    columns = [
        [_escape_latex("Model" if key == SYSTEM else key)]
        + ["--" if x == ABSENT else _escape_latex(as_typed(x)) for x in _values(groups, key)]
        for key in keys
    ]
    for key, score in _columns(comparison, leave_out=_NOT_IN_PAPERS).items():
        columns.append(_latex_scores(groups, key, score))
    if comparison.differences:
        level = _escape_latex(f"{compared.heading} ({100 * comparison.confidence:g}% CI)")
        changes = [_latex_change(comparison.differences.get(each), compared) for each in groups]
        columns.append([rf"$\Delta$ {level}", *changes])

    head, *body = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    # Each row's comment has what the columns leave out.
    notes = [f"runs={len(group.systems)} {group.label}".strip() for group in groups]
    body = [f"{row} % {_escape_latex(note)}" for row, note in zip(body, notes, strict=True)]
    alignment = ("l" * len(keys)).ljust(len(columns), "r")
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([f"% {_legend(comparison)}", *lines, r"\bottomrule", r"\end{tabular}", ""])


def as_csv(comparison: Comparison) -> str:
    """Unrounded, on coco-caption's scale."""
    rows = []
    for group in comparison.groups:
        row: dict[str, Any] = {_as_cell(k): _as_cell(v) for k, v in group.settings.items()}
        row["runs"] = len(group.systems)
        for key in _columns(comparison):
            row |= {key: group.mean(key), f"{key}_sd": group.spread(key)}
        names = [f"{comparison.score}_difference{end}" for end in ("", "_low", "_high")]
        rows.append(
            row | dict(zip(names, comparison.differences.get(group, [None] * 3), strict=True))
        )
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


FORMATS = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex}


def _columns(comparison: Comparison, leave_out: Collection[str] = ()) -> dict[str, Score]:
    usual = [key for key in comparison.scores if key not in leave_out or key == comparison.score]
    return {key: comparison.scores[key] for key in comparison.chosen or usual}


def _values(groups: Sequence[Group], key: str) -> list[Any]:
    return [group.settings[key] for group in groups]


def _mean_and_spread(group: Group, key: str, score: Score) -> list[str]:
    return [score.shown(x) for x in (group.mean(key), group.spread(key)) if x is not None]


def _latex_scores(groups: Sequence[Group], key: str, score: Score) -> list[str]:
    """A column, with its heading. Scores that look equal are equally good."""
    shown = [_mean_and_spread(group, key, score) for group in groups]
    best = (max if score.higher_is_better else min)((mean for mean, *_ in shown), key=float)
    column = [_escape_latex(score.heading) + ("" if score.higher_is_better else r" $\downarrow$")]
    widest = max((each for _, *spread in shown for each in spread), key=len, default=None)
    for mean, *spread in shown:
        cell = mean.replace("-", "$-$")
        cell = rf"\textbf{{{cell}}}" if mean == best and len(groups) > 1 else cell
        if widest:  # a row of one run keeps the room, so that the means line up
            tail = rf"{{\scriptsize\,$\pm$\,{spread[0] if spread else widest}}}"
            cell += tail if spread else rf"\phantom{tail}"
        column.append(cell)
    return column


def _latex_change(difference: Difference | None, score: Score) -> str:
    if difference is None:
        return "--"
    mean, low, high = map(score.shown, difference)
    return rf"${'+' * (float(mean) > 0)}{mean}$ {{\scriptsize $[{low}, {high}]$}}"


def _legend(comparison: Comparison) -> str:
    scales = (f"{x.heading} x{x.scale:g}; " for x in comparison.scores.values() if x.scale != 100)
    return (
        f"Scores x100 on the {comparison.split} split: {''.join(scales)}mean and standard "
        "deviation over seeds. Intervals resample the images, not the seeds."
    )


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.splitlines()))


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _as_cell(value: Any) -> str:
    if value == ABSENT:
        return ""
    return as_cell(value) if isinstance(value, str) else as_typed(value)
