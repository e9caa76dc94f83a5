"""Stop tidily when a signal asks for it."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType

from ..errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def raised() -> Iterator[None]:
    """Raise `Interrupted` at the first signal. Later ones must not cut the tidying short."""
    seen = []

    def handle(number: int, frame: FrameType | None) -> None:
        seen.append(number)
        if len(seen) == 1:
            raise Interrupted(number)

    with _handled_by(handle):
        yield


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Put signals off until the block has run to its end."""
    seen = []
    try:
        with _handled_by(lambda number, frame: seen.append(number)):
            yield
    finally:
        for number in seen[:1]:
            signal.raise_signal(number)


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for number in _SIGNALS:
            before = signal.getsignal(number)
            if number == signal.SIGHUP and before == signal.SIG_IGN:  # under nohup
                continue
            with contextlib.suppress(ValueError):  # only the main thread may, or need
                signal.signal(number, handler)
                restore.callback(signal.signal, number, before)
        yield
