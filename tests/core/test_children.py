import os
import subprocess
import sys
from functools import partial

import pytest

from auditor.core.children import in_child
from auditor.core.deadlines import Overdue
from tests.support.receiver import Receiver
from tests.support.trickling import Trickle


def test_what_an_overdue_child_started_ends_with_it():
    with Receiver() as receiver:
        receiver.answer = trickle = Trickle()
        fetch = f"import urllib.request as u; u.urlopen({receiver.url!r}).read()"
        start, seconds = partial(subprocess.run, [sys.executable, "-c", fetch]), 0.5
        while not trickle.begun and seconds < 60:  # A busy machine can spend it all on starting.
            with pytest.raises(Overdue):
                in_child(seconds, start, os.environ)
            seconds *= 2
        assert trickle.was_hung_up_on()


def test_a_child_that_dies_is_told_from_one_that_answers():
    assert in_child(60, partial(os.write, 1, b"noise"), os.environ, quiet=True) == 5
    with pytest.raises(ChildProcessError, match="status 3"):
        in_child(60, partial(os._exit, 3), os.environ)
