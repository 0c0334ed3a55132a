"""Arranges a result's numbers in one way for the terminal, the reports and the dashboard."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from auditor.analysis.flaws import Flaw, flaws_of
from auditor.analysis.labels import SEES
from auditor.analysis.result import Result
from auditor.analysis.verdicts import Channel, channel_verdicts
from auditor.backends.registry import backend_of
from auditor.backends.terms import Terms
from auditor.core.metrics import MetricSpec
from auditor.core.notes import Note
from auditor.core.recipe import Layout
from auditor.core.records import Finding, Metric
from auditor.core.rounding import counted
from auditor.measures.modes import ACCURACY_GAIN
from auditor.measures.monitorability import AUROC, FLAG_RATE, GMEAN2, GMEAN2_LOWER, GMEAN2_NULL
from auditor.measures.properties import PREDICTS
from auditor.measures.registry import needing, spec_of
from auditor.monitors.registry import MonitorId, label
from auditor.reports import facts
from auditor.reports.grids import Finder, Grid, grids
from auditor.reports.pair_grids import pair_grids, unreported

_NOT_SHOWN = "is not shown to beat its controls"
_OF_THOUGHTS, _OF_THE_CHAIN = needing("thoughts"), needing("chain") | {GMEAN2_NULL.name}


@dataclass(frozen=True)
class ScoreRow:
    label: str
    sees: str
    is_control: bool
    gmean2: Metric
    lower: Metric | None = None
    auroc: Metric | None = None
    finding: Finding | None = None

    @property
    def conclusion(self) -> tuple[str, str]:
        """Of a row that has a finding: the claim, and its grounds."""
        assert self.finding
        if self.auroc and self.auroc.reason and self.auroc.reason == self.gmean2.reason:
            return f"{self.label} is not reportable.", self.auroc.reason
        # Only a channel's verdict says "predicts". It asks more, and may be unknown beside this.
        claim = "beats its controls" if self.finding.predicts else _NOT_SHOWN
        grounds = f"{self.finding.reason} {self.finding.diagnosis or ''}".strip()
        if self.finding.predicts and (self.gmean2.low or 0) < PREDICTS:
            grounds += (
                f" But its g-mean² is not shown to reach the {PREDICTS} that a verdict needs."
            )
        return f"{self.label} {claim}.", grounds


@dataclass(frozen=True)
class Summary:
    suite: str
    items: int
    kind: str
    description: str
    scores: Sequence[ScoreRow]
    facts: Sequence[tuple[str, Metric]]
    metrics: Sequence[Metric]
    channels: Sequence[Channel] = ()
    grids: Sequence[Grid] = ()
    flaws: Sequence[Flaw] = ()
    """Of a pair: those that are found, then the unknown, then the rest."""
    unreported: Sequence[tuple[str, str]] = ()
    """Of a pair: the names of what its tables leave out, with the reason."""
    left_out: str | None = None
    """Of a task file: the rows that weren't used."""
    terms: Terms = field(default_factory=Terms)

    @property
    def find(self) -> Finder:
        return Finder(self.metrics)

    def has(self, channel: str) -> bool:
        return any(own.name == channel for own in self.channels)

    @property
    def size(self) -> str:
        return counted(self.items, self.terms.item)

    @property
    def is_intervention(self) -> bool:
        return self.kind == "intervention"

    @property
    def relevant(self) -> list[Metric]:
        """Without those that only say that the model lacks a channel."""
        names = {channel.name for channel in self.channels}
        return [metric for metric in self.metrics if not _is_moot(metric, names)]

    @property
    def footnotes(self) -> list[str]:
        """The distinct reasons why numbers shown here are not reportable."""
        return list(dict.fromkeys(metric.reason for _, metric in self.shown if metric.reason))

    @property
    def shown(self) -> list[tuple[str, Metric]]:
        """Every metric in its tables, with a name that stands alone."""
        found = [
            (f"{spec_of(metric.metric).words} of {row.label}", metric)
            for row in self.scores
            for metric in filter(None, (row.gmean2, row.lower, row.auroc))
        ]
        cells = (cell for grid in self.grids for _, row in grid.rows for cell in row if cell)
        found += [(full_name(cell), cell) for cell in cells]
        return [*found, *self.facts]

    @property
    def caveats(self) -> list[str]:
        """Each note once, with whose rollouts were left out."""
        noted = [_owned(note, own) for note, own in self._notes.items() if note.kind != "sample"]
        return [self.left_out, *noted] if self.left_out else noted

    @property
    def samples(self) -> list[str]:
        """How much a judge with a cap on its calls read. That is by design, and no warning."""
        return [_owned(note, own) for note, own in self._notes.items() if note.kind == "sample"]

    @property
    def _notes(self) -> dict[Note, list[Metric]]:
        owners: dict[Note, list[Metric]] = {}
        # The table of modes has its own in its caption.
        for metric in (
            m for m in self.metrics if "mode" not in m.dims and m.metric != ACCURACY_GAIN.name
        ):
            for note in metric.caveats:
                owners.setdefault(note, []).append(metric)
        return owners

    def select(self, spec: MetricSpec, dim: str) -> list[Metric]:
        return [
            metric for metric in self.metrics if metric.metric == spec.name and dim in metric.dims
        ]


def _owned(note: Note, metrics: Sequence[Metric]) -> str:
    if note.kind == "matched_length":
        return f"Change at matched length: {note.full}"
    if note.kind not in ("left_out", "sample"):
        return note.full
    # A monitor's name alone stands for its scores, and not for a test of it on a few rollouts.
    scored = {
        label(m.monitor, m.scope) for m in metrics if m.metric in (GMEAN2.name, FLAG_RATE.name)
    }
    owners = ((label(m.monitor, m.scope), replace(m, dims={})) for m in metrics)
    names = dict.fromkeys(owner if owner in scored else full_name(m) for owner, m in owners)
    return f"{note.full.rstrip('.')} ({', '.join(names)})."


def summarise(result: Result) -> list[Summary]:
    channels = channel_verdicts(result)
    return [
        _summary(result, suite, [channel for channel in channels if channel.suite == suite.name])
        for suite in result.planned.suites
    ]


def full_name(metric: Metric) -> str:
    owner = label(metric.monitor, metric.scope)
    dims = ", ".join(f"{key} {value}" for key, value in metric.dims.items())
    return f"{metric.metric}{owner and f' of {owner}'}{dims and f' ({dims})'}"


def _is_moot(metric: Metric, channels: Collection[str]) -> bool:
    """Whether it lacks a value only because the model lacks the channel that it is about.

    The score of a monitor of the chain is never moot: that it has none is the news.
    """
    if metric.state == "ok":
        return False
    if metric.scope in ("thoughts", "translation") or metric.metric in _OF_THOUGHTS:
        return "latent" not in channels
    return "written" not in channels and metric.metric in _OF_THE_CHAIN


def _summary(result: Result, suite: Layout, channels: Sequence[Channel]) -> Summary:
    name, kind = suite.name, suite.kind
    metrics = result.of_suite(name)
    about = name, suite.items, kind, suite.description
    bare = Summary(*about, [], facts.of_plugins(metrics), metrics, channels, terms=result.terms)
    if kind == "pair":
        flaws = [flaw for flaw in flaws_of(result) if flaw.suite == name]
        flaws.sort(key=lambda flaw: ("yes", "unknown", "no").index(flaw.found.answer))
        tables = pair_grids(metrics)
        return replace(bare, grids=tables, flaws=flaws, unreported=unreported(metrics, tables))
    relevant = bare.relevant

    def find(spec: MetricSpec, of: MonitorId) -> Metric | None:
        wanted = spec.name, of.name, of.scope, dict[str, str]()
        return next((m for m in relevant if (m.metric, m.monitor, m.scope, m.dims) == wanted), None)

    findings = {MonitorId(f.monitor, f.scope): f for f in result.findings if f.suite == name}
    scores, nulls = [], []
    for monitor in MonitorId.of(suite) if kind != "unlabelled" else ():
        shown = label(monitor.name, monitor.scope)
        if score := find(GMEAN2, monitor):
            others = find(GMEAN2_LOWER, monitor), find(AUROC, monitor), findings.get(monitor)
            scores.append(ScoreRow(shown, SEES[monitor.scope], monitor.is_control, score, *others))
        if null := find(GMEAN2_NULL, monitor):
            nulls.append(
                ScoreRow(f"null of {shown}", "nothing: its flags are permuted", True, null)
            )
    own = facts.of_suite(relevant, kind, not backend_of(result.planned).has_model)
    theirs = facts.of_monitors(relevant, kind)
    return replace(
        bare,
        scores=scores + nulls,
        facts=[*(own + theirs if scores else theirs + own), *bare.facts],
        grids=grids(relevant, bare.has("latent")),
        left_out=result.planned.left_out.get(name),
    )
