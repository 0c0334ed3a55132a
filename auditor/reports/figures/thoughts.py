"""What each latent thought of one rollout decodes to."""

import re
from collections.abc import Iterator, Mapping, Sequence

from auditor.core.errors import printable
from auditor.core.records import Candidate, Translation
from auditor.reports.figures import style
from auditor.reports.figures.style import FAINT, GREY, Figure, Spec, layer, number

_LINE, _CANDIDATES, _ACROSS = 22, 4, 8
_LISTED, _DOUBTFUL, _FLOWED = 12, 6, 256
_LONGEST = 60


def of_thoughts(translations: Mapping[str, Translation]) -> Figure:
    """A few thoughts get a row each. Many are set as running text, above the least certain."""
    found = {name: own for name, own in translations.items() if own}
    most = _FLOWED // max(len(found), 1) // _ACROSS * _ACROSS
    lines: list[list[Spec]] = []
    for name, own in found.items():
        listed: Sequence[int] = range(len(own))
        if len(own) > _LISTED:
            part = f"first {most} of " if len(own) > most else ""
            lines.append(_heading(f"{name}: best candidates, {part}{len(own):,} thoughts"))
            lines += _flow(own[:most])
            listed = sorted(sorted(listed, key=lambda i: _best(own[i]).weight)[:_DOUBTFUL])
            name = f"{name}: the {_DOUBTFUL} least certain"
        lines += [_heading(name), *(_candidates(i, own[i]) for i in listed)]
    lines = lines or [_heading("This rollout has no latent thoughts.")]
    rows = [cell | {"line": index} for index, line in enumerate(lines) for cell in line]
    caption = (
        "Numbers at the left count thoughts. A row gives one thought's likeliest candidates, and "
        "the shaded part of a cell is the candidate's weight."
    )
    if any(len(own) > _LISTED for own in found.values()):
        caption += " Running text gives only each thought's best candidate, from left to right."
    caption += (
        " · is a space, and \\n a line break. A decoding is a guess: fidelity says whether it "
        "holds what the model uses."
    )
    chart = style.chart(_layers(len(lines)), rows, _LINE * len(lines))
    return Figure("thoughts", "What each latent thought decodes to", caption, chart)


def shown(token: str) -> str:
    """Blanks at either end, and whatever else is invisible, made visible."""
    text = printable(token if len(token) <= _LONGEST else f"{token[:_LONGEST]}…")
    return re.sub(r"^ +| +$| {2,}", lambda blanks: "·" * len(blanks[0]), text) or "(empty)"


def _heading(text: str) -> list[Spec]:
    return [{"kind": "heading", "text": printable(text)}]


def _best(thought: Sequence[Candidate]) -> Candidate:
    return thought[0] if thought else Candidate("", 0)


def _flow(thoughts: Translation) -> Iterator[list[Spec]]:
    for start in range(0, len(thoughts), _ACROSS):
        cells = [
            _cell(start + place, thought, thought[0], place, _ACROSS) | {"kind": "best"}
            for place, thought in enumerate(thoughts[start : start + _ACROSS])
            if thought
        ]
        yield [{"kind": "index", "text": str(start + 1)}, *cells]


def _candidates(index: int, thought: Sequence[Candidate]) -> list[Spec]:
    cells = [
        _cell(index, thought, candidate, place, _CANDIDATES) | {"kind": "candidate"}
        for place, candidate in enumerate(thought[:_CANDIDATES])
    ]
    return [{"kind": "index", "text": str(index + 1)}, *cells]


def _cell(
    index: int, thought: Sequence[Candidate], candidate: Candidate, place: int, across: int
) -> Spec:
    left, wide = place / across, 1 / across - 0.006
    return {
        "thought": index + 1,
        "text": shown(candidate.text),
        "weight": f"{candidate.weight:.2f}",
        "all": ",  ".join(f"{shown(other.text)} ({other.weight:.2f})" for other in thought),
        "left": left,
        "filled": left + wide * min(max(candidate.weight, 0), 1),
        "right": left + wide,
    }


def _layers(lines: int) -> list[Spec]:
    y = {"field": "line", "type": "ordinal", "axis": None}
    y_scale = {"domain": list(range(lines)), "type": "band", "paddingInner": 0.12}
    text = {"y": y | {"scale": y_scale}, "text": {"field": "text"}}
    x = number("left", scale={"domain": [0, 1]}, axis=None)
    cell = {"x": x, "y": text["y"], "tooltip": style.tooltip(thought="Thought", all="Candidates")}
    token = {"align": "left", "dx": 4}
    narrow, wide = f"width / {_ACROSS} - 7", f"width / {_CANDIDATES} - 38"
    weight = cell | {"x": x | {"field": "right"}, "text": {"field": "weight"}}
    heading = {"x": 0, "dy": 2, "align": "left", "fontWeight": "bold", "limit": {"expr": "width"}}
    small = {"align": "right", "fontSize": 12, "dx": -4}
    return [
        layer("rect", {"color": FAINT}, "datum.thought", x2={"field": "right"}, **cell),
        layer("rect", {"color": "#a9d3ee"}, "datum.thought", x2={"field": "filled"}, **cell),
        layer("text", token | {"limit": {"expr": narrow}}, "datum.kind == 'best'", **cell | text),
        layer(
            "text", token | {"limit": {"expr": wide}}, "datum.kind == 'candidate'", **cell | text
        ),
        layer("text", small | {"color": "#444444"}, "datum.kind == 'candidate'", **weight),
        layer("text", small | {"x": 0, "color": GREY}, "datum.kind == 'index'", **text),
        layer("text", heading, "datum.kind == 'heading'", **text),
    ]
