"""What started a run, for whoever must reproduce it."""

import platform
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from carnet import __version__

LIBRARIES = (
    *("torch", "torchvision", "pytorch-lightning", "hydra-core", "timm", "transformers"),
    *("peft", "tokenizers", "numpy", "pillow"),
)


def describe_environment(command: str) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "carnet": __version__}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    package = Path(__file__).parents[2]
    return {
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "command": command,
        "platform": f"{sys.platform} {platform.machine()}",
        "versions": versions,
        "git": {
            "carnet": _revision(package) if (package / ".git").exists() else None,
            "working_directory": _revision(Path.cwd()),
        },
    }


def _revision(folder: Path) -> str | None:
    """The commit, with "-dirty" after it if tracked files have changed. None outside git."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
        return done.stdout.strip() or None
    return None
