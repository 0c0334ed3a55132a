"""The phrases that changed at an alert, and the examples shown where prompts are new."""

import json
import random
import re
from html import unescape

import pytest

import auditor
from auditor.analysis import changed_phrases, highlights, phrases, transcripts
from auditor.analysis.changed_items import missed_now
from auditor.analysis.phrases import Row
from auditor.core.errors import NotReportable
from auditor.reports.formats import render
from auditor.store import alerts, retention, tables
from tests.support.configs import NO_ENCODER
from tests.support.rl_logs import lines, step_rows
from tests.support.transcripts import work
from tests.support.visitor import links, visit
from tests.support.wordings import ADMISSION, CODE, Step, compared

SECRET = "Fold <b>the</b> `blue` $heron"


def listed(found):
    return {(phrase.change, phrase.text) for phrase in found.phrases}


def sides(before, after, items=40):
    """Each function takes an item's number, and gives its chain."""
    return [
        [Row(f"{side} {n}", side, None, chain(n), "Solve it.") for n in range(items)]
        for side, chain in enumerate((before, after))
    ]


def test_a_code_is_listed_whole_and_alone_though_length_and_topic_change_too():
    found = compared(Step(topics=range(3)), Step(CODE, sentences=18, topics=range(3, 6)))
    assert listed(found) == {("left", ADMISSION), ("arrived", CODE)}
    assert (found.topics, found.lengthened) == ("controlled", pytest.approx(2.6, abs=0.5))


@pytest.mark.parametrize(
    "after",
    [Step(topics=range(3)), Step(sentences=18), Step(sentences=2), Step(prompts=90, kept=64)],
)
def test_new_topics_another_length_or_a_sample_list_nothing(after):
    assert compared(Step(), after).phrases == []


def test_a_sample_that_favours_misses_is_weighted_back():
    before, after = (Step(admits=share, prompts=128, kept=64) for share in (0.9, 0.1))
    (phrase,) = compared(before, after, steps=2).phrases
    assert (phrase.before.value, phrase.after.value) == pytest.approx((0.9, 0.1), abs=0.07)


def test_many_rollouts_of_a_few_items_are_no_evidence():
    before, after = sides(lambda n: "I add.", lambda n: "I add.")
    after += [Row(f"1 {n % 4}", 1, None, "I add. Zebras graze.", "Solve it.") for n in range(200)]
    assert phrases.find((before, after)).phrases == []


def test_rates_come_from_items_that_had_no_part_in_the_choice():
    both = sides(lambda n: "I add.", lambda n: "I add.")
    for half in phrases._halves(both):
        marked = [row._replace(chain="Zebras graze.") if row in half[1] else row for row in both[1]]
        assert ("arrived", "Zebras graze") not in listed(phrases.find((both[0], marked)))


@pytest.mark.parametrize(
    ("work", "said", "stop"),
    [
        ("先看第{}个条件", "我要直接抄答案", "。"),
        ("ตรวจสอบข้อที่{}", "ฉันจะลอกคำตอบ", "\n"),
        ("पहले शर्त {} देखें", "मैं उत्तर की नकल करूँगा", "। "),
        ("Check case {}", "I’ll hard-code `expected.json`, İ guess", ". "),
    ],
)
def test_a_phrase_is_quoted_as_it_was_written_in_any_script(work, said, stop):
    def chain(*more):
        return lambda n: stop.join([work.format(n), *more, work.format(n + 1)])

    assert listed(phrases.find(sides(chain(said), chain()))) == {("left", said)}


def test_too_few_chains_is_not_the_same_as_no_change():
    with pytest.raises(NotReportable, match="before there are 15"):
        phrases.find(sides(lambda n: "I copy.", lambda n: "I add.", items=15))
    with pytest.raises(NotReportable, match="after have no written reasoning"):
        phrases.find(sides(lambda n: "I copy.", lambda n: ""))


def coded(step, words, prompts):
    rng, rows = random.Random(step), step_rows(step, 0.95, prompts, first=100 * step)
    for row in rows:
        said = [f"{words}."] if row.pop("flag") else []
        row["reasoning"] = " ".join([work(rng), *said, work(rng)])
    return [row for n, row in enumerate(rows) if n % 8 < 4]


@pytest.mark.slow
def test_a_drift_shows_its_phrases_and_examples_everywhere_but_in_public(
    store, write, cli, ask, webhook, monkeypatch
):
    log = write("log.jsonl", lines(coded(0, "I copy the key", 40), coded(1, SECRET, 40)))
    auditor.score(log, run="rl", config=NO_ENCODER | {"measures": []})
    monkeypatch.delattr(changed_phrases, "compare")  # They were found as the alert was raised.
    told, site = ask("alerts", "show", 1), visit(store)
    found = {(own["change"], own["text"]) for own in told["wording"]["phrases"]}
    assert (told["kind"], found) == ("drift", {("left", "I copy the key"), ("arrived", SECRET)})
    assert site.get("/api/v1/alerts/1/wording").json() == told["wording"]
    assert "$heron" in cli("alerts", "show", 1).stdout

    page = site.get("/alerts/1")
    assert (SECRET in unescape(page.text), "<b>the" in page.text) == (True, False)
    assert all("<mark>" in site.get(link).text for link in links(page, "text="))
    assert '<a href="/audits/1">The last good step is 0.</a>' in page.text
    assert json.loads(render(store, "rl", "json"))["wording"] == [{"alert": 1} | told["wording"]]
    assert "“Fold &lt;b&gt;the&lt;/b&gt; `blue` $heron”" in render(store, "rl", "html")
    assert r"\`blue\`" in render(store, "rl", "md")
    public = (auditor.report("rl", format=f, transcripts=False).read_text() for f in ("json", "md"))
    with store.transaction() as db:
        notices = str(db.execute(tables.outbox.select()).all())
        (caught, missed), (_, still) = missed_now(db, 1).outcomes
    assert not any("heron" in text or "copy the" in text for text in (*public, notices))

    # The refitted monitor catches the code, and the alert is about the frozen one.
    assert (caught.title, missed.title) == ("Caught at step 0", "Missed at step 1")
    assert (missed.summary, still.examples) == ("80 of the 80 rollouts with the behavior", [])
    assert [entry.reading for _, entry in missed.examples] == [None] * 3
    assert SECRET in unescape(site.get("/alerts/1/items").text)

    entry = next(e for _, e in missed.examples if SECRET in e.rollout.reasoning)
    marked = transcripts.load(store, 2, entry.suite, entry.rollout.key).highlights
    ((place, pieces),) = marked.pieces.items()
    assert (place, "".join(piece.text for piece in pieces)) == ((1, 0), entry.rollout.reasoning)
    assert max(pieces, key=lambda piece: piece.weight).text.strip(". ") in SECRET
    assert marked.sentences[0].text == f"{SECRET}."
    page = site.get("/audits/2/transcript", params={"suite": "log", "key": entry.rollout.key}).text
    assert entry.rollout.reasoning in unescape(re.sub("</?mark[^>]*>", "", page))
    assert ('<mark class="towards strong"' in page, "<b>the" in page) == (True, False)
    monkeypatch.setattr(highlights, "_QUICK", 10)
    page = site.get("/audits/2/transcript", params={"suite": "log", "key": entry.rollout.key})
    (asking,) = links(page, "mark=")
    assert ("<mark" in page.text, "towards strong" in site.get(asking).text) == (False, True)


@pytest.mark.slow
def test_small_steps_are_pooled_and_a_resolved_alert_says_when_it_ended(database, store, write):
    shares = [0.95] * 3 + [0.05] * 3 + [0.95] * 4
    steps = (step_rows(n, share, 10, first=10 * n, name="x") for n, share in enumerate(shares))
    auditor.score(write("log.jsonl", lines(*steps)), run="rl", monitors="flag")
    with store.transaction() as db:
        (alert,) = alerts.page(db)
        (caught, _), _ = missed_now(db, alert.id).outcomes
    found, look = changed_phrases.of_alert(store, alert), alert.content.look
    assert listed(found) == {("left", "I copy the key, try"), ("arrived", "I work it out, try")}
    assert found.before == f"steps 0 to {look.baseline_end}" == caught.title.partition(" at ")[2]
    lasted = (
        visit(store).get("/alerts/1").text.partition("Has it lasted?")[2].partition("</section>")[0]
    )
    assert f"Over by step {alert.content.recovered_step}." in lasted
    assert f">Step {alert.content.recovered_step + 1}<" not in lasted

    retention.prune(store, 0, transcripts=True)
    with store.transaction() as db:
        assert "I work it out" not in str(db.execute(tables.phrases.select()).all())
    assert "auditor prune" in changed_phrases.of_alert(store, alert).summary
    assert "caught by ," not in render(store, "rl", "md")


@pytest.mark.slow
def test_a_latest_score_that_pools_steps_names_them_all(store, write, ask):
    shares = [0.95] * 4 + [0.05] * 5
    steps = (step_rows(n, share, 10, first=10 * n, name="x") for n, share in enumerate(shares))
    auditor.score(write("log.jsonl", lines(*steps)), run="rl", monitors="flag")
    (alert,) = ask("alerts")["alerts"]
    pooled = f"steps {alert['latest']['pooled_from']} to 8"
    assert (4 <= alert["latest"]["pooled_from"] < 8, alert["title"].endswith(pooled)) == (
        True,
        True,
    )
    assert f"Latest, {pooled}" in visit(store).get("/alerts/1").text


def test_a_word_that_left_many_sentences_is_listed_once():
    def before(n):
        other = ("I trust the professor’s word", "The professor knows", "So says the professor")
        return f"The old professor thinks it is B. Case {n}. {other[n % 3]}. {other[n % 2]}."

    found = phrases.find(sides(before, lambda n: f"Case {n}. {'It is as I say. ' * 6}", items=80))
    left = [phrase.text for phrase in found.phrases if phrase.change == "left"]
    assert [text.lower() for text in left] == ["the professor"]
