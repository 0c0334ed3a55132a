"""Tidying up that is done even if this process is killed."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def assured(cleanup: Callable[[], object]) -> Iterator[None]:
    """Calls `cleanup` at the end. It must pickle, and be safe to repeat.

    A second process waits on a pipe that the system closes when this one dies, and then calls it.
    """
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Out of reach of a signal to our group.
    ) as heir:
        assert heir.stdin
        try:
            heir.stdin.write(pickle.dumps(cleanup))
            heir.stdin.flush()
            yield
        finally:
            cleanup()
            heir.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A shutdown sends it to every process at once.
    pickle.loads(sys.stdin.buffer.read())()
