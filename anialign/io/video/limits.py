"""These are the limits on a clip's size, its length, and the time that its decoder may take."""

from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

from anialign.errors import BadMedia

MOST_SECONDS, MOST_PIXELS = 3600, 8192 * 4608
PATIENCE_SECONDS = 30


def refuse_large(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise BadMedia(f"{path}: {width}×{height} is larger than 8K. Scale it down.")


def refuse_long(path: Path, seconds: float, most_seconds: float | None) -> None:
    if most_seconds and seconds > most_seconds:
        raise BadMedia(f"{path}: it lasts over {most_seconds / 60:g} minutes. Cut it with `anialign dataset cut`.")


def in_time[Result](path: Path, work: Callable[[], Result], more_seconds: float = 0) -> Result:
    """Return what `work` returns. A decoder that hangs cannot be interrupted, so its thread is left behind."""
    outcome: Future[Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(PATIENCE_SECONDS + more_seconds)
    except TimeoutError:
        raise BadMedia(f"{path}: the decoder hangs on it. Encode it again.") from None
