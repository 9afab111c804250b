"""Scores as a table for the terminal."""

from collections.abc import Mapping

from carnet.metrics.headings import SCORES, Score


def score_table(rows: Mapping[str, Mapping[str, float]], added: Mapping[str, Score]) -> str:
    """`added` has the scores of plug-ins."""
    rows = {name: scores for name, scores in rows.items() if scores}
    columns = {
        key: score
        for key, score in {**SCORES, **added}.items()
        if any(key in scores for scores in rows.values())
    }
    widths = [max(9, len(score.heading) + 2) for score in columns.values()]
    table = {" ": [score.heading for score in columns.values()]}
    for name, own in rows.items():
        table[name] = [x.shown(own[key]) if key in own else "-" for key, x in columns.items()]
    lines = [
        f"{name:<6}" + "".join(map(str.rjust, own, widths, strict=True))
        for name, own in table.items()
    ]
    if lower := [score.heading for score in columns.values() if not score.higher_is_better]:
        lines.append(f"Lower is better for {', '.join(lower)}.")
    if any("bleu4" in scores and "cider" not in scores for scores in rows.values()):
        lines.append("CIDEr needs a corpus: it weighs words by how rare they are among images.")
    return "\n".join(lines)
