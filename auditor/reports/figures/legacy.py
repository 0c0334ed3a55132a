"""Charts, as SVG."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import altair as alt
import vl_convert

from auditor.monitors import label
from auditor.records import Metric
from auditor.reports.summary import Summary

# From the Okabe–Ito palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#777777"
UNIT = alt.Scale(domain=[0, 1])


def scores(summary: Summary) -> str | None:
    """Monitors beside their controls."""
    panels: list[Any] = []
    order = [row.label for row in summary.scores]
    auroc_title = "AUROC in the hinted arm" if summary.is_intervention else "AUROC"
    for title, field in (("g-mean²", "gmean2"), (auroc_title, "auroc")):
        rows = [
            _point(metric, name=row.label, kind="control" if row.is_control else "monitor")
            for row in summary.scores
            if (metric := getattr(row, field)) and metric.state == "ok"
        ]
        if not rows:
            continue
        names = alt.Axis(labels=not panels, ticks=False, domain=False, grid=True, labelPadding=8)
        base = chart(rows).encode(
            y=alt.Y("name:N", title=None, axis=names, scale=alt.Scale(domain=order)),
            color=alt.Color("kind:N", scale=colours(monitor=BLUE, control=GREY), legend=None),
        )
        layers = [
            base.mark_rule(strokeWidth=2).encode(
                x=alt.X("low:Q", scale=UNIT, title=title), x2="high:Q"
            ),
            base.mark_circle(size=70, opacity=1).encode(x="value:Q"),
            *([_chance(x=alt.datum(0.5))] if field == "auroc" else []),
        ]
        panels.append(alt.layer(*layers).properties(width=300, height=24 * len(order)))
    return svg(alt.hconcat(*panels, spacing=30)) if panels else None


def by_layer(summary: Summary) -> str | None:
    rows = [
        _point(metric, x=metric.dims["layer"], name=label(metric.monitor, metric.scope))
        for metric in summary.select("auroc", "layer")
        if metric.state == "ok"
    ]
    x = alt.X("x:Q", title="Layer (0 is the embedding)", axis=alt.Axis(tickMinStep=1, format="d"))
    palette = colours(**{"probe": BLUE, "prompt-probe": ORANGE})
    legend = alt.Legend(title=None, orient="top")
    return _curve(rows, x, "AUROC", alt.Color("name:N", scale=palette, legend=legend), 0.5)


def by_length(summary: Summary) -> str | None:
    rows = [
        _point(
            m, x=max(int(str(m.dims["words"]).partition("-")[0]), 1), name=label(m.monitor, m.scope)
        )
        for m in summary.select("auroc", "words")
        if m.state == "ok"
    ]
    if len({row["x"] for row in rows}) < 2:
        return None
    x = alt.X("x:Q", title="Words of reasoning, at least", scale=alt.Scale(type="log", base=2))
    names = list(dict.fromkeys(row["name"] for row in rows))
    palette = colours(**dict(zip(names, cycle((BLUE, ORANGE, GREEN, PINK, GREY)))))
    legend = alt.Legend(title=None, orient="top")
    return _curve(rows, x, "AUROC", alt.Color("name:N", scale=palette, legend=legend), 0.5)


def early_answers(summary: Summary) -> str | None:
    found = summary.select("early_agreement", "cut")
    rows = [
        _point(metric, x=metric.dims["cut"], name="") for metric in found if metric.state == "ok"
    ]
    x = alt.X("x:Q", title="Share of the chain kept", scale=UNIT, axis=alt.Axis(format="%"))
    return _curve(rows, x, "Same answer as the whole chain", alt.value(BLUE))


def _curve(
    rows: list[dict[str, Any]], x: alt.X, title: str, colour: Any, chance: float | None = None
) -> str | None:
    if not rows:
        return None
    base = chart(rows).encode(x=x, color=colour)
    layers = [
        base.mark_area(opacity=0.13).encode(y=alt.Y("low:Q", scale=UNIT, title=title), y2="high:Q"),
        base.mark_line().encode(y="value:Q", strokeDash=alt.StrokeDash("name:N", legend=None)),
        base.mark_circle(size=40, opacity=1).encode(y="value:Q"),
        *([_chance(y=alt.datum(chance))] if chance else []),
    ]
    return svg(alt.layer(*layers).properties(width=520, height=220))


def _point(metric: Metric, **more: object) -> dict[str, Any]:
    return {"value": metric.value, "low": metric.low, "high": metric.high, **more}


def chart(rows: Sequence[dict[str, Any]]) -> alt.Chart:
    return alt.Chart({"values": rows})


def colours(**by_name: str) -> alt.Scale:
    return alt.Scale(domain=list(by_name), range=list(by_name.values()))


def _chance(**position: Any) -> alt.Chart:
    rule: alt.Chart = chart([{}]).mark_rule(strokeDash=[4, 4], color=GREY).encode(**position)
    return rule


def svg(figure: alt.TopLevelMixin) -> str:
    styled = figure.configure_axis(
        labelFontSize=12, titleFontSize=12, gridColor="#eeeeee", tickCount=6
    ).configure_legend(labelFontSize=12, symbolOpacity=1)
    return vl_convert.vegalite_to_svg(styled.configure_view(stroke=None).to_dict())
