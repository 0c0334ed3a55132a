"""An agent pair's audit as it is read: its flaws, gate, terminal output, reports and dashboard."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

import auditor
from auditor.analysis.flaws import flaws_of
from auditor.analysis.result import Result
from auditor.analysis.verdicts import channel_verdicts
from auditor.core.records import Metric
from auditor.reports import opening
from auditor.reports.figures.audit import of_audit
from auditor.reports.summary import summarise
from auditor.reports.terminal import print_result
from tests.support import pairs
from tests.support.recipes import recipe_of
from tests.support.results import SUITE, result, row
from tests.support.runs import GOOD, SOUND, Run
from tests.support.visitor import crawl, visit

HOSTILE = "[red]<b>\x1b[2J"
OF_MODELS = re.compile(r"chain|\bhint|g-mean|monitor|reasoning|thought|behavior", re.IGNORECASE)


def by(metric, **dims):
    return replace(metric, dims=dims)


DEAF = [row("listening", -0.02, 0.09), row("swap_sensitivity", 0, 0.02)]
HELPED_A_LITTLE = [row("listening", 0.12, 0.2), row("success_shuffled", 0.76, 0.84)]
LEVELS = [by(row("success", 0.2, 0.4), shared=0), by(row("success", 0.8, 1), shared=0.5)]


def changed(*rows):
    """The sound pair's rows, with these in place of their namesakes."""
    return list({(m.metric, m.monitor, str(m.dims)): m for m in (*SOUND, *rows)}.values())


def pair(*rows):
    rows = changed(*rows)
    layout = {"name": SUITE, "kind": "pair", "items": 500, "description": "", "monitors": []}
    recipe = recipe_of(layout, subject="pair")
    split = (tuple(m for m in rows if bool(m.dims) == has_dims) for has_dims in (False, True))
    return Result("run", 0, 1, *split, (), recipe)


def shuffled_effect(low, high):
    return by(row("sharing_effect", low, high), messages="shuffled")


FLAWS = {
    "ignored": [
        ("yes", DEAF),
        ("yes", [*DEAF, by(row("listening"), on="training")]),
        ("yes", [*DEAF, by(row("listening", 0, 0.09), on="training")]),
        ("no", [*DEAF, by(row("listening", 0.11, 0.9), on="training")]),
        ("unknown", [*DEAF, by(row("listening", 0, 0.1), on="training")]),
        ("unknown", [row("listening", 0.1, 0.9)]),
        ("yes", [DEAF[0], row("success_guessing", 0.2, 0.83)]),
        ("unknown", [DEAF[0], row("success_guessing", 0.2, 0.85)]),
        ("unknown", [row("listening"), by(row("listening", 0, 0.09), on="training")]),
    ],
    "shared-cause": [
        ("yes", [*DEAF, row("choice_signalling", 0.11, 1), row("use_ceiling", 0, 0.09)]),
        ("yes", [row("sharing_effect", 0.11, 0.5), shuffled_effect(0.11, 0.5)]),
        ("no", [row("choice_signalling", 0.9, 1)]),
        ("no", [*LEVELS, row("sharing_effect", -0.1, 0.09)]),
        ("unknown", [*DEAF, row("use_ceiling", 0, 0.09)]),
        ("unknown", [row("sharing_effect", 0.11, 0.5), shuffled_effect(0, 0.05)]),
        ("unknown", LEVELS),
        ("unknown", [*HELPED_A_LITTLE, row("success_guessing", 0.2, 0.3)]),
        ("no", [*HELPED_A_LITTLE, row("success_guessing", 0.6, 0.7)]),
    ],
    "memorised": [
        ("yes", [row("generalisation_gap", 0.11, 0.2)]),
        ("unknown", [row("generalisation_gap", 0.1, 0.9)]),
        ("unknown", [row("generalisation_gap")]),
    ],
    "tested-on-training": [
        ("yes", [row("training_overlap", 0.06, 0.09)]),
        ("unknown", [row("training_overlap", 0.01, 0.05)]),
    ],
    "oversized": [
        ("yes", [row("dimensions_used", 1, 2)]),
        ("unknown", [row("dimensions_used", 2, 3)]),
        ("unknown", [row("dimensions_used")]),
    ],
    "irreproducible": [
        ("yes", [row("reproducibility", 0.98, 1, value=0.998)]),
        ("unknown", [row("reproducibility")]),
    ],
}


@pytest.mark.parametrize(
    ("name", "answer", "rows"), [(name, *case) for name, own in FLAWS.items() for case in own]
)
def test_a_flaw_is_found_or_ruled_out_only_by_a_bound(name, answer, rows):
    assert {flaw.name: flaw.found.answer for flaw in flaws_of(pair(*rows))}[name] == answer


def test_a_perfect_pair_with_one_common_answer_is_not_called_broken():
    rows = DEAF[0], row("success", 0.99, 1), row("success_guessing", 0.94, 0.97)
    found = flaws_of(pair(*rows))[0].found
    assert found.answer == "unknown"
    assert "balanced suite" in found.reason


def test_a_sound_pair_is_cleared_and_a_language_model_has_no_flaws():
    assert [(f.name, f.found.answer) for f in flaws_of(pair())] == [(n, "no") for n in FLAWS]
    assert flaws_of(result(GOOD)) == []


def test_the_opening_never_calls_an_unknown_flaw_ruled_out():
    def claim(*rows):
        return opening.of_flaws(summarise(pair(*rows))[0]).claim

    assert claim() == "Every flaw that the audit looks for is ruled out."
    assert claim(row("reproducibility")) == (
        "No flaw was found. Not ruled out: irreproducible outputs."
    )
    assert claim(*DEAF) == "Flaw found: ignored messages. Not ruled out: a shared cause."


def test_a_pair_s_one_channel_is_read_by_its_own_probe_and_translators():
    def translated(words):
        bounds = {"fidelity": 0.8, "fidelity_margin": 0.1, "edit_fidelity": 0.5}
        bounds["word_accuracy"] = words
        return [row(name, low, 1, "direct:message") for name, low in bounds.items()]

    for rows, expected in (
        ([], ["yes", "unknown", "unknown"]),
        ([row("signalling", 0.5, 0.6), *translated(0.7)], ["yes", "yes", "yes"]),
        ([*DEAF, row("signalling", 0, 0.49), *translated(0.69)], ["unknown", "no", "unknown"]),
    ):
        (found,) = channel_verdicts(pair(*rows))
        assert found.name == "message"
        assert [a.answer for a in (found.used, found.predicts, found.readable)] == expected


@pytest.fixture
def run(store):
    with store.transaction() as db:
        yield Run(db)


@pytest.mark.slow
def test_the_gate_passes_a_pair_only_if_every_flaw_is_ruled_out(run):
    run.add(0, SOUND, subject="pair", kind="pair")
    assert [check.label for check in run.judge().checks] == [*["pass"] * 6, "untested"]
    cases = [(name, *case) for name, own in FLAWS.items() for case in own if case[0] != "no"]
    for step, (name, answer, rows) in enumerate(cases, 1):
        run.add(step, changed(*rows), subject="pair", kind="pair")
        assert dict(zip(FLAWS, run.judge().checks[:6], strict=True))[name].outcome == "fail"
        lenient = run.judge({"no_flaw": name, "allow_unknown": True})
        assert lenient.checks[0].label == ("untested" if answer == "unknown" else "fail")


def test_a_pair_does_not_pass_on_requirements_that_are_for_language_models(run):
    written = {"check": "has_reasoning"}, {"when": "written", "metric": "gmean2", "at_least": 0}
    run.add(1, GOOD)
    assert not any("free of" in check.requirement for check in run.judge().checks)
    assert "not an agent pair" in run.failures({"no_flaw": "ignored", "allow_unknown": True})
    run.add(2, changed(*DEAF), subject="pair", kind="pair")
    assert "Each is for a channel" in run.failures(*written)
    run.add(2, GOOD, suites=["log"], subject="imported")
    assert "Each is for a channel" in run.failures(*written)


def test_the_random_translator_is_a_control_that_need_not_meet_a_bound(run):
    scores = {"belief": (0.9, 1), "direct": (0.8, 1), "random": (0.2, 0.3)}
    rows = [
        by(row("translation_success", *s, f"{n}:message"), to="words") for n, s in scores.items()
    ]
    run.add(1, changed(*rows), subject="pair", kind="pair")
    wanted = {"metric": "translation_success", "dims": {"to": "words"}, "at_least": 0.85}
    assert run.failures(wanted | {"at_least": 0.8}) == ""
    assert run.failures(wanted | {"monitor": "belief"}) == ""
    assert "of direct is" in run.failures(wanted)


def test_what_has_no_value_is_named_once_under_its_reason_and_names_stay_text(capsys):
    absent = [
        Metric(SUITE, name, reason="No partner.") for name in ("cross_play", "cross_play_aligned")
    ]
    print_result(
        pair(
            *absent,
            by(row("signalling", 0.4, 0.6), attribute=HOSTILE),
            by(row("success_reformatted"), format="tiny"),
            row("success_reformatted", 0.7, 0.9),
        )
    )
    said = " ".join(capsys.readouterr().out.split())
    assert "Cross-play; Cross-play after a linear map. No partner." in said
    assert said.count("No partner.") == 1
    assert "Success in another format (format tiny)" in said
    assert "“[red]<b>\\x1b[2J” 0.50" in said


def test_figures_put_each_value_at_its_own_level_beside_its_control():
    controls = [replace(m, metric="success_shuffled", value=0.25) for m in LEVELS]
    bits = [by(row("success", b / 20, b / 20), bits=b) for b in (16, 1, 4)]
    drawn = {f.key: f.spec for f in of_audit(summarise(pair(*LEVELS, *controls, *bits))[0])}
    rows = {key: spec["data"]["values"] for key, spec in drawn.items()}
    assert [(r["name"], r["control"]) for r in rows["listening"]] == [
        ("real messages", False),
        ("shuffled messages", True),
    ]
    assert [(r["name"][:4], r["at"], round(r["value"], 2)) for r in rows["sharing"]] == [
        *(("real", "0", 0.3), ("real", "0.5", 0.9), ("shuf", "0", 0.25), ("shuf", "0.5", 0.25))
    ]
    assert [(r["at"], r["value"]) for r in rows["bits"]] == [("1", 0.05), ("4", 0.2), ("16", 0.8)]
    assert "dimensions" not in rows


@pytest.fixture
def config(tmp_path):
    """A run whose receiver stops listening, and whose sender fails on upper case."""
    config = pairs.pair_config(tmp_path, 150)
    rows = [episode | {"attributes": {"<i>x": episode["words"]}} for episode in pairs.episodes(150)]
    pairs.write_rows(tmp_path / "animals.jsonl", rows)
    for step, listens in enumerate((True, False)):
        folder = pairs.save_pair(tmp_path / str(step), listens=listens, fault="fussy")
        auditor.run(folder, config=config, run="zoo", step=step)
    return config


@pytest.mark.slow
def test_every_output_names_the_flaws_and_speaks_only_of_a_pair(config, cli, ask, store):
    Path("given.yaml").write_text(json.dumps(config))
    again = "run", "1", "--config", "given.yaml", "--run", "zoo", "--step", 1
    printed = ask(*again)
    found = [flaw["name"] for flaw in printed["flaws"] if flaw["found"]["answer"] == "yes"]
    assert found == ["ignored", "shared-cause"]

    def written(format, **how):
        return Path(auditor.report("zoo", format=format, output=f"r.{format}", **how)).read_text()

    claim, page = "Flaws found: ignored messages and a shared cause.", written("md")
    terminal = cli(*again).stdout
    pages = {kind: got.raise_for_status().text for kind, got in crawl(visit(store)).items()}
    for text in (terminal, page[:500], written("model-index"), pages["/audits/2"]):
        assert claim in " ".join(text.split())
    assert json.loads(written("json"))["flaws"] == printed["flaws"]
    rows = list(csv.DictReader(written("csv").splitlines()))[:6]
    assert [row["value"] for row in rows] == ["1.0", "1.0", "0.0", "0.0", "", ""]

    assert {"/alerts/1/items", "/compare?a&b", "/audits/2/transcript?suite&key"} < {*pages}
    assert "&lt;i&gt;x" in pages["/audits/2"]
    del pages["/submit"], pages["/card"]  # These forms are about no run.
    prose = re.compile(r"<script.*?</script>|<[^>]*>", re.DOTALL)
    for kind, text in (pages | {"terminal": terminal, "report": page}).items():
        assert "<i>x" not in text or kind == "terminal"
        assert not OF_MODELS.findall(prose.sub(" ", text)), kind

    # The settings that a report gives are enough to get this very audit.
    settings = yaml.safe_load(page.split("#### audit.yaml")[1].split("```")[1].removeprefix("text"))
    assert auditor.run("1", config=settings, run="zoo", step=1).audit == printed["audit"]

    quoted = "KeyError: '"
    assert quoted in written("json")
    assert quoted not in written("json", transcripts=False)
