"""Scores as a table for the terminal."""

from collections.abc import Mapping

from carnet.metrics.headings import HEADINGS


def score_table(rows: Mapping[str, Mapping[str, float]]) -> str:
    """Scores x100."""
    rows = {name: scores for name, scores in rows.items() if scores}
    keys = [key for key in HEADINGS if any(key in scores for scores in rows.values())]
    lines = [" " * 6 + "".join(f"{HEADINGS[key]:>9}" for key in keys)]
    for name, scores in rows.items():
        cells = (f"{100 * scores[key]:.1f}" if key in scores else "-" for key in keys)
        lines.append(f"{name:<6}" + "".join(f"{cell:>9}" for cell in cells))
    if any("cider" not in scores for scores in rows.values()):
        lines.append("CIDEr needs a corpus: it weighs words by how rare they are among images.")
    return "\n".join(lines)
