import base64
import json
import logging
import re
import threading
import traceback
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests
from standardwebhooks import Webhook, WebhookVerificationError

from auditor.alerts import destinations as module
from auditor.alerts.destinations import Notice, destinations, inert
from auditor.core.errors import AuditorError, InputError
from auditor.core.settings import Settings
from tests.support.receiver import Receiver
from tests.support.trickling import Trickle

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
TOKEN = "hunter2token"
ORDINARY = "sft_v2-lr1e-5 of org/Qwen2.5-0.5B: g-mean² fell from 0.82 to 0.41 [0.31, 0.50]."
HOSTILE = (
    "<!channel> <@U123> <@&7> @everyone @here &lt;!here&gt; [click](https://evil.example/x) "
    "<a href='//evil.example'>x</a> www.evil.example ```||\x1b[2J\u202e\x00\ud800\r\nBcc: x"
)
LIVE = r"<!|<@|@[a-z]|&lt;|\]\(|//|evil\.example|<a |```|\|\||[\x00\x1b\u202e\ud800]"
NOTICE = Notice(
    "msg_1", "Alert", ORDINARY, "https://auditor.test/runs/a_b", {"type": "alert.firing", "é": 1}
)
SERVICES = {
    "json": f"json://127.0.0.1/{TOKEN}",
    "slack": f"slack://T1/B1/{TOKEN}",
    "slack-blocks": f"slack://T1/B1/{TOKEN}?blocks=yes",
    "discord": f"discord://1234/{TOKEN}",
    "discord-embeds": f"discord://1234/{TOKEN}?format=markdown",
    "mattermost": f"mmost://127.0.0.1/{TOKEN}",
    "telegram": f"tgram://123456789:{TOKEN}/100",
    "teams": f"workflows://127.0.0.1:443/flow/{TOKEN}",
}


@pytest.fixture(autouse=True)
def receiver(monkeypatch):
    """Whatever host a real plugin addresses, its request goes to the receiver."""
    request = requests.Session.request
    with Receiver() as receiver:

        def redirected(session, method, url, **options):
            local = urlsplit(url)._replace(scheme="http", netloc=f"127.0.0.1:{receiver.port}")
            return request(session, method, local.geturl(), **options)

        monkeypatch.setattr(requests.Session, "request", redirected)
        monkeypatch.setenv("no_proxy", "*")
        yield receiver


def configured(webhooks=(), apprise=(), secret=SECRET):
    return destinations(
        Settings(Path(), webhook_urls=webhooks, webhook_secret=secret, apprise_urls=apprise)
    )


@pytest.fixture
def webhook(receiver):
    return configured([f"{receiver.url}/{TOKEN}?key={TOKEN}"])[0]


@pytest.fixture(params=["webhook", "json", "slack", "discord"])
def destination(request, webhook):
    return configured(apprise=[url])[0] if (url := SERVICES.get(request.param)) else webhook


def strings(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings(part)
    elif isinstance(value, str):
        yield value


def assert_holds_no_secret(error):
    assert error.__cause__ is None
    assert error.__context__ is None
    assert TOKEN not in "".join(traceback.format_exception(error))


def test_a_webhook_verifies_only_with_its_secret(webhook, receiver):
    webhook.send(NOTICE)
    [(headers, body)] = receiver.requests
    assert Webhook(SECRET).verify(body, headers) == NOTICE.payload
    with pytest.raises(WebhookVerificationError):
        Webhook(b"another key").verify(body, headers)


def test_a_late_retry_keeps_its_id_and_is_signed_afresh(webhook, receiver, monkeypatch):
    with monkeypatch.context() as earlier:
        then = datetime.now(UTC) - timedelta(hours=1)
        earlier.setattr(module, "datetime", SimpleNamespace(now=lambda _: then))
        webhook.send(NOTICE)
    webhook.send(NOTICE)
    first, second = receiver.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"] == NOTICE.id
    assert Webhook(SECRET).verify(second.body, second.headers)


def test_a_redirect_is_a_failure_and_is_not_followed(webhook, receiver):
    receiver.status, receiver.reply_headers = 307, {"location": receiver.url}
    with pytest.raises(AuditorError, match="HTTP 307"):
        webhook.send(NOTICE)
    assert len(receiver.requests) == 1


def test_a_webhook_does_not_read_the_response_body(webhook, receiver):
    receiver.reply_headers = {"content-length": 10**12}  # Reading it would fail.
    webhook.send(NOTICE)


def test_failures_give_their_cause_and_nothing_logs_the_url(destination, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.down()
    with pytest.raises(AuditorError, match=r"^connection (refused|failed)$") as refused:
        destination.send(NOTICE)
    receiver.up()
    receiver.status, receiver.reply = 503, TOKEN.encode()
    with pytest.raises(AuditorError, match=r"^HTTP 503$") as busy:
        destination.send(NOTICE)
    receiver.status, receiver.reply = 200, b"ok"
    destination.send(NOTICE)
    assert len(receiver.requests) == 2
    assert_holds_no_secret(refused.value)
    assert_holds_no_secret(busy.value)
    assert caplog.records == []
    assert TOKEN not in repr(destination)


def test_other_threads_still_log_during_a_send(webhook, receiver, caplog):
    def answer(handler, _):
        logging.getLogger("httpx").warning("during")
        receiver.send(handler, 200, b"")

    receiver.answer = answer
    webhook.send(NOTICE)
    logging.getLogger("httpx").warning("after")
    assert caplog.messages == ["during", "after"]


@pytest.mark.parametrize("destination", ["webhook", "json"], indirect=True)
def test_a_dribbling_receiver_holds_up_neither_the_sender_nor_its_exit(
    destination, receiver, monkeypatch
):
    before = set(threading.enumerate())
    receiver.answer = trickle = Trickle("headers")
    monkeypatch.setattr(module, "DEADLINE", 0.3)
    with pytest.raises(AuditorError, match="timed out"):
        destination.send(NOTICE)
    assert all(thread.daemon for thread in set(threading.enumerate()) - before)
    assert trickle.was_hung_up_on()


def test_names_count_within_a_scheme(receiver):
    native = f"https://hooks.slack.com/services/T1/B1/{TOKEN}"
    found = configured([receiver.url] * 2, [SERVICES["slack"], SERVICES["json"], native])
    assert [d.name for d in found] == ["webhook 1", "webhook 2", "slack 1", "json 1", "slack 2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"webhooks": [f"ftp://127.0.0.1/{TOKEN}"]}, "URL 1 in AUDITOR_WEBHOOK_URL"),
        ({"webhooks": ["http://127.0.0.1", TOKEN]}, "URL 2 in AUDITOR_WEBHOOK_URL"),
        ({"webhooks": [f"http://127.0.0.1:{TOKEN}"]}, "AUDITOR_WEBHOOK_URL"),
        ({"webhooks": [f"http://127.0.0.1:99999/{TOKEN}"]}, "AUDITOR_WEBHOOK_URL"),
        ({"webhooks": ["http://127.0.0.1"], "secret": None}, "AUDITOR_WEBHOOK_SECRET.*openssl"),
        ({"webhooks": ["http://127.0.0.1"], "secret": TOKEN}, "AUDITOR_WEBHOOK_SECRET.*openssl"),
        ({"webhooks": ["http://127.0.0.1"], "secret": f"{TOKEN}!é" * 4}, "AUDITOR_WEBHOOK_SECRET"),
        ({"apprise": [f"slak://{TOKEN}"]}, "AUDITOR_APPRISE_URL"),
        ({"apprise": [f"slack://{TOKEN}"]}, "AUDITOR_APPRISE_URL"),
        ({"apprise": [TOKEN]}, "AUDITOR_APPRISE_URL"),
    ],
)
def test_a_bad_setting_is_named_but_never_shown(settings, message, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InputError, match=message) as caught:
        configured(**settings)
    assert_holds_no_secret(caught.value)
    assert caplog.records == []


@pytest.mark.parametrize("service", SERVICES)
def test_only_our_link_is_live_and_ordinary_text_is_unchanged(service, receiver):
    receiver.reply = b"ok" if "slack" in service else b'{"ok": true}'
    notice = replace(NOTICE, title=HOSTILE, body=f"{ORDINARY}\n{HOSTILE}")
    configured(apprise=[SERVICES[service]])[0].send(notice)
    [request] = receiver.requests
    text = "\n".join(s for s in strings(request.json()) if "channel" in s)
    assert ORDINARY in text
    link = NOTICE.link
    assert link in text
    for ours in (f'<a href="{link}">{link}</a>', f"[{link}]({link})", link):
        text = text.replace(ours, "")
    assert not re.findall(LIVE, text)


def test_a_title_is_one_line(receiver):
    title = "a\r\nBcc: b\u2028c\x85d"
    configured(apprise=[SERVICES["json"]])[0].send(replace(NOTICE, title=title))
    assert receiver.requests[0].json()["title"] == "a Bcc: b c d"


def test_a_long_message_keeps_its_link_within_the_services_limit(receiver):
    long = replace(NOTICE, title="@a" * 5000, body="@a" * 5000)
    configured(apprise=[SERVICES["discord"]])[0].send(long)
    content = receiver.requests[0].json()["content"]
    assert len(content) <= 2000
    assert content.endswith(f"…\n{NOTICE.link}")


@pytest.mark.parametrize("text", [ORDINARY, "模型-7B (step 1,200)", "R&D tasks.csv #2 me@lab"])
def test_inert_text_reads_the_same(text):
    assert inert(text, 200).replace("\u200a", "") == text


@pytest.mark.parametrize(
    ("url", "key", "closed"),
    [
        ("pagerduty://key@token", "dedup_key", "resolve"),
        ("pagertree://int_0123456789", "id", "resolve"),
        ("incidentio://token/source", "deduplication_key", "resolved"),
        ("squadcast://token", "event_id", "resolve"),
        ("signl4://secret", "X-S4-ExternalID", "resolved"),
        ("splunk://route@key", "entity_id", "RECOVERY"),
    ],
)
def test_a_resolved_notice_closes_the_incident_that_it_opened(url, key, closed, receiver):
    [pager] = configured(apprise=[url])
    pager.send(replace(NOTICE, incident="alert-7"))
    pager.send(replace(NOTICE, id="msg_2", title="Over", incident="alert-7", resolved=True))
    first, second = (json.loads(request.body) for request in receiver.requests)
    assert first[key] == second[key] == "alert-7"
    assert closed not in first.values()
    assert closed in second.values()


def test_a_pager_url_keeps_its_own_action_and_key(receiver):
    [pager] = configured(apprise=["pagerduty://key@token?action=trigger&dedup=mine"])
    pager.send(replace(NOTICE, resolved=True))
    sent = receiver.requests[0].json()
    assert (sent["event_action"], sent["dedup_key"]) == ("trigger", "mine")
