"""Ctrl-C and SIGTERM, as an exception that ends a command without a traceback."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    """A signal asked the process to end."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def _stop(signal_number: int, _: object) -> None:
    raise Stopped(signal_number)


@contextmanager
def stop_on_signals(handler: Callable[[int, object], None] = _stop) -> Iterator[None]:
    """Handle Ctrl-C and SIGTERM in this block: by default, by raising `Stopped`."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
