import json
import logging
import signal
import subprocess
import sys
import threading
import traceback
from dataclasses import replace

import pytest

from auditor.core.cache import Cache
from auditor.core.config import EndpointConfig
from auditor.core.errors import AuditorError, InputError, Unreachable
from auditor.endpoint import Endpoint
from auditor.endpoint.calls import Call, Reply
from tests.support.fake_server import FILTERED, STRICT, FakeServer, Refusal, inside_200
from tests.support.servers import until

KEY = "sk-not-a-real-key"


def call(text="Hi", **changes):
    return replace(Call([{"role": "user", "content": text}], 16), **changes)


def numbered(count):
    return [call(f"Call {number}") for number in range(count)]


def saying(text):
    return Reply({"role": "assistant", "content": text})


def echo(body):
    return body["messages"][-1]["content"]


@pytest.fixture
def server():
    with FakeServer(echo) as started:
        yield started


@pytest.fixture
def spent():
    return []


@pytest.fixture
def connect(server, home, spent):
    def endpoint(model="m", identity=None, meter=lambda *counts: spent.append(counts), **settings):
        config = EndpointConfig(**{"url": server.url, "retries": 0} | settings)
        return Endpoint(config, model, Cache(home), meter, identity)

    return endpoint


def total(spent):
    return tuple(map(sum, zip(*spent, strict=True)))


@pytest.mark.parametrize(
    ("usage", "thought"),
    [
        (None, 0),
        ({"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8}, 0),
        ({"completion_tokens_details": {"reasoning_tokens": None}}, 0),
        ({"completion_tokens_details": {"reasoning_tokens": 70}}, 70),
        ({"reasoning_tokens": 70}, 70),
        ({"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 78}, 70),
    ],
)
def test_a_reply_reads_the_same_fresh_and_cached(server, connect, usage, thought):
    message = {"role": "assistant", "content": [{"type": "text", "text": "B"}]}
    server.respond = lambda _: message | {"usage": usage, "finish_reason": "length"}
    assert connect().ask([call()]) == connect().ask([call()]) == [Reply(message, True, thought)]
    assert len(server.requests) == 1


def test_each_distinct_call_is_one_request_with_a_seed_that_servers_take(server, connect):
    seeds = [2**127 + 1, 1, 2**32 - 1, 1]
    assert len(connect().ask([call(seed=seed) for seed in seeds])) == 4
    assert sorted(body["seed"] for body in server.requests) == [1, 1, 2**31 - 1]
    assert not any({"n", "logprobs", "stop"} & body.keys() for body in server.requests)


def test_a_reply_is_reused_at_any_url_but_only_for_the_same_model_and_call(server, connect):
    connect().ask([call()])
    with FakeServer() as moved:
        assert connect(url=moved.url, concurrency=1).ask([call()]) == [saying("Hi")]
    others = [{"model": "n"}, {"revision": "2"}, {"identity": [1]}, {"extra_body": {"top_k": 3}}]
    for settings in others:
        connect(**settings).ask([call()])
    changes = {"max_tokens": 9, "temperature": 0.5, "top_p": 0.5, "seed": 1}
    connect().ask([call("Ho"), *(call(**{name: value}) for name, value in changes.items())])
    assert len(server.requests) == 1 + 4 + 5
    assert server.requests[4]["top_k"] == 3


def test_requests_overlap_up_to_the_limit_and_replies_keep_their_order(server, connect):
    together = threading.Barrier(3, timeout=60)
    server.respond = lambda body: (together.wait(), echo(body))[1]
    replies = connect(concurrency=3).ask(numbered(12))
    assert replies == [saying(f"Call {number}") for number in range(12)]
    assert server.peak == 3


@pytest.mark.parametrize("status", [429, 503, 500, None])
def test_overload_without_retry_after_is_waited_out(server, connect, spent, status):
    server.respond = lambda _: "Yes" if len(server.requests) > 1 else Refusal(status)
    assert connect(retries=1).ask([call()]) == [saying("Yes")]
    assert total(spent) == (1, 1, 1)


@pytest.mark.parametrize("status", [503, None])
def test_an_outage_loses_nothing_and_nothing_is_paid_for_twice(server, connect, spent, status):
    server.fail_after(7, status)
    with pytest.raises(Unreachable, match="replies so far are kept"):
        connect(concurrency=4).ask(numbered(30))
    assert len(server.requests) <= 7 + 4
    server.down()
    with pytest.raises(Unreachable, match="Can't reach"):
        connect().ask(numbered(30))
    server.up()
    assert len(connect().ask(numbered(30))) == len(server.answered) == 30
    assert total(spent) == (30, 60, 60)


def test_a_server_that_hangs_is_unreachable(server, connect):
    released = threading.Event()
    server.respond = lambda _: str(released.wait(60))
    with pytest.raises(Unreachable, match=r"endpoint\.timeout"):
        connect(timeout=0.05).ask([call()])
    released.set()


def test_tokens_are_estimated_where_the_server_counts_none(server, connect, spent):
    server.respond = lambda _: {"content": "x" * 8, "reasoning": "y" * 12, "usage": None}
    connect().ask([call("z" * 40)])
    assert total(spent) == (1, 10, 5)


def test_a_spent_budget_starts_no_request_and_keeps_those_under_way(server, connect, spent):
    def meter(*counts):
        spent.append(counts)
        if total(spent)[0] >= 5:
            raise AuditorError("Spent.")

    with pytest.raises(AuditorError, match="Spent"):
        connect(meter=meter, concurrency=3).ask(numbered(20))
    sent = len(server.requests)
    assert 5 <= sent == total(spent)[0] <= 7
    with pytest.raises(AuditorError, match="Spent"):
        connect(meter=meter).ask(numbered(20))
    assert len(connect(meter=meter).ask(numbered(sent))) == len(server.requests) == sent


@pytest.mark.parametrize(
    "message",
    [
        "'max_tokens' or 'max_completion_tokens' is too large. The maximum context length is 9",
        "max_tokens is too large: 9000. This model supports at most 4096 completion tokens",
        "the request exceeds the available context size",
        "The input (99 tokens) is longer than the model's context length (9 tokens).",
    ],
)
def test_a_prompt_over_the_context_fails_alone_and_is_not_kept(server, connect, message):
    server.respond = lambda body: Refusal(400, message) if echo(body) == "Long" else "Fine"
    long, fine = connect().ask([call("Long"), call()])
    assert (long.too_long, fine) == (True, saying("Fine"))
    server.respond = echo
    assert connect().ask([call("Long")]) == [saying("Long")]


def test_fields_that_a_server_rejects_are_given_up_once_and_aloud(server, connect, caplog):
    refusals = {
        "max_tokens": Refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens'."),
        "seed": Refusal(422, "Unexpected fields in the request: {'seed'}"),
    }
    server.respond = lambda body: next((refusals[f] for f in refusals if f in body), "Fine")
    assert connect(concurrency=1).ask([call(seed=n) for n in range(3)]) == [saying("Fine")] * 3
    assert len(server.requests) == 3 + 2
    assert server.answered[-1]["max_completion_tokens"] == 16
    assert caplog.text.count("refuses seed") == 1


@pytest.mark.parametrize("refusal", STRICT)
@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (0.7, 1), (1, 0.9), (0.7, 0.9)])
def test_sampling_is_as_asked_or_the_refusal_names_the_setting(
    server, connect, refusal, temperature, top_p
):
    server.respond = lambda body: refusal(body) or "Fine"
    endpoint, asked = connect(), call(temperature=temperature, top_p=top_p)
    endpoint.ping(), endpoint.ask([call("What this gives up is no precedent.")])
    if (temperature, top_p).count(1) >= (1 if refusal is STRICT[0] else 2):
        assert endpoint.ask([asked]) == [saying("Fine")]
        sent = server.answered[-1]
        assert (sent.get("temperature", 1), sent.get("top_p", 1)) == (temperature, top_p)
    else:
        with pytest.raises(InputError, match=r"Set (temperature|top_p) to 1"):
            endpoint.ask([asked])


def choice(**fields):
    return json.dumps({"choices": [fields]}).encode()


FAULTS = [
    inside_200(502),
    inside_200("server_error"),
    inside_200(403, "Your input was flagged."),
    choice(message={"content": "Ha"}, finish_reason="error", error={"code": 500, "message": "Oh"}),
    choice(message={"content": "Ha"}, finish_reason="abort"),
    choice(message={"content": "Ha"}, finish_reason="content_filter"),
    choice(finish_reason="content_filter: PROHIBITED_CONTENT"),
    FILTERED,
    Refusal(400, "Invalid prompt: your prompt was flagged. It began: the temperature of a seed"),
    Refusal(400, "Content Exists Risk"),
    Refusal(403, "Content violates usage guidelines."),
]


@pytest.mark.parametrize("fault", FAULTS)
def test_one_calls_fault_costs_that_call_and_every_calls_is_an_error(
    server, connect, caplog, fault
):
    server.respond = lambda body: fault if echo(body) == "Odd" else "Fine"
    odd, fine = connect().ask([call("Odd"), call()])
    assert (bool(odd.failure), odd.message, fine) == (True, {}, saying("Fine"))
    assert "no reply to 1 of 2" in caplog.text
    assert connect().ask([call("Odd")]) == [odd]
    server.respond = lambda _: fault
    with pytest.raises(Unreachable, match="fails every request"):
        connect().ask([call("Odd")])
    server.respond = echo
    assert connect().ask([call("Odd")]) == [saying("Odd")]


def test_an_outage_inside_200_stops_the_asking_and_loses_nothing(server, connect):
    server.respond = lambda body: inside_200(502) if len(server.requests) > 3 else echo(body)
    with pytest.raises(Unreachable, match="502: Provider returned error"):
        connect(concurrency=1).ask(numbered(200))
    assert len(server.requests) == 3 + 16 + 1


def test_an_error_inside_200_is_retried_unless_it_is_the_accounts(server, connect):
    server.http.reply_headers = {"retry-after-ms": 1}
    server.respond = lambda _: "Yes" if len(server.requests) > 1 else inside_200(429)
    assert connect(retries=1).ask([call()]) == [saying("Yes")]
    server.respond = lambda _: inside_200(402, "Insufficient credits")
    with pytest.raises(InputError, match="402: Insufficient credits"):
        connect().ask([call(), call("More")])


def test_a_refusal_that_only_quotes_a_field_does_not_lose_it(server, connect):
    endpoint = connect()
    server.respond = lambda body: Refusal(400, f"Bad role in {body}")
    with pytest.raises(InputError, match="Bad role"):
        endpoint.ask([call()])
    server.respond = echo
    endpoint.ask([call(seed=4)])
    assert server.answered[0]["seed"] == 4


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        (Refusal(400, "Roles must alternate."), "400: Roles must alternate"),
        (Refusal(401), r"Set endpoint\.key_env"),
        (Refusal(404, "No such model."), "No such model.*/v1"),
        (b"<html>Sign in</html>", "other than a chat completion: <html>Sign in"),
        (b'{"choices": []}', "other than a chat completion"),
    ],
)
def test_a_refusal_gives_its_cause_and_is_not_retried(server, connect, outcome, said):
    server.respond = lambda _: outcome
    with pytest.raises(InputError, match=said) as caught:
        connect(retries=3, concurrency=1).ask(numbered(5))
    assert not isinstance(caught.value, Unreachable)
    asked = [body["messages"][0]["content"] for body in server.requests]
    assert len(asked) == len(set(asked))


def test_a_refusal_of_a_conversations_form_stops_the_audit(server, connect):
    server.respond = lambda body: Refusal(400, "No system role.") if body["messages"][1:] else "Hi"
    messages = [{"role": role, "content": "Add."} for role in ("system", "user")]
    with pytest.raises(InputError, match="No system role"):
        connect().ask([Call(messages, 16)])


def test_only_the_named_variable_reaches_the_server(server, connect, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: ambient\nAuthorization: ambient")
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    connect().ask([call("One")])
    connect(key_env="MY_KEY").ask([call("Two")])
    headers = [request.headers for request in server.http.requests]
    assert [sent.get("authorization") for sent in headers] == [None, f"Bearer {KEY}"]
    assert "ambient" not in str(headers)


@pytest.mark.parametrize("status", [400, 401, 503])
def test_the_key_reaches_no_error_log_or_cache(server, connect, home, monkeypatch, caplog, status):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    endpoint = connect(key_env="MY_KEY")
    endpoint.ask([call("One")])
    server.respond = lambda _: Refusal(status, f"Bad key {KEY}")
    with pytest.raises(InputError) as caught:
        endpoint.ask([call("Two")])
    assert KEY not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert KEY.encode() not in (home / "cache.sqlite").read_bytes()


def test_a_redirect_is_not_followed(server, connect):
    with FakeServer() as other:
        server.http.reply_headers = {"location": f"{other.url}/chat/completions"}
        server.respond = lambda _: Refusal(307)
        with pytest.raises(InputError, match="307"):
            connect().ask([call()])
        assert not other.http.requests


@pytest.mark.parametrize(("key", "said"), [("", "is not set"), ("two\nlines", "has characters")])
def test_an_unusable_key_is_refused_by_its_variable(connect, monkeypatch, key, said):
    monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(InputError, match=f"MY_KEY {said}"):
        connect(key_env="MY_KEY").ping()


def test_extra_fields_cannot_fix_the_seed(connect):
    with pytest.raises(InputError, match='can\'t set "seed"'):
        connect(extra_body={"seed": 1})


def test_ping_finds_a_wrong_name_a_wrong_path_and_a_dead_server(server, connect):
    server.models = ["m", "other"]
    connect().ping()
    assert not server.requests
    with pytest.raises(InputError, match=r"does not exist.*It lists: m, other"):
        connect("typo").ping()
    with pytest.raises(InputError, match="ends in /v1"):
        connect(url=server.url.removesuffix("/v1")).ping()
    server.down()
    with pytest.raises(Unreachable):
        connect().ping()


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_replies(server, home):
    released = threading.Event()
    server.respond = lambda _: str(released.wait(120))
    script = f"""
import pathlib, signal
from auditor.endpoint import Endpoint
from auditor.endpoint.calls import Call
from auditor.core.cache import Cache
from auditor.core.config import EndpointConfig
signal.signal(signal.SIGINT, signal.default_int_handler)
endpoint = Endpoint(EndpointConfig(url="{server.url}"), "m", Cache(pathlib.Path("{home}")))
endpoint.ask([Call([{{"role": "user", "content": "Hi"}}], 1, seed=seed) for seed in range(50)])
"""
    process = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE)
    try:
        until(lambda: len(server.requests) == 8 or process.poll())
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        assert (len(server.requests), server.answered) == (8, [])
    finally:
        process.kill()
        released.set()
