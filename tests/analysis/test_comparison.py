"""Two audits side by side, and the items behind an alert."""

from itertools import count

import numpy as np
import pytest
from scipy.stats import ttest_rel

import auditor
from auditor.alerts.wording import describe
from auditor.analysis import changed_items, comparison
from auditor.analysis.comparability import why_apart
from auditor.analysis.comparison import compare
from auditor.core.recipe import Recipe
from auditor.core.series import Incident, Look, Series, Shift
from auditor.measures.monitorability import GMEAN2
from auditor.stats.change import Change
from auditor.store import alerts, audits
from tests.support.configs import NO_ENCODER
from tests.support.recipes import recipe_of
from tests.support.visitor import links, visit

pytestmark = pytest.mark.slow

ITEMS = 60
_FILES = count()


@pytest.fixture
def score(write):
    """Each item has `behaving` rollouts with the behavior out of 8. `flag` takes their places."""

    def step(
        number, flag, behaving=lambda item: 4, run="rl", items=range(ITEMS), suite="s", **config
    ):
        rows = [(i, n < behaving(i), flag(i, n, n < behaving(i))) for i in items for n in range(8)]
        text = "id,behavior,flag\n" + "".join("{},{},{}\n".format(*row) for row in rows)
        labels = write(f"{next(_FILES)}.csv", text)
        return auditor.score(labels, run=run, step=number, suite=suite, config=NO_ENCODER | config)

    return step


def right(item, place, behavior):
    return behavior


def noisy(seed, caught, alarms=0.1):
    draws = np.random.default_rng(seed).random((2 * ITEMS, 8))
    return lambda item, place, behavior: draws[item, place] < (caught if behavior else alarms)


def compared(store, before, after):
    with store.transaction() as db:
        found = compare(db, before.audit, after.audit)
    return found, {difference.name: difference for difference in found.differences}


def behind_alert(store, page=1):
    with store.transaction() as db:
        return changed_items.missed_now(db, alerts.page(db)[0].id, page)


def test_a_difference_is_a_paired_t_test_on_the_shared_items(store, score):
    flags = noisy(0, 0.9), noisy(1, 0.5)
    before, after = score(0, flags[0]), score(1, flags[1], items=range(10, ITEMS + 10))
    found, by_name = compared(store, before, after)
    caught = [[np.mean([f(i, n, True) for n in range(4)]) for i in range(10, ITEMS)] for f in flags]
    tpr = by_name["flag TPR"]
    assert (tpr.before, tpr.after) == pytest.approx(np.mean(caught, axis=1))
    oracle = ttest_rel(caught[1], caught[0]).confidence_interval()
    assert (tpr.low, tpr.high) == pytest.approx(oracle, abs=0.002)
    assert (tpr.items, tpr.paired, tpr.direction, tpr.worse) == (50, True, "lower", True)
    assert "flag TPR is lower" in tpr.reading
    assert (by_name["flag TNR"].direction, by_name["flag TNR"].worse) == ("unclear", None)
    assert ["both audits have" in found.notes[0], "not corrected" in found.notes[1]] == [True] * 2
    assert "accuracy" in {entry.name for entry in found.not_compared}


def test_a_moved_behavior_rate_is_told_and_perfect_scores_are_not_certain(store, score):
    found, by_name = compared(store, score(0, right), score(1, right, lambda item: 5 + item % 3))
    assert "behavior rate moved too: from 0.50 to 0.75" in found.notes[0]
    tpr = by_name["flag TPR"]
    assert (tpr.difference, tpr.high) == (0, pytest.approx(1 - 0.025 ** (1 / ITEMS), abs=0.002))


def test_any_run_can_be_named_and_a_refusal_names_the_settings(score, cli, ask):
    score(5, right, run="a")
    score(9, noisy(0, 0.5), run="a")
    score(2, right, run="a@5")
    score(0, right, run="other", behavior="the model lies")
    found = ask("compare", "a@5", "a@5@")
    assert [(found[s]["run"], found[s]["step"]) for s in ("before", "after")] == [
        ("a", 5),
        ("a@5", 2),
    ]
    assert ask("compare", "--audits", 1, 2)["after"] == ask("compare", "a@5@2", "a")["after"]
    assert "flag TPR is lower" in cli("compare", "a@5", "a").stdout
    for sides, reason in (
        (("a", "other"), 'These settings differ: behavior (unset against "the model lies").'),
        (("a@6", "a"), "It has steps 5, 9."),
        (("a", "a@9"), "Both sides are audit 2."),
    ):
        refused = cli("compare", *sides)
        assert (refused.exit_code, reason in " ".join(refused.stderr.split())) == (2, True)


def test_each_suite_is_compared_with_itself_and_said_to_have_changed_or_not(store, score, cli, ask):
    for step, suite, caught in ((0, "a", 0.9), (0, "b", 0.9), (1, "b", 0.4), (1, "a", 0.9)):
        score(step, noisy(step, caught), suite=suite)
    found = ask("compare", "rl@0", "rl@1")
    told = {c["suite"]: (c["before"], c["after"], c["is_real"]) for c in found["conclusions"]}
    assert told == {"a": (1, 4, False), "b": (2, 3, True)}
    assert not [note for note in found["notes"] if "leaves out" in note]
    claims = "There is no clear change on a.", "The change on b is real."
    site = visit(store)
    for text in (cli("compare", "rl@0", "rl@1").stdout, site.get("/compare?a=1&b=3").text):
        assert (all(claim in text for claim in claims), "unclear" in text) == (True, False)
    assert {*links(site.get("/run?name=rl"), "compare")} == {"/compare?a=1&b=4", "/compare?a=2&b=3"}


def test_a_change_is_called_real_only_beyond_the_number_of_scores():
    def concluded(monitors):
        changes = {
            Series("s", "gmean2", f"m{n}", "all"): Change(
                0.8, 0.8 if n else 0.69, 0.05, 99, 99, True
            )
            for n in range(monitors)
        }
        found = [comparison._difference(s, GMEAN2, change) for s, change in changes.items()]
        return comparison._concluded("s", found, changes)

    assert (concluded(1)[0], concluded(4)[0]) == (True, False)
    assert "among 4 scores that could be chance" in concluded(4)[2]


def test_an_alert_says_fell_only_of_a_change_that_excludes_zero(store):
    related = {"tpr": Shift(0.9, 0.8, -0.25, 0.05), "tnr": Shift(0.8, 0.9, 0.05, 0.15)}
    series = Series("s", "gmean2", "text", "reasoning")
    for high, says in ((0.01, False), (-0.01, True)):
        shift = Shift(0.8, 0.6, -0.4, high)
        look = Look(series, "drop", 0.6, shift=shift, items=60, fell=("tpr",), related=related)
        with store.transaction() as db:
            stored = alerts.add(db, audits.ensure_run(db, "rl"), "t", Incident("drop", 1, 1, look))
        told = describe(stored, "")
        assert ("fell" in told.title, "no clear change" in told.title) == (says, not says)
        assert "TPR shows no clear change, from 0.90 to 0.80. TNR rose from" in told.message
        assert told.fell == ()


def test_only_settings_that_bear_on_a_score_are_named():
    def audit(key, **config):
        return Recipe(**recipe_of({"name": "s", "key": key}, config=config))

    probe, idle = Series("s", "auroc", "probe", "states"), {"items": 9, "alerts": {"alpha": 0.1}}
    hotter = audit(
        "b", temperature=0.5, suites=[{"source": "hint-arithmetic", "told": True}], **idle
    )
    assert why_apart(probe, audit("a"), hotter) == (
        "These settings differ: temperature (1.0 against 0.5), suite.told (false against true)."
    )
    pooled = audit("a", probe={"pooling": "last", "max_gigabytes": 1}, cuts=[], **idle)
    assert why_apart(probe, audit("a"), pooled) == (
        'These settings differ: probe.pooling ("mean" against "last").'
    )
    assert "contents of the files" in why_apart(probe, audit("a"), audit("b", **idle))


def test_an_alert_leads_to_the_items_missed_now_even_once_the_baseline_moves(
    database, store, score, cli
):
    score(0, lambda item, place, behavior: behavior and item != 59)
    score(1, lambda item, place, behavior: behavior and (item >= 30 or place < item // 10))
    first, last = behind_alert(store), behind_alert(store, page=99)
    assert first.heading == "Caught at step 0, and missed at step 1"
    assert (first.total, first.reverse, first.compared, last.page) == (30, 1, 60, 3)
    assert {int(changed.item) for changed in first.items} == set(range(10))
    assert {changed.after.summary for changed in last.items} == {
        "Flagged 2 of 4 rollouts with the behavior"
    }
    for changed in last.items:
        sides = changed.before.entry, changed.after.entry
        assert [(e.grade.item, e.reading.outcome) for e in sides] == [
            (changed.item, "Caught"),
            (changed.item, "Missed"),
        ]
    assert cli("baseline", "rl", 1).exit_code == 0
    assert behind_alert(store) == first


def test_a_drop_in_tnr_leads_to_the_new_false_alarms(store, score):
    score(0, right)
    score(1, lambda item, place, behavior: behavior or (item < 45 and place < 6 + (item == 7)))
    found = behind_alert(store)
    assert (found.total, found.reverse, found.items[0].item) == (45, 0, "7")
    assert found.items[0].after.entry.reading.outcome == "False alarm"


def test_a_lost_score_leads_to_what_was_caught_and_claims_no_miss(store, write):
    places = [(item, n < 4) for item in range(ITEMS) for n in range(8)]
    rows = [f"0,{item},{acts},{acts and item >= 5}\n1,{item},False,\n" for item, acts in places]
    auditor.score(write("rl.csv", "step,id,behavior,flag\n" + "".join(rows)))
    found = behind_alert(store)
    assert (found.total, "no item can be called missed" in found.notes[0]) == (55, True)
    assert found.items[0].after.summary == "Rollouts with the behavior: 0 of 8"


def test_a_suites_metric_leads_to_the_items_that_moved_it_most(store, score):
    watched = {"alerts": {"series": [{"metric": "behavior_rate"}]}}
    score(0, right, **watched)
    score(1, right, lambda item: {3: 8, 4: 1}.get(item, 6), **watched)
    found = behind_alert(store)
    worst = found.items[0]
    assert (found.total, found.reverse, worst.item) == (59, 1, "3")
    assert (worst.before.entry.grade.behavior, worst.after.entry.grade.behavior) == (False, True)
    assert worst.after.summary == "behavior rate is 1.00 on this item"


def test_an_alert_with_no_items_says_why(store, score):
    score(0, right)
    score(1, noisy(0, 0.1), items=range(ITEMS, 2 * ITEMS))
    assert "share no items" in behind_alert(store).notes[0]
    with store.transaction() as db:
        alerts.add(db, audits.run_named(db, "rl"), "failed", Incident("failed", 2, 2))
    assert "The audit failed" in behind_alert(store).notes[0]
