"""The one model of a report. Every format is a view of it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection

from auditor.analysis import changed_phrases, examples, pressure
from auditor.analysis.changed_phrases import ChangedPhrases
from auditor.analysis.disclosure import Disclosure, load_disclosure
from auditor.analysis.examples import Dispute, Example
from auditor.analysis.gate import Decision, gate_audit
from auditor.analysis.history import Curve, History, load_history, load_layers
from auditor.analysis.policy import load_policy
from auditor.analysis.pressure import Contrast, RewardCourse
from auditor.analysis.result import Result, load_result
from auditor.analysis.standing import choose
from auditor.backends.registry import backend_of
from auditor.core.records import Rulings
from auditor.core.series import Look
from auditor.measures.properties import is_monitor
from auditor.monitors.registry import MonitorId, label
from auditor.reports import fine_print, opening, redaction
from auditor.reports.fine_print import Topic
from auditor.reports.opening import Remark
from auditor.reports.summary import Summary, summarise
from auditor.store import Store, audit_list, audits, looks, results, rollouts, translations
from auditor.store.results import Place


@dataclass(frozen=True)
class SuiteReport:
    summary: Summary
    rollouts: int
    lost_chain: Remark | None
    probes: Remark | None
    changes: list[Remark]
    """From the baseline."""
    examples: list[Example]
    disputes: list[Dispute]
    """Like the examples, empty in a report without transcripts."""


@dataclass(frozen=True)
class Report:
    result: Result
    created_at: datetime
    history: History
    by_layer: list[Curve]
    pressure: list[RewardCourse]
    contrasts: dict[int, Contrast | str]
    """By alert, the pair that shows a reward's pressure. Empty in a report without transcripts."""
    wording: dict[int, ChangedPhrases]
    """By alert, firing ones first. Empty in a report without transcripts."""
    suites: list[SuiteReport]
    policy: str
    gate: Decision
    """Of the audit's step. It has no `latest_passing`."""
    gate_remark: Remark
    disclosure: Disclosure
    methods: list[Topic]
    limits: list[Topic]
    not_measured: list[Topic]
    command: str
    """Repeats the audit, given the recipe's `config` as audit.yaml."""
    transcripts: bool


def load_report(
    store: Store,
    run: str,
    audit: int | None = None,
    *,
    transcripts: bool = True,
    policy: Path | None = None,
) -> Report:
    """Of one audit, by default the newest at the run's last step, within its run's history.

    Without `transcripts` it is fit to publish: it has no model or task text, folder or address.
    """
    wanted = load_policy(policy)
    named = f"the policy {policy.name}" if policy else "the default policy"
    with store.transaction() as db:
        scored = audits.scored(db, run)
        chosen = choose(scored, audit)
        result = load_result(db, chosen.id)
        history = load_history(db, run, store.settings)
        decision = gate_audit(db, chosen, wanted, is_public=not transcripts)
        tested = looks.of_audit(db, chosen.id)
        disclosure = load_disclosure(db, chosen, scored, history.alerts)
        if not transcripts:
            notes = results.notes_of_run(db, chosen.run_id)
            result, history, (decision, tested) = redaction.withhold(
                result, history, (decision, tested), notes
            )
    summaries = summarise(result)
    with store.transaction() as db:
        suites = [_suite(store, db, result, own, history, tested, transcripts) for own in summaries]
        by_layer, courses = load_layers(db, history), pressure.load_courses(db, history)
        pressing = pressure.standing(history.alerts) if transcripts else []
        contrasts = {alert.id: pressure.contrast(db, alert) for alert in pressing}
    return Report(
        result,
        chosen.created_at,
        history,
        by_layer,
        courses,
        contrasts,
        changed_phrases.of_run(store, chosen.run_id) if transcripts else {},
        suites,
        named,
        decision,
        opening.of_gate(decision, named, chosen.id),
        disclosure,
        fine_print.methods(result),
        fine_print.limits(result),
        fine_print.not_measured(result, summaries),
        _command(result),
        transcripts,
    )


def _suite(
    store: Store,
    db: Connection,
    result: Result,
    summary: Summary,
    history: History,
    tested: Sequence[Look],
    transcripts: bool,
) -> SuiteReport:
    suite, base = summary.suite, history.baselines.get(summary.suite)
    evidence = rollouts.evidence(
        db, result.audit, suite, with_branches=False, unkept=rollouts.textless
    )
    said = remarks(db, result, summary, tested, base.audit if base else None)
    if not transcripts:
        return SuiteReport(summary, len(evidence.rollouts), *said, [], [])
    readings = {}
    for monitor in filter(is_monitor, MonitorId.of(result.planned.layouts[suite])):
        place = Place(result.audit, suite, monitor.name, monitor.scope)
        if isinstance(reading := results.reading(db, place, evidence), Rulings):
            readings[label(monitor.name, monitor.scope)] = reading
    words = translations.words(db, store.artifacts, result.audit, evidence)
    picked = examples.pick(replace(evidence, translations=words), readings, bool(result.sample))
    disputed = examples.disputes(evidence, readings)
    return SuiteReport(summary, len(evidence.rollouts), *said, picked, disputed)


def remarks(
    db: Connection, result: Result, now: Summary, tested: Sequence[Look], baseline: int | None
) -> tuple[Remark | None, Remark | None, list[Remark]]:
    """On a lost chain, on what probes predict, and on each change from the baseline."""
    names = [channel.name for channel in now.channels]
    lost = None if names in (["written"], ["message"]) else _lost_chain(db, result, now, baseline)
    # A lost chain's remark, and a latent channel's verdict, already speak of the probes.
    probes = None if lost or "latent" in names else opening.of_probes(result, now.suite)
    own = [look for look in tested if look.series.suite == now.suite]
    return lost, probes, list(opening.of_baseline(now.suite, own, baseline == result.audit))


def _lost_chain(
    db: Connection, result: Result, now: Summary, baseline: int | None
) -> Remark | None:
    """Against the baseline, or else the first audit, as a baseline can be moved past the loss."""
    filed = audit_list.of_run(db, audits.run_named(db, result.run))
    earlier = [a for a in filed if a.is_scored and a.step < result.step and now.suite in a.suites]
    for audit in [a for a in earlier if a.id == baseline] + earlier[:1]:
        before = next(s for s in summarise(load_result(db, audit.id)) if s.suite == now.suite)
        if remark := opening.of_lost_chain(result, now, audit.step, before):
            return remark
    return None


def _command(result: Result) -> str:
    words = ["auditor", *backend_of(result.planned).command(result.planned)]
    words += ["--config", "audit.yaml", "--run", result.run, "--step", str(result.step)]
    return shlex.join(words)
