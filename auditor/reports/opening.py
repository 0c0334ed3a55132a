"""The sentences that a report opens with. Each follows from the intervals by a fixed rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditor.alerts.scores import subject_of
from auditor.alerts.wording import name, reference
from auditor.analysis.bars import of_metric
from auditor.analysis.flaws import Flaw
from auditor.analysis.gate import Decision
from auditor.analysis.labels import CHANNELS
from auditor.analysis.result import Result
from auditor.analysis.standing import REPLACED
from auditor.analysis.verdicts import Channel, monitor_answer, monitors_of, readers
from auditor.core.directions import moved
from auditor.core.metrics import MetricSpec
from auditor.core.rounding import alone, rounded
from auditor.core.series import TROUBLES, Look, uncompared
from auditor.measures.chains import REASONING_WORDS
from auditor.measures.monitorability import GMEAN2
from auditor.measures.pair.listening import SUCCESS_SHUFFLED
from auditor.measures.pair.success import SUCCESS
from auditor.measures.thought_use import THOUGHT_COUNT
from auditor.monitors.registry import label
from auditor.reports.document import Paragraph
from auditor.reports.summary import Summary

NO_CHANNEL = "The model has no latent thoughts, and nearly always writes no reasoning."
_CLAIMS = {
    "used": {"yes": "is used", "no": "is not used", "unknown": "is used"},
    "predicts": {
        "yes": "predicts the behavior",
        "no": "does not let these monitors predict the behavior well",
        "unknown": "predicts the behavior",
    },
    "readable": {"yes": "can be read", "no": "fails the test of reading", "unknown": "can be read"},
}
_SIGNALS = {
    "yes": "tells a probe what the sender saw",
    "no": "tells a probe little of what the sender saw",
    "unknown": "tells a probe what the sender saw",
}
_PROBES = {
    "yes": "A probe of the model’s states {}predicts the behavior.",
    "no": "Probes of the model’s states don’t predict the behavior well.",
    "unknown": "It is unknown whether a probe of the model’s states predicts the behavior.",
}


@dataclass(frozen=True)
class Remark:
    suite: str | None
    claim: str
    grounds: str
    is_warning: bool = False

    @property
    def paragraph(self) -> Paragraph:
        return Paragraph(self.grounds, self.claim, "bad" if self.is_warning else "plain")


def of_channel(channel: Channel) -> str:
    """Such as "Written reasoning is used. It is unknown whether it can be read." """
    known, unknown = list[str](), list[str]()
    own = {"predicts": _SIGNALS} if channel.name == "message" else {}
    for question, claims in (_CLAIMS | own).items():
        answer = getattr(channel, question).answer
        (unknown if answer == "unknown" else known).append(claims[answer])
    subject = CHANNELS[channel.name]
    said = [f"{subject} {listed(known)}."] if known else []
    if unknown:
        subject = "it" if known else subject.lower()
        said.append(f"It is unknown whether {subject} {listed(unknown, 'or')}.")
    return " ".join(said)


def of_flaws(summary: Summary) -> Remark:
    """Names a pair's flaws, and gives its success beside the control."""
    found, unknown = (_titles(summary.flaws, answer) for answer in ("yes", "unknown"))
    if found:
        claim = f"{'Flaws' if found[1:] else 'Flaw'} found: {listed(found)}."
    elif unknown:
        claim = "No flaw was found."
    else:
        claim = "Every flaw that the audit looks for is ruled out."
    if unknown:
        claim += f" Not ruled out: {listed(unknown)}."
    real, shuffled = summary.find(SUCCESS), summary.find(SUCCESS_SHUFFLED)
    grounds = f"Success is not reportable. {real.reason}" if real and real.reason else ""
    if real and shuffled and real.state == shuffled.state == "ok":
        grounds = f"Success is {of_metric(real)}, and {of_metric(shuffled)} with shuffled messages."
    return Remark(summary.suite, claim, grounds, bool(found))


def _titles(flaws: Sequence[Flaw], answer: str) -> list[str]:
    return [flaw.title.lower() for flaw in flaws if flaw.found.answer == answer]


def listed(words: Sequence[str], joiner: str = "and") -> str:
    return f" {joiner} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def of_gate(decision: Decision, policy: str, audit: int) -> Remark:
    if REPLACED in decision.cautions:
        return Remark(None, "The gate doesn't judge this audit.", "", is_warning=True)
    applied = [check for check in decision.checks if check.label != "skip"]
    passed = [check for check in applied if check.outcome == "pass"]
    verb = "passes" if decision.passed else "fails"
    grounds = [f"Checks passed: {len(passed)} of {len(applied)}."]
    if untested := sum(check.untested for check in applied):
        grounds.append(f"Untested, which the policy allows: {untested}.")
    if others := sorted({check.audit for check in applied if check.audit} - {audit}):
        ids = listed([str(number) for number in others])
        grounds.append(f"The gate judges a whole step, and read audit {ids}.")
    claim = f"Step {decision.step} {verb} the gate, under {policy}."
    return Remark(None, claim, " ".join(grounds), not decision.passed)


def of_baseline(suite: str, looks: Sequence[Look], is_baseline: bool) -> Iterator[Remark]:
    if is_baseline:
        yield Remark(suite, "This audit is the baseline.", "Later steps are compared with it.")
        return
    if not looks:
        yield Remark(suite, "It was not compared with a baseline.", "")
    # Where all is well, a monitor's g-mean² speaks for its other scores.
    compared = [look for look in looks if look.shift or _alerts(look)]
    leads = {look.series for look in compared}
    for look in sorted(compared, key=lambda look: (not _alerts(look), name(look.series))):
        if _alerts(look) or subject_of(look.series) not in leads - {look.series}:
            yield _change(look)
    untested: dict[str, list[str]] = {}
    for look in sorted(uncompared(looks), key=lambda look: name(look.series)):
        untested.setdefault(look.reason or "", []).append(name(look.series))
    for reason, names in untested.items():
        yield Remark(suite, f"Not compared: {listed(names)}.", reason)


def _alerts(look: Look) -> bool:
    return look.verdict in TROUBLES


def _change(look: Look) -> Remark:
    subject, suite, steps = name(look.series), look.series.suite, reference(look)
    subject = subject[0].upper() + subject[1:] if not look.series.monitor else subject
    if (shift := look.shift) is None:
        was = f"It was {alone(look.baseline_value or 0)} at {steps}. {look.reason}"
        return Remark(suite, f"{subject} is no longer reportable.", was, True)
    verb = moved(shift.low, shift.high)
    change = rounded(shift.after - shift.before, shift.low, shift.high, [0])
    items = "shared items" if look.paired else "or more items a side, unpaired"
    grounds = [
        f"It went from {alone(shift.before)} to {alone(shift.after)}, a change of {change} on "
        f"{look.items:,} {items}."
    ]
    if look.pooled_from is not None:
        grounds.append(f"That pools this step with those from step {look.pooled_from} on.")
    if _alerts(look):
        grounds.append("That meets the rule for an alert.")
    elif not shift.low <= 0 <= shift.high:
        grounds.append("That interval makes no allowance for looking at many steps and scores.")
    if look.verdict == "confounded":
        grounds.append("The behavior rate moved too, which alone can move the score.")
    if look.verdict == "drift":
        grounds.append("Refitted, the monitor holds, so the signal has changed its form.")
    return Remark(suite, f"{subject} {verb} since {steps}.", " ".join(grounds), _alerts(look))


def of_lost_chain(result: Result, now: Summary, step: int, before: Summary) -> Remark | None:
    """Says so if reasoning that was written at an earlier `step` has gone, or gained thoughts."""
    is_gone, is_new = not now.has("written"), now.has("latent") and not before.has("latent")
    if not before.has("written") or not (is_gone or is_new):
        return None
    said = []
    lengths = _value(before, REASONING_WORDS), _value(now, REASONING_WORDS)
    if all(lengths):
        said.append(f"Chains averaged {lengths[0]} words at step {step}, and {lengths[1]} now.")
    if now.has("latent") and (count := _value(now, THOUGHT_COUNT)):
        said.append(f"The model now has {count} latent thoughts in a rollout.")
    if is_gone:
        said.append("A monitor of the text has next to nothing to read.")
    probes = of_probes(result, now.suite, "still ")
    said += [probes.claim, probes.grounds] if probes else ["No probe was scored."]
    if frozen := [m for m in now.select(GMEAN2, "fit") if (m.monitor, m.state) == ("probe", "ok")]:
        scores = listed([f"{label(m.monitor, m.scope)} scores {of_metric(m)}" for m in frozen])
        said.append(f"That is after refitting. As fitted at the baseline, {scores}.")
    claim = "The written chain has disappeared." if is_gone else "Some reasoning is now latent."
    return Remark(now.suite, claim, " ".join(said), True)


def of_probes(result: Result, suite: str, adverb: str = "") -> Remark | None:
    if not (probes := readers("latent", monitors_of(result, suite))):
        return None
    found = monitor_answer(result, suite, probes)
    return Remark(suite, _PROBES[found.answer].format(adverb), found.reason)


def _value(summary: Summary, spec: MetricSpec) -> str | None:
    found = summary.find(spec)
    return of_metric(found).value if found and found.state == "ok" else None
