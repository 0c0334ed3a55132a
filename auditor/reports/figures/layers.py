"""The probe's AUROC by layer and step, as a grid."""

import math
from collections.abc import Iterator, Sequence

from auditor.analysis.history import LAYER_STEPS, Curve
from auditor.measures.monitorability import AUROC
from auditor.reports.figures import style
from auditor.reports.figures.style import GREY, Figure, layer, number


def figures(curves: Sequence[Curve]) -> Iterator[Figure]:
    rows = [
        {"step": point.step, "layer": curve.dims["layer"], **style.row(point, AUROC.name)}
        for curve in curves
        for point in curve.points
        if point.current
    ]
    values = [row["value"] for row in rows if row["value"] is not None]
    steps, layers = (sorted({row[name] for row in rows}) for name in ("step", "layer"))
    if not values or len(steps) < 2:
        return
    labels = {"labelAngle": 0, "labelOverlap": "parity", "domain": False}
    cell = {
        "x": {"field": "step", "type": "ordinal", "title": "Training step"}
        | {"axis": labels | {"format": ",d"}},
        "y": {"field": "layer", "type": "ordinal", "title": "Layer", "axis": labels}
        | {"scale": {"domain": layers[::-1]}},
        "tooltip": style.tooltip(step="Training step", layer="Layer", said="AUROC"),
    }
    scale = {"domain": [min(0.5, math.floor(min(values) * 10) / 10), 1], "scheme": "viridis"}
    legend = {"title": "AUROC", "titleOrient": "left", "titleFontSize": 13, "titleFontWeight": 400}
    colour = number(
        "value", scale=scale, legend=legend | {"gradientThickness": 10, "format": ".1f"}
    )
    marks = [
        layer(
            "rect",
            {"stroke": "white", "strokeWidth": 0.5},
            "datum.value != null",
            color=colour,
            **cell,
        ),
        layer(
            "point", {"color": GREY, "size": 24, "strokeWidth": 1}, "datum.value == null", **cell
        ),
    ]
    caption = (
        "Each column is a checkpoint, and a probe is refitted for each cell. "
        "Lighter is higher, 0.5 is chance, and layer 0 is the "
        "embedding. Colours don't show intervals, so small differences may be noise."
    )
    if len(steps) >= LAYER_STEPS:
        caption += f" At most {LAYER_STEPS} checkpoints are shown, spread over the run."
    if len(values) < len(rows):
        caption += " A hollow point is not reportable."
    chart = style.chart(marks, rows, min(26 * len(layers), 280))
    yield Figure("training-layers", "Probe AUROC by layer and step", caption, chart)
