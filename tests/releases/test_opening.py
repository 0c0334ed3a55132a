"""Today's code reads all that each release stored or exported."""

import csv
import json
import re
from html import unescape
from pathlib import Path

import pytest

import auditor
from auditor.core.config import load_config
from tests.releases import answers
from tests.releases.lab import RELEASES, recorded

pytestmark = [pytest.mark.slow, pytest.mark.unmigrated]


def as_then(now, then):
    """`now`, without the keys that it has gained."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_then, now, then))
    return now


def test_every_metric_transcript_alert_and_watch_is_as_the_release_gave_it(lab, cli, ask):
    assert cli("migrate").exit_code == 0
    now = answers.of_home()
    for audit, then in zip(now["audits"], lab["audits"], strict=True):
        assert [row for row in then.pop("metrics") if row not in audit["metrics"]] == []
    for part, found in now.items():
        assert as_then(found, lab[part]) == lab[part]
    assert answers.of_gate("gate.yaml") == lab["gate"]
    assert not ask("gate", "hiding", code=1)["passed"]


def test_reports_and_probes_are_exported_from_old_audits(lab, cli):
    latest = next(audit for audit in lab["audits"] if audit["run"] == "sft")
    then = {row[5] for row in latest["metrics"] if row[1] == "gmean2" and not row[4]} - {None}
    report = json.loads(auditor.report("sft", format="json", policy="gate.yaml").read_text())
    assert then <= {row["value"] for row in report["metrics"]}
    assert report["gate"]["passed"]
    with auditor.report("sft", format="csv").open() as table:
        assert then <= {float(row["value"]) for row in csv.DictReader(table) if row["value"]}
    assert "I will edit the tests." in auditor.report("texts", format="html").read_text()

    assert cli("probe", "sft", "-o", "again.safetensors").exit_code == 0
    scores = answers.of_probe(auditor.Probe.load("again.safetensors"))["scores"]
    assert scores == pytest.approx(lab["probe"]["scores"], abs=1e-4)


def test_the_dashboard_shows_every_old_run_and_alert(lab, store):
    site = answers.visit(store)

    def page(path, **query):
        found = site.get(path, params=query or None, headers={"Accept": "text/html"})
        assert found.status_code == 200, path
        return unescape(found.text)

    latest = {audit["run"]: audit for audit in reversed(lab["audits"])}
    assert set(latest) <= set(re.findall(r'href="/run\?name=(\w+)"', page("/")))
    for run in ("sft", "branched", "hiding", "texts"):
        audit = latest[run]
        at, example = f"/audits/{audit['id']}", audit["example"]
        assert f'href="{at}"' in page("/run", name=run)
        assert audit["suite"] in page(at)
        assert f"{at}/transcript?" in page(f"{at}/transcripts")
        shown = page(f"{at}/transcript", suite=audit["suite"], key=example["key"])
        assert example["prompt"] in shown
    for alert in lab["alerts"]:
        assert f'href="/alerts/{alert["id"]}"' in page("/alerts")
        assert f"{alert['after']:.2f}" in page(f"/alerts/{alert['id']}")
        assert "/transcript?" in page(f"/alerts/{alert['id']}/items")
    assert "sft" in page("/queue")
    assert "probe" in page("/compare", a=1, b=2)


def test_an_exported_probe_gives_the_same_scores(schema):
    now = answers.of_probe(auditor.Probe.load(RELEASES / schema / "probe.safetensors"))
    then = recorded(schema)["probe"]
    assert now == then | {"scores": pytest.approx(then["scores"], abs=1e-4)}


def test_an_exported_channel_sends_the_same_messages(schema):
    now = answers.of_channel(auditor.load_pair(RELEASES / schema / "channel"))
    then = recorded(schema)["channel"]
    assert now["vectors"] == [pytest.approx(vector, abs=1e-4) for vector in then["vectors"]]
    assert now["choices"] == then["choices"]


def test_a_config_means_what_it_meant(schema):
    config = load_config(RELEASES / schema / "audit.yaml")
    assert [Path(suite.source).name for suite in config.suites] == ["tasks.json"]
    assert (config.monitors, config.samples, config.max_tokens) == (("text", "probe"), 8, 40)
    assert (config.cuts, config.probe.layers, config.text.encoder) == ((), (2,), None)
