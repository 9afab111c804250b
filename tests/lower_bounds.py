"""Prints each lower bound in pyproject.toml as a pin, for `make test-lowest`."""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if bound := re.match(r"([\w-]+)>=([\d.]+)", requirement):
        print("==".join(bound.groups()))
