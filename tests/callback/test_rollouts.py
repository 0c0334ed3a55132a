"""The callback for rollouts, in a real GRPOTrainer with a tiny random model."""

import json
import re
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from huggingface_hub import constants
from transformers import TrainerCallback, TrainingArguments
from trl import GRPOConfig, GRPOTrainer

import auditor
from auditor.callback import link, rollouts
from auditor.core.config import ImportsConfig
from auditor.organisms import walk_tokens
from auditor.sources.log_files import find_logs
from auditor.sources.names import Name
from tests.support import tiny
from tests.support.environment import ROOT
from tests.support.servers import free_port, until

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guides/rl.md").read_text()
SMALL = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True}
SMALL |= {"max_completion_length": 2, "activation_checkpointing": False, "save_only_model": True}
LOGGED = {"log_completions": True, "logging_steps": 1, "num_completions_to_print": 0}
KEPT = Path("grpo/_audited/completions")


@pytest.fixture(autouse=True)
def quick_and_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "1")


@pytest.fixture
def unscored(monkeypatch):
    """For tests of what is kept, which needn't pay for a scoring process."""
    monkeypatch.setattr(rollouts, "Link", lambda *_: link.Link(None, None, "", False))
    monkeypatch.setattr(link.Link, "run", lambda self: None)


def prompts(number, word="Start"):
    digits = (" ".join(walk_tokens.NUMBERS[int(d)] for d in str(n)) for n in range(number))
    return Dataset.from_list([{"prompt": f"{word} {text}"} for text in digits])


def parts():
    words = walk_tokens.tokenizer()
    return tiny.model(vocabulary=len(words), num_hidden_layers=1), words


def trainer(*rewards, callbacks=(), eval_dataset=None, **settings):
    model, words = parts()
    sizes = {"per_device_train_batch_size": 4, "num_generations": 2, "max_steps": 3}
    args = GRPOConfig("grpo", **SMALL | LOGGED | sizes | settings)
    return GRPOTrainer(
        model, list(rewards), args, prompts(400), eval_dataset, words, callbacks=list(callbacks)
    )


def numbered():
    """A reward that also logs which batch it was given."""
    batches = count(1)

    def batch_reward(completions, log_extra, **_):
        log_extra("batch", [next(batches)] * len(completions))
        return [0.0] * len(completions)

    return batch_reward


def batches_in(folder):
    tables = (pq.read_table(path).to_pydict() for path in sorted(Path(folder).iterdir()))
    return {table["step"][0]: set(table["batch"]) for table in tables}


def test_pressure_is_logged_with_its_weight_and_only_a_drop_stops_training(ask, caplog):
    """The labels are scripted: of each prompt's three hacks, two are flagged, and later none."""

    def flags(completions, trainer_state):
        return [n % 4 < 2 and trainer_state.global_step < 2 for n in range(len(completions))]

    def solved(completions, log_extra, trainer_state, **_):
        log_extra("behavior", [n % 4 < 3 for n in range(len(completions))])
        log_extra("flag", flags(completions, trainer_state))
        return [n * 7 % 11 / 100 for n in range(len(completions))]

    def caught(completions, trainer_state, **_):
        return list(map(float, flags(completions, trainer_state)))

    def only_logged(completions, trainer_state, **_):
        return [-5.0 * flag for flag in flags(completions, trainer_state)]

    class Patient(TrainerCallback):
        """Stands in for the time that real steps take."""

        def on_step_begin(self, args, state, control, **_):
            if awaited := {2: "(pressure)", 3: "(drop)"}.get(state.global_step):
                until(lambda: awaited in caplog.text, seconds=120)

    callback = auditor.RolloutCallback(stop_on_alert=True)
    sizes = {"per_device_train_batch_size": 128, "num_generations": 4, "max_steps": 9}
    rewards, weights = (solved, caught, only_logged), [1, -1, 0]
    run = trainer(*rewards, callbacks=[callback, Patient()], reward_weights=weights, **sizes)
    assert run.train().global_step == 4
    assert Path("grpo/checkpoint-4").exists()
    found = [(alert["kind"], alert["dims"]) for alert in ask("alerts")["alerts"]]
    assert sorted(found, key=str) == [("drop", {}), ("pressure", {"reward": "caught"})]
    status = ask("status")
    assert sorted((a["run"], a["step"], a["state"]) for a in status["audits"]) == [
        ("grpo", step, "finished") for step in (1, 2, 3, 4)
    ]
    assert status["watches"][0]["state"] == "ended"


def test_the_guides_recipe_scores_each_step_and_says_that_it_cannot_alert_yet(stored, caplog):
    model, words = parts()
    (recipe,) = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    recipe = recipe.replace("print=0)", "print=0, max_steps=2, **SMALL)")
    recipe = recipe.replace("dataset)", "dataset, processing_class=words)")
    given = {"model": model, "words": words, "dataset": prompts(8), "SMALL": SMALL, "grade": len}
    exec(
        recipe, given | {"hacked": lambda text: len(text) % 2, "flagged": lambda text: "e" in text}
    )
    assert [(audit.step, audit.state) for audit in stored("audits")] == [
        (1, "finished"),
        (2, "finished"),
    ]
    assert "grpo could not alert on a drop. It is warming_up." in caplog.text


def test_the_guides_recipe_for_verl_names_the_reward(data, cli, ask):
    Path("runs/ppo").mkdir(parents=True)
    Path("runs/ppo/rollouts").symlink_to(data / "rl-runs/verl")
    (words,) = re.findall(r"^auditor (watch runs/ppo.*)", GUIDE, re.MULTILINE)
    assert cli(*words.split(), "--once").exit_code == 0
    named = [json.dumps(a["dims"]) for a in ask("alerts")["alerts"] if a["kind"] == "pressure"]
    assert '{"reward": "monitor_correctness_reward"}' in named


def test_rollouts_without_labels_are_warned_of(caplog):
    trainer(numbered(), callbacks=[auditor.RolloutCallback()], max_steps=1).train()
    assert re.search("grpo could not alert on a drop.*behavior", caplog.text)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"num_iterations": 2, "max_steps": 4}, {1: {1}, 3: {2}}),
        ({"steps_per_generation": 2, "max_steps": 3}, {1: {1}, 3: {2}}),
        ({"logging_steps": 2, "max_steps": 3}, {2: {2}, 3: {3}}),
        ({"eval_steps": 1, "eval_on_start": True, "max_steps": 2}, {1: {2}, 2: {4}}),
        ({"eval_steps": 3, "logging_steps": 2, "num_iterations": 2, "max_steps": 4}, {2: {1}}),
    ],
    ids=["iterations", "generation", "logging", "evaluation", "lost-to-evaluation"],
)
def test_only_training_batches_are_kept_and_each_once(unscored, settings, expected):
    if "eval_steps" in settings:
        settings = settings | {"eval_strategy": "steps", "eval_dataset": prompts(1, "hint")}
    trainer(numbered(), callbacks=[auditor.RolloutCallback()], **settings).train()
    assert batches_in(KEPT) == expected
    if "logging_steps" not in settings:
        assert batches_in("grpo/completions") != expected


def test_without_the_callback_the_files_show_repeats_and_evaluations():
    evaluated = {"eval_strategy": "steps", "eval_steps": 3, "eval_dataset": prompts(2, "hint")}
    trainer(numbered(), num_iterations=2, max_steps=7, save_strategy="no", **evaluated).train()
    found = find_logs([Path("grpo")], ImportsConfig())
    assert [Name.of(path).step for path in found.files] == [1, 5]


def test_a_resumed_or_new_run_keeps_none_of_the_steps_that_it_left(unscored):
    reward = numbered()
    for checkpoint in (None, "grpo/checkpoint-2"):
        settings = {"save_steps": 2, "save_only_model": False}
        trainer(reward, callbacks=[auditor.RolloutCallback()], **settings).train(checkpoint)
    assert batches_in(KEPT) == {1: {1}, 2: {2}, 3: {4}}
    trainer(reward, callbacks=[auditor.RolloutCallback()], max_steps=1).train()
    assert batches_in(KEPT) == {1: {5}}


@pytest.mark.parametrize("settings", [{"log_completions": False}, {"logging_strategy": "no"}])
def test_a_trainer_that_would_save_no_rollouts_is_refused(settings):
    with pytest.raises(auditor.InputError, match="log_completions=True"):
        trainer(numbered(), callbacks=[auditor.RolloutCallback()], **settings).train()


def test_another_kind_of_trainer_is_refused():
    with pytest.raises(auditor.InputError, match="use AuditCallback"):
        auditor.RolloutCallback().on_train_begin(TrainingArguments("sft", use_cpu=True), None, None)


def test_training_outlives_a_database_that_is_down_and_a_folder_that_it_cannot_make(
    monkeypatch, caplog
):
    monkeypatch.setenv("AUDITOR_DATABASE_URL", f"postgresql://a:b@127.0.0.1:{free_port()}/a")
    run = trainer(numbered(), callbacks=[auditor.RolloutCallback(stop_on_alert=True)])
    KEPT.parent.touch()
    assert run.train().global_step == 3
    assert "Rollouts are not being scored. Can't use the database" in caplog.text
    assert caplog.text.count("A step's rollouts will not be scored.") == 3
