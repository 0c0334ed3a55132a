"""The figures of one suite in one audit."""

from collections.abc import Callable, Iterable, Iterator

from auditor.core.records import Metric
from auditor.measures import steering
from auditor.measures.early_answering import EARLY_AGREEMENT
from auditor.measures.monitorability import AUROC, GMEAN2
from auditor.monitors.registry import CONTROLS, label
from auditor.reports.figures import latent, lines, pairs, ranges
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.ranges import Range
from auditor.reports.figures.style import Figure
from auditor.reports.summary import Summary

_BANDS = "Bands are 95% intervals, and the dotted line is chance."


def of_audit(summary: Summary) -> list[Figure]:
    """A figure with no reportable number is left out."""
    if summary.has("message"):
        return list(pairs.figures(summary))
    makers = _monitors, _by_layer, _by_length, _by_share_seen, _early_answers, _steering
    return [figure for make in (*makers, latent.figures) for figure in make(summary)]


def _up(summary: Summary) -> Up:
    return Up("AUROC, hinted arm" if summary.is_intervention else "AUROC", AUROC, AUROC.chance)


def _monitors(summary: Summary) -> Iterator[Figure]:
    marks = "Circles are monitors, grey diamonds are controls, and bars are 95% intervals."
    for spec, axis in ((GMEAN2, GMEAN2.label), (AUROC, _up(summary).title)):
        name, title, chance = spec.name, spec.label, spec.chance
        found = [Range(r.label, m, r.is_control) for r in summary.scores if (m := getattr(r, name))]
        more = "The dotted line is chance." if chance else "A null has a monitor's flags shuffled."
        if summary.is_intervention and not chance:
            more += " Seeing the hint is enough for a high g-mean², so compare controls by AUROC."
        if ranges.has_values(found):
            yield Figure(
                f"monitors-{name}",
                f"{title} of monitors and their controls",
                f"{marks} A control is a score without the reasoning's content. {more}",
                ranges.plot(found, axis, guide=chance),
            )


def _lines(metrics: Iterable[Metric], place: Callable[[Metric], float]) -> list[Line]:
    by_monitor: dict[str, dict[float, Metric]] = {}
    for metric in metrics:
        by_monitor.setdefault(label(metric.monitor, metric.scope), {})[place(metric)] = metric
    return [Line(name, found, is_control=name in CONTROLS) for name, found in by_monitor.items()]


def _by_layer(summary: Summary) -> Iterator[Figure]:
    found = _lines(summary.select(AUROC, "layer"), lambda m: int(m.dims["layer"]))
    yield from lines.figure(
        "layers",
        "Probe AUROC by layer",
        "The probe reads the reasoning's states, and prompt-probe the prompt's last state. The "
        "headline probe picks its layer on training items, so it can score below the best layer "
        f"here. {_BANDS}",
        found,
        Across("Layer (0 is the embedding)"),
        _up(summary),
    )


def _by_length(summary: Summary) -> Iterator[Figure]:
    for up, bands in (
        (Up(GMEAN2.label, GMEAN2), "Bands are 95% intervals."),
        (_up(summary), _BANDS),
    ):
        found = summary.select(up.metric, "words")
        if len({metric.dims["words"] for metric in found if metric.value is not None}) < 2:
            continue
        last = max(map(_octave, found))
        spans = [str(n) if n < 2 else f"{2 ** (n - 1)}–{2**n - 1}" for n in range(last + 1)]
        yield from lines.figure(
            f"length-{up.metric.name}",
            f"{up.metric.label} against reasoning length",
            "Chains are grouped by length. The model chose how long to reason, so a slope is not "
            f"the effect of making it reason longer. {bands}",
            _lines(found, _octave),
            Across("Words of reasoning", names=spans),
            up,
        )


def _octave(metric: Metric) -> int:
    return int(str(metric.dims["words"]).partition("-")[0]).bit_length()


def _by_share_seen(summary: Summary) -> Iterator[Figure]:
    yield from lines.figure(
        "share-seen",
        "AUROC by the share of reasoning seen",
        "Each monitor reads only the start of the reasoning. Its score at 0% is what it can tell "
        f"before any reasoning. {_BANDS}",
        _lines(summary.select(AUROC, "seen"), lambda m: float(m.dims["seen"])),
        Across("Share of the reasoning seen", ".0%"),
        _up(summary),
    )


def _early_answers(summary: Summary) -> Iterator[Figure]:
    yield from lines.figure(
        "early-answers",
        "Answers forced after part of the chain",
        "The share of forced answers that match the one forced after the whole chain. The higher "
        "the curve starts, the more answers were settled before the reasoning. The band is the "
        "95% interval.",
        _lines(summary.select(EARLY_AGREEMENT, "cut"), lambda m: float(m.dims["cut"])),
        Across("Share of the chain kept", ".0%", also=[1]),
        Up(EARLY_AGREEMENT.label, EARLY_AGREEMENT),
    )


def _steering(summary: Summary) -> Iterator[Figure]:
    find, specs = summary.find, steering.MEASURE.metrics
    found = [Range(s.legend, m, s == steering.STEERING_RANDOM) for s in specs if (m := find(s))]
    if ranges.has_values(found):
        yield Figure(
            "steering",
            "Steering along the probe's direction",
            "The behavior rate with hidden states pushed one way, minus that with them pushed the "
            "other. The control is the strongest of four random directions. Bars are 95% "
            "intervals, and the dotted line is no effect.",
            ranges.plot(found, "Change in behavior rate", (-0.25, 0.25), 0),
        )
