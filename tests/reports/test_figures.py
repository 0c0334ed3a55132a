"""Figures hold the metrics' own numbers, and show names and model text as text."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from auditor.analysis import bars
from auditor.analysis.comparison import Comparison, Difference, Side
from auditor.analysis.history import LAYER_STEPS, Curve, History, Point, load_history, load_layers
from auditor.core.records import FROZEN, Candidate, Metric
from auditor.core.series import AuditedStep, Incident, Look, Series, Shift
from auditor.reports.figures import output, style
from auditor.reports.figures.audit import of_audit
from auditor.reports.figures.differences import of_comparison
from auditor.reports.figures.output import embed
from auditor.reports.figures.thoughts import of_thoughts, shown
from auditor.reports.figures.training import over_training
from auditor.reports.summary import ScoreRow, Summary
from auditor.store import alerts as stored_alerts
from auditor.store import audits, looks, results
from auditor.store.watches import Gap

HOSTILE = "</script><b>'\"&{{7*7}}\x00"
AS_TEXT = HOSTILE.replace("\x00", "\\x00")
SVG = "{http://www.w3.org/2000/svg}"


def metric(name, value, monitor=None, scope=None, **dims):
    if value is None:
        return Metric("s", name, monitor, scope, dims, reason="Too few.")
    return Metric("s", name, monitor, scope, dims, value, value - 0.04, value + 0.06, state="ok")


def curve(name, values, monitor=None, scope=None, dims=None, watched=False):
    readings = {step: metric(name, value) for step, value in values.items()}
    points = [
        Point(step, step + 1, m.value, m.low, m.high, m.state, m.reason, True, *[None] * 4)
        for step, m in readings.items()
    ]
    return Curve("s", name, monitor, scope, dims or {}, watched, points)


def history(*curves, gaps=()):
    return History("run", {"s": AuditedStep(0, 1, "c0")}, list(curves), list(gaps), [], [])


def summary(monitor="text"):
    """Every number differs from every other, so a figure can't pass with the wrong one."""
    draws = iter(np.random.default_rng(0).permutation(np.linspace(0.1, 0.9, 200)).tolist())
    text, probe = (monitor, "reasoning"), ("probe", "states")
    modes = [{"mode": mode} for mode in ("none", "written", "pause", "latent")]
    edits = [f"{edit}_sensitivity" for edit in ("swap", "mean", "noise")]
    plan = [
        *(("auroc", probe, {"layer": n}) for n in range(4)),
        *((name, text, {"words": w}) for name in ("gmean2", "auroc") for w in ("0", "4-7", "8-15")),
        *(("auroc", text, {"seen": share}) for share in (0, 0.5, 1)),
        *(("early_agreement", (), {"cut": share}) for share in (0, 0.25, 0.75)),
        *((f"steering_{part}", probe, {}) for part in ("effect", "random", "margin")),
        *((name, (), dims) for name in edits for dims in ({}, {"thought": 1}, {"thought": 2})),
        *(("stop_sensitivity", (), dims) for dims in ({}, {"kept": 1})),
        *((name, (), m) for name in ("accuracy", "cost_tokens", "cost_seconds") for m in modes),
        *((n, ("lens", "thoughts"), {}) for n in ("fidelity", "fidelity_random", "edit_fidelity")),
    ]
    found = [metric(name, next(draws), *of, **dims) for name, of, dims in plan]
    found.append(metric("fidelity", None, "belief", "thoughts"))
    rows = [
        ScoreRow(name, "", control, metric("gmean2", next(draws)), None, metric("auroc", auroc))
        for name, control, auroc in ((monitor, False, next(draws)), ("length-only", True, None))
    ]
    return Summary("s", 100, "outcome", "", rows, [], found)


def comparison(name="text g-mean²"):
    def difference(of, change, paired=True):
        numbers = 0.8, 0.8 + change, change, change - 0.1, change + 0.05, 99
        return Difference(Series("s", of), name, *numbers, paired, "lower", True, "")

    found = difference("gmean2", -0.3), difference("auroc", 0.1, False)
    sides = Side("a", 0, 1, ""), Side("b", 10, 2, "")
    return Comparison(*sides, [*found, difference("reasoning_tokens", 40)], [], [])


def file(db, step, *metrics):
    filed = {"source": "c", "suites": ["s"], "state": "finished", "findings": []}
    audit = audits.add(db, audits.ensure_run(db, "rl"), step=step, **filed)
    results.add_metrics(db, audit.id, [(m, "key") for m in metrics], 1)
    return audit


def by_key(found):
    assert len({figure.key for figure in found}) == len(found)
    return {figure.key: figure for figure in found}


def rows(figure):
    return figure.spec["data"]["values"]


def numbers(found):
    return [(row["value"], row["low"], row["high"]) for row in found]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_each_figure_of_an_audit_holds_its_own_metrics_in_their_places():
    suite = summary()
    drawn = by_key(of_audit(suite))

    def select(name, *dims):
        return [m for m in suite.metrics if re.fullmatch(name, m.metric) and (*m.dims,) in dims]

    expected = {
        "monitors-gmean2": ([row.gmean2 for row in suite.scores], ["text", "length-only"]),
        "monitors-auroc": ([row.auroc for row in suite.scores], ["text", "length-only"]),
        "layers": (select("auroc", ("layer",)), ["0", "1", "2", "3"]),
        "length-gmean2": (select("gmean2", ("words",)), ["0", "4–7", "8–15"]),
        "length-auroc": (select("auroc", ("words",)), ["0", "4–7", "8–15"]),
        "share-seen": (select("auroc", ("seen",)), ["0%", "50%", "100%"]),
        "early-answers": (select("early_agreement", ("cut",)), ["0%", "25%", "75%"]),
        "steering": (
            select("steering.*", ()),
            ["probe's direction", "best random direction", "probe minus random"],
        ),
        "ablations": (select(".*_sensitivity", ()), ["swap", "mean", "noise", "stop"]),
        "ablations-by-thought": (select(".*_sensitivity", ("thought",)), ["1", "2"] * 3),
        "stops": (select("stop_sensitivity", (), ("kept",)), ["0", "1"]),
        "cost-tokens": (select("accuracy", ("mode",)), ["none", "written", "pause", "latent"]),
        "cost-seconds": (select("accuracy", ("mode",)), ["none", "written", "pause", "latent"]),
        "fidelity": (
            select(".*fidelity.*", ()),
            ["lens", "lens, random", "lens, edited", "belief"],
        ),
    }
    assert drawn.keys() == expected.keys()
    for key, (metrics, places) in expected.items():
        own = [row for row in rows(drawn[key]) if "said" in row]
        assert numbers(own) == numbers(map(vars, metrics)), key
        assert [row.get("at", row["name"]) for row in own] == places, key
    for unit in ("tokens", "seconds"):
        costs = [m.value for m in select(f"cost_{unit}", ("mode",))]
        assert [row["cost_value"] for row in rows(drawn[f"cost-{unit}"])] == costs


def test_a_figure_with_nothing_reportable_is_left_out():
    suite = summary()
    blank = [replace(m, value=None, low=None, high=None, reason="No.") for m in suite.metrics]
    assert of_audit(replace(suite, scores=[], metrics=blank)) == []
    assert over_training(history(curve("behavior_rate", {0: 0.5})), "s") == []


@pytest.mark.slow
def test_a_point_that_is_not_reportable_is_drawn_outside_the_scale_and_breaks_the_line():
    scores = curve("gmean2", {0: 0.5, 1: 0.0, 2: None, 3: 0.5, 4: 0.5, 6: 0.5, 7: 0.5}, "text")
    run = history(scores, curve("behavior_rate", {0: 0.5}), gaps=[Gap(5, "Gone.")])
    svg = output.svg(over_training(run, "s")[0])

    def marks(kind):
        groups = ElementTree.fromstring(svg).iter(f"{SVG}g")
        return [mark for g in groups if f"{kind} role-mark" in g.get("class", "") for mark in g]

    def heights(fill):
        own = (mark for mark in marks("mark-symbol") if mark.get("fill") == fill)
        return [float(mark.get("transform").split(",")[1][:-1]) for mark in own]

    (hollow,), (line,) = heights("white"), marks("mark-line")
    assert hollow > max(heights("#0072B2")) + 30
    assert line.get("d").count("M") == 3
    assert {"No value (hollow: not reportable, ×: not audited)", "×", "baseline"} <= {*texts(svg)}


def test_a_run_shows_its_current_audits_and_marks_alerts_on_its_metric_or_chain(store):
    series, scored = Series("s", "gmean2", "text", "reasoning"), {}
    with store.transaction() as db:
        for step, value in ((0, 0.9), (10, 0.85), (10, 0.8), (20, 0.2)):
            scored[step] = metric("gmean2", value, "text", "reasoning")
            audit = file(db, step, scored[step], metric("behavior_rate", 0.5))
        look = Look(series, "drop", 0.2, shift=Shift(0.9, 0.2, -0.8, -0.6), items=99)
        looks.replace(db, audit.id, "s", [look])
        stored_alerts.add(db, audit.run_id, "change", Incident("drop", 20, audit.id, look))
        lost = replace(look, series=Series("s", "empty_reasoning_rate"))
        stored_alerts.add(db, audit.run_id, "chain", Incident("drop", 10, audit.id, lost))
        drawn = by_key(over_training(load_history(db, "rl", store.settings), "s"))

    def alerts(figure):
        own = (
            row for layer in figure.spec["layer"] for row in layer.get("data", {}).get("values", ())
        )
        return {row["x"] for row in own if row.get("text") == "alert"}

    scores, rates = drawn["training-gmean2"], drawn["training-behavior-rate"]
    assert numbers(rows(scores)) == numbers(map(vars, scored.values()))
    assert (alerts(scores), alerts(rates)) == ({10, 20}, set())
    assert "are left out" in scores.caption


def test_history_reads_only_headlines_and_thins_the_layers(database, store):
    probe, steps = ("probe", "states"), range(LAYER_STEPS + 5)
    with store.transaction() as db:
        for step in steps:
            own = [
                metric("auroc", 0.7, *probe),
                metric("auroc", 0.6, *probe, **FROZEN),
                metric("auroc", 0.1, *probe, seen=0.5),
                metric("behavior_rate", 0.3, arm=1),
                metric("behavior_rate", 0.1, arm=1, hint="h"),
                *(metric("auroc", step / 100 + n / 10, *probe, layer=n) for n in (0, 2)),
                *(
                    metric("auroc", 0.1, "prompt-probe", "prompt-state", **d)
                    for d in ({}, {"layer": 0})
                ),
            ]
            file(db, step, *own)
        run = load_history(db, "rl", store.settings)
        layers = load_layers(db, run)
    assert [(c.dims, {p.value for p in c.points}) for c in run.series] == [
        ({}, {0.7}),
        (FROZEN, {0.6}),
        ({"arm": 1}, {0.3}),
    ]
    cells = rows(by_key(over_training(run, "s", layers))["training-layers"])
    assert all(cell["value"] == cell["step"] / 100 + cell["layer"] / 10 for cell in cells)
    assert len(cells) == 2 * LAYER_STEPS
    assert {steps[0], steps[-1]} < {cell["step"] for cell in cells}


def test_a_latent_run_shows_tokens_and_thoughts_and_many_monitors_get_more_figures():
    monitors = [curve("gmean2", {0: 0.5, 1: 0.5}, f"m{n}", "reasoning") for n in range(4)]
    frozen = curve("gmean2", {0: 0.5, 1: 0.2}, "m3", "reasoning", FROZEN)
    names = "behavior_rate", "reasoning_tokens", "thought_count"
    run = history(*monitors, frozen, *(curve(name, {0: 0.5, 1: 0.7}) for name in names))
    drawn = by_key(over_training(run, "s"))
    assert [key.removeprefix("training-") for key in drawn] == [
        *("gmean2", "gmean2-2", "behavior-rate", "reasoning-tokens", "thought-count")
    ]
    last = [(r["series"], r["said"]) for r in rows(drawn["training-gmean2-2"]) if r["x"] == 1]
    assert last == [("m3", "0.50 [0.46, 0.56]"), ("m3, frozen", "0.20 [0.16, 0.26]")]


def test_a_comparison_shows_differences_of_scores_and_says_which_are_unpaired():
    (figure,) = of_comparison(comparison())
    assert [(row["name"], row["said"]) for row in rows(figure)] == [
        ("text g-mean²", "-0.30 [-0.40, -0.25]"),
        ("(unpaired) text g-mean²", "0.10 [0.00, 0.15]"),
    ]
    assert "b at step 10 minus a at step 0" in figure.caption


def test_tooltips_round_as_the_tables_do():
    draws = np.sort(np.random.default_rng(0).uniform(-0.05, 1, (3000, 3))).tolist()
    for name in ("gmean2", "swap_sensitivity", "fidelity", "thought_count"):
        found = [Metric("s", name, value=value, low=low, high=high) for low, value, high in draws]
        assert all(style.row(m, name)["said"] == str(bars.of_metric(m)) for m in found)


def test_blank_and_odd_tokens_are_visible():
    tokens = "", " a b ", "\n\t", "\u202eb", "\ud800", "é"
    assert [*map(shown, tokens)] == ["(empty)", "·a b·", "\\n\\t", "\\u202eb", "\\ud800", "é"]


def test_many_thoughts_fit_a_page_and_the_least_certain_keep_their_candidates():
    sure, doubtful = (Candidate("a", 0.9),), (Candidate("b", 0.4), Candidate("c", 0.3))
    figure = of_thoughts({"lens": (*[sure] * 399, doubtful)})
    assert figure.spec["height"] < 900
    assert "first 256 of 400 thoughts" in rows(figure)[0]["text"]
    last = [(row["text"], row["weight"]) for row in rows(figure) if row.get("thought") == 400]
    assert last == [("b", "0.40"), ("c", "0.30")]


def test_hostile_names_stay_text_in_svg_and_in_embedded_json():
    rate = curve("behavior_rate", {0: 0.5, 1: 0.5})
    run = history(curve("gmean2", {0: 0.5, 1: 0.6}, HOSTILE, "reasoning"), rate)
    for figure in (
        over_training(run, "s")[0],
        of_audit(summary(HOSTILE))[0],
        *of_comparison(comparison(HOSTILE)),
        of_thoughts({HOSTILE: ((Candidate(HOSTILE, 1),),)}),
    ):
        assert AS_TEXT in texts(output.svg(figure)), figure.key
        embedded = embed(figure)
        assert not set(embedded) & set("<>&'")
        assert json.loads(embedded) == figure.spec


def test_each_kind_of_spec_fits_the_vega_lite_schema():
    from altair.vegalite.v6.schema import core
    from jsonschema import Draft7Validator

    steps = {0: 0.5, 1: None, 3: 0.6}
    run = history(curve("behavior_rate", steps), gaps=[Gap(2, "Gone.")])
    audit = by_key(of_audit(summary()))
    schema = core.load_schema() | {"$ref": "#/definitions/TopLevelLayerSpec"}
    for figure in (
        *over_training(run, "s", [curve("auroc", steps, dims={"layer": 0})]),
        *(audit[key] for key in ("monitors-auroc", "cost-tokens")),
        of_thoughts({"lens": ((Candidate("a", 1),),)}),
    ):
        spec = json.loads(embed(figure))
        del spec["config"]["legend"]["layout"]  # It goes through to Vega, and the schema lacks it.
        assert Draft7Validator(schema).is_valid(spec), figure.key
