"""Ctrl-C, SIGTERM and a closed terminal: each ends a command in the same orderly way, without a traceback."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread

from anialign.errors import Interrupted
from anialign.io.progress import say

STOPPED = "Stopped. Nothing finished is lost, and the same command goes on from here."
SECONDS_TO_UNWIND = 2
_unwinding = Event()


@contextmanager
def interruptible() -> Iterator[None]:
    """Unwind the block on the first signal, and raise `Interrupted`. Later signals cannot cut the clean-up short."""
    try:
        with _handled_by(_interrupt):
            yield
    except KeyboardInterrupt:
        raise Interrupted(STOPPED) from None


@contextmanager
def saved_on_signal(save: Callable[[], str]) -> Iterator[None]:
    """On a signal, call `save` at once in another thread, and then raise `Interrupted` with what it returns.

    Python runs a signal's handler only between calls, and one backward pass can outlast any supervisor's patience.
    """
    reader, writer = os.pipe()
    message = ""

    def watch() -> None:
        nonlocal message
        if any(number[0] in _stop_signals() for number in iter(lambda: os.read(reader, 1), b"")):
            try:
                message = save()
            except Exception as error:
                message = f"The last step could not be saved ({error}). The same command goes on from an earlier one."
            os.kill(os.getpid(), signal.SIGTERM)
            if not _unwinding.wait(SECONDS_TO_UNWIND):
                with suppress(OSError):
                    say(message)
                os._exit(1)

    def interrupt_once_saved() -> None:
        if message:
            _interrupt()

    os.set_blocking(writer, False)
    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with _handled_by(interrupt_once_saved), ExitStack() as stack:
            stack.callback(os.close, reader)
            stack.callback(watcher.join)
            stack.callback(os.close, writer)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
            yield
    except BaseException:
        # This also covers the error of a process whose peers had the signal too, and have left first.
        if message:
            raise Interrupted(message) from None
        raise


def _interrupt() -> None:
    if not _unwinding.is_set():
        _unwinding.set()
        # Libraries let this one through, where they would catch an Exception and retry.
        raise KeyboardInterrupt


@contextmanager
def _handled_by(handler: Callable[[], None]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda *_: handler()) for number in _stop_signals()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            # A supervisor may repeat its signal while the process is on its way out.
            signal.signal(number, signal.SIG_IGN if _unwinding.is_set() else earlier)


def _stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
