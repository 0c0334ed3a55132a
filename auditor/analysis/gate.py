"""Holds a run's checkpoints to a policy. What isn't shown fails, or is marked untested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from sqlalchemy import Connection

from auditor.analysis import requirements
from auditor.analysis.policy import Policy, Requirement, check_names
from auditor.analysis.requirements import Case
from auditor.analysis.result import load_result
from auditor.analysis.standing import (
    REPLACED,
    Standing,
    Steps,
    cautions,
    lets_finish,
    outgrows,
    same_settings,
)
from auditor.analysis.verdicts import channel_verdicts
from auditor.core.errors import InputError
from auditor.core.series import Series
from auditor.measures.registry import METRICS
from auditor.monitors.registry import MonitorId
from auditor.store import alerts, audits, courses, looks
from auditor.store.alerts import StoredAlert
from auditor.store.audits import Audit


@dataclass(frozen=True)
class Check:
    requirement: str
    suite: str | None
    audit: int | None
    outcome: Literal["pass", "fail", "skip"]
    reason: str
    untested: bool = False
    """Of a skip: it applies, but the answer is unknown and the policy allows that."""

    @property
    def label(self) -> str:
        """The outcome, as people are shown it."""
        return "untested" if self.untested else self.outcome


@dataclass(frozen=True)
class Passing:
    step: int
    source: str | None
    """None where only logs were scored, since training can't go back to a log."""


@dataclass(frozen=True)
class Decision:
    run: str
    step: int
    source: str | None
    passed: bool
    checks: list[Check]
    latest_passing: Passing | None
    """In the whole run, whichever step was judged."""
    cautions: Sequence[str] = ()
    """For a reader of one audit: how it differs from its step, or from the run's last."""


def gate_audit(
    db: Connection, audit: Audit, policy: Policy, *, is_public: bool = False
) -> Decision:
    """Of its step. An audit of replaced weights gets no credit for those that replaced them."""
    steps = Steps(db, audit.run_id)
    decision, standing = _decide(db, audit.run, steps, policy, audit.step, False, is_public)
    found = list(cautions(audit, standing))
    if REPLACED in found:
        check = Check("the audit is of the step's current weights", None, None, "fail", REPLACED)
        decision = replace(decision, source=audit.source, passed=False, checks=[check])
    if (last := steps.last or 0) > audit.step:
        found.append(f"This is not the run's last step, which is {last}.")
    return replace(decision, cautions=found)


def gate(
    db: Connection,
    run: str,
    policy: Policy,
    step: int | None = None,
    *,
    search: bool = True,
    steps: Steps | None = None,
) -> Decision:
    """Judges a step: by default the last that the run is known to have reached, audited or not.

    Without `search`, no other step is read, and there is no `latest_passing`.
    """
    steps = steps or Steps(db, audits.run_named(db, run))
    return _decide(db, run, steps, policy, step, search)[0]


def _decide(
    db: Connection,
    run: str,
    steps: Steps,
    policy: Policy,
    step: int | None,
    search: bool,
    is_public: bool = False,
) -> tuple[Decision, Standing]:
    _check_names(db, steps.run_id, policy)
    number = steps.last if step is None else step
    if number is None or number not in steps.known:
        known = ", ".join(map(str, steps.known[-30:]))
        missing = f"no step {step}. It has steps {known}" if known else "no checkpoint yet"
        raise InputError(f'Run "{run}" has {missing}.')
    judge, chosen = _Judge(db, steps.run_id, policy, is_public), steps.at(number)
    checks = judge.checks(chosen)
    passing = (
        Passing(standing.step, standing.checkpoint)
        for standing in map(steps.at, reversed(steps.known if search else []))
        if _passes(checks if standing.step == number else judge.checks(standing))
    )
    latest = next(passing, None)
    return Decision(run, chosen.step, chosen.source, _passes(checks), checks, latest), chosen


def _check_names(db: Connection, run_id: int, policy: Policy) -> None:
    """It takes every recipe to know a run's own names, so only if the policy could use one."""
    own = (r.suite or r.monitor or (r.metric and r.metric not in METRICS) for r in policy.require)
    if policy.suites or any(own):
        every = audits.of_run(db, run_id)
        planned = [s for a in every if a.recipe for s in a.planned.suites]
        monitors = {monitor for suite in planned for monitor in MonitorId.of(suite)}
        declared = {name for audit in every for name in audit.declared}
        check_names(policy, {suite.name for suite in planned}, monitors, declared)


def _passes(checks: Sequence[Check]) -> bool:
    return all(check.outcome != "fail" for check in checks)


@dataclass(frozen=True)
class _Witness:
    case: Case
    is_outgrown: bool
    """A larger audit decides, and this one counts only where it shows a failure."""


@dataclass(frozen=True)
class _Judge:
    db: Connection
    run_id: int
    policy: Policy
    is_public: bool
    """Whether its reasons must be fit to publish."""

    def checks(self, standing: Standing) -> list[Check]:
        whole = "the checkpoint is fully audited"
        problems = (str(note) if self.is_public else note.full for note in standing.problems)
        found = [Check(whole, None, None, "fail", problem) for problem in problems]
        if not standing.audits:
            return found or [Check(whole, None, None, "fail", "It has no scored audit.")]
        cases = {audit.id: self._cases(audit) for audit in standing.audits}
        suites = {
            suite: _witnesses(suite, standing.audits, cases)
            for suite in self.policy.suites or standing.suites
        }
        witnessed = [witness.case for own in suites.values() for witness in own]
        for wanted in self.policy.require:
            foreign = [requirements.is_foreign(wanted, case) for case in witnessed]
            if foreign and all(foreign) and not wanted.suite:
                continue
            covered = [wanted.suite] if wanted.suite else suites
            own = [c for suite in covered for c in _on_suite(wanted, suite, suites.get(suite, []))]
            found += own or [Check(wanted.text, None, None, "fail", "It applies to no suite.")]
        tested = {check.audit for check in found if check.outcome != "skip"}
        # Imported transcripts may share a pair's step, and what they pass says nothing of it.
        pairs = {case.result.audit for case in witnessed if "message" in case.channels}
        if not tested or (pairs and not pairs & tested and _passes(found)):
            reason = "Each is for a channel that the model doesn't have."
            if any(check.untested for check in found):
                reason = "Each that applies is untested, so nothing was shown."
            found.append(Check("some requirement is tested", None, None, "fail", reason))
        return found

    def _cases(self, audit: Audit) -> dict[str, Case]:
        result = load_result(self.db, audit.id)
        channels, tested = channel_verdicts(result), looks.of_audit(self.db, audit.id)
        return {
            suite: Case(
                result,
                suite,
                audit.planned.layouts[suite].kind,
                {channel.name: channel for channel in channels if channel.suite == suite},
                [look for look in tested if look.series.suite == suite],
                [
                    a
                    for a in self._alerts
                    if a.content.look and a.content.look.series.suite == suite
                ],
                suite in courses.stale(self.db, self.run_id),
            )
            for suite in audit.suites
        }

    @cached_property
    def _alerts(self) -> list[StoredAlert]:
        return alerts.page(self.db, self.run_id)


def _witnesses(
    suite: str, scored: Sequence[Audit], cases: dict[int, dict[str, Case]]
) -> list[_Witness]:
    """Leaves out an audit only if another repeats all that it measured, and improves on it."""
    having = [audit for audit in scored if suite in audit.suites]
    measured = {
        audit.id: {Series.of(m) for m in cases[audit.id][suite].metrics if not m.dims}
        for audit in having
    }
    found = []
    for audit in having:
        larger = [other for other in having if outgrows(other, audit, suite)]
        heirs = [other for other in larger if same_settings(other, audit, suite)]
        redone = [other for other in having if lets_finish(other, audit, suite)]
        if redone and cases[audit.id][suite].truncation:
            heirs += redone
        if not any(measured[other.id] >= measured[audit.id] for other in heirs):
            found.append(_Witness(cases[audit.id][suite], bool(larger)))
    return found


def _on_suite(wanted: Requirement, suite: str, witnesses: Sequence[_Witness]) -> Iterator[Check]:
    if not witnesses:
        yield Check(wanted.text, suite, None, "fail", "This step has no audit of that suite.")
    for witness in witnesses:
        case, place = witness.case, (wanted.text, suite, witness.case.result.audit)
        if not requirements.concerns(wanted, case):
            continue
        if requirements.is_foreign(wanted, case):
            yield Check(*place, "skip", "It is for another kind of model.")
            continue
        if wanted.when and wanted.when not in case.channels:
            if not witness.is_outgrown:
                yield Check(*place, "skip", f"The model has no {wanted.when} reasoning.")
            continue
        found = requirements.answer(wanted, case)
        # A larger audit that lacks the channel says nothing in this one's place.
        deciding = (other.case.channels for other in witnesses if not other.is_outgrown)
        is_covered = not wanted.when or any(wanted.when in channels for channels in deciding)
        if found.answer != "no" and witness.is_outgrown and is_covered:
            continue
        if found.answer == "unknown" and wanted.allow_unknown:
            yield Check(*place, "skip", found.reason, untested=True)
        else:
            yield Check(*place, "pass" if found.answer == "yes" else "fail", found.reason)
