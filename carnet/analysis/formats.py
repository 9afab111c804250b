"""A comparison as a Markdown, LaTeX or CSV table."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

from carnet.analysis.comparison import Comparison, Difference, Group
from carnet.analysis.differences import ABSENT, as_typed
from carnet.metrics.headings import HEADINGS

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"[": "{[}", "*": "{*}"},  # which would be read as part of the \\ that ends the row above
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "},
}
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")  # not hidden_dim


def as_markdown(comparison: Comparison) -> str:
    rows = _cells(comparison, _escape_markdown, "±", "Δ")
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
    """A `tabular` that needs the booktabs package."""
    rows = _cells(comparison, _escape_latex, r"$\pm$", r"$\Delta$")
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    columns = ("l" * len(comparison.keys)).ljust(len(rows[0]), "r")
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([f"% {_legend(comparison)}", *lines, r"\bottomrule", r"\end{tabular}", ""])


def as_csv(comparison: Comparison) -> str:
    """Unrounded, on coco-caption's scale."""
    rows = []
    for group in comparison.groups:
        row: dict[str, Any] = {_as_cell(k): _as_cell(v) for k, v in group.settings.items()}
        row["runs"] = len(group.runs)
        for key in comparison.scores:
            row |= {key: group.mean(key), f"{key}_sd": group.spread(key)}
        names = [f"{comparison.score}_difference{end}" for end in ("", "_low", "_high")]
        rows.append(
            row | dict(zip(names, comparison.differences.get(group, [None] * 3), strict=True))
        )
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


FORMATS = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex}


def _cells(
    comparison: Comparison, escape: Callable[[str], str], plus_minus: str, delta: str
) -> list[list[str]]:
    """The heading and the rows, with scores x100."""

    def score(group: Group, key: str) -> str:
        mean, spread = f"{100 * group.mean(key):.1f}", group.spread(key)
        return mean if spread is None else f"{mean} {plus_minus} {100 * spread:.1f}"

    def change(difference: Difference | None) -> str:
        if difference is None:
            return "baseline"
        mean, low, high = (f"{100 * value:+z.1f}" for value in difference)
        return f"{mean} ({low}, {high})"

    level = escape(f"({100 * comparison.confidence:g}% interval)")
    names = [*map(escape, comparison.keys), "Runs", *(HEADINGS[key] for key in comparison.scores)]
    rows = [[*names, f"{delta} {HEADINGS[comparison.score]} {level}"]]
    for group in comparison.groups:
        settings = [escape(as_typed(value)) for value in group.settings.values()]
        scores = [score(group, key) for key in comparison.scores]
        difference = change(comparison.differences.get(group))
        rows.append([*settings, str(len(group.runs)), *scores, difference])
    return rows


def _legend(comparison: Comparison) -> str:
    return (
        f"Scores x100 on the {comparison.groups[0].runs[0].split} split: mean and standard "
        "deviation over seeds. Intervals resample the images, not the seeds."
    )


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.splitlines()))


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _as_cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from reading text as a formula."""
    if value == ABSENT:
        return ""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else as_typed(value)
