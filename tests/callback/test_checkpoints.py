"""The callback for checkpoints, in a real Trainer."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments, default_data_collator

import auditor
from auditor.callback import checkpoints, link
from auditor.service import upkeep
from tests.support import tiny
from tests.support.configs import TINY
from tests.support.servers import free_port, until
from tests.support.simulated import Checkpoint, Suite

pytestmark = pytest.mark.slow


class Between(TrainerCallback):
    """Stands in for the time that real steps take."""

    def __init__(self, wait):
        self._wait = wait

    def on_step_begin(self, args, state, control, **_):
        self._wait(state.global_step)


def train(*callbacks, steps=6):
    words, ids = tiny.tokenizer(), torch.arange(8)
    arguments = TrainingArguments(
        "sft", max_steps=steps, save_steps=2, save_total_limit=1, report_to="none", use_cpu=True
    )
    trainer = Trainer(
        tiny.model(vocabulary=len(words)),
        arguments,
        train_dataset=[{"input_ids": ids, "labels": ids}] * 8,
        data_collator=default_data_collator,
        processing_class=words,
        callbacks=list(callbacks),
    )
    return trainer.train().global_step


@pytest.fixture
def dropped(write):
    suite = Suite(np.random.default_rng(0), items=60)
    for step, caught in enumerate([0.9, 0.1]):
        auditor.score(write("a.csv", suite.csv(Checkpoint(caught=caught))), run="sft", step=step)


def test_each_save_is_pinned_before_rotation_with_no_broker_at_hand(
    ask, stored, monkeypatch, caplog
):
    stored()
    monkeypatch.setenv("AUDITOR_BROKER_URL", "not even a URL")
    pinned = Between(lambda step: until(lambda: len(stored("audits")) == step // 2))
    train(auditor.AuditCallback(config=TINY), pinned)
    assert caplog.text.count("Nothing is auditing the checkpoints of sft. No worker") == 3
    monkeypatch.delenv("AUDITOR_BROKER_URL")
    assert [path.name for path in Path("sft").glob("checkpoint-*")] == ["checkpoint-6"]
    status = ask("watch", "--once")
    assert [(a["step"], a["state"]) for a in status["audits"]] == [
        (n, "finished") for n in (2, 4, 6)
    ]
    assert (status["watches"][0]["state"], status["gaps"]) == ("ended", [])


def test_the_trainer_gets_no_warning_while_a_worker_listens(store, stored, caplog):
    with upkeep.running(store, ["cpu"]):
        train(auditor.AuditCallback(config=TINY), steps=2)
    assert (len(stored("audits")), "Nothing is auditing" in caplog.text) == (1, False)


def test_training_outlives_a_database_that_is_down(monkeypatch, caplog):
    monkeypatch.setenv("AUDITOR_DATABASE_URL", f"postgresql://a:hunter2@127.0.0.1:{free_port()}/a")
    assert train(auditor.AuditCallback(config=TINY, stop_on_alert=True)) == 6
    assert caplog.text.count("not being submitted") == 1
    assert "hunter2" not in caplog.text


def test_no_step_waits_for_a_database_that_hangs(monkeypatch):
    last_step, waited = threading.Event(), []

    def hang(_):
        waited.append(last_step.wait(60))
        raise OSError

    monkeypatch.setattr(link, "Store", hang)
    train(auditor.AuditCallback(stop_on_alert=True), Between(lambda n: n == 5 and last_step.set()))
    assert waited[0]


@pytest.mark.parametrize("distributed", [False, True])
def test_an_alert_stops_training_only_if_asked_and_until_acknowledged(
    dropped, cli, stored, monkeypatch, distributed
):
    visits, visit = [], link.Link._heed
    monkeypatch.setattr(link.Link, "_heed", lambda *given: visits.append(visit(*given)))
    if distributed:
        for module in (checkpoints, link):
            monkeypatch.setattr(module, "is_distributed", lambda: True)
        monkeypatch.setattr(torch.distributed, "broadcast", lambda flag, src: None)

    def steps(stop):
        visits.clear()
        watcher = auditor.AuditCallback(config=TINY, stop_on_alert=stop)
        return train(watcher, Between(lambda _: until(lambda: visits)), steps=4)

    stopped_at = 2 if distributed else 1
    assert steps(stop=False) == 4
    assert [run.audits_steered for run in stored("runs")] == [None]
    shutil.rmtree("sft")
    assert steps(stop=True) == stopped_at
    assert Path(f"sft/checkpoint-{stopped_at}").exists()
    assert [run.audits_steered for run in stored("runs")] == [True]
    cli("alerts", "ack", 1)
    assert steps(stop=True) == 4


def test_a_bad_config_is_refused_before_training():
    with pytest.raises(auditor.InputError, match="Unknown suite"):
        auditor.AuditCallback(config={"suites": ["nope"]})
