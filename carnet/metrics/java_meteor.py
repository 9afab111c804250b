"""METEOR 1.5, from the Java program that pycocoevalcap ships.

The program is run once, on files. pycocoevalcap's own wrapper talks to it through pipes, and
waits for ever on its lock when Java has died.
"""

import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, cycle, islice
from pathlib import Path
from typing import ClassVar

from carnet.errors import CarnetError
from carnet.metrics.headings import SCORES, Score
from carnet.metrics.plugins import Metric, Result, Sample
from carnet.metrics.scores import require_corpus

# Many times what a working Java needs.
_SECONDS_TO_START = 180.0
_SECONDS_PER_TOKEN = 0.005


def meteor(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> float:
    """coco-caption's corpus METEOR. Captions are token lists."""
    require_corpus(candidates, references)
    jar, java = _find_jar(), _find_java()
    # Files need equally many references an image. Only the best counts, so repeats are harmless.
    width = max(map(len, references))
    padded = [caption for image in references for caption in islice(cycle(image), width)]
    limit = _SECONDS_TO_START + _SECONDS_PER_TOKEN * sum(map(len, chain(candidates, padded)))
    with tempfile.TemporaryDirectory() as folder:
        files = [
            _write(Path(folder, "candidates.txt"), candidates),
            _write(Path(folder, "references.txt"), padded),
        ]
        options = ["-l", "en", "-norm", "-q", "-r", str(width)]
        return _run([java, "-Xmx2G", "-jar", str(jar), *files, *options], limit)


class Meteor(Metric):
    """As a plug-in, it can be monitored, and computed for a comparison."""

    scores: ClassVar[Mapping[str, Score]] = {"meteor": SCORES["meteor"]}
    needs = ("references", "english")

    def __init__(self) -> None:
        _find_jar(), _find_java()

    def __call__(self, samples: Sequence[Sample]) -> dict[str, Result]:
        references = [list(map(each.tokenize, each.references)) for each in samples]
        return {"meteor": meteor([each.tokenize(each.caption) for each in samples], references)}


def _find_jar() -> Path:
    package = importlib.util.find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if (jar := Path(folder, "meteor", "meteor-1.5.jar")).is_file():
            return jar
    raise CarnetError("METEOR needs carnet's `meteor` extra: pip install pycocoevalcap")


def _find_java() -> str:
    if java := shutil.which("java"):
        return java
    raise CarnetError("METEOR needs Java, and there is no `java` on PATH. No other score needs it.")


def _write(path: Path, captions: Iterable[Sequence[str]]) -> str:
    path.write_text("".join(" ".join(caption) + "\n" for caption in captions), "utf-8", "replace")
    return str(path)


def _run(command: list[str], limit: float) -> float:
    advice = "METEOR needs a working Java (try `java -version`) and 2 GB of memory"
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=limit,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise CarnetError(f"{advice}, but Java gave no answer in {limit:.0f} s.") from error
    except OSError as error:
        raise CarnetError(f"{advice}, but {command[0]} did not start: {error.strerror}.") from error
    try:
        return float(result.stdout.split()[-1])
    except (IndexError, ValueError) as error:
        # Standard error also has each image's score; Java's complaint starts with a letter.
        lines = (result.stderr + result.stdout).splitlines()
        complaint = next((f": {line}" for line in lines if line[:1].isalpha()), ".")
        raise CarnetError(
            f"{advice}, but Java exited with status {result.returncode} and no score{complaint}"
        ) from error
