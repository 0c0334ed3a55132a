"""A call in a process of its own, for a library whose threads or helpers only a kill will stop."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar, cast

from auditor.core.deadlines import Overdue
from auditor.core.errors import AuditorError

T = TypeVar("T")


def in_child(
    seconds: float, call: Callable[[], T], env: Mapping[str, str], *, quiet: bool = False
) -> T:
    """What `call` returns, or Overdue. Both must pickle. Nothing that it starts outlives it.

    An AuditorError comes back as it is, and any other error as an AuditorError with its text.
    """
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(seconds)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if quiet else None,
        env={**env, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
    with child:
        try:
            answer, _ = child.communicate(pickle.dumps(call), seconds)
        except subprocess.TimeoutExpired:
            raise Overdue(seconds) from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
    if not answer:
        raise ChildProcessError(f"its process ended with status {child.returncode}")
    if isinstance(outcome := pickle.loads(answer), AuditorError):
        raise outcome
    return cast(T, outcome)


def _serve(seconds: float) -> None:
    # The parent keeps the deadline, unless it is killed first.
    backstop = threading.Timer(seconds + 1, os.killpg, (os.getpid(), signal.SIGKILL))
    backstop.daemon = True
    backstop.start()
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # What a library prints mustn't get into the answer.
        try:
            outcome = pickle.load(sys.stdin.buffer)()
        except AuditorError as error:
            outcome = error
        except Exception as error:
            outcome = AuditorError(str(error) or type(error).__name__)
        pickle.dump(outcome, answer)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
