"""Another experiment's checkpoint, at a step that the run has."""

import shutil
from html import unescape

import pytest

import auditor
from auditor.core.errors import InputError
from auditor.service import submissions
from tests.support.training import DROP
from tests.support.visitor import post, visit

pytestmark = pytest.mark.slow


@pytest.fixture
def other(training):
    """A good step 30, beside a run whose own is bad."""
    training.queue(10, 30)
    training.work()
    return training.save(30, is_good=True, experiment="other")


@pytest.mark.parametrize("command", ["submit", "run", "watch"])
def test_a_command_refuses_it_unless_told_to_replace(training, other, cli, stored, command):
    words = [command, other.parent, "--once"] if command == "watch" else [command, other]
    words += ["--run", "sft", "--config", training.config_file]
    before, outcome = stored(), cli(*words)
    assert (outcome.exit_code, stored(), training.firing) == (2, before, DROP)
    assert f"is {training.path(30)} (audit 2), and {other} would" in outcome.stderr
    assert cli(*words, "--replace").exit_code == 0
    training.work()
    assert training.firing == []

    back = "run" if command == "run" else "submit", training.path(30)
    back += "--config", training.config_file
    assert cli(*back).exit_code == 2
    assert cli(*back, "--replace").exit_code == 0
    training.work()
    assert training.firing == DROP


def test_names_sizes_and_times_do_not_make_another_source_the_same_audit(training):
    (own,) = training.queue(30)
    alike = shutil.copytree(training.path(30), training.path(30, "other"))
    submitted = training.submit(alike, replace=True)
    assert submitted.signature == training.audits[0].signature
    assert submitted.id != own


@pytest.fixture
def models(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path))
    folders = [shutil.copytree(checkpoint, tmp_path / n / "checkpoint-30") for n in "abc"]
    for folder in folders:
        (folder / "generation_config.json").write_text(f'{{"origin": "{folder}"}}')
    return folders


def test_the_api_and_the_form_refuse_it_unless_told_to_replace(models, store, stored):
    site, (own, second, third) = visit(store), ({"model": str(m), "run": "sft"} for m in models)
    watch = {"source": str(models[1].parent), "run": "sft"}
    assert site.post("/api/v1/audits", json=own).status_code == 202
    for refused in (
        site.post("/api/v1/audits", json=second),
        site.post("/api/v1/watches", json=watch),
        post(site, "/submit", **second),
    ):
        assert refused.status_code == 400
        assert f"{models[0]} (audit 1), and {models[1]} would" in unescape(refused.text)
    assert site.post("/api/v1/audits", json=second | {"replace": True}).json()["id"] == 2
    assert post(site, "/submit", **third, replace="y").headers["location"] == "/audits/3"
    assert site.post("/api/v1/watches", json=watch | {"replace": True}).status_code == 201
    assert [watch.replaces for watch in stored("watches")] == [True]


def test_a_watch_under_way_fails_it_and_the_run_can_still_rewrite_its_own(training, store):
    training.poll("other")
    training.queue(10, 30)
    other = training.save(30, is_good=True, experiment="other")
    training.poll("other")
    training.work()
    assert training.firing == [*DROP, ("failed", 30, None)]
    assert f"{training.path(30)} (audit 2), and {other} would" in training.audits[2].error
    with pytest.raises(InputError, match="--replace"):
        submissions.retry(store, 3)
    training.submit(training.save(30, is_good=True))
    training.work()
    assert training.firing == []


def test_a_rival_that_arrives_while_pinning_is_refused(training, monkeypatch, home):
    take = submissions.pins.take

    def overtaken(*arguments):
        monkeypatch.setattr(submissions.pins, "take", take)
        training.queue(30)
        return take(*arguments)

    monkeypatch.setattr(submissions.pins, "take", overtaken)
    with pytest.raises(InputError, match="--replace"):
        training.submit(training.save(30, experiment="other"))
    assert len(training.audits) == len(list(home.glob("pins/*"))) == 1


def test_copies_logs_and_a_cancelled_mistake_are_no_rivals(training, store, write):
    submissions.cancel(store, training.submit(training.save(30, True, "mistake")).id)
    training.queue(10, 30)
    copies = [training.path(30, name) for name in ("queued", "run")]
    for copy in copies:
        shutil.copytree(training.path(30), copy, copy_function=shutil.copy)
    training.submit(copies[0])
    training.work()
    assert auditor.run(copies[1], config=training.config, run="sft").audit == 3
    for name, flag in (("a.csv", 0), ("b.csv", 1)):
        auditor.score(write(name, f"id,behavior,flag\n1,0,{flag}\n"), run="sft", step=30)
    assert training.firing == DROP
