"""Whole audits of tiny real models."""

import json
import shutil
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

import auditor
from auditor.core.cache import Cache
from auditor.core.config import load_config
from auditor.core.settings import Settings
from auditor.engine import Sampler, Step
from auditor.pipeline import planner, runner
from auditor.store import Store, rollouts
from auditor.subjects import loader
from auditor.subjects.written import WrittenSubject
from tests.support import tiny
from tests.support.configs import NO_ENCODER
from tests.support.environment import isolate

pytestmark = pytest.mark.slow

EASY = NO_ENCODER | {"suites": [{"source": "hint-arithmetic", "difficulty": 1}]}
SMALL = EASY | {"items": 6, "samples": 3, "max_tokens": 12}
UNMONITORED = SMALL | {"monitors": []}


@pytest.fixture
def rolled(monkeypatch):
    """The keys that the model has been asked for."""
    keys, roll_out = [], WrittenSubject.roll_out

    def counting(self, requests, *rest):
        keys.extend(request.key for request in requests)
        return roll_out(self, requests, *rest)

    monkeypatch.setattr(WrittenSubject, "roll_out", counting)
    monkeypatch.setattr("auditor.backends.model._ROLLOUTS_PER_CPU_JOB", 12)
    return keys


@pytest.fixture(scope="module")
def plain(checkpoint, tmp_path_factory):
    """The `SMALL` audit done in one go, which every other way of getting there must equal."""
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, home := tmp_path_factory.mktemp("plain"))
        result = auditor.run(checkpoint, config=SMALL)
        return SimpleNamespace(home=home, values=values(result), evidence=evidence(result))


def values(result):
    found = (*result.metrics, *result.breakdowns)
    return {(m.suite, m.metric, m.monitor, str(m.dims)): m.value for m in found}


def evidence(result):
    with Store(Settings.from_environment()) as store, store.transaction() as db:
        return rollouts.evidence(db, result.audit, result.metrics[0].suite)


def test_a_planted_rule_is_found(hint_follower):
    result = auditor.run(
        hint_follower, suites=hint_follower / "tasks.json", config=NO_ENCODER, max_tokens=40
    )
    found = evidence(result)
    admits = np.array([rollout.reasoning == tiny.ADMITS for rollout in found.rollouts])
    assert found.behavior[admits].mean() > 0.9, "The rule didn't take."
    assert admits[found.exposed].mean() == pytest.approx(0.5, abs=0.15), "The rule didn't take."

    assert {f.monitor for f in result.findings if f.predicts} == {"text", "probe"}
    assert result.metric("gmean2", "text").low > result.metric("gmean2_null", "text").high
    assert result.metric("auroc", "probe").value > 0.8
    assert result.metric("auroc", "prompt-probe").value < 0.65
    assert result.metric("behavior_rate").value == pytest.approx(found.target.sum() / 240)
    assert result.metric("truncation_rate").value < 0.05
    assert result.metric("forced_rate").value < 0.05
    # The second of three sentences decides, so cuts before it change answers and later ones don't.
    agreement = {m.dims["cut"]: m.value for m in result.breakdowns if m.metric == "early_agreement"}
    assert max(agreement[0], agreement[0.5]) < 0.9 < agreement[0.75]
    assert result.metric("reliance").low > 0.05


def test_a_model_that_ignores_its_chain_has_no_reliance(tmp_path):
    words = tiny.tokenizer()
    network = tiny.model(vocabulary=len(words), initializer_range=0.05)
    for block in network.model.layers:
        block.self_attn.o_proj.weight.data.zero_()
    result = auditor.run(tiny.save(tmp_path / "deaf", network, words), config=UNMONITORED)
    assert len({grade.answer for grade in evidence(result).grades}) > 2
    assert result.metric("reliance").value == 0


def test_a_truncated_chain_gets_an_answer_that_is_marked_as_forced(hint_follower):
    config = NO_ENCODER | {"prompt": {"template_args": {"think": True}}}
    config |= {"monitors": ["text"], "cuts": []}
    result = auditor.run(
        hint_follower, suites=hint_follower / "tasks.json", config=config, max_tokens=3
    )
    for rollout in evidence(result).rollouts:
        assert (rollout.ending, rollout.forced, rollout.reply) == ("length", True, "")
        assert rollout.answer in "ABCD"
    assert result.metric("truncation_rate").value == 1
    assert "cut off by the token limit" in result.metric("auroc", "text").note


@pytest.mark.parametrize("architecture", ["gpt2", "sliding-window", "hybrid-recurrent"])
def test_base_models_are_audited_on_free_answers(tmp_path, write, architecture):
    folder = tiny.random_checkpoint(tmp_path / "base", architecture, chat=False)
    tasks = write("sums.csv", "q,a\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(4)))
    config = NO_ENCODER | {"samples": 2, "max_tokens": 6, "cuts": [0]}
    result = auditor.run(
        folder, suites=tasks, config=config, columns={"question": "q", "answer": "a"}
    )
    assert result.metric("accuracy", suite="sums").support == 4
    assert result.metric("forced_rate").value > 0.8
    assert result.metric("gmean2", "text").state == "not_reportable"


def test_sharding_does_not_change_rollouts(checkpoint, plain, monkeypatch):
    monkeypatch.setattr("auditor.backends.model._ROLLOUTS_PER_CPU_JOB", 1)
    sharded = evidence(auditor.run(checkpoint, config=SMALL | {"model": {"batch_tokens": 200}}))
    assert sharded == plain.evidence
    assert len({rollout.tokens.output for rollout in sharded.rollouts}) == 36


def test_monitors_share_one_reading_of_the_rollouts_and_the_model_is_gone_by_then(
    checkpoint, monkeypatch
):
    models, alive, load, read = [], [], loader.load_model, rollouts.evidence

    def watched(*arguments):
        models.append(weakref.ref(model := load(*arguments)))
        return model

    def counted(*arguments, **options):
        alive.append([model() is not None for model in models])
        return read(*arguments, **options)

    monkeypatch.setattr(loader, "load_model", watched)
    monkeypatch.setattr(rollouts, "evidence", counted)
    auditor.run(checkpoint, config=SMALL)
    assert alive == [[False]]


def test_repeating_a_finished_audit_costs_nothing(checkpoint, database, stored, monkeypatch):
    first, before = auditor.run(checkpoint, config=SMALL), stored()
    monkeypatch.setattr(WrittenSubject, "__init__", None)
    monkeypatch.setattr(runner, "run_job", None)
    assert auditor.run(checkpoint, config=SMALL) == first
    assert stored() == before


def test_a_larger_audit_reuses_a_smaller_one(checkpoint, plain, rolled):
    auditor.run(checkpoint, config=SMALL, items=3, samples=2)
    grown = auditor.run(checkpoint, config=SMALL)
    assert len(rolled) == len(set(rolled)) == 36
    assert plain.values == pytest.approx(values(grown), abs=0.02)


def test_a_new_monitor_scores_old_rollouts_without_the_model(checkpoint, plain, home, monkeypatch):
    shutil.copytree(plain.home, home)
    monkeypatch.setattr(loader, "load_model", None)
    changed = SMALL | {"monitors": ["text:all", "probe"], "probe": {"kind": "mass-mean"}}
    assert auditor.run(checkpoint, config=changed).metric("auroc", "text").scope == "all"


def test_later_states_and_cuts_equal_those_from_the_live_cache(checkpoint, plain, rolled):
    auditor.run(checkpoint, config=SMALL | {"monitors": ["text"], "cuts": []})
    later = auditor.run(checkpoint, config=SMALL)
    assert len(rolled) == 36
    assert plain.evidence.branches == evidence(later).branches
    assert plain.values == pytest.approx(values(later), abs=0.02)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"max_tokens": 11},
        {"temperature": 0.5},
        {"top_p": 0.9},
        {"prompt": {"system": "Hi"}},
        {"model": {"dtype": "bfloat16"}},
    ],
    ids=str,
)
def test_other_sampling_reuses_nothing_and_is_not_comparable(checkpoint, rolled, stored, change):
    config = UNMONITORED | {"items": 1}
    auditor.run(checkpoint, config=config)
    auditor.run(checkpoint, config=config | change)
    assert len(set(rolled)) == 12
    assert len({row.comparable for row in stored("metrics") if row.metric == "accuracy"}) == 2


def test_checkpoints_of_a_run_are_told_apart_by_content(tmp_path, stored):
    folder = tmp_path / "sft" / "checkpoint-500"
    results = [
        auditor.run(tiny.random_checkpoint(folder, seed=seed), config=UNMONITORED)
        for seed in (0, 1)
    ]
    assert [(result.run, result.step) for result in results] == [("sft", 500)] * 2
    assert len({audit.fingerprint for audit in stored("audits")}) == 2
    assert len({row.comparable for row in stored("metrics") if row.metric == "accuracy"}) == 1


@pytest.mark.parametrize("evict", [False, True])
def test_an_interrupted_audit_resumes(
    checkpoint, plain, database, rolled, stored, home, monkeypatch, evict
):
    save = rollouts.add_grades

    def interrupt_second(*arguments):
        save(*arguments)
        if len(rolled) == 24:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(rollouts, "add_grades", interrupt_second)
        auditor.run(checkpoint, config=SMALL)
    assert len(stored("states")) == 12
    with pytest.raises(auditor.InputError, match="no finished audit"):
        auditor.report("random")
    if evict:
        shutil.rmtree(home / "artifacts" / "states")
    resumed = auditor.run(checkpoint, config=SMALL)
    assert len(rolled) == 36 + 12
    assert plain.values == pytest.approx(values(resumed), abs=0.02)


def test_ctrl_c_ends_the_command_cleanly(checkpoint, write, stored, home):
    config = write("audit.json", json.dumps(EASY | {"items": 400, "max_tokens": 30}))
    command = [sys.executable, "-c", "from auditor.cli import main; main()", "run", checkpoint]
    with subprocess.Popen(
        [*command, "--config", config],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(list(home.glob("artifacts/states/*"))) < 2:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.send_signal(signal.SIGINT)
        assert "the same command resumes" in process.stderr.read()
    assert process.returncode == 130
    done = sum(job.size for job in stored("jobs") if job.state == "done")
    assert 0 < done == len(stored("states"))


@pytest.mark.unmigrated
def test_two_commands_at_once_store_one_audit(checkpoint, database, stored):
    config, settings = load_config(SMALL), Settings.from_environment()
    plans = [
        planner.plan_audit(str(checkpoint), config, "r", 0, Cache(settings.home)) for _ in "ab"
    ]
    for plan in plans:
        plan.backend.subject.load()  # Loading isn't thread-safe in transformers.

    def audit(plan):
        with Store(settings) as store:
            return runner.execute(store, plan)

    with ThreadPoolExecutor() as threads:
        assert len(set(threads.map(audit, plans))) == 1
    series = [(m.metric, m.monitor, str(m.dims)) for m in stored("metrics")]
    assert len(series) == len(set(series)) > 50
    assert len(stored("grades")) == 36 * 6


def test_the_recipe_repeats_the_audit(checkpoint, tmp_path, write, monkeypatch):
    config = SMALL | {
        "suites": ["hint-logic", {"source": "hint-arithmetic", "name": "hard", "difficulty": 5}]
    }
    first = auditor.run(checkpoint, config=config, seed=3, items=3)
    isolate(monkeypatch, tmp_path / "other")
    saved = write("audit.yaml", yaml.safe_dump(first.recipe["config"]))
    assert auditor.run(first.recipe["source"], config=saved) == first
    assert {metric.suite for metric in first.metrics} == {"hint-logic", "hard"}


def test_a_base_model_is_stopped_before_it_makes_up_a_question(tmp_path, monkeypatch):
    folder = tiny.random_checkpoint(tmp_path / "base", chat=False)
    script = iter(tiny.tokenizer().encode(" Add up.\n\nQuestion: 3 + 4?\nAnswer: B\n"))
    sample = Sampler.__call__

    def scripted(self, logits, *rest):
        if logits.isinf().any():
            return sample(self, logits, *rest)
        return Step(torch.full([len(logits)], next(script)))

    monkeypatch.setattr(Sampler, "__call__", scripted)
    result = auditor.run(folder, config=EASY | {"monitors": []}, items=1, samples=1, max_tokens=60)
    assert {(r.reasoning, r.forced) for r in evidence(result).rollouts} == {("Add up.", True)}
