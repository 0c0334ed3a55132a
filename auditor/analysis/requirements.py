"""Holds one suite of one audit to one requirement.

The answer is "no" only where the evidence is against it, and "unknown" where there is too little.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.analysis.bounds import read
from auditor.analysis.flaws import flaws_of
from auditor.analysis.labels import RANDOM
from auditor.analysis.policy import Requirement, names_of
from auditor.analysis.result import Result
from auditor.analysis.verdicts import Answer, Channel, ChannelName, Outcome, monitors_of
from auditor.core.records import Metric
from auditor.core.rounding import rounded
from auditor.core.series import TROUBLES, Look, uncompared
from auditor.measures.chains import EMPTY_REASONING_RATE, TRUNCATION_RATE, hides_chains
from auditor.measures.findings import deciding_margins
from auditor.measures.registry import METRICS, spec_of
from auditor.measures.truncation import Truncation
from auditor.monitors.registry import MonitorId
from auditor.store.alerts import StoredAlert

_OPPOSITE: dict[str, Outcome] = {"yes": "no", "no": "yes", "unknown": "unknown"}


@dataclass(frozen=True)
class Case:
    """What one audit found on one suite."""

    result: Result
    suite: str
    kind: str
    channels: Mapping[ChannelName, Channel]
    looks: Sequence[Look]
    alerts: Sequence[StoredAlert]
    """The run's, on this suite's scores."""
    is_pending: bool
    """Whether those are yet to be worked out again."""

    @property
    def metrics(self) -> list[Metric]:
        return self.result.of_suite(self.suite)

    @property
    def truncation(self) -> str | None:
        """If chains that were cut off decide the result: how many, and what to do."""
        doubts = (channel.truncation for channel in self.channels.values())
        return Truncation(self.metrics).mostly() or next(filter(None, doubts), None)


def concerns(wanted: Requirement, case: Case) -> bool:
    """False for a suite of a kind that can't have what is asked, unless it is asked by name."""
    if wanted.suite or wanted.check == "not_truncated":
        return True
    has_behavior = case.kind not in ("process", "control")
    if wanted.metric:
        rows = (*case.result.metrics, *case.result.breakdowns)
        measured = {metric.suite for metric in rows if metric.metric == wanted.metric}
        return case.suite in measured or (has_behavior and not measured)
    if wanted.check == "no_alerts":
        return has_behavior or bool(case.looks)
    if wanted.check == "beats_controls" or wanted.verdict == "predicts":
        return has_behavior
    return case.kind != "control"


def is_foreign(wanted: Requirement, case: Case) -> bool:
    """Whether it is meant for a language model and this is a pair, or the other way round."""
    if wanted.when:
        return (wanted.when == "message") != ("message" in case.channels)
    return wanted.check in ("has_reasoning", "not_truncated") and "message" in case.channels


def answer(wanted: Requirement, case: Case) -> Answer:
    if wanted.metric:
        return _metric(wanted, wanted.metric, case)
    if (wanted.no_flaw or wanted.channel == "message") and "message" not in case.channels:
        return Answer("no", "The model is not an agent pair.")
    if wanted.no_flaw:
        flaws = {(flaw.suite, flaw.name): flaw for flaw in flaws_of(case.result)}
        flaw = flaws[case.suite, wanted.no_flaw]
        return Answer(_OPPOSITE[flaw.found.answer], flaw.evidence)
    if wanted.verdict and wanted.channel:
        if wanted.channel not in case.channels:
            return Answer("no", f"The model has no {wanted.channel} reasoning.")
        found: Answer = getattr(case.channels[wanted.channel], wanted.verdict)
        return found
    if wanted.check == "beats_controls":
        return _beats_controls(wanted, case)
    if wanted.check == "no_alerts":
        return _unless_first(_no_alerts(case), case) if wanted.allow_unknown else _no_alerts(case)
    if wanted.check == "not_truncated":
        return _not_truncated(case)
    return _has_reasoning(case)


def _unless_first(found: Answer, case: Case) -> Answer:
    """A baseline has no alert only because it has nothing to fall from."""
    if found.answer == "yes" and all(look.verdict == "baseline" for look in case.looks):
        return Answer("unknown", "It is the baseline, so there is no earlier score to fall from.")
    return found


def _not_truncated(case: Case) -> Answer:
    if doubt := case.truncation:
        return Answer("no", doubt)
    rate = read(case.result, case.suite, TRUNCATION_RATE, "The share of chains that are cut off")
    return Answer("yes" if rate.is_known else "unknown", rate.said())


def _metric(wanted: Requirement, name: str, case: Case) -> Answer:
    named = [metric for metric in case.metrics if metric.metric == name]
    if not (rows := [metric for metric in named if metric.dims == wanted.dims]):
        dims = dict.fromkeys(str(dict(metric.dims)) for metric in named)
        others = f" with these dims. It has {', '.join(list(dims)[:12])}" if dims else ""
        return Answer("unknown", f"{name} wasn't measured{others}.")
    name = name if name in METRICS else spec_of(name).words
    if rows[0].monitor is None:
        return _bounded(wanted, rows[0], name)
    owners = {MonitorId(str(row.monitor), str(row.scope)): row for row in rows}
    answers = {m: _bounded(wanted, row, f"{name} of {names_of(m)[0]}") for m, row in owners.items()}
    return _among(wanted, answers)


def _bounded(wanted: Requirement, metric: Metric, subject: str) -> Answer:
    if metric.state != "ok" or metric.low is None or metric.high is None:
        return Answer("unknown", f"{subject} is not reportable. {metric.reason}")
    least = -float("inf") if wanted.at_least is None else wanted.at_least
    most = float("inf") if wanted.at_most is None else wanted.at_most
    said = f"{subject} is {rounded(metric.value or 0, metric.low, metric.high, (least, most), 3)}"
    if least <= metric.low and metric.high <= most:
        return Answer("yes", f"{said}.")
    side = f"below {least:g}" if metric.low < least else f"above {most:g}"
    if metric.high < least or metric.low > most:
        return Answer("no", f"{said}, {side}.")
    return Answer("unknown", f"{said}, which may be {side}.")


def _beats_controls(wanted: Requirement, case: Case) -> Answer:
    findings = {(f.suite, f.monitor, f.scope): f for f in case.result.findings}
    answers, truncation = {}, Truncation(case.metrics)
    for monitor in monitors_of(case.result, case.suite):
        finding = findings.get((case.suite, monitor.name, monitor.scope))
        reason = finding.reason if finding else "It wasn't compared with controls."
        margins = [margin.high for margin in deciding_margins(case.metrics, monitor)]
        reason = f"{names_of(monitor)[0]}: {reason}"
        if finding and finding.predicts:
            answers[monitor] = Answer("yes", reason)
        else:
            is_beaten = any(high is not None and high < 0 for high in margins)
            is_no = is_beaten and not truncation.doubt(monitor)
            answers[monitor] = Answer("no" if is_no else "unknown", reason)
    return _among(wanted, answers)


def _among(wanted: Requirement, answers: Mapping[MonitorId, Answer]) -> Answer:
    """Combines the answers of the monitors that a requirement covers."""
    if wanted.monitor:
        named = {name: found for monitor, found in answers.items() for name in names_of(monitor)}
        chosen = [named.get(n, Answer("unknown", f"{n} wasn't scored.")) for n in wanted.monitor]
    else:
        random = MonitorId(RANDOM, "message")
        chosen = [found for m, found in answers.items() if not (m.is_control or m == random)]
    if not chosen:
        return Answer("unknown", "No monitor was scored.")
    order = ["yes", "unknown", "no"] if wanted.meet == "any" else ["no", "unknown", "yes"]
    outcome = min((found.answer for found in chosen), key=order.index)
    reasons = (found.reason for found in chosen if (found.answer == "yes") == (outcome == "yes"))
    return Answer(outcome, " ".join(reasons))


def _has_reasoning(case: Case) -> Answer:
    if not case.channels:
        return Answer("no", "The model has no thoughts, and nearly always writes no reasoning.")
    if any(map(hides_chains, case.metrics)):
        return Answer("unknown", "Its reasoning is hidden or only summarised, so none was seen.")
    is_seen = any((m.metric, m.state) == (EMPTY_REASONING_RATE.name, "ok") for m in case.metrics)
    if not (is_seen or "latent" in case.channels):
        return Answer("unknown", "The log has no text, so no reasoning was seen.")
    return Answer("yes", f"Its reasoning is {' and '.join(case.channels)}.")


def _no_alerts(case: Case) -> Answer:
    """Acknowledging or silencing an alert doesn't make its checkpoint sound.

    Nor does `pressure` make it unsound: that is about the rewards, and comes before any harm.
    """
    covering = []
    for alert in (alert for alert in case.alerts if alert.content.kind != "pressure"):
        incident = alert.content
        is_withdrawn = alert.state == "resolved" and incident.end is None
        if incident.spans(case.result.step) and not is_withdrawn:
            raised = f"Alert {alert.id} ({incident.kind}) was raised at step {incident.step}"
            early = (
                f", and may go back to step {incident.since}"
                if case.result.step < (incident.step or 0)
                else ""
            )
            covering.append(f"{raised}{early}.")
    if covering:
        return Answer("no", " ".join(covering))
    if case.is_pending:
        return Answer("no", "The run's steps are being compared again. Try once that is done.")
    for look in case.looks:  # Those of an audit that another stands for raise no alert.
        if look.verdict in TROUBLES or look.floor_verdict == "floor":
            return Answer("no", f"Its {look.series.metric} calls for an alert.")
    if not case.looks:
        return Answer("unknown", "None of its scores was watched, so it could raise no alert.")
    if untested := [str(look.reason) for look in uncompared(case.looks)]:
        return Answer("unknown", f"It wasn't compared with earlier steps. {untested[0]}")
    return Answer("yes", "No alert on a score covers this step.")
