"""Works on several small clips at once, a core each. Spreading one small clip over the cores gains almost nothing."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

from anialign.io.progress import track

# Past this, the threads mostly wait for the interpreter.
MOST_WORKERS = 4


def thread_map[Item, Result](work: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
    """Do the work in a pool of threads, and return the results in order."""
    if not items:
        return []
    import torch
    from threadpoolctl import threadpool_limits

    cores = torch.get_num_threads()
    workers = min(cores, MOST_WORKERS, len(items))
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,))
    try:
        # NumPy's idle threads spin, and would take half of the machine from torch.
        with threadpool_limits(1, "blas"):
            return [pending.result() for pending in track([pool.submit(work, item) for item in items], label)]
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def in_batches[Item](items: Sequence[Item], kind: Callable[[Item], Hashable], most: int) -> list[list[Item]]:
    """Return batches of at most `most` items, each of one kind."""
    kinds: dict[Hashable, list[Item]] = {}
    for item in items:
        kinds.setdefault(kind(item), []).append(item)
    return [batch for alike in kinds.values() for batch in batched(alike, most)]


def batched[Item](items: Sequence[Item], length: int) -> list[list[Item]]:
    return [list(items[first : first + length]) for first in range(0, len(items), length)]
