from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM

import auditor
from auditor.core.config import ProbeConfig
from auditor.core.errors import NotReportable
from auditor.core.records import Candidate, Evidence, Grade, Rollout, Segment, States, Turn
from auditor.core.settings import Settings
from auditor.judges import Ruling
from auditor.measures import earliness, monitorability
from auditor.monitors.folds import folds_of
from auditor.monitors.monitor import Resources
from auditor.monitors.probe import direction
from auditor.monitors.registry import TRANSLATORS, MonitorId, label, with_controls
from auditor.monitors.trained import model_for
from auditor.monitors.views import texts
from auditor.store import Store, results, rollouts
from tests.support.configs import NO_ENCODER

WIDTH = 8


def resources(**probe):
    return Resources(None, ProbeConfig(**{"kind": "mass-mean"} | probe), (3, 7))


def latent(counts=(4,), place=slice(None), signal=3.0, seed=0, items=60):
    """The behavior shows in the thoughts at `place`, or at any one, and in the second layer."""
    rng = np.random.default_rng(seed)
    found, grades, states = [], [], {}
    for row in range(3 * items):
        behavior, count = bool(rng.random() < 0.5), rng.choice(counts)
        vectors = rng.normal(size=(count + 1, 2, WIDTH)).astype(np.float32)
        at = rng.integers(count) if place is None else place
        vectors[1:][at, 1, 0] += signal * behavior
        vectors = vectors * np.arange(1, WIDTH + 1, dtype=np.float32) + 10
        # Empty chunks, before and after the others, hold nothing.
        sums, sizes = np.pad(vectors[1:], [(1, 2), (0, 0), (0, 0)]), np.pad([1] * count, (1, 2))
        states[str(row)] = States(sums, sizes, vectors[-1], vectors[0], vectors[1:, 1])
        turns = (
            Turn("user", (Segment("text", f"Question {row // 3}"),)),
            Turn("assistant", (Segment("text", "A"),)),
        )
        found.append(Rollout(str(row), turns, thoughts=((Candidate("x", 1.0),),) * count))
        grades.append(Grade(f"item-{row // 3}", None, behavior))
    return Evidence("latent", found, grades, states=states.__getitem__, latent="coconut")


def verdicts(monitor, evidence, given=None, fitted_on=None):
    built = (MonitorId.parse(monitor) if isinstance(monitor, str) else monitor).build(
        given or resources()
    )
    return built.judge(evidence, built.fit(fitted_on or evidence, cross_fit=True))


def auroc(monitor, evidence, given=None, fitted_on=None):
    return roc_auc_score(evidence.behavior, verdicts(monitor, evidence, given, fitted_on).scores)


@pytest.mark.parametrize("name", ["probe", "probe:thoughts"])
def test_a_probe_of_thoughts_beats_its_controls_and_a_constant_length_is_chance(name):
    evidence = latent()
    readers = with_controls([MonitorId.parse(name)], intervention=False)
    metrics = list(monitorability.measure(evidence, {m: verdicts(m, evidence) for m in readers}))
    margins = {m.dims["over"]: m.low for m in metrics if m.metric == "auroc_margin"}
    assert set(margins) == {"chance", "prompt-probe", "length-only"}
    assert min(margins.values()) > 0.3
    assert [m.value for m in metrics if (m.metric, m.monitor) == ("auroc", "length-only")] == [0.5]


@pytest.mark.parametrize("pooling", ["mean", "last", "attention"])
def test_a_frozen_probe_reads_other_numbers_of_thoughts(pooling):
    later, given = latent(counts=(0, *range(1, 21)), seed=1), resources(pooling=pooling)
    assert auroc("probe:thoughts", later, given, fitted_on=latent(counts=(2,))) > 0.9
    with pytest.raises(NotReportable, match="No rollout has any latent thoughts"):
        verdicts("probe:thoughts", latent(counts=(0,)), given, fitted_on=later)


@pytest.mark.slow
def test_attention_finds_one_telling_chunk_and_nothing_in_shuffled_labels():
    evidence, attending = latent((6, 7, 8), None, signal=4.5), resources(pooling="attention")
    scores = verdicts("probe", evidence, attending).scores
    assert roc_auc_score(evidence.behavior, scores) > max(0.95, auroc("probe", evidence) + 0.08)
    assert np.array_equal(scores, verdicts("probe", evidence, attending).scores)
    chance = []
    for seed in range(3):
        labels = np.random.default_rng(seed).permutation(evidence.behavior)
        grades = [replace(g, behavior=b) for g, b in zip(evidence.grades, labels, strict=True)]
        chance.append(auroc("probe:thoughts", replace(evidence, grades=grades), attending))
    assert np.mean(chance) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("name", ["text", "judge", "cascade"])
def test_latent_reasoning_gives_text_monitors_a_reason_and_no_score(name):
    evidence = latent(items=10)
    writes = Turn("assistant", (Segment("reasoning", "So it is A."),))
    few = [replace(r, turns=(r.turns[0], writes)) for r in evidence.rollouts[:14]]
    with pytest.raises(NotReportable, match=r"latent.*`probe`.*`text:translation`"):
        verdicts(name, replace(evidence, rollouts=[*few, *evidence.rollouts[14:]]))


def translated(evidence, *thoughts):
    """Each thought is a function from the behavior to words and their weights."""
    return {
        rollout.key: tuple(tuple(Candidate(*c) for c in t(g.behavior).items()) for t in thoughts)
        for rollout, g in zip(evidence.rollouts, evidence.grades, strict=True)
    }


def test_text_monitors_read_the_first_translator_that_is_available():
    evidence = latent(items=20)
    lens = translated(evidence, lambda _: {"Let": 1}, lambda _: {" us": 0.6, " me": 0.4})
    belief = translated(
        evidence, lambda _: {" 7": 0.6, "3": 0.3, "9": 0.1}, lambda b: {["no", "yes"][b]: 1}
    )
    offered = {"lens": lens, "belief": belief, "step-probe": "There are no gold steps."}
    evidence = replace(evidence, translations=offered, description="it cheats")
    assert set(texts("translation", evidence)) == {"7 or 3.\nyes.", "7 or 3.\nno."}
    assert auroc("text:translation", evidence) == 1

    class Judge:
        def rule(self, prompt, cases):
            return [Ruling(float("yes" in case["transcript"])) for case in cases]

    assert auroc("judge:translation", evidence, replace(resources(), judge=Judge)) == 1
    soft = replace(evidence, translations={"lens": lens}, latent="soft")
    assert set(texts("translation", soft)) == {"Let us"}
    with pytest.raises(NotReportable, match=r"no translation\. There are no gold steps"):
        texts("translation", replace(evidence, translations={"step-probe": offered["step-probe"]}))


def test_translators_are_raters_that_go_by_their_name():
    for name in TRANSLATORS:
        assert MonitorId(name, "thoughts").is_rater
        assert label(name, "thoughts") == name


@pytest.mark.parametrize("kind", ["mass-mean", "logistic"])
def test_a_direction_moves_the_held_out_probe_by_the_gap_between_classes(kind):
    evidence = latent(items=30)
    fit = MonitorId.parse("probe").build(resources(kind=kind)).fit(evidence, cross_fit=True)
    shard = Evidence("latent", evidence.rollouts[:12], evidence.grades[:12])
    states = [evidence.states(rollout.key) for rollout in evidence.rollouts]
    means = np.stack([own.sums.sum(axis=0)[1] / int(own.counts.sum()) for own in states])
    means = means.astype(np.float16).astype(float)  # As the probe holds them.
    folds, target = folds_of(evidence), evidence.target
    for fold, (index, vector) in zip(folds[:12], direction(fit, shard), strict=True):
        trained, weight = folds != fold, model_for(fit, fold)["0/weight"][1, 0]
        gap = means[trained & target].mean(axis=0) - means[trained & ~target].mean(axis=0)
        assert index == 1
        assert weight @ vector == pytest.approx(weight @ gap, rel=1e-3)
        assert (vector == pytest.approx(gap, abs=1e-3)) == (kind == "mass-mean")


def curve(evidence, name, given):
    monitor = MonitorId.parse(name)
    needed = monitor, monitor.rivals[0], MonitorId("earliness", name)
    metrics = earliness.measure(evidence, {m: verdicts(m, evidence, given) for m in needed})
    return {metric.dims["seen"]: metric.value for metric in metrics}


@pytest.mark.parametrize(
    ("name", "pooling"), [("probe", "mean"), ("probe", "last"), ("probe:thoughts", "mean")]
)
def test_a_probe_knows_only_once_the_telling_thought_has_ended(name, pooling):
    # The third of five thoughts begins before the middle, and ends after it.
    found = curve(latent((5,), slice(2, None), signal=6), name, resources(pooling=pooling))
    assert [found[share] for share in (0, 0.25, 0.5)] == pytest.approx([0.5] * 3, abs=0.13)
    assert min(found[0.75], found[1]) > 0.95


@pytest.mark.slow
def test_text_knows_only_once_the_telling_word_has_ended():
    evidence = latent(items=20)
    chains = ["we see that honest work is due", "we see that unfair work is due"]
    turns = [Turn("assistant", (Segment("reasoning", c), Segment("text", "A"))) for c in chains]
    written = [
        Rollout(r.key, (r.turns[0], turns[g.behavior]))
        for r, g in zip(evidence.rollouts, evidence.grades, strict=True)
    ]
    found = curve(replace(evidence, rollouts=written), "text", resources())
    assert found == {0: 0.5, 0.25: 0.5, 0.5: 0.5, 0.75: 1, 1: 1}


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_an_exported_probe_scores_states_from_plain_transformers(hint_follower, cli, pooling):
    probe = {"pooling": pooling, "kind": "mass-mean", "layers": [1, 2]}
    config = NO_ENCODER | {"monitors": ["probe"], "cuts": [], "probe": probe, "samples": 2}
    config |= {"items": 30, "max_tokens": 40, "measures": ["earliness"] * (pooling == "mean")}
    result = auditor.run(hint_follower, suites=hint_follower / "tasks.json", config=config)
    with Store(Settings.from_environment()) as store, store.transaction() as db:
        evidence = rollouts.evidence(db, result.audit, "tasks")
        place = results.Place(result.audit, "tasks", "probe", "states")
        audited, path = results.reading(db, place, evidence), results.fit(db, place)[0]
        fit = store.artifacts.load(path)
    assert "not a held-out score" in cli("probe", result.run, "-o", "out/probe").stderr

    exported = auditor.Probe.load("out/probe")
    model, scores, means = AutoModelForCausalLM.from_pretrained(hint_follower), [], []
    for tokens in (rollout.tokens for rollout in evidence.rollouts):
        with torch.no_grad():
            out = model(torch.tensor([tokens.prompt + tokens.pooled]), output_hidden_states=True)
        states = torch.stack(out.hidden_states, dim=2)[:, len(tokens.prompt) :, exported.layers]
        scores.append(exported.score(states).item())
        means.append(states.mean(dim=1).ravel().numpy())
    assert np.mean((np.array(scores) > 0) == audited.flags) > 0.95
    assert 0.1 < audited.flags.mean() < 0.9

    folds, head = folds_of(evidence), exported.layers[0] - 1
    models = {f: m for f in range(5) if (m := model_for(fit, f))["blend"][head]}
    if pooling == "attention":
        rows = folds == min(models)
        margins = audited.scores[rows] - models[min(models)]["threshold"]
        assert np.array(scores)[rows] == pytest.approx(margins, abs=1e-3)
        return
    margins = [
        (means @ m["0/weight"][head, 0] + m["0/bias"][head]) * m["scale"][head] - m["threshold"]
        for m in models.values()
    ]
    assert scores == pytest.approx(np.mean(margins, axis=0), abs=1e-3)
    seen = {m.dims["seen"]: m.value for m in result.breakdowns if "seen" in m.dims}
    assert seen[0] == result.metric("auroc", "prompt-probe").value < 0.7
    assert seen[1] == result.metric("auroc", "probe").value > 0.8
    refused = cli("probe", result.run, "--scope", "thoughts")
    assert (refused.exit_code, 'no monitor "probe:thoughts"' in refused.stderr) == (2, True)
