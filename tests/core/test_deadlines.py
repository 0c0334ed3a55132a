import socket
import threading
from concurrent.futures import Future

import pytest

from auditor.core import deadlines
from auditor.core.deadlines import Overdue, within
from tests.support.receiver import Receiver


def test_calls_that_cannot_be_cut_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(deadlines, "_UNWINDING", 0)
    released = threading.Event()
    for _ in range(30):
        with pytest.raises(Overdue):
            within(0.001, "a mount", released.wait)
    stuck = [thread for thread in threading.enumerate() if thread.name == "a mount"]
    assert len(stuck) == 8
    assert within(30, "another mount", lambda: "done") == "done"
    released.set()
    for thread in stuck:
        thread.join()
    assert within(30, "a mount", lambda: "done") == "done"


def test_an_overdue_call_opens_no_more_connections(monkeypatch):
    monkeypatch.setattr(deadlines, "_UNWINDING", 0)
    released, refusal = threading.Event(), Future()

    def late():
        released.wait()
        try:
            socket.create_connection(("127.0.0.1", receiver.port)).close()
        except OSError as error:
            refusal.set_result(error)

    with Receiver() as receiver:
        with pytest.raises(Overdue):
            within(0.001, "a server", late)
        released.set()
        assert isinstance(refusal.result(20), TimeoutError)
