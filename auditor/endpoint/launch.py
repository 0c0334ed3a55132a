"""A server that is started by the operator's command, and stopped with all that it started."""

import logging
import os
import re
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO
from uuid import uuid4

import httpx
import psutil

from auditor.core.cleanups import assured
from auditor.core.deadlines import Overdue, within
from auditor.core.errors import AuditorError, InputError, printable

log = logging.getLogger(__name__)

_GRACE = 20
"""Seconds between SIGTERM and SIGKILL."""
_PAUSE = 0.05
_TAIL = 4000
_MARK = "COT_AUDITOR_LAUNCH"


@dataclass(frozen=True)
class Launched:
    url: str
    process: subprocess.Popen[bytes]
    output: IO[bytes]

    def await_health(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with httpx.Client(trust_env=False, verify=False, timeout=None) as client:
            ask = partial(client.get, f"{self.url}/health")
            while (left := deadline - time.monotonic()) > 0:
                if ending := self.ending():
                    raise InputError(f"{ending} Check AUDITOR_SERVER_COMMAND.")
                with suppress(httpx.TransportError, Overdue):
                    if within(left, self.url, ask).is_success:
                        return
                time.sleep(_PAUSE)
        raise AuditorError(
            f"The launched server wasn't healthy within {seconds:g} s. {self._show_output()} Check "
            "that AUDITOR_SERVER_COMMAND listens on 127.0.0.1 at {port}, or raise "
            "AUDITOR_SERVER_WAIT."
        )

    def ending(self) -> str | None:
        """None while it runs."""
        if (status := self.process.poll()) is None:
            return None
        return f"The launched server ended with status {status}. {self._show_output()}"

    def _show_output(self) -> str:
        """In the log and not the error, which is stored and sent: a server may print its key."""
        file = self.output.fileno()
        tail = os.pread(file, _TAIL, max(os.fstat(file).st_size - _TAIL, 0))
        lines = map(printable, tail.decode(errors="replace").splitlines())
        log.warning("The server's last output:\n%s", "\n".join(lines) or "(none)")
        return "Its last output is in the log."


@contextmanager
def launch(command: Sequence[str], folders: Mapping[str, Path]) -> Iterator[Launched]:
    """Fills `{port}`, and each folder by its name, into the words as they stand."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    env[_MARK] = uuid4().hex
    with ExitStack() as stack:
        output = stack.enter_context(TemporaryFile())
        plain = {name: stack.enter_context(_plain(path)) for name, path in folders.items()}
        words = [_filled(word, {"port": port, **plain}) for word in command]
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"Can't run AUDITOR_SERVER_COMMAND: {error.strerror}.") from None
        stack.callback(process.wait)
        stack.enter_context(assured(partial(_stop, process.pid, env[_MARK])))
        yield Launched(f"http://127.0.0.1:{port}", process, output)


@contextmanager
def _plain(path: Path) -> Iterator[Path]:
    """The path, or a link to it that no shell would read as code: the command may start one."""
    if shlex.quote(str(path)) == str(path):
        yield path
        return
    with TemporaryDirectory() as folder:
        (link := Path(folder, "model")).symlink_to(Path(path).absolute())
        yield link


def _filled(word: str, values: Mapping[str, object]) -> str:
    """Not `format`, as an option may hold JSON."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), word)


def _stop(leader: int, mark: str) -> None:
    """A child may have left its parent, its session or its environment, so all three are tried."""
    family: set[psutil.Process] = set()
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_known = process in family or os.getsid(process.pid) == leader
                if is_known or process.environ().get(_MARK) == mark:
                    family |= {process, *process.children(recursive=True)}
        for process in family:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + _GRACE
        while any(map(_is_alive, family)) and time.monotonic() < deadline:
            time.sleep(_PAUSE)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
