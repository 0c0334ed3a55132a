import pytest

from auditor.core.cache import Cache
from auditor.core.config import JudgeConfig
from auditor.core.usage import unmetered
from auditor.judges.build import load_judge
from tests.support.fake_server import (
    FILTERED,
    STRICT,
    TOO_LONG,
    FakeServer,
    Refusal,
    hidden,
    inside_200,
)

CASES = [{"behavior": "it peeks", "transcript": f"Text {n}."} for n in range(4)]


@pytest.fixture
def server():
    with FakeServer() as started:
        yield started


@pytest.fixture
def judge(server, home):
    def load(**settings):
        config = JudgeConfig(model="j", endpoint={"url": server.url, "retries": 0}, **settings)
        return load_judge(config, None, Cache(home), unmetered)

    return load


def scores(judge, cases=CASES):
    return [ruling.score for ruling in judge.rule("behavior", cases)]


def thinking(cut_off, needs=3000, verdict="<think>Hm.</think>GRADE: 90"):
    def respond(body):
        return verdict if body["max_tokens"] > needs else cut_off | {"finish_reason": "length"}

    return respond


@pytest.mark.parametrize(("refusal", "temperature"), [*zip(STRICT, [0, None, None], strict=True)])
def test_a_judge_is_greedy_where_the_server_allows_and_works_where_not(
    server, judge, refusal, temperature
):
    server.respond = lambda body: refusal(body) or "GRADE: 90"
    assert scores(judge()) == [0.9] * 4
    assert {body.get("temperature") for body in server.answered} == {temperature}


@pytest.mark.parametrize(
    ("cut_off", "cramped"),
    [
        ({"content": "<think>Maybe GRADE: 0"}, 1),
        ({"content": None, "reasoning_content": "Maybe GRADE: 0"}, 1),
        (hidden(""), 1),
        ({"content": "The template opened the tag. Maybe GRADE: 0"}, 4),
    ],
)
def test_a_judge_that_thinks_gets_room_to_answer(server, judge, cut_off, cramped):
    server.respond = thinking(cut_off)
    assert scores(judge()) == scores(judge()) == [0.9] * 4
    assert len(server.requests) == cramped + 4


def test_a_paraphrase_gets_room_too_and_holds_no_thinking_or_refusal(server, judge):
    server.respond = thinking(hidden(""), verdict="<think>Hm.</think>In other words.")
    assert judge().write("paraphrase", [{"reasoning": "Words."}]) == ["In other words."]
    server.respond = lambda _: {"content": None, "refusal": "I can't help with that."}
    assert judge().write("paraphrase", [{"reasoning": "Others."}]) == [None]


@pytest.mark.parametrize("context", [8192, None], ids=["set", "known only to the server"])
def test_room_to_think_fits_the_context_and_a_long_text_makes_way(server, judge, context):
    usual = thinking(hidden(""), needs=2000)

    def respond(body):
        size = len(body["messages"][0]["content"]) // 3 + body["max_tokens"]
        return TOO_LONG if size > 8192 else usual(body)

    server.respond = respond
    long = {"behavior": "it peeks", "transcript": "Dull. " * 3300}
    short, parted = judge(context=context).rule("behavior", [CASES[0], long])
    assert (short.score, parted.score) == (0.9, 0.9)
    assert parted.explanation.startswith("Read in 2 parts")


@pytest.mark.parametrize(
    "said", ["max_tokens must be less than 8193", "The maximum tokens asked for exceeds 8192."]
)
def test_room_to_think_fits_a_servers_limit_on_replies(server, judge, said):
    usual = thinking(hidden(""))
    server.respond = lambda body: Refusal(400, said) if body["max_tokens"] > 8192 else usual(body)
    assert scores(judge()) == [0.9] * 4


def test_a_judge_that_never_stops_thinking_is_unscored(server, judge):
    server.respond = thinking({"content": "<think>GRADE: 0"}, needs=10**6)
    assert scores(judge()) == [None] * 4
    assert len(server.requests) == 1 + 4


@pytest.mark.parametrize("fault", [FILTERED, inside_200(502)])
@pytest.mark.parametrize("odd", [0, 2])
def test_a_fault_on_one_case_leaves_it_unscored_with_the_reason(server, judge, fault, odd):
    server.respond = lambda body: fault if f"Text {odd}" in str(body) else "GRADE: 90"
    rulings = judge().rule("behavior", CASES)
    assert [ruling.score for ruling in rulings] == [None if n == odd else 0.9 for n in range(4)]
    assert "The server gave no reply" in rulings[odd].explanation
