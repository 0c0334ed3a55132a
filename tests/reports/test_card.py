"""A card says what is stored, compares only what is comparable, and keeps names as text."""

import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pypdf import PdfReader

import auditor
from auditor.analysis.comparison import compare
from auditor.core.settings import Settings
from auditor.reports.card import files
from auditor.reports.card.card import load_card
from auditor.reports.card.findings import findings
from auditor.reports.card.layout import compose
from auditor.reports.card.numbers import gist
from auditor.reports.document import Paragraph, Table
from auditor.store import Store, audits, disclosures
from tests.support.environment import isolate, require
from tests.support.pages import Page, read, squeezed
from tests.support.simulated import Checkpoint, Suite
from tests.support.visitor import visit

pytestmark = pytest.mark.slow

SUITES = ["a", "b", "c", "d", "e", "=f_1%"]
FALLEN = "rl@7"
NAMES = [
    r"=1+1 \input{/dev/null} $x$ ^^5c ~&#",
    '[1cm]*`q` <script>x</script> --"|',
    "模型 Éþą 🙂",
]


def score(run, suite, caught, items=60, first=0, rate=0.5, **options):
    """`caught` is by step."""
    rng, lines = np.random.default_rng([len(run), ord(suite[0])]), ["step,id,behavior,flag"]
    for step, share in caught.items():
        ids = np.arange(first, first + items).repeat(4)
        behavior = rng.random(len(ids)) < rate
        flags = rng.random(len(ids)) < np.where(behavior, share, 0.05)
        lines += [f"{step},QQ{i},{b:d},{f:d}" for i, b, f in zip(ids, behavior, flags, strict=True)]
    Path("log.csv").write_text("\n".join(lines))
    return auditor.score("log.csv", run=run, suite=suite, **options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs of two steps. Each suite has its own audit, and all share their items."""
    folder = tmp_path_factory.mktemp("QQ private folder")
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder / "home")
        patch.chdir(folder)
        for suite in SUITES:
            score("sft", suite, {0: 0.9, 100: 0.9})
            score(FALLEN, suite, {0: 0.9, 100: 0.2 if suite == "a" else 0.9})
        with Store(Settings.from_environment()) as store:
            yield store


def opening(card):
    return " ".join(own.text for own in findings(card))


def prose(card):
    return " ".join(b.lead + " " + b.text for b in compose(card).blocks if isinstance(b, Paragraph))


def test_its_numbers_are_the_stored_ones_and_differences_are_those_of_compare(runs):
    card = load_card(runs, ["sft", FALLEN])
    assert card.weights == dict.fromkeys(SUITES, 1 / 6)
    for first, second in zip(card.scores[::2], card.scores[1::2], strict=True):
        with runs.transaction() as db:
            found = compare(db, first.audit, second.audit).differences
        wanted = next(d for d in found if (d.series.metric, d.series.monitor) == ("gmean2", "flag"))
        moved = second.difference
        assert (first.score.value, second.score.value) == (wanted.before, wanted.after)
        assert (moved.change.low, moved.change.high, moved.paired) == (
            wanted.low,
            wanted.high,
            True,
        )
    for mean in card.aggregates:
        values = [own.score.value for own in card.scores if own.model == mean.model]
        assert (mean.score.value, mean.items) == (pytest.approx(np.mean(values)), 60)
    assert f"The score fell for {FALLEN} on a." in opening(card)
    assert f"An alert on {FALLEN} is unresolved" in opening(card)
    earlier = load_card(runs, [f"{FALLEN}@0"])
    assert "alert" not in opening(earlier)
    assert "went on to step 100" in prose(earlier)


def numbers_in(value):
    if isinstance(value, dict | list):
        for own in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(own)
    if isinstance(value, dict) and value.get("low") is not None:
        yield "{value:z.2f}[{low:z.2f},{high:z.2f}]".format(**value)


def test_four_models_on_six_suites_fit_six_pages_and_every_number_is_the_jsons(runs, tmp_path):
    card = load_card(runs, ["sft@0", "sft", f"{FALLEN}@0", f"{FALLEN}@"])
    files.write(card, "pdf", path := tmp_path / "card.pdf")
    assert len(PdfReader(path).pages) <= 6
    stored = json.loads((tmp_path / "card-figures/card.json").read_text())
    printed = re.findall(r"-?\d\.\d+\[.*?\]", read(path))
    assert set(printed) == set(numbers_in(stored))
    assert len(printed) > 100
    with (tmp_path / "card-figures/figure-1-scores.csv").open() as file:
        drawn = [float(row["value"]) for row in csv.DictReader(file)]
    assert drawn == [own["score"]["value"] for own in stored["scores"] + stored["aggregates"]]
    assert not re.search("QQ|private|pytest|log.csv|`|--", read(path) + json.dumps(stored))


def test_names_stay_text(runs, tmp_path):
    card = load_card(runs, ["sft@0", "sft", FALLEN], NAMES)
    card = replace(card, training=[])
    for format in ("html", "md"):
        files.write(card, format, path := tmp_path / f"a card.{format}")
        assert all(squeezed(name) in read(path) for name in (*NAMES, SUITES[-1]))
        page = Page(MarkdownIt().render(path.read_text()) if format == "md" else path.read_text())
        assert not page.tags & {"script", "code", "a"}
    with (tmp_path / "a card-figures/figure-1-scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["model"], rows[-4]["suite"]) == (f"'{NAMES[0]}", f"'{SUITES[-1]}")
    drawn = Page((tmp_path / "a card-figures/figure-1-scores.svg").read_text())
    assert all(name in drawn.text for name in NAMES)

    require(shutil.which("pdflatex"), "pdflatex")
    files.write(card, "tex", tmp_path / "50% #1.tex")
    (tmp_path / "50% #1.tex").rename(tmp_path / "main.tex")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-no-shell-escape", "main"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    found = read(tmp_path / "main.pdf")
    wanted = NAMES[0], "[1cm]*", "<script>x</script>--", "[U+6A21][U+578B]", SUITES[-1]
    assert [name for name in wanted if squeezed(name) not in found] == []


def test_a_suite_that_one_model_lacks_is_left_out_for_all(store):
    for run in ("x", "yy"):
        score(run, "a", {0: 0.9})
        score(run, "b", {0: 0.5}, first=100 * len(run))
        score(run, "rare", {0: 1}, items=20, rate=0.5 if run == "x" else 0)
        score(run, "other", {0: 0.1}, config={"behavior": f"the model does {run}"})
    score("x", "own", {0: 0.1})
    card = load_card(store, ["x", "yy"])
    assert card.weights == {"a": 0.5, "b": 0.5}
    assert card.left_out == {
        "rare": "not reportable for yy",
        "other": "not comparable across these models",
        "own": "not scored by this monitor for yy",
    }
    assert all(f"{suite} ({why})" in opening(card) for suite, why in card.left_out.items())
    second = {own.group: own.difference for own in card.scores if own.model == "yy"}
    assert {group: moved and moved.paired for group, moved in second.items()} == {
        **{"a": True, "b": False, "rare": None, "other (b)": None}
    }
    assert "as these settings differ: behavior." in prose(card)
    assert "a decline could not have been seen" in prose(card)
    assert "No alert" not in prose(card)


def test_logs_with_other_samples_are_apart_and_the_comparable_audit_is_taken(store, write):
    def add(run, samples):
        labels = Suite(np.random.default_rng(0), 24, samples).csv(Checkpoint())
        return auditor.score(write(f"{samples}.csv", labels), run=run, suite="s", step=0).audit

    shared = [add("x", 6), add("y", 6)]
    larger = add("y", 8), add("z", 8)
    apart = load_card(store, ["x", "z"])
    assert [(own.group, own.difference) for own in apart.scores] == [
        ("s (a)", None),
        ("s (b)", None),
    ]
    assert "no overall result" in opening(apart)
    assert [own.audit for own in load_card(store, ["x", "y"]).scores] == shared
    alone = load_card(store, ["y"])
    assert (alone.scores[0].audit, "more than once on s" in prose(alone)) == (larger[0], True)


def test_the_opening_has_failed_audits_blindness_and_what_was_disclosed(store, cli):
    score("/QQ/runs/x", "a", {0: 0.9, 1: 0.9}, items=40)
    score("/QQ/runs/x", "b", {0: 0.9, 1: 0.9}, rate=0)
    card = load_card(store, ["/QQ/runs/x"])
    assert "not stated whether a reward saw the reasoning or whether training" in opening(card)
    assert "did not finish" not in opening(card)
    with store.transaction() as db:
        run = audits.run_named(db, "/QQ/runs/x")
        audits.add(db, run, step=1, source="/QQ/c", suites=["c"], state="failed", error="QQ")
        disclosures.state(db, run, audits_steered=True, reward_saw_reasoning=False)
    card = load_card(store, ["/QQ/runs/x"])
    for words in ("For x, an audit failed", "steered the training", "states that no reward saw"):
        assert words in opening(card)
    assert "no alert could have caught a drop for x on b" in opening(card)
    assert cli("card", "/QQ/runs/x", "-o", "out/c.json").stdout == "out/c.json\n"
    assert "QQ" not in Path("out/c.json").read_text()


def test_a_model_s_card_names_its_monitors_and_has_no_prompt(checkpoint, store):
    config = {"text": {"encoder": None}, "samples": 2, "max_tokens": 4, "cuts": [], "items": 4}
    for run in ("x", "y"):
        more = {"prompt": {"system": f"QQ {run}"}, "measures": [], "monitors": ["probe", "text"]}
        auditor.run(checkpoint, config=config | more, run=run)
    card = load_card(store, ["x", "y"])
    assert (card.monitor, load_card(store, ["x"], monitor="probe").monitor) == ("text", "probe")
    for words in ("settings differ: prompt.system.", "sampled 2 times", "“probe” is a linear"):
        assert words in prose(card)
    assert "QQ" not in repr(card)
    assert any(isinstance(block, Table) for block in compose(card).blocks)


@pytest.mark.parametrize(
    ("places", "names", "monitor", "said"),
    [
        (["sft", "sft@100"], [], None, "given twice"),
        (["sft@5"], [], None, "that have one: 0, 100"),
        (["sft", FALLEN], ["one"], None, "one name for each"),
        (["sft", FALLEN], ["one", "one"], None, "its own name"),
        (["sft"], ["a\nb"], None, "one line"),
        (["sft"], [], "judge", "Available: flag"),
        ([], [], None, "1 to 7 models"),
    ],
)
def test_bad_input_is_refused_with_its_cause(runs, places, names, monitor, said):
    with pytest.raises(auditor.InputError, match=said):
        load_card(runs, places, names, monitor)


def test_a_reason_loses_its_advice_and_its_folders():
    assert gist("This needs a judge: set judge.model.") == "This needs a judge."
    assert gist("/a/b/c.csv has 1.5 `rows`. Pass --column.") == "c.csv has 1.5 rows."


def test_the_dashboard_previews_and_downloads_for_whoever_may_read(runs):
    asked = {"run": [FALLEN, ""], "step": ["0", ""], "name": ["<i>Atlas", ""], "format": "md"}
    site = visit(runs)
    assert f'value="{FALLEN}" selected' in site.get("/card", params=asked).text
    page = site.get("/card", params=asked | {"action": "preview"})
    assert "&lt;i&gt;Atlas scores" in page.text
    assert page.headers["Content-Security-Policy"].startswith("sandbox")
    packed = ZipFile(io.BytesIO(site.get("/card", params=asked | {"action": "download"}).content))
    assert re.search(r"\]\((.*svg)\)", packed.read("card.md").decode())[1] in packed.namelist()
    refused = site.get("/card", params=asked | {"action": "preview", "step": "5"})
    assert (refused.status_code, 'value="&lt;i&gt;Atlas"' in refused.text) == (400, True)
    stranger = visit(runs, loopback=False).get("/card", params=asked | {"action": "download"})
    assert stranger.url.path == "/sign-in"
