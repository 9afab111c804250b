"""Faults in the user's input, and the checks that raise them."""

from collections.abc import Iterable


class CarnetError(Exception):
    """A fault in the user's input. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CarnetError(message)


def require_choice(key: str, value: object, choices: Iterable[object]) -> None:
    choices = sorted(choices, key=str) if isinstance(choices, set) else list(choices)
    listed = ", ".join(map(str, choices))
    require(value in choices, f"{key}={value} is not known. Choose from: {listed}.")


def require_number(key: str, value: object, kind: type, low: float, high: float) -> None:
    """`kind` is int or float; a whole number serves as a float."""
    fits = type(value) in (int, kind) and isinstance(value, int | float) and low <= value <= high
    noun = "a whole number" if kind is int else "a number"
    require(fits, f"{key}={value} must be {noun} from {low} to {high}.")
