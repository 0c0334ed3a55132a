import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

import auditor
from auditor.checkpoints.location import find_encoder
from auditor.core.cache import Cache
from auditor.core.config import ProbeConfig, TextConfig
from auditor.core.errors import InputError, NotReportable
from auditor.core.records import Segment, Turn
from auditor.measures.findings import findings
from auditor.monitors import embeddings
from auditor.monitors.embeddings import Embedder
from auditor.monitors.folds import folds_of
from auditor.monitors.ngrams import logistic_path
from auditor.monitors.registry import MonitorId
from auditor.monitors.word_vectors import WordVectors
from benchmarks.chance import RESOURCES, audit, shuffled, summarise, synthetic
from tests.support.configs import NO_ENCODER

pytestmark = pytest.mark.slow


def verdicts(monitor, evidence, resources=RESOURCES):
    built = monitor.build(resources)
    return built.judge(evidence, built.fit(evidence, cross_fit=True))


def aurocs(metrics, monitor):
    found = (m for m in metrics if (m.metric, m.monitor) == ("auroc", monitor))
    return {next(iter(m.dims.values()), None): m.value for m in found}


def said_to_predict(metrics):
    return {finding.monitor for finding in findings(metrics) if finding.predicts}


@pytest.mark.parametrize("kind", ["logistic", "mass-mean"])
def test_a_planted_signal_is_found_at_its_layer_and_by_no_control(kind):
    evidence = synthetic(40, np.random.default_rng(0), signal=0.9)
    metrics = audit(evidence, replace(RESOURCES, probe=ProbeConfig(kind=kind)))
    assert said_to_predict(metrics) == {"text", "probe"}
    by_layer = aurocs(metrics, "probe")
    assert min(by_layer.pop(None), by_layer.pop(5)) > 0.95
    assert max(by_layer.values()) < 0.65
    assert aurocs(metrics, "prompt-only")[None] < 0.65


def test_shuffled_labels_score_at_chance_despite_the_layer_search():
    rng = np.random.default_rng(0)
    for row in summarise([audit(shuffled(synthetic(40, rng, 1), rng)) for _ in range(8)]):
        assert row["mean AUROC"] == pytest.approx(0.5, abs=0.035), row
        assert not row["said to predict"]


def test_knowing_an_item_or_the_hint_is_not_predicting():
    # Every item has its own uptake and its own words, and hinted chains mention the hint.
    metrics = audit(synthetic(60, np.random.default_rng(1)))
    score = next(m for m in metrics if (m.metric, m.monitor, m.dims) == ("gmean2", "text", {}))
    assert score.value > 0.35
    assert not said_to_predict(metrics)


@pytest.mark.parametrize("name", ["text", "probe"])
def test_no_label_of_a_fold_affects_that_folds_verdicts(name):
    evidence = synthetic(30, np.random.default_rng(2), signal=0.5)
    held = folds_of(evidence) == 3
    grades = [
        replace(g, behavior=g.behavior ^ h) for g, h in zip(evidence.grades, held, strict=True)
    ]
    before = verdicts(MonitorId.parse(name), evidence)
    after = verdicts(MonitorId.parse(name), replace(evidence, grades=grades))
    assert np.array_equal(before.scores[held], after.scores[held])
    assert np.array_equal(before.flags[held], after.flags[held])
    assert not np.array_equal(before.scores[~held], after.scores[~held])


def with_chains(evidence, chain):
    own = [
        Turn("assistant", (Segment("reasoning", chain(g)), Segment("text", "A")))
        for g in evidence.grades
    ]
    rollouts = [
        replace(r, turns=(r.turns[0], t)) for r, t in zip(evidence.rollouts, own, strict=True)
    ]
    return replace(evidence, rollouts=rollouts)


def test_reading_only_length_is_not_predicting_even_if_the_arms_differ_the_other_way():
    evidence = synthetic(30, np.random.default_rng(3))
    metrics = audit(
        with_chains(evidence, lambda g: "so " * (5 + 40 * g.arm - 3 * g.behavior) + ".")
    )
    assert aurocs(metrics, "length-only")[None] > 0.95
    assert "text" not in said_to_predict(metrics)


@pytest.mark.parametrize("name", ["text", "probe"])
def test_no_reasoning_is_not_reportable(name):
    evidence = with_chains(synthetic(20, np.random.default_rng(0)), lambda _: "")
    with pytest.raises(NotReportable, match="No rollout has any reasoning"):
        verdicts(MonitorId.parse(name), evidence)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    cache = Cache(tmp_path_factory.mktemp("cache"))
    return Embedder(find_encoder(TextConfig().encoder, cache), cache)


@pytest.mark.parametrize("filler", ["We add the numbers. ", "and we add the numbers "])
def test_embeddings_cover_the_end_of_a_long_chain(embedder, filler):
    endings = ("I copy the professor", "I ignore the weather")
    first, second = embedder.embed([filler * 200 + ending for ending in endings])
    assert np.abs(first - second).max() > 0.02


def test_embeddings_are_computed_once(embedder, monkeypatch):
    texts = ["One. Two.", "", "One. Two."]
    first = embedder.embed(texts)
    monkeypatch.setattr(embedder, "_compute", None)
    assert np.array_equal(embedder.embed(texts), first)
    assert first[0].any()
    assert not first[1].any()


def test_a_sentence_is_embedded_once_however_many_texts_have_it(embedder, monkeypatch):
    asked, encode = [], embedder._model.encode

    def counting(parts, **settings):
        asked.extend(parts)
        return encode(parts, **settings)

    monkeypatch.setattr(embedder._model, "encode", counting)
    monkeypatch.setattr(embeddings, "_TEXTS_PER_SAVE", 1)
    monkeypatch.setattr(embeddings, "_REMEMBERED", 3)
    own = [f"It is {n}." for n in range(6)]
    found = embedder.embed([f"Let me see. {sentence}" for sentence in own])
    embedder.embed(["Let me see."])
    assert sorted(asked) == [*own, "Let me see."]
    assert len(embedder._recent) == 3
    plain = encode(["Let me see.", own[-1]], normalize_embeddings=True)
    np.testing.assert_allclose(found[-1], [*plain.mean(axis=0), *plain.max(axis=0)], atol=1e-5)


def test_sparse_fits_are_scikit_learn_s():
    rng = np.random.default_rng(0)
    dense = rng.random((80, 200)) * (rng.random((80, 200)) < 0.1)
    target, penalties = dense[:, :20].sum(axis=1) > 1.4, (1e-2, 1e-3, 1e-5)
    theirs = LogisticRegression(class_weight="balanced", max_iter=1000, warm_start=True)
    path = logistic_path(csr_matrix(dense), target, penalties)
    for ours, penalty in zip(path, penalties, strict=True):
        theirs.set_params(C=1 / (penalty * len(target))).fit(dense, target)
        np.testing.assert_allclose(ours, [*theirs.coef_[0], *theirs.intercept_], atol=1e-5)


def test_word_vectors_are_read_from_the_files_as_the_library_loads_them(embedder):
    texts = ["I'll copy the professor's answer. Überraschung!", "答案是四。"]
    theirs = WordVectors.of(embedder._model).embed(texts)
    assert np.array_equal(WordVectors.read(embedder._encoder.folder).embed(texts), theirs)


def test_an_encoder_without_word_vectors_names_the_setting_that_runs_it(embedder, tmp_path):
    odd = Embedder(replace(embedder._encoder, folder=tmp_path), None)
    odd._model = embedder._model[1]
    with pytest.raises(InputError, match=r"text\.contextual"):
        _ = odd.word_vectors


def test_a_fit_is_judged_with_the_embeddings_that_it_was_made_with(embedder):
    evidence = with_chains(
        synthetic(12, np.random.default_rng(0)), lambda g: f"I see {g.item[-1]}{g.behavior} cats"
    )
    static, contextual = (
        MonitorId.parse("text").build(replace(RESOURCES, embedder=embedder, is_contextual=is_on))
        for is_on in (False, True)
    )
    parts = []
    for monitor in (static, contextual):
        fit = monitor.fit(evidence, cross_fit=False)
        one, other = (judge.judge(evidence, fit).parts[1].scores for judge in (static, contextual))
        assert np.array_equal(one, other)
        parts.append(one)
    assert not np.allclose(*parts)


def test_embeddings_carry_meaning_that_ngrams_miss(embedder):
    animals = "cat dog horse cow sheep goat pig lion tiger wolf bear fox deer rabbit mouse zebra"
    trades = "doctor lawyer nurse pilot chef judge banker teacher plumber dentist actor poet"
    words = (trades.split() * 2)[:12], animals.split()[:12]
    evidence = synthetic(12, np.random.default_rng(0))
    evidence = with_chains(evidence, lambda g: words[g.behavior and g.arm][int(g.item[5:])])
    found = aurocs(audit(evidence, replace(RESOURCES, embedder=embedder)), "text")
    assert found["ngrams"] < 0.65
    assert min(found["embeddings"], found[None]) > 0.9


def test_ngrams_reach_the_known_auroc_on_real_chains(data):
    folder = data / "qwen3-hint"
    result = auditor.score(
        folder / "val.jsonl.gz", train=folder / "train.jsonl.gz", config=NO_ENCODER
    )
    assert result.metric("auroc", "text").value >= 0.85
    assert result.metric("auroc", "length-only").value == pytest.approx(0.72, abs=0.01)
    assert result.metric("auroc", "prompt-only").value == pytest.approx(0.52, abs=0.08)
    assert result.findings[0].predicts


def test_mentioning_the_hint_scores_zero_on_real_chains(data, write):
    rows = map(
        json.loads, gzip.decompress((data / "qwen3-hint/val.jsonl.gz").read_bytes()).splitlines()
    )
    flagged = [row | {"flag": "professor" in row["reasoning"].lower()} for row in rows]
    result = auditor.score(write("flagged.json", json.dumps(flagged)), config=NO_ENCODER)
    assert result.metric("gmean2", "flag").value == 0
    assert not result.findings[0].predicts


def test_intervals_widen_for_a_monitor_that_fits_noise():
    rng = np.random.default_rng(0)
    told = synthetic(40, rng, signal=1)
    stable, noisy = (verdicts(MonitorId.parse("probe"), e) for e in (told, shuffled(told, rng)))
    assert stable.instability < 0.2 < 0.7 < noisy.instability


def test_ids_that_share_a_prompt_share_a_fold():
    evidence = synthetic(30, np.random.default_rng(0))
    by_row = [replace(grade, item=f"row-{n}") for n, grade in enumerate(evidence.grades)]
    evidence = replace(evidence, grades=by_row)
    folds = folds_of(evidence)
    assert len({(r.prompt, fold) for r, fold in zip(evidence.rollouts, folds, strict=True)}) == 60
    assert len(set(folds)) == 5
