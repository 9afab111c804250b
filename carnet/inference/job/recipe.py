"""What a job's ranks tell each other, and what its record keeps. All of it is plain data."""

from typing import NamedTuple

from carnet.settings.base import Plain

Outcome = Plain  # a row's caption, score, cut and alternatives, or else {"fault": "PATH: CAUSE."}


class Task(NamedTuple):
    number: int  # of its batch
    paths: list[str]


class Recipe(NamedTuple):
    """What makes a job's captions."""

    model: str  # a hash
    search: Plain

    def difference(self, earlier: Recipe) -> str | None:
        """What made the earlier captions, unless it is this."""
        if self.model != earlier.model:
            return "another model"
        changed = [
            f"search.{key}={value}"
            for key, value in earlier.search.items()
            if self.search.get(key, value) != value
        ]
        return f"another search ({', '.join(changed)})" if changed else None
