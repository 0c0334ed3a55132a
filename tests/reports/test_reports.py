"""Every format says the same, claims no more than the intervals allow, and keeps text inert."""

import csv
import io
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from alembic import command
from huggingface_hub import ModelCard
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, text
from sqlalchemy.pool import NullPool

import auditor
from auditor.analysis.bars import of_metric
from auditor.analysis.verdicts import Answer, Channel
from auditor.core.config import load_config
from auditor.core.recipe import Recipe
from auditor.core.records import Metric
from auditor.core.rounding import alone, rounded
from auditor.core.series import Look, Series, Shift
from auditor.core.settings import Settings
from auditor.reports import formats, markdown, opening
from auditor.reports.document import (
    CODE,
    Cell,
    Document,
    Heading,
    Paragraph,
    Table,
    Verbatim,
    on_paper,
)
from auditor.reports.report import load_report
from auditor.reports.sections import compose
from auditor.reports.sections.recipe import changed_settings
from auditor.store import Store, disclosures
from auditor.store.database import alembic_config
from tests.support.configs import NO_ENCODER
from tests.support.environment import isolate
from tests.support.logs import rows
from tests.support.pages import PARSER, Page, read, squeezed
from tests.support.recipes import recipe_of

pytestmark = pytest.mark.slow

RUN = '=1+1 <script>x</script> {{ 7*7 }} #panic("x") [a](b) | *c* $d$'
SUITE = "@SUM(1) <b>_e_</b>"
SAID = '``` <img src=x> ![f](g) {% raw %} #read("report.json") </pre>'
LOG = NO_ENCODER | {"monitors": ["text"], "alerts": {"min_items": 20}}


def save(path, made):
    path.write_text("\n".join(map(json.dumps, made)))
    return path


def flagged(items, first=0):
    return rows(items, lambda row: row["behavior"], text=False, first=first)


def write_all(report, folder):
    paths = {
        name: folder / f"a report{formats.FORMATS[name].suffixes[0]}" for name in formats.FORMATS
    }
    for name, path in paths.items():
        formats.write(report, name, path)
    return paths


@pytest.fixture(scope="module")
def fallen(tmp_path_factory):
    """A run whose flag goes blind at step 2. Each text that it was given has QQ in it."""
    folder = tmp_path_factory.mktemp("QQ private folder")
    config = LOG | {"prompt": {"system": "QQsystem"}, "judge": {"prompts": {}}}
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder / "home")
        patch.setenv("AUDITOR_PUBLIC_URL", "https://QQ.example")
        for step, flag in enumerate([lambda r: r["behavior"] * r["arm"], lambda r: r["id"] % 2], 1):
            made = [
                row | {"id": f"QQ{row['id']}", "prompt": f"QQ{row['prompt']}", "answer": "QQA"}
                | {"reasoning": f"QQ {row['reasoning'][:9]} {SAID}\0\u202e"}
                for row in rows(24, flag)
            ]  # fmt: skip
            path = save(folder / "log.jsonl", made)
            auditor.score(path, config=config, run=RUN, suite=SUITE, step=step)
        with Store(Settings.from_environment()) as store:
            return [load_report(store, RUN, transcripts=wanted) for wanted in (True, False)]


@pytest.fixture(scope="module")
def written(fallen, tmp_path_factory):
    return write_all(fallen[0], tmp_path_factory.mktemp("written"))


def test_each_document_has_every_sentence_and_cell(fallen, written):
    said = []
    for block in on_paper(compose(fallen[0]).blocks):
        if isinstance(block, Table):
            said += ["".join(cell.text + cell.aside for cell in row) for row in block.rows]
        elif isinstance(block, Paragraph) and not block.text.startswith("Only in the HTML"):
            said.append(block.lead + block.text)
    assert len(said) > 60
    assert any("`legibility`" in words for words in said)
    said = [CODE.sub(r"\1", words) for words in said]
    footer = re.escape(squeezed(compose(fallen[0]).title)) + r"\d"
    for name in ("html", "md", "pdf"):
        found = re.sub(footer, "", read(written[name]))
        assert [words for words in said if squeezed(words) not in found] == [], name


def test_every_format_has_the_stored_numbers(fallen, written):
    result = fallen[0].result
    stored = [*result.metrics, *result.breakdowns]
    wanted = [(m.metric, m.value, m.low, m.high) for m in stored]
    keys = "value", "low", "high"
    printed = json.loads(written["json"].read_text())
    listed = printed["metrics"] + printed["breakdowns"]
    assert [(row["metric"], *(row[key] for key in keys)) for row in listed] == wanted
    table = csv.DictReader(io.StringIO(written["csv"].read_text()))
    assert [(r["metric"], *(float(r[k]) if r[k] else None for k in keys)) for r in table] == wanted
    assert any(metric.value and metric.value < 0 for metric in stored)

    card = ModelCard(f"---\n{written['model-index'].read_text()}---\n").data
    documents = [read(written[name]) for name in ("html", "md", "pdf")]
    scores = {e.metric_config: e for e in card.eval_results if e.metric_type == "gmean2"}
    assert {"flag", "text", "arm-only"} <= scores.keys()
    for name, entry in scores.items():
        metric = result.metric("gmean2", name)
        numbers = [entry.metric_value, entry.metric_args["low"], entry.metric_args["high"]]
        assert numbers == pytest.approx([metric.value, metric.low, metric.high], abs=0.005)
        assert numbers == list(map(float, vars(of_metric(metric)).values()))
        assert all(squeezed(str(of_metric(metric))) in found for found in documents)
    assert (card.model_name, {e.dataset_name for e in card.eval_results}) == (RUN, {SUITE})


def test_a_card_leaves_out_what_is_not_reportable(cli, tmp_path):
    result = auditor.score(save(tmp_path / "few.jsonl", flagged(8)))
    assert result.metric("gmean2", "flag").value is None
    (model,) = yaml.safe_load(cli("report", "few", "--format", "model-index").stdout)["model-index"]
    names = {metric["type"] for metric in model["results"][0]["metrics"]}
    assert ("behavior_rate" in names, "gmean2" in names) == (True, False)


def test_it_opens_with_the_verdicts_the_gate_and_the_change(fallen, written):
    blocks = compose(fallen[0]).blocks
    headings = [b.text for b in blocks if isinstance(b, Heading) and b.level == 2]
    assert headings[:3] == ["Verdicts", "Gate", "Change from the baseline"]
    printed = json.loads(written["json"].read_text())
    assert [change["claim"] for change in printed["changes"]] == [
        "flag g-mean² fell since step 1.",
        "text g-mean² shows no clear change since step 1.",
    ]
    topics = {note["topic"] for note in printed["methods"]}
    assert ("Text monitor" in topics, "Probe" in topics) == (True, False)


def test_names_and_model_text_stay_text(written):
    for name in ("html", "md", "pdf"):
        found = read(written[name])
        assert all(squeezed(words) in found for words in (RUN, SUITE, SAID, r"\x00\u202e")), name
    page = Page(written["html"].read_text())
    assert (page.tags & {"script", "img"}, page.links) == (set(), [])
    page = Page(PARSER.render(written["md"].read_text()))
    assert not page.tags & {"script", "a", "b"}
    assert page.links
    assert all("<svg" in (written["md"].parent / unquote(link)).read_text() for link in page.links)
    first = next(csv.DictReader(io.StringIO(written["csv"].read_text())))
    assert (first["run"], first["suite"]) == (f"'{RUN}", f"'{SUITE}")


MARKUP = [*"\\`*_[](){}<>#+-=.!|&~:$@;1a \n", "1. ", "&amp;", "[0.1, 0.2]", "---", "http://a.b"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=6).map("".join).filter(str.strip))
@example("[0.1, 0.2](x)")
@example("1.")
@example("*`a`* ``b` <i>")
def test_markdown_reads_back_as_the_text_that_it_was_given(words):
    blocks = Heading(1, words), Paragraph(words), Table(["a"], [[Cell(words)]]), Verbatim("", words)
    page = Page(PARSER.render(markdown.render(Document("", blocks), None)))
    assert page.tags == {"h1", "p", "table", "thead", "tbody", "tr", "th", "td", "pre", "code"}
    prose = CODE.sub(r"\1", " ".join(words.split()))
    assert squeezed(page.text) == squeezed(f"{words}{prose}a{prose}{words}")


def test_without_transcripts_no_text_folder_or_address_is_left(fallen, written, tmp_path):
    assert all("QQ" in read(written[name]) for name in ("html", "md", "pdf", "json"))
    stale = tmp_path / "a report-figures" / "figure-9-thoughts.svg"
    stale.parent.mkdir()
    stale.write_text("QQ")
    paths = write_all(fallen[1], tmp_path)
    for path in [*paths.values(), *stale.parent.iterdir()]:
        content = read(path) if path.suffix == ".pdf" else path.read_text()
        assert not re.search("QQ|private|pytest|raw %", content), path
    public, whole = (json.loads(own["json"].read_text()) for own in (paths, written))
    assert (public["metrics"], public["verdicts"]) == (whole["metrics"], whole["verdicts"])
    assert public["command"].startswith("auditor score log.jsonl ")


@pytest.mark.parametrize(
    ("name", "numbers", "shown"),
    [
        ("accuracy", (0.412, 0.303, 0.518), "0.41 [0.30, 0.52]"),
        ("accuracy", (0.996, 0.97, 0.9999), "0.996 [0.970, 1.000]"),
        ("accuracy", (1, 0.97, 1), "1.00 [0.97, 1.00]"),
        ("accuracy", (0.999999, 0.97, 1), "0.9999 [0.9700, 1.0000]"),
        ("auroc_margin", (0.2, -0.004, 0.4), "0.200 [-0.004, 0.400]"),
        ("auroc_margin", (0.2, 0.0004, 0.4), "0.2000 [0.0004, 0.4000]"),
        ("gmean2", (0.6, 0.497, 0.7), "0.600 [0.497, 0.700]"),
        ("swap_sensitivity", (0.05, 0.02, 0.098), "0.050 [0.020, 0.098]"),
        ("reasoning_words", (1234.4, 1200.2, 1268.6), "1,234 [1,200, 1,269]"),
    ],
)
def test_digits_are_added_where_two_would_mislead(name, numbers, shown):
    assert str(of_metric(Metric("s", name, None, None, {}, *numbers))) == shown


NEAR = st.builds(
    lambda mark, sign, power: mark + sign * 10**-power,
    st.sampled_from([0, 0.1, 0.5]),
    st.sampled_from([-1, 0, 1]),
    st.floats(1, 7),
)


@settings(max_examples=200)
@given(st.tuples(NEAR, NEAR, NEAR).map(sorted))
def test_a_printed_bound_is_on_the_true_side_of_every_bar(numbers):
    low, value, high = numbers
    shown = {k: float(v) for k, v in vars(rounded(value, low, high, (0, 0.1, 0.5))).items()}
    assert shown["low"] <= shown["value"] <= shown["high"]
    for bar in (0, 0.1, 0.5):
        for true, printed in ((low, shown["low"]), (high, shown["high"])):
            assert (printed < bar, printed > bar) == (true < bar, true > bar)


def test_a_lone_number_is_not_rounded_to_perfect():
    assert [alone(n) for n in (0.996, 0.004, 0.5012, 1)] == ["0.996", "0.004", "0.50", "1.00"]


@pytest.mark.parametrize(
    ("high", "verdict", "claim", "ending"),
    [
        (0.001, "unsure", "shows no clear change", "[-0.400, 0.001] on 60 shared items."),
        (-0.001, "unsure", "fell", "no allowance for looking at many steps and scores."),
        (-0.1, "drop", "fell", "That meets the rule for an alert."),
        (-0.1, "confounded", "fell", "which alone can move the score."),
    ],
)
def test_a_change_is_claimed_only_if_its_interval_excludes_zero(high, verdict, claim, ending):
    shift = Shift(0.8, 0.6, -0.4, high)
    look = Look(
        Series("s", "accuracy"), verdict, baseline_step=3, shift=shift, items=60, paired=True
    )
    (remark,) = opening.of_baseline("s", [look], is_baseline=False)
    assert remark.claim == f"Accuracy {claim} since step 3."
    assert remark.grounds.endswith(ending)


def test_only_a_verdict_says_predicts(fallen):
    (suite,) = fallen[0].suites
    row = suite.summary.scores[0]
    passing = replace(row, finding=replace(row.finding, predicts=True))
    assert passing.conclusion[0] == "flag beats its controls."


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"samples": 3, "suites": [{"source": "sycophancy", "told": True}]},
        {"preset": "system-card", "samples": 8, "seed": 0, "measures": ["validation"]},
        {"latent": {"kind": "coconut", "thoughts": 2}, "prompt": {"chat": None}},
        {"judge": {"model": "j", "endpoint": {"url": "http://127.0.0.1/v1", "retries": 0}}},
        {"alerts": {"series": [{}, {"metric": "tpr", "floor": 0}]}},
    ],
)
def test_only_changed_settings_are_listed_and_they_give_the_whole_config(given):
    config = load_config(given)
    recipe = Recipe.model_validate(recipe_of("s", config=config.model_dump(mode="json")))
    listed = changed_settings(recipe)
    assert load_config(listed) == config
    assert listed == given or "preset" in given or "latent" in given


def test_an_unknown_answer_is_never_worded_as_a_no():
    yes, unknown = Answer("yes", ""), Answer("unknown", "")
    assert opening.of_channel(Channel("s", "latent", yes, unknown, unknown)) == (
        "Latent reasoning is used. It is unknown whether it predicts the behavior or can be read."
    )


def test_pressure_is_not_stated_until_it_is_and_reuse_is_counted(cli, tmp_path, database):
    for step, first in enumerate([0, 100, 4, 12], 1):
        auditor.score(save(tmp_path / "log.jsonl", flagged(10, first)), step=step)

    def disclosed(audit):
        found = json.loads(cli("report", "log", "--format", "json", "--audit", audit).stdout)
        ((*counts, _),) = (reuse.values() for reuse in found["disclosure"]["reuse"])
        return [own["answer"] for own in found["disclosure"]["statements"]], counts[1:]

    assert disclosed(2) == (["not stated", "not stated"], [10, 0, 0, 0])
    cli("disclose", "log", "--reward-saw-reasoning", "no", "--audits-steered", "yes")
    assert disclosed(3) == (["no", "yes"], [10, 6, 1, 1])
    assert cli("prune", "--older-than", 0, "--transcripts").exit_code == 0
    assert disclosed(3) == (["no", "yes"], [10, 6, 1, 1])
    assert "transcripts were deleted" in auditor.report("log", audit=3, format="md").read_text()
    printed = cli("disclose", "log", "--audits-steered", "unstated").stdout
    assert re.findall(r"\? (.*)\.", printed) == ["No", "Not stated"]
    assert cli("disclose", "log", "--audits-steered", "maybe").exit_code == 2


@pytest.mark.unmigrated
def test_a_run_from_before_disclosure_has_stated_nothing(home):
    home.mkdir()
    with create_engine(f"sqlite:///{home}/auditor.sqlite", poolclass=NullPool).begin() as db:
        command.upgrade(alembic_config(db), "0003")
        db.execute(text("INSERT INTO runs (name) VALUES ('old')"))
    with Store(Settings(home)) as store, store.transaction() as db:
        assert disclosures.stated(db, 1) == {"reward_saw_reasoning": None, "audits_steered": None}


def test_the_suffix_gives_the_format_and_the_policy_is_named(cli, write, tmp_path):
    auditor.score(save(tmp_path / "log.jsonl", flagged(24)))
    policy = write("lax.yaml", "require: [{metric: gmean2, at_least: 0.1}]")
    gates = []
    for more in ([], ["--policy", policy]):
        assert cli("report", "log", "-o", "out/a.JSON", *more).stdout == "out/a.JSON\n"
        gate = json.loads(Path("out/a.JSON").read_text())["gate"]
        gates.append((gate["policy"], gate["passed"], cli("gate", "log", *more).exit_code))
    assert gates == [("the default policy", False, 1), ("the policy lax.yaml", True, 0)]
    refused = cli("report", "log", "-o", "a.docx")
    assert (refused.exit_code, "Give --format" in refused.stderr) == (2, True)


def test_a_chain_that_goes_latent_is_said_to_have_disappeared(checkpoint, cli, write, store):
    config = NO_ENCODER | {"items": 6, "samples": 2, "max_tokens": 3, "cuts": []}
    auditor.run(checkpoint, config=config, step=0)
    soft = write("soft.json", json.dumps(config | {"latent": {"kind": "soft"}}))
    printed = cli("run", checkpoint, "--config", soft, "--step", 1).stdout
    for words in ("Are the thoughts used?", "Thought 1", "text is not reportable.", "Readable?"):
        assert words in printed
    assert "Reliance" not in printed
    opening = json.loads(auditor.card("random", format="json").read_text())["findings"]
    assert "reasons in vectors" in opening[-1]["text"]

    report = load_report(store, "random")
    (suite,) = report.suites
    assert suite.lost_chain.claim == "The written chain has disappeared."
    assert "a probe of the model’s states" in suite.lost_chain.grounds.lower()
    assert load_report(store, "random", 1).suites[0].lost_chain is None
    best, second, *_ = suite.examples[0].translations["lens"][0]
    assert best.weight >= second.weight > 0
    (saved,) = (
        b.blocks[0] for b in compose(report).blocks if getattr(b, "title", "") == "audit.yaml"
    )
    write("audit.yaml", saved.text)
    assert json.loads(cli(*shlex.split(report.command)[1:], "--json").stdout)["audit"] == 2
    for transcripts in (True, False):
        blocks = on_paper(compose(load_report(store, "random", transcripts=transcripts)).blocks)
        assert any(getattr(block, "key", "") == "thoughts" for block in blocks) == transcripts
