"""Asks math-verify whether two formulas are equal, in a process that is kept for the purpose.

The library's own timeouts are alarms, which work only on a main thread, count time spent waiting
for a core, and leave memory unbounded. A process can be limited from any thread or worker, and
keeps SymPy out of this one.
"""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path

from auditor.core.errors import AuditorError

log = logging.getLogger(__name__)

CPU_SECONDS = 5.0
"""For one comparison, of which a usual one takes a hundredth. A busy machine uses none of it up."""
MEMORY_BYTES = 2**30


@lru_cache(maxsize=16384)
def equal(gold: str, answer: str) -> bool | None:
    """Of two formulas in LaTeX. None if that can't be settled within the limits."""
    verdict = _solver.ask(gold, answer)
    if verdict is None:
        log.warning('Comparing "%.60s" with "%.60s" took too much time or memory.', answer, gold)
    return verdict


class _Solver:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def ask(self, gold: str, answer: str) -> bool | None:
        with self._lock:
            child = self._running()
            assert child.stdin
            assert child.stdout
            try:
                child.stdin.write(f"{json.dumps([gold, answer, CPU_SECONDS])}\n".encode())
                line = child.stdout.readline()
            except BrokenPipeError:
                line = b""
            except BaseException:
                self.stop()  # Its reply would be taken for the next question's.
                raise
            if line:
                verdict: bool | None = json.loads(line)
                return verdict
            if (status := child.wait()) == -signal.SIGPROF:
                return None
            raise AuditorError(
                f"The process that compares formulas ended with status {status}. Check that "
                "math-verify is installed and that the machine has memory to spare."
            )

    def stop(self) -> None:
        if child := self._child:
            self._child = None
            with child:
                child.kill()

    def disown(self) -> None:
        """After a fork, the lock may be held for ever and the pipes are the parent's."""
        self._lock = threading.Lock()
        if child := self._child:
            self._child, child.returncode = None, 0
            for pipe in filter(None, (child.stdin, child.stdout)):
                pipe.close()

    def _running(self) -> "subprocess.Popen[bytes]":
        if self._child is None or self._child.poll() is not None:
            self.stop()
            # By its path, since importing this package would take longer than SymPy does.
            program = Path(__file__).with_name("formulas.py")
            self._child = subprocess.Popen(
                [sys.executable, "-P", program, str(MEMORY_BYTES)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # SymPy's order of work follows the order of its sets.
                env={**os.environ, "PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        return self._child


_solver = _Solver()
atexit.register(_solver.stop)
os.register_at_fork(after_in_child=_solver.disown)
