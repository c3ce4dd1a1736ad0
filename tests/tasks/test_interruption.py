import signal
import sys

import pytest
from servers import started

# The key derivation stands for a backward pass: one native call of hours, in which Python runs no signal handler.
PROGRAM = """
import hashlib, pathlib, sys
from anialign.tasks.runtime.interruption import saved_on_signal

with saved_on_signal(lambda: pathlib.Path("saved").touch() or "It is saved."):
    print("begun", file=sys.stderr, flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 4096)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_work_is_saved_without_waiting_for_the_call_in_hand(tmp_path, number):
    with started([sys.executable, "-c", PROGRAM], tmp_path) as process:
        assert process.stderr.readline() == "begun\n"
        process.send_signal(number)
        assert (process.wait(120), (tmp_path / "saved").exists()) == (1, True)
        assert "It is saved." in process.stderr.read()
