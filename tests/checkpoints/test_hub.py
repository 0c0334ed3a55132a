"""A Hub that is slow, or never finishes."""

import time

import pytest

from auditor.checkpoints import hub
from auditor.checkpoints.discovery import discover
from auditor.core import http
from auditor.core.errors import InputError, Unreachable
from tests.support.trickling import Trickle

pytestmark = pytest.mark.slow


def download(source="org/name"):
    return hub.download(source, weights=False, code=False)


def wait_for(monkeypatch, seconds):
    monkeypatch.setenv("AUDITOR_HUB_TIMEOUT", str(seconds))


@pytest.mark.parametrize(
    ("ask", "way"), [(discover, "body"), (discover, "redirects"), (download, "headers")]
)
def test_a_question_ends_at_its_deadline(stand_in_hub, monkeypatch, ask, way):
    stand_in_hub.answer = trickle = Trickle(way)
    wait_for(monkeypatch, 0.4)
    with pytest.raises(Unreachable, match=r"Hub did not.*timed out.*AUDITOR_HUB_TIMEOUT"):
        ask("org/name")
    assert trickle.was_hung_up_on()


def test_an_endless_listing_is_not_kept(stand_in_hub, monkeypatch):
    stand_in_hub.answer = Trickle("flood")
    monkeypatch.setattr(http, "LONGEST_BODY", 2**20)
    with pytest.raises(Unreachable, match="past 1 MiB"):
        discover("org/name")


def test_a_download_has_time_for_its_size_and_then_needs_no_hub(stand_in_hub, monkeypatch):
    content = stand_in_hub.files["config.json"] = b" " * 10**6

    def slowly(handler, _):
        time.sleep(0.6)
        stand_in_hub.send(handler, 200, content)

    stand_in_hub.deliver = slowly
    wait_for(monkeypatch, 0.5)
    monkeypatch.setattr(hub, "_BYTES_PER_TIMEOUT", 10**4)
    folder = download()
    assert (folder.name, (folder / "config.json").read_bytes()) == (stand_in_hub.commit, content)

    stand_in_hub.requests.clear()
    assert download(f"org/name@{folder.name}") == download() == folder
    assert len(stand_in_hub.requests) == 1  # Where the branch is now.
    stand_in_hub.answer = Trickle()
    assert download() == folder


def test_a_download_that_crawls_is_ended_and_leaves_nothing(stand_in_hub, monkeypatch, tmp_path):
    stand_in_hub.deliver = trickle = Trickle()
    seconds = 2
    while not trickle.begun and seconds < 60:  # A busy machine can spend it all on starting.
        wait_for(monkeypatch, seconds)
        with pytest.raises(Unreachable, match=r"Downloading.*timed out.*AUDITOR_HUB_TIMEOUT"):
            download()
        seconds *= 2
    assert trickle.was_hung_up_on()
    assert not list(tmp_path.rglob("*.incomplete"))


def test_a_refusal_during_a_download_is_no_outage(stand_in_hub):
    def refuse(handler, _):
        handler.send_response(403)
        handler.send_header("x-error-code", "GatedRepo")
        handler.end_headers()

    stand_in_hub.deliver = refuse
    with pytest.raises(InputError, match="is gated") as refusal:
        download()
    assert not isinstance(refusal.value, Unreachable)


@pytest.mark.parametrize("seconds", ["soon", "0", "nan"])
def test_a_bad_timeout_is_named(stand_in_hub, monkeypatch, seconds):
    wait_for(monkeypatch, seconds)
    with pytest.raises(InputError, match=r"^AUDITOR_HUB_TIMEOUT should be a number above 0"):
        download()
