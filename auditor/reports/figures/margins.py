"""What surrounds a line chart: events above it, and below it a strip for what has no value."""

from collections.abc import Mapping, Sequence

from auditor.core.errors import printable
from auditor.reports.figures import style
from auditor.reports.figures.style import FAINT, GREY, INK, Spec, layer

_LANE = 14


def strip(
    lines: Sequence[Sequence[Spec]], gaps: Sequence[Spec], x: Spec, below: int
) -> tuple[list[Spec], int]:
    """Its ground, heading and crosses, and the whole plot's height.

    Gives a `lane`, in pixels, to the rows that are to be drawn hollow.
    """
    blanks = [found for rows in lines if (found := _spaced_blanks(rows))]
    words = [w for w, own in (("hollow: not reportable", blanks), ("×: not audited", gaps)) if own]
    if not words:
        return [], below
    for lane, rows in enumerate(blanks, 1):
        for row in rows:
            row["lane"] = below + 22 + _LANE * lane
    floor = below + 22 + _LANE * (len(blanks) + bool(gaps))
    ground = {"y": below + 10, "y2": floor + 10, "x": 0, "x2": "width", "color": FAINT}
    heading = {"text": f"No value ({', '.join(words)})", "x": 4, "y": below + 20}
    cross = {"text": "×", "y": floor, "fontSize": 17, "baseline": "middle"}
    return [
        layer("rect", ground, [{}]),
        layer("text", heading | {"align": "left", "fontSize": 12, "color": GREY}, [{}]),
        layer("text", cross, gaps, x=x, tooltip=style.tooltip(at="Step", why="Not audited")),
    ], floor + 10


def _spaced_blanks(rows: Sequence[Spec]) -> list[Spec]:
    """A long stretch is thinned, as overlapping points would no longer look hollow."""
    room, kept, in_stretch = (rows[-1]["x"] - rows[0]["x"]) / 45, list[Spec](), False
    for row in rows:
        is_blank = row["value"] is None and "said" in row
        if is_blank and not (in_stretch and row["x"] - kept[-1]["x"] < room):
            kept.append(row)
        in_stretch = is_blank
    return kept


def events(
    baseline: float | None, raised: Mapping[float, str], x: Spec, height: int, span: float
) -> list[Spec]:
    """The baseline's label goes a row higher where an alert's is near."""
    alerts, last = list[Spec](), -float("inf")
    for at, title in sorted(raised.items()):
        has_room = at - last > span / 7
        last = at if has_room else last
        alerts.append({"x": at, "text": "alert" if has_room else "", "why": printable(title)})
    named, layers = {"baseline": "bottom", "fontSize": 12}, []
    if baseline is not None:
        top = -28 if any(abs(at - baseline) < span / 5 for at in raised) else -12
        base = [{"x": baseline}]
        layers += [
            layer("rule", {"y": top + 2, "y2": height, "color": GREY}, base, x=x),
            layer("text", named | {"text": "baseline", "y": top, "color": GREY}, base, x=x),
        ]
    if alerts:
        flag = {"shape": "triangle-down", "filled": True, "color": INK, "opacity": 1, "y": -8}
        bold = named | {"y": -14, "fontWeight": "bold"}
        layers += [
            layer("rule", {"y": -6, "y2": height, "color": INK}, alerts, x=x),
            layer("point", flag | {"size": 90}, alerts, x=x, tooltip=style.tooltip(why="Alert")),
            layer("text", bold, alerts, x=x, text={"field": "text"}),
        ]
    return layers
