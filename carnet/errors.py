"""The error that users are meant to read."""

from collections.abc import Iterable


class CarnetError(Exception):
    """A fault in the user's input. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CarnetError(message)


def require_choice(key: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    listed = ", ".join(map(str, choices))
    require(value in choices, f"{key}={value} is not known. Choose from: {listed}.")
