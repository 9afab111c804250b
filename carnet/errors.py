"""What ends a command without a traceback: a fault in the user's input, or a signal."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

# SLURM sends SIGUSR2 to a submitit job before its time runs out. Windows has no such signal.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGUSR2")]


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


class Stopped(BaseException):
    """A signal asked the process to end."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number

    @property
    def asks_to_requeue(self) -> bool:
        return self.signal_number not in (signal.SIGINT, signal.SIGTERM)


def _stop(signal_number: int, _: object) -> None:
    raise Stopped(signal_number)


@contextmanager
def stop_on_signals(handler: Callable[[int, object], None] = _stop) -> Iterator[None]:
    """Handle `STOP_SIGNALS` in this block: by default, by raising `Stopped`."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = STOP_SIGNALS if is_main else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
