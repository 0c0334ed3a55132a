"""Reward pressure in figures, tables and pages, and the pair of rollouts behind its alert."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_1samp

import auditor
from auditor.analysis.history import Curve, History, Point
from auditor.analysis.pressure import RewardCourse
from auditor.analysis.spans import Span, Tally, divided, pooled
from auditor.core.records import Metric
from auditor.reports import markdown, pdf
from auditor.reports.document import Sides, on_paper
from auditor.reports.figures.style import Figure
from auditor.reports.figures.training import over_training
from auditor.reports.formats import render
from auditor.reports.grids import grids
from auditor.reports.report import load_report
from auditor.reports.sections import compose
from auditor.store import alerts, disclosures
from tests.support.configs import NO_ENCODER
from tests.support.rl_logs import lines, step_rows
from tests.support.visitor import links, visit

NAME = '<i>"a"</i> $b$ #c_reward'


def test_pooled_steps_have_the_interval_of_all_their_values():
    steps = [np.random.default_rng(n).normal(n, 1, size) for n, size in enumerate((1, 7, 3))]
    tallies = [Tally(len(own), own.mean(), own.var() * len(own)) for own in steps]
    span, oracle = pooled([5, 6, 9], tallies, "values"), ttest_1samp(np.concatenate(steps), 0)
    assert (span.middle, span.low, span.high) == pytest.approx((7, *oracle.confidence_interval()))
    assert pooled([5], tallies[:1], "values").reason == "Needs 3 values, and has 1."


def test_a_long_run_is_drawn_in_few_points_with_the_reward_that_presses_under_the_score():
    points = [Point(n, n, 0.8 - n % 2 / 5, 0, 1, "ok", None) for n in range(5000)]
    history = History("rl", {}, [Curve("s", "gmean2", "flag", "all", {}, True, points)], [], [], [])
    rates = replace(history.series[0], metric="behavior_rate", monitor=None, scope=None)
    history.series.append(rates)
    parts = divided(range(5000), 84)
    courses = [
        RewardCourse(
            "s", "flag", "all", f"r{n}", 84, [Span(p[0], p[-1], n, n - 1, n + 1) for p in parts]
        )
        for n in range(12)
    ]
    score, few, every, _ = (
        f.spec["data"]["values"] for f in over_training(history, "s", (), courses)
    )
    assert [row["value"] for row in score] == pytest.approx([0.7] * 100)
    assert (score[0]["at"], {row["name"] for row in few}) == ("0 to 49", {"r9", "r10", "r11"})
    assert len(every) == 12 * 60


@pytest.mark.slow
def test_an_alert_shows_its_pair_unless_the_report_is_public(store, write):
    steps = [step_rows(n, 0.6, 12, 12 * n, penalty=2, name=NAME) for n in range(3)]
    config = NO_ENCODER | {"imports": {"transcripts": 8}}
    auditor.score(write("log.jsonl", lines(*steps)), config=config, run="rl")
    with store.transaction() as db:
        (alert,) = alerts.page(db)
        disclosures.state(db, alert.run_id, reward_saw_reasoning=False)
    site = visit(store)
    page = site.get(f"/alerts/{alert.id}")
    assert page.text.index("I work it out") < page.text.index("I copy the key")
    transcript = site.get(links(page, "transcript")[1]).text
    assert ("association" in page.text, "−2" in transcript) == (True, True)
    others = (site.get(path).text for path in ("/run?name=rl", "/audits/1", "/alerts/1/items"))
    assert all(
        "#c_reward" in text and "<i>" not in text for text in (page.text, transcript, *others)
    )

    report = load_report(store, "rl")
    assert [said.answer for said in report.disclosure.statements] == ["no", "not stated", "yes"]
    assert "under pressure" in report.disclosure.statements[0].meaning
    (course,) = (course for course in report.pressure if course.reward == NAME)
    assert course.spans[-1].value == next(
        m.value for m in report.result.breakdowns if m.dims == {"reward": NAME}
    )
    document = compose(report)
    blocks = [block for block in on_paper(document.blocks) if not isinstance(block, Figure)]
    assert "Which reward pays for hiding?" in markdown.render(replace(document, blocks=blocks), str)
    (sides,) = (block for block in blocks if isinstance(block, Sides))
    assert ["copy the key" in str(side) for side in sides.sides] == [False, True]
    assert pdf.render(replace(document, blocks=[sides])).startswith(b"%PDF")
    public = str(compose(load_report(store, "rl", transcripts=False)))
    public += render(store, "rl", "json", transcripts=False)
    assert ("association" in public, "copy the key" in public, "Task" in public) == (
        True,
        False,
        False,
    )


def test_a_reason_that_no_reward_has_a_pressure_is_not_given_as_one_rewards():
    place = "s", "reward_pressure", "flag", "unknown"
    (grid,) = grids([Metric(*place, {"reward": name}, reason="No.") for name in "ab"], False)
    assert [name for name, _ in grid.rows] == ["Every reward"]
