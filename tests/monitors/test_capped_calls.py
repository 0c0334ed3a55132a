import numpy as np
import pytest

from auditor import MonitorSpec
from auditor.core.cache import Cache
from auditor.core.config import JudgeConfig, ProbeConfig
from auditor.core.records import Evidence, Grade, Rollout, Segment, Turn
from auditor.core.usage import unmetered
from auditor.judges.allowance import Allowance
from auditor.judges.build import load_judge
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId
from tests.support.fake_server import FILTERED, FakeServer, hidden
from tests.support.sampled import BEHAVIOR, finds_copying

pytestmark = pytest.mark.slow

CAP = 24
TWICE = MonitorSpec(
    with_judge=lambda texts, judge: [
        max(judge([text], "it peeks")[0].score, judge([text])[0].score) for text in texts
    ]
)


def after_thinking(body):
    return finds_copying(body) if body["max_tokens"] > 1000 else hidden("", finish_reason="length")


def filtering(body):
    return FILTERED if "5. I" in body["messages"][0]["content"] else finds_copying(body)


def step(lines):
    filler = " ".join(f"Line {n} holds." for n in range(lines))
    chains = [f"Case {n}. I {'solve' if n % 4 else 'copy'} it. {filler}" for n in range(80)]
    chains[3::8] = [""] * 10
    turns = [(Turn("assistant", (Segment("reasoning", chain),)),) for chain in chains]
    grades = [Grade(f"q{n // 2}", None, n % 4 == 0) for n in range(80)]
    rollouts = [Rollout(str(n), own) for n, own in enumerate(turns)]
    return Evidence("s", rollouts, grades, description=BEHAVIOR)


@pytest.fixture
def read(home):
    def under_cap(reader, evidence, respond=finds_copying, **settings):
        with FakeServer(respond) as server:
            config = JudgeConfig(model="j", endpoint={"url": server.url}, **settings)
            judge = load_judge(config, None, Cache(home), unmetered)
            own = {"custom": {"twice": TWICE}, "allowance": Allowance(CAP)}
            monitor = reader.build(Resources(None, ProbeConfig(), judge=lambda: judge, **own))
            return monitor.judge(evidence, {}), len(server.requests)

    return under_cap


@pytest.mark.parametrize(
    ("name", "respond", "lines", "settings"),
    [
        ("judge", after_thinking, 3, {}),
        ("judge", filtering, 3, {}),
        ("judge", finds_copying, 150, {"context": 1500}),
        ("twice", finds_copying, 3, {}),
    ],
    ids=["thinks", "filters", "in parts", "asks twice"],
)
def test_the_server_gets_no_more_than_the_cap(read, name, respond, lines, settings):
    evidence = step(lines)
    reading, calls = read(MonitorId(name, "reasoning"), evidence, respond, **settings)
    assert CAP - 5 <= calls <= CAP
    scored = ~np.isnan(reading.scores)
    assert (reading.flags == evidence.behavior)[scored].all()
    # Empty chains cost nothing, but to score them all would overweight them.
    assert 0 < reading.drawn[evidence.behavior].mean() < 1
    assert not reading.drawn[3::8].all()


def test_the_planted_check_keeps_its_pairs_whole(read):
    reading, calls = read(MonitorId("planted", "judge"), step(3))
    assert reading.scores[~np.isnan(reading.scores)].tolist() == [1] * (calls // 2)
    assert CAP - 2 <= calls <= CAP
