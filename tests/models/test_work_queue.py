"""Real processes share a list of items through one folder."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, strategies

from anialign.models.work_queue import Shard, WorkQueue

# Like a stage, it keeps each result, and skips an item that has one. It holds its first item until it is told to go on.
WORKER = """
import sys, time
from pathlib import Path
from anialign.models.work_queue import WorkQueue

folder, name = Path(sys.argv[1]), sys.argv[2]

def work(item):
    result = folder / f"result-{item}"
    if not result.exists():
        (folder / f"began-{item}-{name}").touch()
        while not (folder / f"go-{name}").exists():
            time.sleep(0.01)
        time.sleep(0.02)
        result.write_text(str(item**2))
    return int(result.read_text())

print(WorkQueue(folder / "claims").map(work, range(12), "squares", threads=False))
"""
SQUARES = f"{[item**2 for item in range(12)]}\n"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def begun(folder, name):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob(f"began-*-{name}"))


@pytest.fixture
def workers(tmp_path):
    """Two processes, a and b, each at work on its first item."""
    started = []
    try:
        for name in "ab":
            command = [sys.executable, "-c", WORKER, tmp_path, name]
            started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            wait_for(lambda name=name: begun(tmp_path, name))
        yield started
    finally:
        for process in started:
            process.kill()
            process.communicate()


def test_two_processes_share_the_items_do_none_twice_and_both_get_every_result(workers, tmp_path):
    for name in "ab":
        (tmp_path / f"go-{name}").touch()
    assert [process.communicate(timeout=60)[0] for process in workers] == [SQUARES] * 2
    first, second = begun(tmp_path, "a"), begun(tmp_path, "b")
    assert (first[0], second[0], sorted(first + second)) == (0, 1, list(range(12)))


def test_the_item_of_a_killed_process_is_taken_up(workers, tmp_path):
    (tmp_path / "go-b").touch()
    wait_for((tmp_path / "result-11").exists)
    assert (begun(tmp_path, "b"), workers[1].poll()) == (list(range(1, 12)), None)
    workers[0].kill()
    assert workers[1].communicate(timeout=60)[0] == SQUARES
    assert begun(tmp_path, "b") == list(range(12))


def test_work_that_raises_gives_up_its_claim(tmp_path):
    queue = WorkQueue(tmp_path)
    with pytest.raises(ZeroDivisionError) as held:
        queue.map(lambda item: 1 / item, [0], "items", threads=False)
    pool = ThreadPoolExecutor(1)
    again = pool.submit(queue.map, str, [0], "items", threads=False)
    try:
        assert again.result(timeout=10) == ["0"]
    finally:
        # Its traceback would keep an unreleased lock, and so the thread, alive.
        del held
        pool.shutdown(wait=False)


@given(strategies.integers(0, 60), strategies.integers(0, 30), strategies.integers(1, 9))
def test_shards_cover_the_work_once_and_share_added_items_evenly(old, added, count):
    shards = [Shard.parse(str(Shard(index, count))).of(range(old + added)) for index in range(count)]
    assert sorted(item for shard in shards for item in shard) == list(range(old + added))
    new = [sum(item >= old for item in shard) for shard in shards]
    assert max(new) - min(new) <= 1
