"""Tell a Ctrl-C from the KeyboardInterrupt by which a skorch callback stops training."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def raising_ctrl_c() -> Iterator[None]:
    """Raise a Ctrl-C again after a block that took it for the end of training."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no signal can arrive here
        return
    interrupts: list[KeyboardInterrupt] = []

    def remember(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)
            raise

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if interrupts:
        raise interrupts[0]
