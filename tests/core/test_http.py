import logging

import pytest

from auditor.core.errors import Unreachable
from auditor.core.http import get
from tests.support.receiver import Receiver
from tests.support.trickling import Trickle


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def test_a_get_needs_only_the_status_and_logs_no_url(receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.answer = trickle = Trickle("body")
    get(receiver.url, 30)
    assert trickle.was_hung_up_on()
    assert caplog.messages == []


def test_a_get_follows_no_redirect(receiver):
    receiver.answer = Trickle("redirects")
    with pytest.raises(Unreachable, match=r"^HTTP 307 \(redirects are not followed\)$"):
        get(receiver.url, 30)
    assert len(receiver.requests) == 1


def test_a_get_gives_up_on_trickled_headers(receiver):
    receiver.answer = Trickle("headers")
    with pytest.raises(Unreachable, match=r"^timed out after 0\.3 s$"):
        get(receiver.url, 0.3)
